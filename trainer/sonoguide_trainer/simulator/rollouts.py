"""Builds the ten-second scans that GuideNet learns from, by simulation or from recordings."""

from collections.abc import Callable, Sequence
from enum import IntEnum
from typing import TypedDict

import numpy as np
from numpy.random import Generator

from sonoguide.anatomy import Target
from sonoguide.arrays import Floats, Pixels
from sonoguide.guidance.guidenet import gaze_input, target_input, turn_input
from sonoguide.sensors import quaternions, rotations
from sonoguide_trainer.batches import Row
from sonoguide_trainer.datasets.recordings import SCAN_STEPS, Recording
from sonoguide_trainer.simulator.placement import Placement, off_plane
from sonoguide_trainer.simulator.scene import Scene
from sonoguide_trainer.simulator.sonographer import Eye, EyeTracker, Hand, Imu

Encode = Callable[[Pixels], Floats]
Adviser = Callable[[Floats, Floats, Floats], Floats]  # maps GuideNet's features, turn and gaze to a turn in degrees


class Source(IntEnum):
    """Where a scan's frames came from."""

    PHANTOM = 0
    VOLUME = 1
    RECORDING = 2
    MISREAD_VOLUME = 3  # its features already have the errors of an unseen fetus


class _Step(TypedDict):
    # What the service would give the network.
    features: Floats
    turn: Floats
    gaze: Floats
    # The truth, NaN where it is unknown.
    to_target: Floats
    next_step: Floats
    eye: Floats  # where the eye is, even when no tracker sees it
    side: float


def simulate_scan(
    scene: Scene,
    encode: Encode,
    targets: Sequence[Target],
    rng: Generator,
    *,
    expert: bool = False,
    adviser: Adviser | None = None,
) -> Row:
    """Simulates one scan. An `expert` heads for the plane with all sensors working; others may follow an `adviser`."""
    placement = Placement.on_plane(rng, scene.depth).slid(rng.normal(0, (0.05, 0.05, 0)))
    placement = placement.turned(off_plane(rng, rng.uniform(8 if expert else 0, 28)))
    hand = Hand(rng, expert=expert)
    eye = Eye(rng)
    imu = Imu(rng, reliable=expert)
    tracker = EyeTracker(rng, reliable=expert)
    sliding = rng.uniform(0, 0.004)
    slide = np.zeros(3)
    steps: list[_Step] = []
    before = None
    for _ in range(SCAN_STEPS):
        features = encode(scene.render(placement, rng).pixels)
        looked_at = eye.look(scene.in_image(placement, scene.landmark_centres(placement)))
        now = imu.read()
        turned = turn_input(None if before is None or now is None else quaternions.turn_between(before, now))
        gaze = gaze_input(tracker.read(looked_at))
        to_target = placement.to_target
        to_target_deg = to_target.as_rotvec(degrees=True)
        expert_move = hand.expert_move(to_target_deg)
        steps.append(
            _Step(
                features=features,
                turn=turned,
                gaze=gaze,
                to_target=rotations.to_quaternion(to_target),
                next_step=rotations.to_quaternion(rotations.from_degrees(expert_move)),
                eye=looked_at,
                side=placement.side,
            )
        )
        before = now
        advice = adviser(features, turned, gaze) if adviser else None
        turn = rotations.from_degrees(hand.move(to_target_deg, expert_move, advice))
        imu.turn(turn)
        slide = 0.7 * slide + rng.normal(0, (sliding, sliding, 0))
        placement = placement.turned(turn).slid(slide)
        if rng.random() < 0.02:
            placement = placement.after_fetus_turns(rotations.from_degrees(rng.normal(0, 2.5, 3)))
    source = Source.VOLUME if scene.volume.real else Source.PHANTOM
    return _columns(steps) | {"target": target_input(scene.volume.target, targets), "source": source.value}


def recorded_scan(recording: Recording, encode: Encode, targets: Sequence[Target]) -> Row:
    """Converts a recording to a scan, padded to the length of a simulated one."""
    turns = quaternions.turn_between(recording.orientations[:-1], recording.orientations[1:])
    unknown = np.full(4, np.nan)
    steps = [
        _Step(
            features=encode(frame),
            turn=turn_input(turns[index - 1] if index else None),
            gaze=gaze_input(None if np.isnan(gaze).any() else gaze),
            to_target=recording.to_target[index],
            next_step=turns[index] if index < len(turns) else unknown,
            eye=gaze - 0.5,
            side=np.nan,
        )
        for index, (frame, gaze) in enumerate(zip(recording.frames, recording.gaze, strict=True))
    ]
    padding: _Step = {**steps[-1], "turn": turn_input(None), "to_target": unknown, "eye": unknown[:2]}
    steps += [padding] * (SCAN_STEPS - len(steps))
    return _columns(steps) | {"target": target_input(recording.target, targets), "source": Source.RECORDING.value}


def _columns(steps: list[_Step]) -> Row:
    return {name: np.array([dict(step)[name] for step in steps]) for name in steps[0]}
