"""The job behind the route for clips. It runs in a job process, so it imports nothing of the web framework."""

from collections.abc import Iterator

from sonoguide.exams.clip_files import ClipFiles
from sonoguide.exams.clips import analyze_clip
from sonoguide.exams.transcript import json_piece
from sonoguide.messages import ClipOptions
from sonoguide.step.pipeline import Pipeline
from sonoguide.transports.rest.media_types import LINES


def clip_body(files: ClipFiles, options: ClipOptions, kind: str, pipeline: Pipeline) -> Iterator[bytes]:
    """Analyses a clip, and yields the response's body with one piece for each event."""
    for index, event in enumerate(analyze_clip(pipeline, files, options)):
        yield event.model_dump_json().encode() + b"\n" if kind == LINES else json_piece(event, is_first=not index)
