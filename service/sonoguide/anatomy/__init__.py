"""The anatomies that a scan can aim at. To add one, write its module and list it here."""

from typing import TYPE_CHECKING, Literal

from sonoguide.anatomy.abdomen import ABDOMEN
from sonoguide.anatomy.femur import FEMUR
from sonoguide.anatomy.head import HEAD
from sonoguide.anatomy.records import Anatomy
from sonoguide.anatomy.thorax import THORAX

ANATOMIES = {anatomy.name: anatomy for anatomy in (HEAD, ABDOMEN, FEMUR, THORAX)}
MEASUREMENT_TITLES = {each.name: each.title for anatomy in ANATOMIES.values() for each in anatomy.measurements}
DEFAULT_TARGET = HEAD.name
UNKNOWN = "unknown"  # the label of a frame that shows no plane

_BY_PLANE = {plane.label: anatomy for anatomy in ANATOMIES.values() for plane in anatomy.planes}

if TYPE_CHECKING:
    Target = str
else:  # so that validators, `--help` and the OpenAPI file list the names
    Target = Literal[tuple(ANATOMIES)]


def anatomy_of(label: str | None) -> Anatomy | None:
    """Returns the anatomy that a plane belongs to, or None for a plane that is only recognised, such as `profile`."""
    return _BY_PLANE.get(label or "")


def plane_in_words(label: str) -> str:
    """Returns a plane's name for use in a sentence, such as "transthalamic" or "femur"."""
    return label.removeprefix("brain_").replace("_", " ")
