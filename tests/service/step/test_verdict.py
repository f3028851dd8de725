"""The verdict on a frame: its landmarks, the segmenter's second opinion, and a label that does not flicker."""

from itertools import pairwise

import numpy as np
import pytest
from tests.support import servers

from sonoguide.anatomy import ANATOMIES
from sonoguide.imaging.crops import Crop, CroppedFrame
from sonoguide.releases.repository import read_manifest
from sonoguide.step.assessment import Assessment, assess, likeliest
from sonoguide.step.second_opinion import reviewed, with_suggestion
from sonoguide.step.segmentation import Segmentation
from sonoguide.step.views import View

SHIPPED = read_manifest(servers.REPOSITORY)
MANIFEST = SHIPPED.model_copy(update={"scoring": SHIPPED.scoring.model_copy(update={"min_support": {"femur": 0.7}})})
PIXELS = np.zeros((12, 16), np.uint8)
VENTRICULAR, THALAMIC, CEREBELLAR = (plane.label for plane in ANATOMIES["head"].planes)


def spread(probabilities):
    rest = 1 - sum(probabilities.values())
    return dict.fromkeys(MANIFEST.labels, 0.0) | probabilities | {"unknown": probabilities.get("unknown", 0) + rest}


def first_look(anatomy, probabilities, *visible):
    visibility = {name: float(name in visible) for name in MANIFEST.contract.landmarks}
    cropped = CroppedFrame(PIXELS, Crop.whole(PIXELS))
    plane = likeliest(spread(probabilities))
    return Assessment(MANIFEST, cropped, plane, ANATOMIES.get(anatomy), visibility, frozenset(visible), {}, {})


def opinion(probabilities, **peaks):
    masks = {name: np.full(PIXELS.shape, peak) for name, peak in peaks.items()}
    return Segmentation(Crop.whole(PIXELS), PIXELS, masks, spread(probabilities))


def test_a_head_that_is_too_young_is_not_asked_for_a_csp():
    head = first_look("head", {VENTRICULAR: 1}, "head")
    assert (head.is_good, head.missing("head")) == (False, ["csp", "ventricle"])
    early = head._replace(is_early=True)
    assert (early.is_good, early.missing("head")) == (True, [])
    assert early.missing("abdomen") == ["abdomen", "stomach"]


def test_the_transthalamic_plane_will_do_for_the_head_and_the_transcerebellar_will_not():
    thalamic = first_look("head", {THALAMIC: 1}, "head", "csp", "thalami")
    cerebellar = first_look("head", {CEREBELLAR: 1}, "head")
    assert thalamic.is_good_for(ANATOMIES["head"])
    assert thalamic.missing("head") == []
    assert cerebellar.is_good
    assert not cerebellar.is_good_for(ANATOMIES["head"])


@pytest.mark.parametrize(
    ("second", "label", "faults"),
    [
        ({"femur": 0.9}, "femur", []),
        ({"femur": 0.6}, "femur", ["doubtful"]),
        ({"femur": 0.02}, "unknown", ["doubtful"]),
        ({"femur": 0.02, "abdomen": 0.98}, "unknown", ["doubtful"]),
    ],
)
def test_a_femur_is_good_only_if_the_second_opinion_confirms_it(second, label, faults):
    both = reviewed(first_look("femur", {"femur": 0.9}, "femur"), opinion(second, femur=1))
    assert (both.plane.label, both.faults, both.is_good) == (label, faults, not faults)
    assert sum(both.plane.probabilities.values()) == pytest.approx(1)


@pytest.mark.parametrize(("second", "label"), [(0.95, "femur"), (0.85, "unknown")])
def test_a_plane_that_only_the_segmenter_is_sure_of_is_named_but_never_good(second, label):
    both = with_suggestion(first_look(None, {"femur": 0.1}), opinion({"femur": second}))
    assert (both.subject, both.is_good, "doubtful" in both.faults) == (label, False, label == "femur")
    assert sum(both.plane.probabilities.values()) == pytest.approx(1)


@pytest.mark.parametrize(("label", "subject"), [("profile", "profile"), ("unknown", "head")])
def test_an_outline_decides_the_anatomy_only_where_there_is_no_plane(label, subject):
    contract = MANIFEST.contract
    features = np.zeros(10_000, np.float32)
    features[contract["visibility"]][contract.landmarks.index("head")] = 1
    probabilities = np.array([float(each == label) for each in MANIFEST.labels])
    cropped = CroppedFrame(PIXELS, Crop.whole(PIXELS))
    assert assess(MANIFEST, cropped, features, probabilities, np.ones(len(contract.scored_planes))).subject == subject


def test_the_second_opinion_can_tell_the_cerebellum():
    first = first_look("head", {THALAMIC: 0.6, CEREBELLAR: 0.4}, "head")
    assert reviewed(first, opinion({CEREBELLAR: 0.9, THALAMIC: 0.1}, head=1)).plane.label == CEREBELLAR


def test_a_stomach_that_only_the_encoder_half_sees_is_missing():
    first = first_look("abdomen", {"abdomen": 1}, "abdomen", "stomach")
    first = first._replace(visibility={**first.visibility, "stomach": 0.55})
    assert reviewed(first, opinion({"abdomen": 1}, abdomen=1, stomach=0.01)).lacks("abdomen") == ("stomach",)
    assert reviewed(first, opinion({"abdomen": 1}, abdomen=1, stomach=0.9)).is_good


def test_a_csp_that_only_the_encoder_sees_counts_and_so_does_one_that_the_segmenter_adds():
    for encoder, segmenter, is_good in ((0.55, 0.01, True), (0.3, 0.9, True), (0.3, 0.6, False)):
        first = first_look("head", {THALAMIC: 1}, "head", "thalami")
        first = first._replace(visibility={**first.visibility, "csp": encoder})
        assert reviewed(first, opinion({THALAMIC: 1}, head=1, thalami=1, csp=segmenter)).is_good == is_good


def test_a_release_with_no_second_opinion_keeps_the_first():
    first = first_look("femur", {"femur": 0.9}, "femur")
    assert reviewed(first, Segmentation(Crop.whole(PIXELS), PIXELS, {})) is first


def labels_of(shares, *, steady):
    view = View()
    for share in shares:
        frame = first_look("head", {VENTRICULAR: share, THALAMIC: 1 - share}, "head")
        view = view.update(frame, frozen=False, steady=steady)
        plane = view.applied_to(frame).plane
        assert plane.probabilities[plane.label] == max(plane.probabilities.values())
        assert sum(plane.probabilities.values()) == pytest.approx(1)
        yield plane.label


def test_a_steady_head_between_two_planes_keeps_its_label():
    minutes = np.random.default_rng(0).normal(0.5, 0.15, (10, 360)).clip(0, 1)
    changes = [sum(a != b for a, b in pairwise(labels_of(shares.tolist(), steady=True))) for shares in minutes]
    assert np.mean(changes) <= 1


def test_the_label_follows_a_move_to_the_other_plane_within_a_second():
    assert list(labels_of([0.9] * 12 + [0.1] * 6, steady=False))[11::6] == [VENTRICULAR, THALAMIC]


def test_a_doubt_stands_for_a_second_and_a_confirmation_while_the_frames_are_good():
    femur = first_look("femur", {"femur": 1}, "femur")
    for is_confirmed, expected in ((False, [False] * 5 + [True] * 7), (True, [True] * 12)):
        view = View().update(femur, frozen=False, steady=True).after_review(is_confirmed=is_confirmed)
        verdicts = [(view := view.update(femur, frozen=False, steady=True)).applied_to(femur).is_good for _ in expected]
        assert verdicts == expected
        assert bool(view.review_steps) == is_confirmed
