"""Auto-capture, a session's exam so far, and a setup that changes in mid-scan."""

import numpy as np
import pytest
from tests.support import scans
from tests.support.exams import AGE_DAYS, LENGTHS_MM, lengths, pixel_size_mm, planes, png, still

from sonoguide.anatomy import ANATOMIES
from sonoguide.client import open_scan
from sonoguide.errors import SonoguideError
from sonoguide.messages import Packet

HEAD = ANATOMIES["head"].standard_plane.label


def packet(sequence, pixels, **extra):
    frame = {"time_us": sequence * 166_667, "encoded": scans.base64_png(pixels)}
    return {"sequence": sequence, "frame": frame, **extra}


@pytest.fixture(scope="module")
def tour():
    """A second of each anatomy, each at its own zoom."""
    shown = [(target, seed) for target in ANATOMIES for seed in range(6)]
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


@pytest.mark.parametrize("shown", ANATOMIES)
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
