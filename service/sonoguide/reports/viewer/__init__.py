"""The viewer of a clip's result. The web page loads its files, and a clip's HTML report embeds them."""

import json
from collections.abc import Iterable, Mapping
from pathlib import Path

from sonoguide.anatomy import ANATOMIES, UNKNOWN
from sonoguide.anatomy.thorax import CARDIOTHORACIC_RATIO
from sonoguide.reports.wording import MAX_CUE_PER_DISTANCE, RATIO_TITLE, plane_title
from sonoguide.step.faults import REMEDIES
from sonoguide.timing import STEPS_PER_SECOND

FOLDER = Path(__file__).with_name("files")

# The columns of a clip's CSV table that come from a step. The viewer's download has the same ones.
STEP_COLUMNS = (
    "time_us",
    "plane.label",
    "skill.score",
    "skill.missing",
    "probe.status",
    "probe.distance_deg",
    "probe.cue.manoeuvre",
    "probe.cue.direction",
    "probe.cue.degrees",
    "probe.cue.confidence",
    "skill.faults",
)
# The columns that come from the best frame's measurements, each as a measurement's name and one of its fields.
_LENGTHS = [length for anatomy in ANATOMIES.values() for length in anatomy.measurements]
LENGTH_COLUMNS = [
    *((length.name, field) for length in _LENGTHS for field in ("mm", "low_mm", "high_mm")),
    *((length.name, "convention") for length in _LENGTHS if length.convention),
]
# The last columns, each with its field of the best frame's cardiothoracic ratio.
RATIO_COLUMNS = {
    CARDIOTHORACIC_RATIO.name + end: field for end, field in (("", "value"), ("_low", "low"), ("_high", "high"))
}


def records_script(labels: Iterable[str]) -> str:
    """Returns a script that gives the viewer the service's own records, with a title for each of these planes."""
    anatomies = {
        name: {
            "planes": [plane.label for plane in anatomy.planes],
            "measuredPlanes": anatomy.measured_planes,
            "landmarks": [landmark.name for landmark in anatomy.landmarks],
            "measurements": {each.name: {"title": each.title, "along": each.along} for each in anatomy.measurements},
        }
        for name, anatomy in ANATOMIES.items()
    }
    return constants_script(
        {
            "ANATOMIES": anatomies,
            "PLANE_TITLES": {label: plane_title(label) for label in labels} | {UNKNOWN: "No standard plane"},
            "MAX_CUE_PER_DISTANCE": MAX_CUE_PER_DISTANCE,
            "REMEDIES": REMEDIES,
            "STEP_COLUMNS": STEP_COLUMNS,
            "LENGTH_COLUMNS": LENGTH_COLUMNS,
            "RATIO_COLUMNS": RATIO_COLUMNS,
            "RATIO_TITLE": RATIO_TITLE,
            "STEP_US": 1e6 / STEPS_PER_SECOND,
        }
    )


def constants_script(constants: Mapping[str, object]) -> str:
    """Returns JavaScript that declares each constant, and that is safe inside an HTML script element."""
    return safe_in_script("".join(f"const {name} = {json.dumps(value)};\n" for name, value in constants.items()))


def safe_in_script(json_text: str) -> str:
    """Escapes JSON so that no text in it can close the script element around it."""
    return json_text.replace("<", "\\u003c")


def report_template() -> str:
    """Returns the report's HTML with the viewer's files in it. The events and the records are still to be filled in."""
    template = Path(__file__).with_name("report.html").read_text("utf-8")
    for file in FOLDER.iterdir():
        template = template.replace(f"/* {file.name} */", file.read_text("utf-8"))
    return template
