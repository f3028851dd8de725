"""Notices a change of zoom or depth in a clip, after which no one pixel size is true of all of it."""

from typing import NamedTuple

import numpy as np
from PIL import Image

from sonoguide.arrays import Pixels, Points
from sonoguide.imaging import frames
from sonoguide.imaging.crops import Crop
from sonoguide.imaging.matching import likeness, magnification
from sonoguide.step.assessment import Assessment
from sonoguide.step.landmarks import segment
from sonoguide.step.measuring import raw_lengths
from sonoguide.step.models import Models

_GLIMPSE = frames.Size(96, 68)
_SEARCHED = frames.Size(64, 45)
_SAME_PICTURE = 0.93  # a correlation; a zoom of 5% leaves less
_MIN_JUMP = 1.06
_JUMP_WITHIN_US = 1_000_000
_MIN_DRIFT = 1.15  # given time, a hand finds other cuts through the anatomy, which differ by less
_PATCH = 48
_SURROUNDINGS = 1.4  # a patch's side, in lengths of the anatomy
_BETTER_MATCH = 0.05


class _Sighting(NamedTuple):
    size: float  # in the frame's pixels, as are the others
    centre: Points
    extent: float
    crop: Crop
    glimpse: Pixels  # of the crop's window


class _History(NamedTuple):
    latest: _Sighting
    latest_us: int  # when the picture last looked like that
    smallest: _Sighting
    largest: _Sighting


class ZoomWatch:
    """Looks for a picture that is the last step's magnified and, for slower changes, measures the anatomy in pixels."""

    def __init__(self) -> None:
        self._last: tuple[Crop, Pixels] | None = None
        self._histories: dict[str, _History] = {}

    def change(self, models: Models, assessment: Assessment, time_us: int) -> str | None:
        """Takes a clip's steps in order. Says in words if the zoom is no longer what it was."""
        pixels = assessment.cropped.pixels
        crop = assessment.cropped.crop._replace(upside_down=False)
        glimpse = crop.prepare(pixels, _GLIMPSE)
        ratio = self._jump(pixels, crop, glimpse) or self._growth(models, assessment, time_us, crop, glimpse)
        self._last = crop, glimpse
        if ratio is None:
            return None
        return (
            f"The zoom changes: by {time_us / 1e6:.1f} s the picture is about {ratio:.0%} of its earlier size, "
            "so one pixel size cannot be true of the whole clip. Cut the clip there."
        )

    def _jump(self, pixels: Pixels, crop: Crop, glimpse: Pixels) -> float | None:
        """Whatever the picture shows."""
        if self._last is None or self._last[0].frame != crop.frame:
            return None
        last_crop, before = self._last
        after = glimpse if crop == last_crop else last_crop.prepare(pixels, _GLIMPSE)
        if likeness(before, after) > _SAME_PICTURE:
            return None
        return magnification(frames.prepare(before, _SEARCHED), frames.prepare(after, _SEARCHED))

    def _growth(
        self, models: Models, assessment: Assessment, time_us: int, crop: Crop, glimpse: Pixels
    ) -> float | None:
        """Of an anatomy on a measured plane, if the picture grew with it: outlines err, and bones foreshorten."""
        anatomy = assessment.anatomy
        if anatomy is None or anatomy.outline.name not in assessment.visible:
            return None
        if assessment.plane.label not in anatomy.measured_planes:
            return None
        history = self._histories.get(anatomy.name)
        if history and history.latest.crop == crop and likeness(history.latest.glimpse, glimpse) > _SAME_PICTURE:
            self._histories[anatomy.name] = history._replace(latest_us=time_us)
            return None

        segmentation = segment(models, assessment.cropped, anatomy)
        outline = segmentation.outline(anatomy.outline)
        if outline is None or not (lengths := raw_lengths(anatomy, segmentation)):
            return None
        extent = float(np.linalg.norm(np.ptp(outline, axis=0)))
        now = _Sighting(max(lengths.values()), (outline.min(axis=0) + outline.max(axis=0)) / 2, extent, crop, glimpse)
        history = history or _History(now, time_us, now, now)
        smallest = min(history.smallest, now, key=_size)
        self._histories[anatomy.name] = _History(now, time_us, smallest, max(history.largest, now, key=_size))
        return _zoom_since(history, now, time_us)


def _zoom_since(history: _History, now: _Sighting, time_us: int) -> float | None:
    least = _MIN_JUMP if time_us - history.latest_us <= _JUMP_WITHIN_US else _MIN_DRIFT
    for before, limit in ((history.latest, least), (history.smallest, _MIN_DRIFT), (history.largest, _MIN_DRIFT)):
        ratio = now.size / before.size
        if max(ratio, 1 / ratio) > limit and _is_zoomed(before, now):
            return ratio
    return None


def _is_zoomed(before: _Sighting, now: _Sighting) -> bool:
    """Whether the two pictures match better when scaled as the anatomy was than in place or merely shifted."""
    side = _SURROUNDINGS * before.extent
    earlier = _patch(before, before.centre, side)
    zoomed = likeness(earlier, _patch(now, now.centre, side * now.size / before.size))
    unzoomed = max(likeness(earlier, _patch(now, centre, side)) for centre in (before.centre, now.centre))
    return zoomed > unzoomed + _BETTER_MATCH


def _patch(sighting: _Sighting, centre: Points, side: float) -> Pixels:
    corners = (sighting.crop.from_pixels([centre - side / 2, centre + side / 2]) + 0.5) * _GLIMPSE
    picture = Image.fromarray(sighting.glimpse)
    box = corners.ravel().tolist()
    return np.asarray(picture.transform((_PATCH, _PATCH), Image.Transform.EXTENT, box, Image.Resampling.BILINEAR))


def _size(sighting: _Sighting) -> float:
    return sighting.size
