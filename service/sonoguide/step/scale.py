"""Chooses a frame's pixel size from the file's, the ruler's and the user's, and says where they disagree."""

from typing import Literal, NamedTuple

from sonoguide.imaging.geometry import Geometry
from sonoguide.imaging.ruler import Ruler
from sonoguide.messages import ScaleSource

TOLERANCE = 1.06  # sizes that experts take from the same ruler by hand differ by up to 5%

_OWN_SCALES = "The screen's panes have different scales, so each keeps its own, and the given pixel size is not used."


class Given(NamedTuple):
    """A pixel size that a user gave. Its `priority` says what it replaces when the sources disagree.

    - `shared`: nothing. It was given for several files or frames, so it may not be meant for this one.
    - `single`: the ruler, and a file's scale that is in doubt. It was given for this file or frame alone.
    - `override`: a file's scale too, unless the file's panes have different scales.
    - `correction`: everything.
    """

    mm: float
    priority: Literal["shared", "single", "override", "correction"]


class Scale(NamedTuple):
    """The size of a frame's pixels, and where it came from."""

    pixel_size_mm: float | None = None
    source: ScaleSource | None = None
    note: str | None = None  # which sources disagree or, with no size, why there is none


def reconcile(given: Given | None, ruler: Ruler | None, geometry: Geometry = Geometry()) -> Scale:  # noqa: B008
    """Returns the scale to measure by. Its note names each source that disagrees with it."""
    readings: dict[ScaleSource, tuple[float, ...]] = {
        "given": (given.mm,) if given else (),
        "file": (geometry.pixel_size_mm,) if geometry.pixel_size_mm else (),
        "ruler": ruler.readings_mm if ruler else (),
    }
    source = _choose(given, readings["ruler"], geometry)
    if source is None:
        doubts = [geometry.doubt, ruler and geometry.overridable and _unknown_spacing(ruler.readings_mm, given)]
        return Scale(note=" ".join(doubt for doubt in doubts if doubt) or None)
    (size,) = readings[source]
    if given and source == "file" and not geometry.overridable and not agrees(given.mm, (size,)):
        return Scale(size, source, _OWN_SCALES)
    others = [_says(name, sizes) for name, sizes in readings.items() if sizes and not agrees(size, sizes)]
    if not others:
        return Scale(size, source)
    used = {"given": "the given size", "file": "the file's size", "ruler": "the ruler's size"}[source]
    note = f"The scales disagree: {_says(source, (size,))}, but {' and '.join(others)}. The lengths use {used}."
    return Scale(size, source, note)


def agrees(size_mm: float, readings_mm: tuple[float, ...]) -> bool:
    """Returns whether a pixel size is the same as one of the readings, within the tolerance."""
    return any(1 / TOLERANCE <= size_mm / reading <= TOLERANCE for reading in readings_mm)


def _choose(given: Given | None, ruler_mm: tuple[float, ...], geometry: Geometry) -> ScaleSource | None:
    priority = given.priority if given else None
    if priority == "correction" or (priority == "override" and geometry.overridable):
        return "given"
    if geometry.pixel_size_mm:
        return "file"
    if not geometry.overridable:
        return None
    is_altered = geometry.doubt and not geometry.is_placeholder  # so a size that fits other files may not fit it
    if given and (priority == "single" or (agrees(given.mm, ruler_mm) if ruler_mm else not is_altered)):
        return "given"
    return "ruler" if len(ruler_mm) == 1 else None


def _unknown_spacing(ruler_mm: tuple[float, ...], given: Given | None) -> str:
    doubt = f"The ruler can be read in more than one way, so a pixel may be {_listed(ruler_mm)}."
    if given:
        return f"{doubt} The given size, {_listed((given.mm,))}, does not fit it. Give this image its own pixel size."
    return f"{doubt} Give the pixel size."


def _says(source: ScaleSource, sizes_mm: tuple[float, ...]) -> str:
    subject = {"given": "the given pixel size is", "file": "the file states", "ruler": "the ruler shows"}[source]
    return f"{subject} {_listed(sizes_mm)}"


def _listed(sizes_mm: tuple[float, ...]) -> str:
    return " or ".join(f"{size:.3g}" for size in sizes_mm) + " mm"
