"""Auto-capture, a session's exam so far, and a setup that changes in mid-scan."""

import json
from datetime import date

import numpy as np
import pytest
from PIL import Image
from scipy.ndimage import gaussian_filter
from tests.support import scans
from tests.support.exams import AGE_DAYS, LENGTHS_MM, MEASURED, lengths, pixel_size_mm, planes, png, still
from tests.support.kept_frames import MANIFEST
from tests.support.servers import FORMATS

from sonoguide.anatomy import ANATOMIES
from sonoguide.client import open_scan
from sonoguide.errors import SonoguideError
from sonoguide.exams.live import live_exam
from sonoguide.messages import Dates, Packet, Setup
from sonoguide.step.state import ScanState

HEAD = ANATOMIES["head"].standard_plane.label


def packet(sequence, pixels, **extra):
    frame = {"time_us": sequence * 166_667, "encoded": scans.base64_png(pixels)}
    return {"sequence": sequence, "frame": frame, **extra}


@pytest.fixture(scope="module")
def tour():
    """A second of each anatomy, each at its own zoom."""
    shown = [(target, seed) for target in MEASURED for seed in range(6)]
    return [
        packet(
            number, still(target, seed=seed), **({} if seed else {"setup": {"pixel_size_mm": pixel_size_mm(target)}})
        )
        for number, (target, seed) in enumerate(shown, start=1)
    ]


def test_a_capture_fires_near_the_plane_and_names_the_exams_frame(server, scan):
    session_id = server.open(pixel_size_mm=pixel_size_mm("head"))
    steps = [server.post(session_id, each).json() for each in scan.packets()]
    captured = [step["sequence"] for step in steps if step["capture"] and step["plane"]["label"] == HEAD]
    best = planes(server.http.get(f"/v1/sessions/{session_id}/exam").json())[HEAD]
    assert (best["status"], best["best"]["sequence"], best["best"]["clip"]) == ("good", captured[-1], None)
    assert len(captured) <= 6
    assert all(np.degrees(scan.poses[sequence - 1].magnitude()) < 10 for sequence in captured)


async def test_a_scans_exam_is_the_same_over_rest_and_grpc(server, tour):
    session_id = server.open()
    for each in tour:
        server.post(session_id, each).raise_for_status()
    exam = server.http.get(f"/v1/sessions/{session_id}/exam", params={"age_days": AGE_DAYS}).json()
    true_mm = dict(LENGTHS_MM.values())
    assert {name: lengths(exam)[name] for name in true_mm} == pytest.approx(true_mm, rel=0.06)
    assert exam["weight_g"] is not None
    async with open_scan(server.grpc) as scan:
        for each in tour:
            await scan.step(Packet.model_validate(each))
        scans.assert_same((await scan.exam(AGE_DAYS)).model_dump(), exam)
        with pytest.raises(SonoguideError, match="age_days"):
            await scan.exam(age_days=20)
    assert server.http.get(f"/v1/sessions/{'0' * 32}/exam").status_code == 404


@pytest.mark.parametrize("shown", MEASURED)
@pytest.mark.parametrize("target", ["head", "femur"])
def test_a_live_step_measures_what_is_on_screen_as_an_exam_does(server, target, shown):
    size = pixel_size_mm(shown)
    (step,) = server.steps([packet(1, still(shown), include={"landmarks": True, "pixel_size_mm": size})], target)
    exam = server.http.post("/v1/exams", files={"clip": png(shown)}, data={"pixel_size_mm": size}).json()
    assert lengths(step["landmarks"]) == pytest.approx(lengths(exam))
    assert LENGTHS_MM[shown][0] in lengths(exam)
    assert step["landmarks"]["missing"] == step["skill"]["missing"]
    assert bool(step["skill"]["missing"]) == (shown != target)


def test_a_region_can_change_in_mid_scan_and_be_read_back(server):
    screen = np.hstack([still("head"), still("femur")])
    halves = [{"left": left, "top": 0, "right": left + 0.5, "bottom": 1} for left in (0, 0.5)]
    setups = [{"setup": {"region": halves[0]}}, {}, {"setup": {"region": halves[1]}}, {}]
    steps = server.steps(packet(n, screen + n % 2, include={"region": True}, **extra) for n, extra in enumerate(setups))
    assert [step["plane"]["label"] for step in steps] == [HEAD, HEAD, "femur", "femur"]
    assert [step["region"] for step in steps[::2]] == halves
    assert [step["reset"] for step in steps] == [None] * 4


def test_a_flip_in_mid_scan_starts_over_and_is_then_as_if_stated_at_once(server, scan):
    packets = list(scan.packets())
    changed = [*packets[:6], packets[6] | {"setup": {"flipped": True}}, *packets[7:]]
    steps = server.steps(changed)
    assert steps[6]["reset"] == "new_setup"
    scans.assert_same(steps[-1]["probe"], server.steps(packets[6:], flipped=True)[-1]["probe"])


async def test_a_client_reopens_a_lost_session_with_its_latest_setup(server, tour):
    async with open_scan(server.grpc) as scan:
        await scan.step(Packet.model_validate(tour[0]))
        server.http.delete(f"/v1/sessions/{scan.session_id}").raise_for_status()
        step = await scan.step(Packet.model_validate(tour[1] | {"include": {"landmarks": True}}))
    assert step.reset == "state_lost"
    assert step.landmarks.head_circumference_mm == pytest.approx(196, rel=0.03)


def exam_after(server, session_id, *packets, **dates):
    for each in packets:
        server.post(session_id, each).raise_for_status()
    return server.http.get(f"/v1/sessions/{session_id}/exam", params=dates).raise_for_status().json()


def held(target, first, count=4, zoom=1, **extra):
    """Packets of one view, of which the first has the extra fields."""
    box = [side / 2 * (1 + sign / zoom) for sign in (-1, 1) for side in (320, 240)]
    pictures = (Image.fromarray(still(target, seed=seed)) for seed in range(count))
    zoomed = (np.asarray(each.transform((320, 240), Image.EXTENT, box, Image.BICUBIC)) for each in pictures)
    return [packet(first + at, pixels, **({} if at else extra)) for at, pixels in enumerate(zoomed)]


@pytest.mark.parametrize("first_size", [None, 1.28 * pixel_size_mm("head")], ids=["late", "corrected"])
@pytest.mark.parametrize("frames_after", [0, 1, 4])
def test_the_exam_follows_a_late_or_corrected_scale(server, first_size, frames_after):
    session_id = server.open(pixel_size_mm=first_size)
    before = exam_after(server, session_id, *held("abdomen", 1), *held("head", 5))
    assert lengths(before).get("hc") == (first_size and pytest.approx(250, rel=0.03))
    setup = {"pixel_size_mm": pixel_size_mm("head")}
    after = exam_after(
        server, session_id, *held("head", 9, frames_after, setup=setup) or [{"sequence": 9, "setup": setup}]
    )
    assert lengths(after)["hc"] == pytest.approx(196, rel=0.03)
    assert lengths(after)["ac"] == pytest.approx(172 * pixel_size_mm("head") / pixel_size_mm("abdomen"), rel=0.06)
    assert {each["scale"] for each in after["measurements"]} == {"given"}


@pytest.mark.parametrize("lag", [0, 1])
def test_a_change_of_zoom_leaves_earlier_lengths_alone_even_if_its_size_comes_early(server, lag):
    session_id = server.open(pixel_size_mm=pixel_size_mm("head"))
    before = lengths(exam_after(server, session_id, *held("abdomen", 1), *held("head", 5)))
    setup = {"pixel_size_mm": pixel_size_mm("head") / 0.8}
    after = exam_after(server, session_id, *held("head", 9, lag, setup=setup), *held("head", 10, zoom=0.8, setup=setup))
    assert lengths(after)["ac"] == before["ac"]
    assert lengths(after)["hc"] == pytest.approx(before["hc"], rel=0.03)


def test_a_discarded_capture_returns_only_once_the_picture_moves(server):
    session_id = server.open(pixel_size_mm=pixel_size_mm("femur"))
    frozen = [scans.with_frame(each, frozen=True) for each in held("femur", 1)]
    assert "fl" in lengths(exam_after(server, session_id, *frozen[:2]))

    def review(**fields):
        return server.http.post(f"/v1/sessions/{session_id}/captures", json={"label": "femur"} | fields)

    assert review(action="discard", sequence=99).status_code == 204
    assert "fl" in lengths(exam_after(server, session_id))
    assert [review(action="discard").status_code for _ in range(2)] == [204, 204]
    assert planes(exam_after(server, session_id, *frozen[2:]))["femur"]["status"] == "missing"
    assert review(action="keep").json()["error"]["code"] == "no_capture"
    assert review(action="keep", label="knee").status_code == 422
    assert planes(exam_after(server, session_id, *held("femur", 5)))["femur"]["best"]["sequence"] >= 5


async def test_the_client_keeps_rescales_and_discards_a_capture(server):
    async with open_scan(server.grpc) as scan:
        await scan.step(Packet.model_validate(packet(1, gaussian_filter(still("head"), 3))))
        await scan.keep(HEAD, 1, pixel_size_mm("head"))
        steps = [await scan.step(Packet.model_validate(each)) for each in held("head", 2)]
        exam = await scan.exam(lmp=date(2025, 5, 26), exam_date="2025-10-27")
        assert not any(step.capture for step in steps)
        assert (exam.given_age_days, exam.given_age_source, exam.exam_date) == (154, "lmp", date(2025, 10, 27))
        assert (exam.measurements[0].frame.sequence, exam.measurements[0].mm) == (1, pytest.approx(196, rel=0.04))
        await scan.discard(HEAD)
        assert (await scan.exam(age="22w")).measurements == []
        assert (await scan.step(Packet.model_validate(packet(6, still("head"))))).capture


def test_the_lengths_that_an_earlier_release_captured_are_unchanged_and_follow_a_new_scale():
    stored = (FORMATS / "session-0.4.0.json").read_bytes()
    state = ScanState.from_bytes(bytes(ScanState.from_bytes(stored)))
    earlier = lengths(json.loads(stored)["captured"][0])
    assert lengths(live_exam(state, MANIFEST, Dates()).model_dump()) == pytest.approx(earlier, rel=1e-4)
    halved = state.replace(setup=Setup(pixel_size_mm=state.setup.pixel_size_mm / 2))
    assert live_exam(halved, MANIFEST, Dates()).measurements[0].mm == pytest.approx(earlier["hc"] / 2, rel=1e-4)


@pytest.mark.parametrize("frames_after", [1, 5])
def test_a_size_that_changes_while_the_picture_does_not_is_a_correction(server, frames_after):
    session_id = server.open(pixel_size_mm=1.28 * pixel_size_mm("head"))
    lifted = np.zeros((240, 320), np.uint8)
    setup = {"pixel_size_mm": pixel_size_mm("head")}
    later = [packet(6 + at, lifted, setup=setup) for at in range(frames_after)]
    exam = exam_after(server, session_id, *held("head", 1), packet(5, lifted), *later)
    assert lengths(exam)["hc"] == pytest.approx(196, rel=0.03)
    assert "given after the capture" in exam["notes"][0]
