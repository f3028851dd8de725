"""Scores guidance in a closed loop: does a simulated hand that follows the advice reach the plane?

It runs on plain slices, with none of the augmentation that training uses.
"""

import asyncio
import math
from collections.abc import Iterator
from functools import partial
from typing import NamedTuple

import numpy as np
from numpy.random import Generator
from scipy.spatial.transform import Rotation

from sonoguide.anatomy import Target
from sonoguide.arrays import Pixels
from sonoguide.guidance.cues import HOLD_WITHIN_DEG, turn_of
from sonoguide.messages import NewSession, Step
from sonoguide.releases.manifest import Score
from sonoguide.serving.service import Service
from sonoguide.simulation import phantom
from sonoguide.simulation.demo import DemoStep, Renderer, follow_advice
from sonoguide.simulation.hands import CueFollower, Follower, Seeker, follow_to_target
from sonoguide.stores.memory import MemoryStore
from sonoguide.timing import STEPS_PER_SECOND
from sonoguide_trainer.augment.painting import to_pixels
from sonoguide_trainer.evaluation.scores import calibration_error, make_score
from sonoguide_trainer.evaluation.served import ServedRelease
from sonoguide_trainer.simulator.placement import off_plane
from sonoguide_trainer.simulator.volumes import Volume

_SLICES_PER_RUN = 5
_SWEEP_STEPS = 26
_FALSE_HOLD_DEG = 10


class _Protocol(NamedTuple):
    name: str
    seconds: int  # how long the hand follows, after two seconds of warm-up
    follows_cue: bool = True
    has_imu: bool = True
    has_pose: bool = True
    on_phantom: bool = False  # whether it also runs on the phantom


_PROTOCOLS = (
    _Protocol("to_target for 10 s", 10, follows_cue=False),
    _Protocol("the cue for 20 s", 20, on_phantom=True),
    _Protocol("the cue with no IMU for 30 s", 30, has_imu=False),
    _Protocol("the search alone for 30 s", 30, has_pose=False, on_phantom=True),
)


def score_closed_loop(served: ServedRelease, volume: Volume, title: str, runs: int) -> Iterator[Score]:
    """Yields the scores of `runs` scans of a volume, for each way of following the advice.

    When the pose is withheld, all imagery counts as unfamiliar, as a real abdomen or femur does.
    """
    render: Renderer = partial(_plain_slice, volume) if volume.real else partial(phantom.render, volume.target)
    for protocol in (each for each in _PROTOCOLS if volume.real or each.on_phantom):
        scans = [asyncio.run(_run(served, volume.target, render, protocol, seed)) for seed in range(runs)]
        yield from _outcomes(scans, f"{title}, following {protocol.name}", protocol)
    if not volume.real:
        return
    rng = np.random.default_rng(0)
    truths = rng.uniform(5, 25, runs * _SLICES_PER_RUN)
    probes = [served.still(render(off_plane(rng, truth), rng), volume.target).probe for truth in truths]
    # A frame with no distance counts as the worst miss.
    errors = [
        90 if not p or p.distance_deg is None else abs(p.distance_deg - t) for p, t in zip(probes, truths, strict=True)
    ]
    name = f"{title}: median distance error from 5° to 25° off"
    yield from make_score(name, "simulated", errors, "constant 15°", np.abs(truths - 15), median=True)


def _outcomes(scans: list[list[DemoStep]], title: str, protocol: _Protocol) -> Iterator[Score]:
    """Yields the scores of some scans. A scan's end is its mean distance over its last second."""
    distances = np.array([[each.true_distance_deg for each in scan] for scan in scans])
    start = distances[:, 0]
    end = distances[:, -STEPS_PER_SECOND:].mean(1)
    for bound in (10, 5):
        yield from make_score(f"{title}: end within {bound}°", "simulated", end <= bound, "no motion", start <= bound)
    yield from make_score(f"{title}: end worse", "simulated", end > start, "no motion", [0])
    if protocol.follows_cue:
        holds = np.array([[_is_hold(each.step) for each in scan] for scan in scans])
        yield from make_score(f"{title}: reach hold", "simulated", holds.sum(1) > 0, "never hold", [0])
        is_off = distances > _FALSE_HOLD_DEG
        yield from make_score(f"{title}: holds over 10° off", "simulated", is_off[holds], "hold at once", is_off[:, 0])
        claims = np.array(
            [claim for scan in scans for each in scan if (claim := _confidence_and_outcome(each))]
        ).reshape(-1, 2)
        yield from calibration_error(f"{title}: calibration error", "simulated", *claims.T)


def _confidence_and_outcome(each: DemoStep) -> tuple[float, bool] | None:
    """Returns the confidence of a tilt, a twist or a hold, and whether that cue was right."""
    cue = each.step.probe and each.step.probe.cue
    if not cue or cue.confidence is None or cue.manoeuvre == "rock":
        return None
    if cue.manoeuvre == "hold":
        return cue.confidence, bool(abs(each.true_turn_deg).max() <= HOLD_WITHIN_DEG)
    return cue.confidence, bool(turn_of(cue) @ each.true_turn_deg > 0)


def _is_hold(step: Step) -> bool:
    return bool(step.probe and step.probe.cue and step.probe.cue.manoeuvre == "hold")


def score_best_frames(served: ServedRelease, volume: Volume, title: str, sweeps: int) -> list[Score]:
    """Scores how often a sweep's best frame is near the plane. Each sweep crosses the plane at 2° a step."""
    found = []
    middle = []
    for rng in map(np.random.default_rng, range(sweeps)):
        direction = off_plane(rng, 25).as_rotvec() / 25
        degrees = 2.0 * (np.arange(_SWEEP_STEPS) - rng.uniform(3, _SWEEP_STEPS - 3))
        best = served.best_frame(
            [_plain_slice(volume, Rotation.from_rotvec(direction * angle), rng) for angle in degrees], volume.target
        )
        found.append(best is not None and abs(degrees[best]) <= 10)
        middle.append(abs(degrees[_SWEEP_STEPS // 2]) <= 10)
    return make_score(f"{title}: a sweep's best frame is within 10°", "simulated", found, "its middle frame", middle)


async def _run(
    served: ServedRelease, target: Target, render: Renderer, protocol: _Protocol, seed: int
) -> list[DemoStep]:
    manifest = served.manifest
    follow: Follower = CueFollower(np.random.default_rng([seed, 1])) if protocol.follows_cue else follow_to_target
    if not protocol.has_pose:
        guidance = manifest.guidance.model_copy(update={"min_familiarity": math.inf})
        manifest = manifest.model_copy(update={"guidance": guidance})
        follow = Seeker(follow)
    service = Service(manifest, served.pipeline.engine, MemoryStore(), threads=1)
    send = partial(service.step, await service.open_session(NewSession(target=target)))
    steps = (protocol.seconds + 2) * STEPS_PER_SECOND
    scan = follow_advice(send, render, steps=steps, seed=seed, follow=follow, has_imu=protocol.has_imu)
    return [each async for each in scan]


def _plain_slice(volume: Volume, pose: Rotation, _: Generator) -> Pixels:
    return to_pixels(volume.sample(np.moveaxis(phantom.image_points(pose), 0, -1)))
