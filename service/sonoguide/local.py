"""Runs scans, clips and exams in the caller's own process. It needs no server, and gives the server's numbers."""

import asyncio
import math
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager, suppress
from functools import cache
from pathlib import Path
from typing import Any

from sonoguide.anatomy import DEFAULT_TARGET, Target
from sonoguide.errors import NotFound
from sonoguide.exams.clip_files import local_files
from sonoguide.exams.clips import analyze_clip
from sonoguide.exams.files import exam_of
from sonoguide.exams.folders import files_among
from sonoguide.exams.studies import exam_files
from sonoguide.exams.transcript import Transcript
from sonoguide.messages import (
    CaptureReview,
    Clip,
    ClipOptions,
    Dates,
    Exam,
    ExamOptions,
    IllustratedExam,
    NewSession,
    Packet,
    Setup,
    Step,
)
from sonoguide.messages.validation import validated
from sonoguide.readers.archives import Member
from sonoguide.releases.repository import read_graphs, read_release, shipped_repository
from sonoguide.releases.validation import validate
from sonoguide.scan import Scan
from sonoguide.step.pipeline import Pipeline
from sonoguide.stores.memory import MemoryStore
from sonoguide.telemetry.metrics import Metrics

StrPath = str | Path


def load_pipeline(repository: StrPath | None = None, release: str | None = None) -> Pipeline:
    """Loads a release's models. The default is the shipped repository's current release.

    Scans, clips and exams may share the result, from any number of threads.
    """
    from sonoguide.engines.onnx import OnnxEngine  # a command that runs no model starts sooner without it

    folder = Path(repository) if repository else shipped_repository()
    manifest = read_release(folder, release)
    engine = OnnxEngine(read_graphs(folder, manifest))
    validate(manifest, engine.signature)
    return Pipeline(manifest, engine, Metrics())


_shipped_pipeline = cache(load_pipeline)


@asynccontextmanager
async def open_scan(
    target: Target = DEFAULT_TARGET, *, setup: Setup | None = None, pipeline: Pipeline | None = None
) -> AsyncIterator[Scan]:
    """Opens a live scan, as `sonoguide.client.open_scan` does. The models run on a thread, off the event loop."""
    scan = _LocalScan(pipeline or await asyncio.to_thread(_shipped_pipeline))
    try:
        await scan.open(validated(NewSession, target=target, setup=setup or Setup()))
        yield scan
    finally:
        await scan.close()


def analyze(
    clip: StrPath,
    *,
    imu: StrPath | None = None,
    gaze: StrPath | None = None,
    pipeline: Pipeline | None = None,
    **options: Any,
) -> Clip:
    """Analyses one clip. The `options` are the fields of `POST /v1/clips`."""
    clip_options = validated(ClipOptions, **options)
    transcript = Transcript()
    with local_files(Path(clip), Path(imu) if imu else None, Path(gaze) if gaze else None) as files:
        for event in analyze_clip(pipeline or _shipped_pipeline(), files, clip_options):
            transcript.add(event)
    return Clip.model_validate_json(transcript.json())


def exam(
    paths: StrPath | Sequence[StrPath],
    *,
    pixel_size_mm: float | list[float | None] | None = None,
    pipeline: Pipeline | None = None,
    **options: Any,
) -> IllustratedExam:
    """Makes one exam of files, folders and zips. The `options` are the fields of `POST /v1/exams`."""
    exam_options = validated(ExamOptions, **options)
    sizes = pixel_size_mm if isinstance(pixel_size_mm, list | tuple) else [pixel_size_mm]
    sizes = [validated(ClipOptions, pixel_size_mm=size).pixel_size_mm for size in sizes]
    found = files_among(list(map(Path, [paths] if isinstance(paths, StrPath) else paths)), with_reports=True)
    files = exam_files([Member(each.open, position) for position, each in enumerate(found)], sizes)
    return exam_of(pipeline or _shipped_pipeline(), files, exam_options)


class _LocalScan(Scan):
    """A scan on a service of its own, whose one session never expires."""

    def __init__(self, pipeline: Pipeline) -> None:
        from sonoguide.serving.service import Service  # clips and exams start sooner without it

        self._service = Service(pipeline.manifest, pipeline.engine, MemoryStore(idle_seconds=math.inf), threads=1)
        self._one_at_a_time = asyncio.Lock()

    async def open(self, request: NewSession) -> None:
        self.session_id = await self._service.open_session(request)

    async def step(self, packet: Packet) -> Step:
        async with self._one_at_a_time:
            return await self._service.step(self.session_id, packet)

    async def close(self) -> None:
        with suppress(NotFound):  # it was closed before, or never opened
            await self._service.close_session(self.session_id)

    async def _exam(self, dates: Dates) -> Exam:
        async with self._one_at_a_time:
            return await self._service.exam(self.session_id, dates)

    async def _review(self, review: CaptureReview) -> None:
        async with self._one_at_a_time:
            await self._service.review_capture(self.session_id, review)
