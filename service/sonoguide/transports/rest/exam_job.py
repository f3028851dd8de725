"""The job behind the route for exams. It runs in a job process, so it imports nothing of the web framework."""

from collections.abc import Iterator, Sequence

from sonoguide import limits
from sonoguide.errors import TooLarge
from sonoguide.exams.files import examine
from sonoguide.exams.studies import exam_files
from sonoguide.messages import ExamOptions
from sonoguide.readers.archives import Opener, expand
from sonoguide.reports.exam import WRITERS
from sonoguide.step.pipeline import Pipeline
from sonoguide.transports.rest.media_types import JSON, LINES

HTML = "text/html"
DICOM = "application/dicom"
FORMATS = {JSON: "json", HTML: "html", "text/csv": "csv"}


def exam_body(
    uploads: Sequence[Opener],
    pixel_sizes_mm: Sequence[float | None],
    options: ExamOptions,
    kind: str,
    pipeline: Pipeline,
) -> Iterator[bytes]:
    """Examines the files, and yields the response's body in pieces."""
    members = expand(uploads, with_reports=True)
    if len(members) > limits.EXAM_FILES:
        raise too_many_files()
    for event in examine(pipeline, exam_files(members, pixel_sizes_mm), options):
        if kind == LINES:
            documents = ("html", "csv") if options.previews else ()
            written = {name: WRITERS[name](event.exam) for name in documents if event.exam}
            yield event.model_copy(update=written).model_dump_json().encode() + b"\n"
        elif event.exam is None:
            yield b""  # lets the job end at once if its client has left
        elif kind == DICOM:
            from sonoguide.reports.exam.structured_report import structured_report  # its library is slow to load

            yield structured_report(event.exam, [member.open for member in members])
        else:
            yield WRITERS[FORMATS[kind]](event.exam).encode()


def too_many_files() -> TooLarge:
    """Returns the error for an exam with more files than the limit, counting those in zips."""
    return TooLarge("too_many_files", f"An exam may have at most {limits.EXAM_FILES} files.")
