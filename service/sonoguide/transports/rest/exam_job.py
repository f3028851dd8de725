"""The job behind the route for exams. It runs in a job process, so it imports nothing of the web framework."""

from collections.abc import Iterator, Sequence

from sonoguide.exams.files import ExamFile, examine
from sonoguide.messages import ExamOptions
from sonoguide.reports.exam import WRITERS
from sonoguide.step.pipeline import Pipeline
from sonoguide.transports.rest.media_types import JSON, LINES

FORMATS = {JSON: "json", "text/html": "html", "text/csv": "csv"}


def exam_body(files: Sequence[ExamFile], options: ExamOptions, kind: str, pipeline: Pipeline) -> Iterator[bytes]:
    """Examines the files, and yields the response's body in pieces."""
    for event in filter(None, examine(pipeline, files, options)):
        if kind == LINES:
            documents = ("html", "csv") if event.exam and options.previews else ()
            written = {name: WRITERS[name](event.exam) for name in documents if event.exam}
            yield event.model_copy(update=written).model_dump_json().encode() + b"\n"
        else:
            yield WRITERS[FORMATS[kind]](event.exam).encode() if event.exam else b""
