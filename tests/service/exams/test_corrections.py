"""A person's corrections to an exam, through `POST /v1/exams`."""

import base64
import io
import json
import math
import zipfile

import numpy as np
import pytest
from tests.support import scans
from tests.support.exams import (
    AGE_DAYS,
    MEASURED,
    exam_of,
    lengths,
    pixel_size_mm,
    planes,
    png,
    post,
    scaled_dicom,
    still,
)
from tests.support.medical_files import dicom, region

from sonoguide import local
from sonoguide.anatomy import ANATOMIES
from sonoguide.imaging import frames

HEAD = ANATOMIES["head"].standard_plane.label
BLANK = frames.encode_png(np.random.default_rng(0).integers(40, size=(240, 320), dtype=np.uint8))


def corrected(server, clips, *corrections, **data):
    return exam_of(server, *clips, corrections=json.dumps(corrections), **data)


def points(*pairs):
    return [{"x": x, "y": y} for x, y in pairs]


def measurement(exam, name):
    return next(each for each in exam["measurements"] if each["name"] == name)


@pytest.fixture(scope="module")
def study():
    return [scaled_dicom(target) for target in MEASURED]


@pytest.fixture(scope="module")
def exam(server, study):
    return exam_of(server, *study, age_days=AGE_DAYS)


@pytest.fixture(scope="module")
def video():
    """At 12 frames a second, so that every other frame is no step."""
    return scans.video([still(target, seed=seed) for target in ("head", "femur") for seed in range(12)], 12)


def test_every_file_is_listed_with_what_it_was_taken_for(server, study):
    clips = [study[0], png("femur"), BLANK, b"text", study[1]]
    exam = corrected(server, clips, {"clip": 4, "exclude": True}, pixel_size_mm=["", 0.2, "", "", ""], previews=True)
    assert [(x["clip"], x["label"], x["scale"], x["status"], len(x["pictures"])) for x in exam["files"]] == [
        (0, HEAD, "file", "used", 1),
        (1, "femur", "given", "used", 1),
        (2, "unknown", None, "unused", 1),
        (3, "unknown", None, "unreadable", 0),
        (4, "abdomen", "file", "excluded", 1),
    ]
    assert [x["corrected"] for x in exam["files"]] == [[], [], [], [], ["exclude"]]
    assert (planes(exam)["abdomen"]["status"], exam["weight_g"]) == ("missing", None)
    assert exam["pictures"]["femur"]["measurements"][0]["mm"] == lengths(exam)["fl"]


def test_calipers_that_come_back_unmoved_change_no_length(server, study, exam):
    same = [{"clip": x["frame"]["clip"], "name": x["name"], "calipers": x["calipers"]} for x in exam["measurements"]]
    again = corrected(server, study, *reversed(same), age_days=AGE_DAYS)
    assert (lengths(again), again["weight_g"], again["id"]) == (lengths(exam), exam["weight_g"], exam["id"])
    assert {each["corrected"] for each in again["measurements"]} == {True}


def test_everything_follows_moved_calipers(server, study, exam):
    ellipse = points((160, 50), (160, 190), (60, 120), (260, 120))
    moved = corrected(server, study, {"clip": 0, "name": "hc", "calipers": ellipse}, age_days=AGE_DAYS)
    in_pixels = {name: lengths(moved)[name] / pixel_size_mm("head") for name in ("hc", "bpd", "ofd")}
    assert in_pixels == pytest.approx({"hc": 538.24, "bpd": 140, "ofd": 200}, rel=1e-4)
    assert measurement(moved, "hc")["calipers"] == ellipse
    assert moved["files"][0]["corrected"] == ["calipers"]
    assert all(moved[name] != exam[name] for name in ("age_days", "weight_g", "weight_percentile"))


def test_one_diameter_can_be_moved_alone(server, study, exam):
    moved = corrected(server, study, {"clip": 0, "name": "bpd", "calipers": points((160, 50), (160, 180))})
    assert lengths(moved) == lengths(exam) | {"bpd": pytest.approx(130 * pixel_size_mm("head"), rel=1e-4)}
    assert [each["name"] for each in moved["measurements"] if each["corrected"]] == ["bpd"]


def test_calipers_and_a_scale_measure_a_file_in_which_the_models_found_nothing(server, study):
    by_hand = {"clip": 3, "name": "fl", "calipers": points((100, 100), (220, 190)), "pixel_size_mm": 0.24}
    exam = corrected(server, [*study, BLANK], by_hand)
    found = measurement(exam, "fl")
    assert (found["mm"], found["frame"]["clip"], found["scale"]) == (pytest.approx(36), 3, "given")
    assert (exam["files"][3]["label"], exam["files"][2]["status"]) == ("femur", "unused")


def test_a_scale_overrides_the_files_own(server, study, exam):
    rescaled = corrected(server, study, {"clip": 2, "pixel_size_mm": 0.95 * pixel_size_mm("femur")})
    assert lengths(rescaled) == pytest.approx(lengths(exam) | {"fl": 0.95 * lengths(exam)["fl"]}, rel=1e-4)
    assert (rescaled["files"][2]["scale"], rescaled["files"][2]["corrected"]) == ("given", ["scale"])


def test_a_file_can_be_given_another_plane_or_none(server, study, exam):
    labels = ["brain_transthalamic", "thorax", "unknown"]
    changed = corrected(server, study, *({"clip": clip, "label": label} for clip, label in enumerate(labels)))
    assert [each["label"] for each in changed["files"]] == labels
    assert {label for label, each in planes(changed).items() if each["corrected"]} == set(labels[:2])
    assert lengths(changed) == {name: lengths(exam)[name] for name in ("hc", "bpd", "ofd")}
    undone = corrected(server, study, {"clip": 2, "label": "thorax"}, {"clip": 2, "label": "femur"})
    assert lengths(undone) == lengths(exam)


def test_twins_are_told_apart_and_a_file_can_change_fetus(server, study, exam):
    twins = [*study, *(scaled_dicom(target, scale=0.88) for target in MEASURED)]
    both = exam_of(server, *twins)
    assert [each["fetus"] for each in both["files"]] == list("AAABBB")
    assert (both["weight_g"], both["fetuses"][0]["weight_g"]) == (None, exam["weight_g"])
    swapped = corrected(server, twins, {"clip": 2, "fetus": "B"}, {"clip": 5, "fetus": "A"})
    assert lengths(swapped["fetuses"][1])["fl"] == lengths(exam)["fl"]


def test_a_time_picks_a_videos_frame_even_between_steps(server, video):
    ends = points((100, 100), (250, 100))
    picks = [{"clip": 0, "time_us": 250_000}, {"clip": 0, "time_us": 1_416_667, "name": "fl", "calipers": ends}]
    exam = corrected(server, [video], *picks, {"clip": 0, "pixel_size_mm": 0.3})
    assert [measurement(exam, name)["frame"]["sequence"] for name in ("hc", "fl")] == [4, 18]
    assert lengths(exam)["fl"] == pytest.approx(45)


def test_one_view_of_a_video_can_be_left_out_or_given_its_own_scale(server, video):
    sizes = [
        {"clip": 0, "time_us": at * 1_500_000, "pixel_size_mm": pixel_size_mm(x)}
        for at, x in enumerate(["head", "femur"])
    ]
    measured = lengths(corrected(server, [video], *sizes))
    assert (measured["hc"], measured["fl"]) == pytest.approx((196, 37), rel=0.06)
    shown = planes(corrected(server, [video], {"clip": 0, "time_us": 1_500_000, "exclude": True}))
    assert (shown[HEAD]["status"], shown["femur"]["status"]) == ("good", "missing")


def test_an_exclusion_with_a_time_is_of_one_view_of_a_video_and_of_all_of_a_still(server, study, video):
    exam = corrected(server, [video, study[1]], *({"clip": clip, "time_us": 0, "exclude": True} for clip in (0, 1)))
    assert [each["status"] for each in exam["files"]] == ["used", "excluded"]
    assert [label for label, each in planes(exam).items() if each["status"] != "missing"] == ["femur"]


def test_impossible_calipers_are_blamed_for_their_length(server, study):
    exam = corrected(server, study, {"clip": 2, "name": "fl", "calipers": points((100, 100), (103, 100))})
    assert ["corrected calipers" in each["reason"] for each in exam["withheld"]] == [True]


@pytest.mark.parametrize("file_name", [None, "corrections.json"])
def test_corrections_come_as_text_or_as_a_file_that_windows_saved(server, study, file_name):
    saved = '[\r\n{"clip": 1, "fetus": "b"}\r\n]'.encode("utf-8-sig")
    parts = [*(("clip", each) for each in study[:2]), ("corrections", (file_name, saved))]
    assert [each["fetus"] for each in server.http.post("/v1/exams", files=parts).json()["files"]] == ["A", "B"]


def test_a_program_may_give_corrections_as_the_form_does(study, tmp_path):
    (path := tmp_path / "head.dcm").write_bytes(study[0])
    assert local.exam(path, corrections='[{"clip": 0, "exclude": true}]').files[0].status == "excluded"


def test_calipers_on_a_dual_screen_take_the_scale_of_their_pane(server):
    regions = [region((x, 0, x + 319, 239), pixel_size_mm(name) / 10) for x, name in ((0, "head"), (320, "femur"))]
    screen = dicom([np.hstack([still("head"), still("femur")])], SequenceOfUltrasoundRegions=regions)
    exam = corrected(server, [screen], {"clip": 0, "name": "fl", "calipers": points((400, 100), (550, 100))})
    assert lengths(exam)["fl"] == pytest.approx(150 * pixel_size_mm("femur"), rel=1e-4)
    assert "hc" in lengths(exam)


@pytest.mark.parametrize(
    ("corrections", "cause"),
    [
        ("[{", "not valid JSON"),
        ({"clip": 0, "exclude": True}, "list"),
        ([{"clip": 0}], "changes nothing"),
        ([{"clip": 1, "exclude": True}], "names no file"),
        ([{"clip": 0, "label": "Doe"}], "one of these: "),
        ([{"clip": 0, "name": "fl"}], "together"),
        ([{"clip": 0, "name": "Doe", "calipers": points((0, 0), (9, 9))}], "hc, bpd"),
        ([{"clip": 0, "name": "hc", "calipers": points((0, 0), (9, 9))}], "4 different points"),
        ([{"clip": 0, "name": "hc", "calipers": points((0, 50), (90, 0), (180, 50), (90, 99))}], "right angles"),
        ([{"clip": 0, "name": "fl", "calipers": [[0, 0], [9, 9]]}], "calipers.0: it must be an object"),
        ([{"clip": 0, "name": "fl", "calipers": points((0, 0), (9000, 9))}], "320 by 240"),
        ([{"clip": 0, "name": "fl", "calipers": points((0, 0), (math.nan, 9))}], "finite"),
        ([{"clip": 0, "time_us": 9_000_000}], "past the end"),
        ([{"clip": 0, "pane": 1, "exclude": True}], "pane"),
    ],
)
def test_a_correction_that_does_not_fit_is_refused(server, video, corrections, cause):
    response = post(server, video, corrections=corrections if isinstance(corrections, str) else json.dumps(corrections))
    assert (response.status_code, response.json()["error"]["code"]) == (422, "bad_request")
    assert cause in response.json()["error"]["message"]
    assert "Doe" not in response.text


def test_one_of_several_studies_can_be_chosen_or_all_joined(server, study, exam):
    clips = [study[0], scaled_dicom("abdomen", "1.2.840.2"), study[2]]
    with zipfile.ZipFile(archive := io.BytesIO(), "w") as zipped:
        for number, clip in enumerate(clips):
            zipped.writestr(f"{number}.dcm", clip)
    assert post(server, archive.getvalue()).json()["error"]["studies"] == [[0, 2], [1]]
    chosen = exam_of(server, archive.getvalue(), study=1)
    assert [(x["upload"], x["status"]) for x in chosen["files"]] == [
        (0, "other_study"),
        (0, "used"),
        (0, "other_study"),
    ]
    assert lengths(exam_of(server, *clips, join_studies=True)) == lengths(exam)
    assert "ac" not in lengths(corrected(server, clips, {"clip": 1, "exclude": True}))


def test_the_whole_frame_is_given_only_on_request_and_outside_the_exam(server):
    last = json.loads(
        post(server, BLANK, png("head"), accept="application/x-ndjson", whole_frame=1).text.splitlines()[-1]
    )
    pixels = frames.decode(io.BytesIO(base64.b64decode(last["whole_frame"]["jpeg"])))
    assert abs(pixels.astype(int) - still("head")).mean() < 8
    assert "jpeg" not in json.dumps(last["exam"])
