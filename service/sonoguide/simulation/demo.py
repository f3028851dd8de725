"""Runs a generated scan in which an unsteady virtual hand follows the service's advice."""

from collections.abc import AsyncIterator, Awaitable, Callable
from typing import NamedTuple

import numpy as np
from scipy.spatial.transform import Rotation

from sonoguide.arrays import Floats, Pixels
from sonoguide.messages import Frame, ImuSample, Packet, Quaternion, RawImage, Step
from sonoguide.sensors import quaternions, rotations
from sonoguide.simulation.hands import Follower, follow_to_target
from sonoguide.simulation.virtual_probe import VirtualProbe
from sonoguide.timing import STEP_US

Renderer = Callable[[Rotation, np.random.Generator], Pixels]

_GAIN = 0.25
_FASTEST_DEG = 2.0
_TREMOR_DEG = 0.15
_SWEEP_DEG = 0.8


class DemoStep(NamedTuple):
    """The service's answer, beside the truth."""

    step: Step
    true_turn_deg: Floats  # the tilt, no rock, and the twist that would reach the plane

    @property
    def true_distance_deg(self) -> float:
        """The true angle between the image and the standard plane."""
        return float(np.linalg.norm(self.true_turn_deg))


async def follow_advice(
    send: Callable[[Packet], Awaitable[Step]],
    render: Renderer,
    *,
    steps: int,
    seed: int,
    follow: Follower = follow_to_target,
    has_imu: bool = True,
) -> AsyncIterator[DemoStep]:
    """Runs a virtual scan through `send`. The hand wanders while it has no advice."""
    rng = np.random.default_rng(seed)
    probe = VirtualProbe(rng)
    drift = np.zeros(3)
    for sequence in range(steps):
        time_us = round(sequence * STEP_US)
        w, x, y, z = probe.orientation.tolist()
        pixels = render(probe.seen_as, rng)
        height, width = pixels.shape
        step = await send(
            Packet(
                sequence=sequence,
                frame=Frame(time_us=time_us, raw=RawImage(width=width, height=height, pixels=pixels.tobytes())),
                imu=[ImuSample(time_us=time_us, orientation=Quaternion(w=w, x=x, y=y, z=z))] * has_imu,
            )
        )
        yield DemoStep(step, probe.to_plane_deg)
        advice = follow(step.probe) if step.probe else None
        drift = 0.6 * drift + rng.normal(0, _SWEEP_DEG if advice is None else _TREMOR_DEG, 3)
        move = np.zeros(3) if advice is None else _GAIN * advice
        probe.turn(rotations.from_degrees(drift + quaternions.at_most(move, _FASTEST_DEG)))
