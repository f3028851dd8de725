"""Scores guidance in a closed loop: does a simulated hand that follows the advice reach a standard cut, and hold there?

It runs the service's own pipeline on plain slices, with none of the augmentation that training uses.
"""

import asyncio
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import cv2
import numpy as np
from numpy.random import Generator
from scipy.spatial.transform import Rotation

from sonoguide.anatomy import ANATOMIES, Target
from sonoguide.arrays import Floats, Pixels
from sonoguide.guidance.cues import turn_of
from sonoguide.messages import Cue, Frame, ImuSample, Packet, Quaternion, RawImage, Step
from sonoguide.releases.manifest import Score
from sonoguide.sensors import quaternions
from sonoguide.simulation import phantom
from sonoguide.simulation.demo import follow_advice
from sonoguide.simulation.hands import CueFollower, Follower, Seeker, follow_to_target
from sonoguide.timing import STEP_US, STEPS_PER_SECOND
from sonoguide_trainer.augment.painting import blurred, size_of, to_floats, to_pixels
from sonoguide_trainer.datasets.stills import Still
from sonoguide_trainer.evaluation.scores import calibration_error, make_score
from sonoguide_trainer.evaluation.served import ServedRelease
from sonoguide_trainer.simulator.placement import Placement, off_plane
from sonoguide_trainer.simulator.volumes import Volume

_SLICES_PER_RUN = 5
_SWEEP_STEPS = 26
_TREMOR_DEG = 0.2
_TREMOR_WIDTHS = 0.003  # the shift of the image, as a share of its width
_SPECKLE = 0.08


class Protocol(NamedTuple):
    """One way of following the advice."""

    name: str
    seconds: int  # from the first frame, so the warm-up counts
    follows_cue: bool = True
    has_imu: bool = True
    has_pose: bool = True
    on_phantom: bool = False  # whether it also runs on the phantom


TO_TARGET = Protocol("to_target", 12, follows_cue=False)
WITH_IMU = Protocol("the cue with an IMU", 12, on_phantom=True)
WITHOUT_IMU = Protocol("the cue with no IMU", 20, has_imu=False)
WITHOUT_POSE = Protocol("the cue with no pose", 20, has_pose=False, on_phantom=True)


class Moment(NamedTuple):
    """The cue at one step, beside the truth."""

    cue: Cue | None
    true_turn_deg: Floats  # to the marked plane
    is_standard: bool

    @property
    def holds(self) -> bool:
        """Whether the cue is to hold still."""
        return _is_hold(self.cue)


def score_closed_loop(served: ServedRelease, volume: Volume, title: str, runs: int) -> Iterator[Score]:
    """Yields the scores of `runs` scans of a volume, for each way of following the advice."""
    for protocol in (TO_TARGET, WITH_IMU, WITHOUT_IMU, WITHOUT_POSE):
        if volume.real or protocol.on_phantom:
            yield from score_scans(run_scans(served, volume, protocol, runs), title, protocol)


def run_scans(served: ServedRelease, volume: Volume, protocol: Protocol, runs: int) -> list[list[Moment]]:
    """Returns some scans that start 15° to 25° off the plane. Each protocol has the same starts."""
    served = served if protocol.has_pose else served.without_pose()
    return [asyncio.run(_run(served, volume, protocol, seed)) for seed in range(runs)]


def score_scans(scans: Sequence[Sequence[Moment]], title: str, protocol: Protocol) -> Iterator[Score]:
    """Yields the scores of some scans. A scan's end is what was so for most of its last second."""
    title = f"{title}, following {protocol.name} for {protocol.seconds} s"
    standard = np.array([[each.is_standard for each in scan] for scan in scans])
    distances = np.linalg.norm([[each.true_turn_deg for each in scan] for scan in scans], axis=-1)
    start = distances[:, 0]
    end = distances[:, -STEPS_PER_SECOND:].mean(1)
    ends_well = _at_the_end(standard)
    yield from make_score(f"{title}: end on a standard cut", "simulated", ends_well, "no motion", standard[:, 0])
    yield from make_score(f"{title}: median degrees off at the end", "simulated", end, "no motion", start, median=True)
    yield from make_score(f"{title}: end worse", "simulated", ~ends_well & (end > start), "no motion", [0])
    if not protocol.follows_cue:
        return
    holds = np.array([[each.holds for each in scan] for scan in scans])
    off_at_first = ~standard[:, 0]
    false_end = _at_the_end(holds & ~standard)
    yield from make_score(f"{title}: end in a false hold", "simulated", false_end, "hold at once", off_at_first)
    yield from make_score(f"{title}: false holds", "simulated", ~standard[holds], "hold at once", off_at_first)
    yield from make_score(f"{title}: reach hold", "simulated", map(any, holds), "never hold", [0])
    waits = np.where(holds.any(1), holds.argmax(1) / STEPS_PER_SECOND, protocol.seconds)
    name = f"{title}: median seconds to hold"
    yield from make_score(name, "simulated", waits, "never hold", [protocol.seconds], median=True)
    claims = np.reshape([claim for scan in scans for each in scan if (claim := _confidence_and_outcome(each))], (-1, 2))
    yield from calibration_error(f"{title}: calibration error", "simulated", *claims.T)


def score_resting(served: ServedRelease, stills: Sequence[Still], most: int) -> Iterator[Score]:
    """Yields how often a hand that rests on a real still is told to hold within a second.

    An expert chose each still of a standard plane. A good one is one that the service would also capture as it is.
    """
    rng = np.random.default_rng(0)

    def some(pool: list[Still]) -> list[Pixels]:
        return [pool[index].pixels() for index in rng.permutation(len(pool))[:most]]

    for target in served.manifest.contract.targets:
        chosen = some([still for still in stills if still.plane == ANATOMIES[target].standard_plane.label])
        held = [_gets_hold(served, pixels, target, rng) for pixels in chosen]
        good = [each for each, pixels in zip(held, chosen, strict=True) if served.still(pixels, target).capture]
        others = some([still for still in stills if still.anatomy != target])
        wrong = [_gets_hold(served, pixels, target, rng) for pixels in others]
        title = f"Hold within a second for the {target}, resting on"
        yield from make_score(f"{title} an expert's still", "simulated", held, "never hold", [0])
        yield from make_score(f"{title} an expert's good still", "simulated", good, "never hold", [0])
        yield from make_score(f"{title} a still of anything else", "simulated", wrong, "always hold", [1])


def score_distance(served: ServedRelease, volume: Volume, title: str, runs: int) -> list[Score]:
    """Scores the distance from the plane that single slices get. One with no distance counts as the worst miss."""
    rng = np.random.default_rng(0)
    truths = rng.uniform(5, 25, runs * _SLICES_PER_RUN)
    probes = [served.still(render_slice(volume, off_plane(rng, truth), rng), volume.target).probe for truth in truths]
    errors = [
        90 if not p or p.distance_deg is None else abs(p.distance_deg - t) for p, t in zip(probes, truths, strict=True)
    ]
    name = f"{title}: median distance error from 5° to 25° off"
    return make_score(name, "simulated", errors, "constant 15°", np.abs(truths - 15), median=True)


def score_best_frames(served: ServedRelease, volume: Volume, title: str, sweeps: int) -> list[Score]:
    """Scores how often a sweep's best frame is a standard cut. Each sweep crosses the plane at 2° a step."""
    found = []
    middle = []
    for rng in map(np.random.default_rng, range(sweeps)):
        direction = off_plane(rng, 25).as_rotvec() / 25
        degrees = 2.0 * (np.arange(_SWEEP_STEPS) - rng.uniform(3, _SWEEP_STEPS - 3))
        poses = [Rotation.from_rotvec(direction * angle) for angle in degrees]
        best = served.best_frame([render_slice(volume, pose, rng) for pose in poses], volume.target)
        found.append(best is not None and volume.is_standard_cut(Placement.at(poses[best])))
        middle.append(volume.is_standard_cut(Placement.at(poses[_SWEEP_STEPS // 2])))
    name = f"{title}: a sweep's best frame is a standard cut"
    return make_score(name, "simulated", found, "its middle frame", middle)


async def _run(served: ServedRelease, volume: Volume, protocol: Protocol, seed: int) -> list[Moment]:
    answer = served.live_scan(volume.target)
    standard = []

    def render(pose: Rotation, rng: Generator) -> Pixels:
        standard.append(volume.is_standard_cut(Placement.at(pose)))
        return render_slice(volume, pose, rng)

    async def send(packet: Packet) -> Step:
        return answer(packet)

    follow: Follower = CueFollower(np.random.default_rng([seed, 1])) if protocol.follows_cue else follow_to_target
    scan = follow_advice(
        send,
        render,
        steps=protocol.seconds * STEPS_PER_SECOND,
        seed=seed,
        follow=follow if protocol.has_pose else Seeker(follow),
        has_imu=protocol.has_imu,
    )
    return [Moment(_cue_of(each.step), each.true_turn_deg, standard[-1]) async for each in scan]


def _gets_hold(served: ServedRelease, pixels: Pixels, target: Target, rng: Generator) -> bool:
    """Shows the still for a second, with a tremor in the image and the IMU, and with new speckle in each frame."""
    answer = served.live_scan(target)
    image = to_floats(pixels)
    size = size_of(pixels)
    for sequence in range(STEPS_PER_SECOND + 1):
        shift = np.column_stack([np.eye(2), rng.normal(0, _TREMOR_WIDTHS * size.width, 2)])
        grains = blurred(rng.standard_normal(image.shape, dtype=np.float32), 1.2, 0.6)
        shown = to_pixels(cv2.warpAffine(image, shift, size) * (1 + _SPECKLE * grains / grains.std()))
        time_us = round(sequence * STEP_US)
        w, x, y, z = quaternions.of_degrees(rng.normal(0, _TREMOR_DEG, 3)).tolist()
        frame = Frame(time_us=time_us, raw=RawImage(width=size.width, height=size.height, pixels=shown.tobytes()))
        imu = ImuSample(time_us=time_us, orientation=Quaternion(w=w, x=x, y=y, z=z))
        if _is_hold(_cue_of(answer(Packet(sequence=sequence, frame=frame, imu=[imu])))):
            return True
    return False


def _at_the_end(flags: np.ndarray) -> np.ndarray:
    return flags[:, -STEPS_PER_SECOND:].mean(1) > 0.5


def _confidence_and_outcome(moment: Moment) -> tuple[float, bool] | None:
    """Returns the confidence of a tilt, a twist or a hold, and whether that cue was right."""
    cue = moment.cue
    if not cue or cue.confidence is None or cue.manoeuvre == "rock":
        return None
    return cue.confidence, moment.is_standard if moment.holds else bool(turn_of(cue) @ moment.true_turn_deg > 0)


def _cue_of(step: Step) -> Cue | None:
    return step.probe.cue if step.probe else None


def _is_hold(cue: Cue | None) -> bool:
    return cue is not None and cue.manoeuvre == "hold"


def render_slice(volume: Volume, pose: Rotation, rng: Generator) -> Pixels:
    """Returns the plain slice that the virtual probe sees at `pose`."""
    if not volume.real:
        return phantom.render(volume.target, pose, rng)
    return to_pixels(volume.sample(np.moveaxis(phantom.image_points(pose), 0, -1)))
