"""The route for exams: as JSON, as a document, or line by line with its progress."""

from contextlib import nullcontext
from functools import partial
from typing import Annotated, Any

from fastapi import APIRouter, Form, Request, Response, UploadFile
from pydantic import ConfigDict, Field, model_validator

from sonoguide import limits
from sonoguide.errors import TooLarge
from sonoguide.exams.files import exam_files
from sonoguide.messages import ExamEvent, ExamOptions, IllustratedExam, PixelSize
from sonoguide.serving.service import Service
from sonoguide.transports.rest.errors import FAILURES
from sonoguide.transports.rest.exam_job import FORMATS, exam_body
from sonoguide.transports.rest.gate import EXAMS
from sonoguide.transports.rest.jobs import answer_with_job
from sonoguide.transports.rest.media_types import JSON, LINES
from sonoguide.transports.rest.uploads import is_blank, upload_router


class ExamForm(ExamOptions):
    model_config = ConfigDict(extra="ignore")  # a form may carry its submit button

    clip: Annotated[list[UploadFile], Field(min_length=1)]
    """Stills, clips and DICOM files, in any mix."""
    pixel_size_mm: list[PixelSize | None] = Field(default=[])
    """For files that state no scale: once for all, or once for each, where it may be blank."""

    @model_validator(mode="before")
    @classmethod
    def _blank_is_absent(cls, fields: Any) -> Any:
        return {name: value for name, value in fields.items() if not is_blank(value)} | {
            "clip": [part for part in fields.get("clip", []) if not is_blank(part)],
            "pixel_size_mm": [None if is_blank(size) else size for size in fields.get("pixel_size_mm", [])],
        }


def exam_routes(service: Service) -> APIRouter:
    router = upload_router(limits.EXAM_FILES, _too_many_files)
    description = f"By `Accept`: the exam, its report or its table; or with `{LINES}`, one `ExamEvent` a line."
    answers = {"description": description, "content": {kind: {} for kind in (*FORMATS, LINES)}}

    @router.post(EXAMS, response_model=IllustratedExam, responses=FAILURES | {200: answers})
    async def assess_exam(
        request: Request, form: Annotated[ExamForm, Form(media_type="multipart/form-data")]
    ) -> Response:
        accepted = request.headers.get("accept", "")
        kind = next((kind for kind in (LINES, *FORMATS) if kind in accepted), JSON)
        files = exam_files([partial(nullcontext, part.file) for part in form.clip], form.pixel_size_mm)
        options = ExamOptions(age_days=form.age_days, previews=form.previews or kind not in (JSON, LINES))
        job = partial(exam_body, files, options, kind)
        return await answer_with_job(request, service, job, kind, service.metrics.exams, ExamEvent)

    return router


def _too_many_files() -> TooLarge:
    return TooLarge("too_many_files", f"An exam may have at most {limits.EXAM_FILES} files.")
