import asyncio
import threading
from contextlib import aclosing, closing
from itertools import count

import numpy as np
import pytest
from tests.support.servers import REPOSITORY

from sonoguide import limits
from sonoguide.engines.onnx import OnnxEngine
from sonoguide.errors import Unavailable
from sonoguide.messages import Setup
from sonoguide.readers.pacing import between_chunks
from sonoguide.releases.repository import read_graphs, read_manifest
from sonoguide.serving.jobs import Jobs
from sonoguide.step.observations import LazyFrame, Observation
from sonoguide.step.pipeline import Pipeline
from sonoguide.telemetry.metrics import Metrics


@pytest.fixture(scope="module")
def pipeline():
    manifest = read_manifest(REPOSITORY)
    return Pipeline(manifest, OnnxEngine(read_graphs(REPOSITORY, manifest)), Metrics())


def unhurried(at_once=1):
    return Jobs(at_once, lambda _: 0, Metrics())


async def listed(events):
    return [event async for event in events]


class Endless:
    """A job with no event to give."""

    def __init__(self):
        self.begun = threading.Event()
        self.ended = threading.Event()

    def __call__(self, _):
        self.begun.set()
        try:
            while not self.ended.wait(0.001):
                yield None
        finally:
            self.ended.set()


class EndlessRead(Endless):
    """One that does not even yield, as while it reads a long file."""

    def __call__(self, pipeline):
        with closing(super().__call__(pipeline)) as chunks:
            for _ in chunks:
                between_chunks.get()()
        return iter(())


@pytest.mark.parametrize("at_once", [1, 4])
@pytest.mark.parametrize(("side", "most"), [(100, 6), (400, 2)])
async def test_the_size_of_their_frames_sets_how_many_jobs_are_open(monkeypatch, pipeline, at_once, side, most):
    monkeypatch.setattr(limits, "FRAME_PIXELS", 400 * 400)
    monkeypatch.setattr(limits, "PIXELS_IN_CLIPS", 250_000)
    open_now = []
    counts = []

    def job(pipeline):
        open_now.append(None)
        picture = LazyFrame(0, lambda: np.zeros((side, side), np.uint8))
        pipeline.step(pipeline.new_scan("head", Setup()), Observation(1, picture))
        for number in count():
            counts.append(len(open_now))
            yield number
            if number > 50 and max(counts) >= most:
                break
        open_now.pop()

    jobs = unhurried(at_once)
    await asyncio.wait_for(asyncio.gather(*(listed(jobs.run(job, pipeline)) for _ in range(6))), 60)
    assert max(counts) == most


@pytest.mark.parametrize("kind", [Endless, EndlessRead])
async def test_a_job_without_events_takes_turns_and_ends_when_nobody_waits(pipeline, kind):
    jobs = unhurried()
    endless = kind()
    waiting = asyncio.create_task(listed(jobs.run(endless, pipeline)))
    assert await asyncio.to_thread(endless.begun.wait, 60)
    assert await listed(jobs.run(lambda _: iter([1, None, 2]), pipeline)) == [1, 2]
    waiting.cancel()
    assert await asyncio.to_thread(endless.ended.wait, 60)


async def test_a_job_rests_for_as_long_as_it_is_told(pipeline):
    async with aclosing(Jobs(1, lambda _: 3600, Metrics()).run(lambda _: count(), pipeline)) as events:
        assert await anext(events) == 0
        with pytest.raises(TimeoutError):
            await asyncio.wait_for(anext(events), 0.3)


async def test_stopping_fails_a_job_retryably(pipeline):
    jobs = unhurried()
    endless = Endless()
    waiting = asyncio.create_task(listed(jobs.run(endless, pipeline)))
    await asyncio.to_thread(endless.begun.wait, 60)
    jobs.stop()
    for failing in (waiting, listed(jobs.run(Endless(), pipeline))):
        with pytest.raises(Unavailable, match="stopping"):
            await failing
