"""A generated scan: an unsteady virtual hand, following the service's advice."""

from collections.abc import AsyncIterator, Awaitable, Callable
from typing import NamedTuple

import numpy as np
from scipy.spatial.transform import Rotation

from sonoguide import frames, geometry
from sonoguide.messages import Frame, ImuSample, Packet, Quaternion, Step
from sonoguide.vocabulary import STEP_US, Floats, Pixels

Renderer = Callable[[Rotation, np.random.Generator], Pixels]

_GAIN, _FASTEST_DEG = 0.25, 2.0
_TREMOR_DEG, _SWEEP_DEG = 0.15, 0.8


class DemoStep(NamedTuple):
    step: Step
    true_distance_deg: float


async def follow_advice(
    send: Callable[[Packet], Awaitable[Step]], render: Renderer, *, steps: int, seed: int
) -> AsyncIterator[DemoStep]:
    """Starts 15° to 25° off the plane, with the fetus and the IMU's world frame any way round."""
    rng = np.random.default_rng(seed)
    heading, degrees = rng.uniform(0, 2 * np.pi), rng.uniform(15, 25)
    pose = geometry.from_degrees([degrees * np.cos(heading), rng.uniform(-5, 5), degrees * np.sin(heading)])
    lie = geometry.from_degrees([0, 0, rng.choice([0, 180])])
    mirror = rng.choice([-1, 1]) ** np.array([1, 0, 1])
    room, drift = Rotation.from_quat(rng.normal(size=4)), np.zeros(3)
    for sequence in range(steps):
        time_us = round(sequence * STEP_US)
        seen_as = lie * geometry.from_degrees(pose.as_rotvec(degrees=True) * mirror)
        w, x, y, z = geometry.to_quaternion(room * pose).tolist()
        step = await send(
            Packet(
                sequence=sequence,
                frame=Frame(time_us=time_us, encoded=frames.encode_png(render(seen_as, rng))),
                imu=[ImuSample(time_us=time_us, orientation=Quaternion(w=w, x=x, y=y, z=z))],
            )
        )
        yield DemoStep(step, float(np.degrees(np.arccos(min(abs(pose.as_matrix()[1, 1]), 1)))))
        advice = _advice_deg(step)
        drift = 0.6 * drift + rng.normal(0, _SWEEP_DEG if advice is None else _TREMOR_DEG, 3)
        move = np.zeros(3) if advice is None else _GAIN * advice
        pose = pose * geometry.from_degrees(drift + geometry.at_most(move, _FASTEST_DEG))


def _advice_deg(step: Step) -> Floats | None:
    if step.probe is None or step.probe.to_target is None:
        return None
    mean = step.probe.to_target.mean
    return geometry.to_degrees([mean.w, mean.x, mean.y, mean.z])
