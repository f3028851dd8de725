"""The route for clips: the whole result at once, or line by line as it grows."""

import asyncio
from collections.abc import AsyncGenerator, AsyncIterator
from contextlib import aclosing
from typing import Annotated, BinaryIO

from fastapi import APIRouter, Form, Request, Response, UploadFile
from fastapi.responses import StreamingResponse
from pydantic import ConfigDict, field_validator
from starlette.requests import ClientDisconnect

from sonoguide.exams.playback import ClipFiles
from sonoguide.exams.transcript import Transcript
from sonoguide.messages import Clip, ClipEvent, ClipOptions
from sonoguide.serving.service import Service
from sonoguide.transports.rest.errors import FAILURES, problem_of
from sonoguide.transports.rest.gate import CLIPS

LINES = "application/x-ndjson"


class ClipForm(ClipOptions):
    model_config = ConfigDict(extra="ignore")  # a form may carry its submit button

    clip: UploadFile
    """A video, a still, a DICOM file or a PLUS sequence."""
    imu: UploadFile | None = None
    gaze: UploadFile | None = None

    @field_validator("imu", "gaze", "pixel_size_mm", "frame_rate", "mounting", mode="before")
    @classmethod
    def _blank_is_absent(cls, value: object) -> object:
        return value or None if isinstance(value, str) else value


def clip_routes(service: Service) -> APIRouter:
    router = APIRouter()
    streamed = {"description": f"With `Accept: {LINES}`, one `ClipEvent` a line.", "content": {LINES: {}}}

    @router.post(CLIPS, response_model=Clip, responses=FAILURES | {200: streamed})
    async def analyze_clip(
        request: Request, form: Annotated[ClipForm, Form(media_type="multipart/form-data")]
    ) -> Response:
        events = service.analyze(ClipFiles(form.clip.file, _chosen(form.imu), _chosen(form.gaze)), form)
        if LINES in request.headers.get("accept", ""):
            # A file that cannot be opened still gets its 4xx.
            return StreamingResponse(_lines(await anext(events), events, service), media_type=LINES)
        transcript = Transcript()
        async with aclosing(events):
            async for event in events:
                if await request.is_disconnected():
                    raise ClientDisconnect
                transcript.add(event)
        return Response(await asyncio.to_thread(transcript.json), media_type="application/json")

    return router


async def _lines(first: ClipEvent, rest: AsyncGenerator[ClipEvent, None], service: Service) -> AsyncIterator[str]:
    yield first.model_dump_json() + "\n"
    try:
        async for event in rest:
            yield event.model_dump_json() + "\n"
    except Exception as error:
        yield ClipEvent(error=problem_of(error, service.metrics)).model_dump_json() + "\n"


def _chosen(upload: UploadFile | None) -> BinaryIO | None:
    """A browser sends a nameless, empty part for a file input that was left blank."""
    return upload.file if upload is not None and (upload.filename or upload.size) else None
