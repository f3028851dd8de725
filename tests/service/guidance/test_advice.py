"""What the shipped release says on generated scans, and when it says nothing."""

import base64
import io
from functools import partial
from itertools import pairwise

import numpy as np
import pytest
from PIL import Image
from scipy.spatial.transform import Rotation
from tests.support import scans, servers
from tests.support.scans import with_frame

from sonoguide.anatomy import ANATOMIES
from sonoguide.client import open_scan
from sonoguide.imaging import frames
from sonoguide.releases.repository import read_manifest
from sonoguide.sensors import quaternions, rotations
from sonoguide.simulation import phantom
from sonoguide.simulation.demo import follow_advice


def degrees(quaternion):
    return quaternions.to_degrees([quaternion[name] for name in "wxyz"])


def statuses(steps):
    return [step["probe"]["status"] for step in steps]


@pytest.mark.parametrize("target", read_manifest(servers.REPOSITORY).contract.targets)
@pytest.mark.parametrize("seed", [100, 101])
async def test_following_the_advice_reaches_the_plane(server, target, seed):
    async with open_scan(server.grpc, target) as stream:
        run = [step async for step in follow_advice(stream.step, partial(phantom.render, target), steps=60, seed=seed)]
    last = run[-1].step
    assert run[0].true_distance_deg > 14
    assert run[-1].true_distance_deg < 5
    assert last.probe.cue.manoeuvre == "hold"
    assert last.plane.label == ANATOMIES[target].standard_plane.label
    assert last.skill.score > 1.3 * run[0].step.skill.score
    cues = [step.probe.cue.manoeuvre for step, _ in run if step.probe.status == "ok"]
    assert sum(before != after for before, after in pairwise(cues)) <= 6


@pytest.mark.parametrize("mirrored", [False, True])
@pytest.mark.parametrize(
    ("start", "cue"),
    [((24, 0, 0), ("tilt", "towards")), ((-24, 0, 0), ("tilt", "away")), ((0, 0, -24), ("twist", "clockwise"))],
)
def test_motion_settles_which_way_to_go(server, start, cue, mirrored):
    scan = scans.approach(start=start, mirrored=mirrored)
    probes = [step["probe"] for step in server.steps(list(scan.packets())[:14])]
    last_turn = next(each["cue"] for each in reversed(probes) if each["cue"]["manoeuvre"] != "hold")
    assert (last_turn["manoeuvre"], last_turn["direction"], last_turn["explores"]) == (*cue, False)
    probe = probes[-1]
    needed = scan.poses[13].inv().as_rotvec(degrees=True)
    assert np.linalg.norm(degrees(probe["to_target"]["mean"]) - needed) < np.linalg.norm(needed) / 2


def test_a_resting_probe_is_asked_to_explore(server):
    scan = scans.approach()
    rng = np.random.default_rng(0)
    scan.frames = [phantom.render("head", scan.poses[0], rng) for _ in scan.frames]
    scan.imu[:, 1:] = scan.imu[0, 1:]
    steps = server.steps(scan.packets())
    assert statuses(steps) == ["warming_up"] * 6 + ["sweep_needed"] * 24
    assert all(step["probe"]["to_target"] is None for step in steps)
    assert all(step["probe"]["cue"]["explores"] for step in steps)


def test_without_sensors_the_image_still_speaks(server, scan):
    steps = server.steps(scan.packets(imu=False, gaze=False))
    first = steps[0]
    last = steps[-1]
    assert set(statuses(steps)) == {"no_imu"}
    truths = [np.degrees(pose.magnitude()) for pose in scan.poses]
    assert np.median(np.abs(np.subtract([step["probe"]["distance_deg"] for step in steps], truths))) < 3
    assert last["probe"]["distance_deg"] < 4
    assert last["skill"]["score"] > first["skill"]["score"] + 0.15
    assert (last["gaze"]["status"], last["gaze"]["next"]) == ("no_gaze", None)
    assert sum(centre["weight"] for centre in first["gaze"]["centres"]) == pytest.approx(1)


def test_the_imus_world_frame_and_sign_do_not_matter(server):
    scan = scans.approach()
    expected = server.steps(scan.packets())[15]["probe"]["to_target"]["mean"]
    elsewhere = Rotation.from_rotvec([1, -2, 0.5]) * Rotation.from_quat(scan.imu[:, 1:], scalar_first=True)
    scan.imu[:, 1:] = rotations.to_quaternion(elsewhere) * np.random.default_rng(0).choice(
        [-0.998, 1], (len(scan.imu), 1)
    )
    assert server.steps(scan.packets())[15]["probe"]["to_target"]["mean"] == pytest.approx(expected, abs=1e-5)


def test_lost_gaze_samples_are_ignored(server, scan):
    lost = [{"x": None, "y": None}, {"x": -1, "y": -1}, {"x": 0.5, "y": 1.2}]
    packets = [p | {"gaze": p["gaze"] + [s | {"time_us": p["frame"]["time_us"]} for s in lost]} for p in scan.packets()]
    last = server.steps(packets)[-1]
    assert last == server.steps(scan.packets())[-1]
    assert last["gaze"]["next"]["mean"] == pytest.approx({"x": 0.39, "y": 0.5}, abs=0.06)


def test_freezing_pauses_the_advice(server, scan):
    packets = list(scan.packets())
    flagged = [with_frame(packet, frozen=15 <= index < 18) for index, packet in enumerate(packets)]
    assert statuses(server.steps(flagged))[14:19] == ["ok", "frozen", "frozen", "frozen", "ok"]
    stuck = packets[:15] + [with_frame(packet, encoded=packets[14]["frame"]["encoded"]) for packet in packets[15:]]
    assert set(statuses(server.steps(stuck))[20:]) == {"frozen"}


def test_a_jump_in_orientation_starts_over(server, scan):
    packets = list(scan.packets())
    turned = packets[20] | {"imu": [packets[20]["imu"][-1] | {"orientation": {"w": 0, "x": 0, "y": 0, "z": 1}}]}
    steps = server.steps([*packets[:20], turned, *packets[21:]])
    assert statuses(steps)[19:22] == ["ok", "warming_up", "warming_up"]
    assert statuses(steps)[-1] == "ok"


@pytest.mark.parametrize(
    "pixels",
    [
        np.zeros((240, 320), np.uint8),
        np.full((1, 1), 255, np.uint8),
        np.random.default_rng(0).integers(256, size=(240, 320), dtype=np.uint8),
        np.asarray(Image.effect_mandelbrot((320, 240), (-2, -1.2, 1, 1.2), 40)),
    ],
    ids=["blank", "one pixel", "noise", "fractal"],
)
def test_no_advice_on_what_is_not_ultrasound(server, pixels):
    clip = server.clip({"pixel_size_mm": 0.3}, clip=frames.encode_png(pixels)).json()
    (step,) = clip["steps"]
    assert step["plane"]["label"] == "unknown"
    assert step["probe"]["status"] == step["gaze"]["status"] == "unfamiliar_imagery"
    assert step["probe"]["distance_deg"] is step["gaze"]["centres"] is clip["best"] is None


def test_no_advice_for_another_target_than_the_one_on_screen(server, scan):
    assert set(statuses(server.steps(scan.packets(), target="femur"))) == {"unfamiliar_imagery"}


def test_samples_follow_their_seed_and_distribution(server, scan):
    def sampled(seed):
        packets = list(scan.packets())[:15]
        return server.steps([*packets[:-1], packets[-1] | {"include": {"samples": 1000, "seed": seed}}])[-1]

    step = sampled(1)
    assert step == sampled(1)
    assert step != sampled(2)
    for part, axes in [
        (step["probe"]["to_target"], "xyz"),
        (step["probe"]["next_step"], "xyz"),
        (step["gaze"]["next"], "xy"),
    ]:
        samples = np.array([[sample[axis] for axis in axes] for sample in part["samples"]])
        spread = np.sqrt(np.diag(part["covariance"]))[-len(axes) :]
        assert samples.std(axis=0) == pytest.approx(spread, rel=0.1)
        assert (np.abs(samples.mean(axis=0) - [part["mean"][axis] for axis in axes]) < 0.15 * spread).all()
    assert sum(len(centre["samples"]) for centre in step["gaze"]["centres"]) == 1000


def test_a_still_has_gaze_centres_and_a_saliency_map(server, scan):
    (step,) = server.steps([list(scan.packets(imu=False, gaze=False, include={"saliency": True}))[-1]])
    centres = sorted((centre["mean"]["x"], centre["mean"]["y"]) for centre in step["gaze"]["centres"])
    assert np.array(centres) == pytest.approx(np.array([(0.38, 0.5), (0.62, 0.62)]), abs=0.05)  # the CSP and ventricle
    saliency = frames.decode(io.BytesIO(base64.b64decode(step["gaze"]["saliency"], validate=True)))
    peak = np.divide(np.unravel_index(saliency.argmax(), saliency.shape), saliency.shape)[::-1]
    assert np.linalg.norm(centres - peak, axis=1).min() < 0.03


def test_the_best_frame_is_measured_only_with_a_scale(server, scan):
    assert server.clip(clip=scan.mp4()).json()["best"]["head_circumference_mm"] is None
    best = server.clip({"pixel_size_mm": 0.4}, clip=scan.mp4()).json()["best"]
    assert best["time_us"] > 3_000_000
    assert best["head_circumference_mm"] == pytest.approx(219, rel=0.04)  # an ellipse of 40 by 29.6 mm


def test_a_clip_says_when_the_view_was_good_and_what_was_missing(server, scan):
    clip = server.clip(clip=scan.mp4()).json()
    scores = [step["skill"]["score"] for step in clip["steps"]]
    windows = clip["skill"]["best_windows"]
    assert clip["skill"]["score"] == pytest.approx(np.mean(scores))
    assert windows[0]["score"] == max(scores[5:])
    assert windows[0]["start_us"] > 2_500_000
    assert all(a["end_us"] < b["start_us"] for a, b in pairwise(sorted(windows, key=lambda window: window["end_us"])))
    assert (clip["steps"][0]["skill"]["missing"], clip["steps"][-1]["skill"]["missing"]) == (["csp", "ventricle"], [])


def test_half_a_head_is_not_measured(server, scan):
    hidden = scan.frames[-1] * (np.arange(320) < 190)
    for pixels in (scan.frames[-1][:, :190], hidden.astype(np.uint8)):
        best = server.clip({"pixel_size_mm": 0.4}, clip=frames.encode_png(pixels)).json()["best"]
        assert best is None or best["head_circumference_mm"] is None
