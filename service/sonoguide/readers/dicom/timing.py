"""Reads when each frame of a DICOM cine was taken."""

from collections.abc import Iterator
from itertools import accumulate, chain, repeat
from typing import Any

import numpy as np
from pydicom.dataset import Dataset
from pydicom.valuerep import DT

from sonoguide.arrays import Floats

TIMING_TAGS = (
    "FrameTime",
    "FrameTimeVector",
    "CineRate",
    "ActualFrameDuration",
    "EffectiveDuration",
    "RecommendedDisplayFrameRate",
    "PerFrameFunctionalGroupsSequence",
)


def frame_times_us(tags: Dataset, count: int, *, has_own: bool) -> Iterator[int] | None:
    """Returns the frames' times, or None if the tags do not give them.

    The times never run out, since a video stream may hold more frames than the header says. `has_own` says that the
    stream has its own times, which are better than those from a rounded frame rate.
    """
    candidates = [_vector(tags, count), _numbers(tags, "FrameTime")[:1], _acquisition_intervals(tags, count)]
    if not has_own:
        rate = _numbers(tags, "CineRate")[:1]
        candidates += [
            1000 / rate[rate > 0],
            _numbers(tags, "ActualFrameDuration")[:1],
            1000 * _numbers(tags, "EffectiveDuration")[:1] / count,
        ]
    for intervals_ms in candidates:
        if intervals_ms.any() and (intervals_ms >= 0).all():
            endless = chain(intervals_ms.tolist(), repeat(intervals_ms.mean().item()))
            return (round(1000 * time) for time in accumulate(endless, initial=0))
    return None


def display_rate(tags: Dataset) -> float | None:
    """Returns the rate at which the file asks to be played. It may differ from the rate at which it was taken."""
    return next((rate for rate in _numbers(tags, "RecommendedDisplayFrameRate").tolist() if rate > 0), None)


def _vector(tags: Dataset, count: int) -> Floats:
    """Returns the intervals between frames from FrameTimeVector, whose leading zero some scanners leave out."""
    vector = _numbers(tags, "FrameTimeVector")
    if len(vector) >= count:
        return vector[1:count]
    return vector if len(vector) == count - 1 and vector[:1].all() else vector[:0]


def _acquisition_intervals(tags: Dataset, count: int) -> Floats:
    """Returns the intervals between frames of an enhanced image, which gives each frame a date and time."""
    groups: Any = tags.get("PerFrameFunctionalGroupsSequence") or []
    try:
        times = [DT(group.FrameContentSequence[0].FrameAcquisitionDateTime) for group in groups]
        intervals = np.diff([(time - times[0]).total_seconds() * 1000 for time in times])
    except (AttributeError, IndexError, TypeError, ValueError):
        return np.empty(0)
    return intervals if len(times) == count and intervals.all() else np.empty(0)


def _numbers(tags: Dataset, keyword: str) -> Floats:
    """Returns a tag's numbers. The result is empty if any of them is malformed."""
    try:
        return np.asarray_chkfinite(np.atleast_1d(np.array(tags.get(keyword) or [], dtype=float)))
    except (TypeError, ValueError):
        return np.empty(0)
