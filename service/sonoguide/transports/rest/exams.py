"""The route for exams."""

import asyncio
from contextlib import nullcontext
from functools import partial
from typing import Annotated

from fastapi import APIRouter, Form, Request, Response, UploadFile
from fastapi.responses import StreamingResponse
from pydantic import ConfigDict

from sonoguide.exams.files import ExamFile, examine
from sonoguide.messages import Exam, ExamOptions, PixelSize
from sonoguide.reports.exam.page import exam_html
from sonoguide.reports.exam.tables import exam_csv
from sonoguide.serving.service import Service
from sonoguide.transports.rest.clips import LINES
from sonoguide.transports.rest.errors import FAILURES


class ExamForm(ExamOptions):
    model_config = ConfigDict(extra="ignore")

    clip: list[UploadFile]
    pixel_size_mm: list[PixelSize] = []


def exam_routes(service: Service) -> APIRouter:
    router = APIRouter()

    @router.post("/v1/exams", response_model=Exam, responses=FAILURES)
    async def assess_exam(
        request: Request, form: Annotated[ExamForm, Form(media_type="multipart/form-data")]
    ) -> Response:
        sizes = (
            form.pixel_size_mm * len(form.clip)
            if len(form.pixel_size_mm) == 1
            else form.pixel_size_mm or [None] * len(form.clip)
        )
        files = [ExamFile(partial(nullcontext, upload.file), size) for upload, size in zip(form.clip, sizes)]
        events = await asyncio.to_thread(lambda: list(filter(None, examine(service.pipeline, files, form))))
        exam = events[-1].exam
        if LINES in request.headers.get("accept", ""):
            events[-1] = events[-1].model_copy(update={"html": exam_html(exam), "csv": exam_csv(exam)})
            return StreamingResponse((event.model_dump_json() + "\n" for event in events), media_type=LINES)
        return Response(exam.model_dump_json(), media_type="application/json")

    return router
