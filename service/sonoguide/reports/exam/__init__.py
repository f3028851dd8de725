"""Writes an exam as documents to hand over. None of them holds a file's name."""

from collections.abc import Callable

from sonoguide.messages import IllustratedExam
from sonoguide.reports.exam.page import exam_html
from sonoguide.reports.exam.tables import exam_csv

WRITERS: dict[str, Callable[[IllustratedExam], str]] = {
    "json": IllustratedExam.model_dump_json,
    "csv": exam_csv,
    "html": exam_html,
}
