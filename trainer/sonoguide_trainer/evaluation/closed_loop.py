"""Does following the advice reach the plane? Runs on plain slices, with none of the variation used in training."""

import asyncio
from collections.abc import Iterator
from functools import partial

import numpy as np
from numpy.random import Generator
from scipy.spatial.transform import Rotation

from sonoguide.anatomy import Target
from sonoguide.arrays import Pixels
from sonoguide.messages import NewSession
from sonoguide.releases.manifest import Score
from sonoguide.serving.service import Service
from sonoguide.simulation import phantom
from sonoguide.simulation.demo import Renderer, follow_advice
from sonoguide.stores.memory import MemoryStore
from sonoguide.timing import STEPS_PER_SECOND
from sonoguide_trainer.augment.painting import to_pixels
from sonoguide_trainer.evaluation.scores import scored
from sonoguide_trainer.evaluation.served import ServedRelease
from sonoguide_trainer.simulator.placement import off_plane
from sonoguide_trainer.simulator.volumes import Volume

_STEPS = 12 * STEPS_PER_SECOND
_SLICES_PER_RUN = 5
_SWEEP_STEPS = 26


def score_closed_loop(served: ServedRelease, volume: Volume, title: str, runs: int) -> Iterator[Score]:
    render: Renderer = partial(_plain_slice, volume) if volume.real else partial(phantom.render, volume.target)
    start, end = np.array([asyncio.run(_run(served, volume.target, render, seed)) for seed in range(runs)]).T
    for bound in (10, 5) if volume.real else (5,):
        yield from scored(
            f"{title}: runs that end within {bound}°", "simulated", end <= bound, "no motion", start <= bound
        )
    if not volume.real:
        return
    yield from scored(f"{title}: runs that end worse", "simulated", end > start, "no motion", [0])
    rng = np.random.default_rng(0)
    truths = rng.uniform(5, 25, runs * _SLICES_PER_RUN)
    probes = [served.still(render(off_plane(rng, truth), rng), volume.target).probe for truth in truths]
    # A frame with no distance counts as the worst miss.
    errors = [
        90 if not p or p.distance_deg is None else abs(p.distance_deg - t) for p, t in zip(probes, truths, strict=True)
    ]
    name = f"{title}: median distance error from 5° to 25° off"
    yield from scored(name, "simulated", errors, "constant 15°", np.abs(truths - 15), median=True)


def score_best_frames(served: ServedRelease, volume: Volume, title: str, sweeps: int) -> list[Score]:
    """Each sweep crosses the plane somewhere, at 2° a step."""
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
    return scored(f"{title}: a sweep's best frame is within 10°", "simulated", found, "its middle frame", middle)


async def _run(served: ServedRelease, target: Target, render: Renderer, seed: int) -> tuple[float, float]:
    """The degrees off the plane at the start and over the last second."""
    service = Service(served.manifest, served.pipeline.engine, MemoryStore(), threads=1)
    send = partial(service.step, await service.open_session(NewSession(target=target)))
    distances = [step.true_distance_deg async for step in follow_advice(send, render, steps=_STEPS, seed=seed)]
    return distances[0], float(np.mean(distances[-STEPS_PER_SECOND:]))


def _plain_slice(volume: Volume, pose: Rotation, _: Generator) -> Pixels:
    return to_pixels(volume.sample(np.moveaxis(phantom.image_points(pose), 0, -1)))
