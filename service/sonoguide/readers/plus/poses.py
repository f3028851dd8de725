"""Finds the probe's orientation among a PLUS sequence's transforms, which have names like ProbeToTrackerTransform."""

import re
from collections.abc import Mapping, Sequence
from functools import lru_cache
from typing import NamedTuple

import numpy as np
from scipy.spatial.transform import Rotation

from sonoguide.arrays import Floats
from sonoguide.readers.sensors.clocks import Indices, Source
from sonoguide.sensors import rotations

Series = Mapping[str, Mapping[int, str]]  # by a field's name, and then by frame

# The frames of reference that move with the probe, and those that stand still, the most direct first.
_MOVING_FRAMES = r"image|\w*?(?:probe|transd)\w*?|marker|orientationsensor"
_FIXED_FRAMES = ("tracker", "reference", "world", "ras", "patient", "phantom", "base", "camera")
_ENDS = rf"({_MOVING_FRAMES}|{'|'.join(_FIXED_FRAMES)})"
_TRANSFORM = re.compile(rf"{_ENDS}to{_ENDS}transform")
_MAX_NAME_LENGTH = 100
_BATCH_SIZE = 2048  # poses, so that a long sequence takes little memory
# PLUS images have y down the beam, where the probe frame has z.
_PROBE_TO_IMAGE = rotations.from_degrees([-90, 0, 0])
_UNCALIBRATED = "The sequence has no ImageToProbe transform, so advice assumes that the marker's axes are the probe's."
_NO_POSE = "The sequence has no valid pose of one probe, such as ProbeToTrackerTransform or ProbeToReferenceTransform."


class _Track(NamedTuple):
    """A transform between something that moves with the probe and something that stands still."""

    name: str
    moving: str
    fixed: str
    is_inverse: bool


@lru_cache
def concerns_probe(field: str) -> bool:
    """Returns whether a frame's field may be needed to find the probe's orientation."""
    return _ends(field.removesuffix("status")) is not None


def orientations(
    fields: Mapping[str, str], series: Series, numbers: Sequence[int], source: Source
) -> tuple[Indices, Floats]:
    """Returns the positions in `numbers` of the frames that have a valid pose, and the probe's quaternion at each."""
    valid = {name: texts for name in series if _ends(name) and (texts := _valid(series, name))}
    calibrations = _calibrations(fields, valid)
    if (track := _best_track(valid, calibrations)) is None:
        source.notes.append(_NO_POSE)
        return np.empty(0, np.intp), np.empty((0, 4))
    if track.moving not in calibrations:
        source.notes.append(_UNCALIBRATED)
    mounting = calibrations[track.moving] * _PROBE_TO_IMAGE if track.moving in calibrations else Rotation.identity()
    found = np.full((len(numbers), 4), np.nan)
    for start in range(0, len(numbers), _BATCH_SIZE):
        axes = np.array([_axes(valid[track.name].get(number)) for number in numbers[start : start + _BATCH_SIZE]])
        seen, poses = _rotations(axes)
        if len(seen):
            found[start + seen] = rotations.to_quaternion((poses.inv() if track.is_inverse else poses) * mounting)
    is_lost = np.isnan(found[:, 0])
    source.note(np.flatnonzero(is_lost), "the pose is marked invalid or is no rotation, and is skipped")
    return np.flatnonzero(~is_lost), found[~is_lost]


def _ends(field: str) -> tuple[str, str] | None:
    match = _TRANSFORM.fullmatch(field[:_MAX_NAME_LENGTH])
    return None if match is None or {match[1], match[2]} <= set(_FIXED_FRAMES) else (match[1], match[2])


def _valid(series: Series, name: str) -> dict[int, str]:
    statuses = series.get(f"{name}status", {})
    return {number: text for number, text in series[name].items() if statuses.get(number, "ok") == "ok"}


def _calibrations(fields: Mapping[str, str], valid: Series) -> dict[str, Rotation]:
    """Returns the rotation from the image to each thing on the probe that a chain of transforms leads to."""
    links = []
    for name, text in {**fields, **{name: next(iter(texts.values())) for name, texts in valid.items()}}.items():
        if (ends := _ends(name)) and set(ends).isdisjoint(_FIXED_FRAMES):
            seen, rotation = _rotations(_axes(text)[None])
            links += [(*ends, rotation[0]), (*ends[::-1], rotation[0].inv())] if len(seen) else []
    found = {"image": Rotation.identity()}
    reached = ["image"]
    for here in reached:
        for start, end, rotation in links:
            if start == here and end not in found:
                found[end] = rotation * found[here]
                reached.append(end)
    return found


def _best_track(valid: Series, calibrations: Mapping[str, Rotation]) -> _Track | None:
    """Returns the transform to follow, or None if there are several probes and nothing tells which is in use."""
    tracks = []
    for name, texts in valid.items():
        start, end = _ends(name) or ("", "")
        # A video source may give its images a fixed place, which is no tracking.
        if "image" in (start, end) and len(set(texts.values())) == 1:
            continue
        if end in _FIXED_FRAMES:
            tracks.append(_Track(name, start, end, is_inverse=False))
        elif start in _FIXED_FRAMES:
            tracks.append(_Track(name, end, start, is_inverse=True))
    preferred = [t for t in tracks if t.moving in calibrations] or [t for t in tracks if t.moving == "probe"]
    if not preferred and len({track.moving for track in tracks}) > 1:
        return None
    return min(preferred or tracks, key=lambda track: _FIXED_FRAMES.index(track.fixed), default=None)


def _axes(transform: str | None) -> Floats:
    """Returns the x and y axes of a 4 × 4 matrix. An image's transform may leave z out, or give it any length."""
    try:
        return np.array((transform or "").split(), dtype=float).reshape(4, 4)[:3, :2].T
    except ValueError:
        return np.full((2, 3), np.nan)


def _rotations(axes: Floats) -> tuple[Indices, Rotation]:
    """Returns the positions of the pairs of axes that are about at right angles, and the rotations that they make."""
    with np.errstate(all="ignore"):
        x, y = (axes / np.linalg.norm(axes, axis=2, keepdims=True)).transpose(1, 0, 2)
    z = np.cross(x, y)
    seen = np.flatnonzero(np.linalg.norm(z, axis=1) > 0.9)
    return seen, Rotation.from_matrix(np.stack([x, y, z], axis=2)[seen])
