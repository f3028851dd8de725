"""The REST route for an exam of files. It answers with JSON, with a document, or line by line with its progress."""

from contextlib import nullcontext
from functools import partial
from typing import Annotated, Any

from fastapi import APIRouter, Form, Request, Response, UploadFile
from pydantic import ConfigDict, Field, model_validator

from sonoguide import limits
from sonoguide.errors import TooLarge
from sonoguide.messages import ExamEvent, ExamOptions, IllustratedExam, PixelSize
from sonoguide.messages.validation import validated
from sonoguide.serving.service import Service
from sonoguide.transports.rest.errors import FAILURES
from sonoguide.transports.rest.exam_job import DICOM, FORMATS, HTML, exam_body, too_many_files
from sonoguide.transports.rest.gate import EXAMS
from sonoguide.transports.rest.jobs import answer_with_job
from sonoguide.transports.rest.media_types import JSON, LINES
from sonoguide.transports.rest.uploads import is_blank, upload_router

_MAX_FIELD_BYTES = 2**17  # enough for hundreds of corrections


class ExamForm(ExamOptions):
    """The form of an exam: its files and its options."""

    model_config = ConfigDict(extra="ignore")  # a form may carry its submit button

    clip: Annotated[list[UploadFile], Field(min_length=1)]
    """Stills, clips, DICOM files and zips of them, in any mix."""
    pixel_size_mm: list[PixelSize | None] = Field(default=[])
    """For files that state no scale: once for all, or once for each, where it may be blank."""
    corrections: str | UploadFile = "[]"  # type: ignore[assignment]
    """A JSON list of changes, as text or as a file. Each has `clip` and any of `exclude`, `label`, `fetus`,
    `pixel_size_mm`, or `name` with `calipers`. `time_us` and `pane` pick a frame."""

    @model_validator(mode="before")
    @classmethod
    def _blank_is_absent(cls, fields: Any) -> Any:
        return {name: value for name, value in fields.items() if not is_blank(value)} | {
            "clip": [part for part in fields.get("clip", []) if not is_blank(part)],
            "pixel_size_mm": [None if is_blank(size) else size for size in fields.get("pixel_size_mm", [])],
        }


def exam_routes(service: Service) -> APIRouter:
    """Returns the route POST /v1/exams."""
    router = upload_router(limits.EXAM_FILES, too_many_files, _MAX_FIELD_BYTES)
    kinds = (LINES, *FORMATS, DICOM)
    description = f"By `Accept`: the exam or one of its reports; or with `{LINES}`, one `ExamEvent` a line."
    answers = {"description": description, "content": {kind: {} for kind in kinds}}

    @router.post(EXAMS, response_model=IllustratedExam, responses=FAILURES | {200: answers})
    async def assess_exam(
        request: Request, form: Annotated[ExamForm, Form(media_type="multipart/form-data")]
    ) -> Response:
        accepted = request.headers.get("accept", "")
        kind = next((kind for kind in kinds if kind in accepted), JSON)
        openers: list[Any] = [partial(nullcontext, part.file) for part in form.clip]
        job = partial(exam_body, openers, form.pixel_size_mm, await _options(form, kind), kind)
        return await answer_with_job(request, service, job, kind, service.metrics.exams, ExamEvent)

    return router


async def _options(form: ExamForm, kind: str) -> ExamOptions:
    text = form.corrections if isinstance(form.corrections, str) else await form.corrections.read(_MAX_FIELD_BYTES + 1)
    if len(text) > _MAX_FIELD_BYTES:
        raise TooLarge("body_too_large", f"`corrections` may have at most {_MAX_FIELD_BYTES // 1024} KiB.")
    fields = {name: getattr(form, name) for name in ExamOptions.model_fields}
    fields |= {"corrections": text, "previews": form.previews or kind == HTML}
    return validated(ExamOptions, **fields)
