"""The route for clips, which answers with the whole result or line by line."""

from functools import partial
from typing import Annotated, Any, BinaryIO

from fastapi import APIRouter, Form, Request, Response, UploadFile
from pydantic import ConfigDict, model_validator

from sonoguide.errors import InvalidInput
from sonoguide.exams.clip_files import ClipFiles
from sonoguide.messages import Clip, ClipEvent, ClipOptions
from sonoguide.serving.service import Service
from sonoguide.transports.rest.clip_job import clip_body
from sonoguide.transports.rest.errors import FAILURES
from sonoguide.transports.rest.gate import CLIPS
from sonoguide.transports.rest.jobs import answer_with_job
from sonoguide.transports.rest.media_types import JSON, LINES
from sonoguide.transports.rest.uploads import is_blank, upload_router

_MAX_PARTS = 8  # Some may be blank.
_FILES = ("clip", "imu", "gaze")


class ClipForm(ClipOptions):
    """A clip, its side files and its options."""

    model_config = ConfigDict(extra="ignore")  # A form may also send its submit button.

    clip: UploadFile
    """A video, a still, a DICOM file or a PLUS sequence."""
    imu: UploadFile | None = None
    gaze: UploadFile | None = None

    @model_validator(mode="before")
    @classmethod
    def _blank_is_absent(cls, fields: Any) -> Any:
        return {name: value for name, value in fields.items() if not is_blank(value)}


def clip_routes(service: Service) -> APIRouter:
    """Returns the router for `POST /v1/clips`."""
    router = upload_router(_MAX_PARTS, _several_clips)
    streamed = {"description": f"With `Accept: {LINES}`, one `ClipEvent` a line.", "content": {LINES: {}}}

    @router.post(CLIPS, response_model=Clip, responses=FAILURES | {200: streamed})
    async def analyze_clip(
        request: Request, form: Annotated[ClipForm, Form(media_type="multipart/form-data")]
    ) -> Response:
        parts = await request.form()
        if any(sum(not is_blank(part) for part in parts.getlist(name)) > 1 for name in _FILES):
            raise _several_clips()
        files = ClipFiles(form.clip.file, _file(form.imu), _file(form.gaze))
        options = ClipOptions.model_construct(**{name: getattr(form, name) for name in ClipOptions.model_fields})
        kind = LINES if LINES in request.headers.get("accept", "") else JSON
        job = partial(clip_body, files, options, kind)
        return await answer_with_job(request, service, job, kind, service.metrics.clips, ClipEvent)

    return router


def _several_clips() -> InvalidInput:
    return InvalidInput(
        "bad_request", "A request takes one clip, one imu and one gaze file. Send several clips to POST /v1/exams."
    )


def _file(upload: UploadFile | None) -> BinaryIO | None:
    return upload.file if upload else None
