"""Reads the probe's pose and the pixels' size from a source's 4 × 4 matrices."""

from typing import NamedTuple

import numpy as np
from scipy.spatial.transform import Rotation

from sonoguide.arrays import Floats
from sonoguide.imaging.geometry import MAX_PIXEL_MM

Spacing = tuple[float, float]  # a pixel's width and height, in millimetres

_MAX_SKEW = 0.1  # the cosine between two axes; a calibration leaves them a little off square
_SPACING_TOLERANCE = 0.005  # a tracker's rotations are only about so exact
_SAMPLE_SPACINGS = (0.2, 0.5)  # PLUS's sample configurations make these up for video that is not calibrated
_MAX_STRETCH = 8


class Pose(NamedTuple):
    """Where the probe is, in the source's world frame."""

    matrix: Floats  # as the source sent it
    probe: Rotation  # from the probe frame
    pivot: Floats  # where the probe touches the skin

    def turned(self, turn: Rotation) -> Floats:
        """Returns the matrix that the source would send after this turn in the probe frame."""
        motion = np.eye(4)
        motion[:3, :3] = (self.probe * turn * self.probe.inv()).as_matrix()
        motion[:3, 3] = self.pivot - motion[:3, :3] @ self.pivot
        return motion @ self.matrix


def has_axes(matrix: Floats) -> bool:
    """Returns whether a matrix's first two axes have a length, and are at about right angles."""
    x, y = matrix[:3, :2].T
    return bool(np.isfinite(matrix).all() and abs(x @ y) < _MAX_SKEW * np.linalg.norm(x) * np.linalg.norm(y))


def is_axis_aligned(matrix: Floats) -> bool:
    """Returns whether a matrix's axes lie along the world's, as they do in one that somebody typed."""
    return not matrix[:3, :3][~np.eye(3, dtype=bool)].any()


def rotation_of(matrix: Floats) -> Rotation:
    """Returns a matrix's rotation from its first two axes. An image's third has any length, and often a wrong sign."""
    x, y = (axis / np.linalg.norm(axis) for axis in matrix[:3, :2].T)
    return Rotation.from_matrix(np.column_stack([x, y, np.cross(x, y)]))


def probe_in_image(*, upside_down: bool) -> Rotation:
    """Returns the rotation from the probe frame to the image's. The probe's z, the beam, is the image's y."""
    return Rotation.from_euler("x", 90 if upside_down else -90, degrees=True)


def spacing_of(from_pixels: Floats) -> Spacing | None:
    """Returns the pixel size that a matrix states, or None if the matrix is only a placeholder for a calibration."""
    if not has_axes(from_pixels):
        return None
    lengths = np.linalg.norm(from_pixels[:3, :2], axis=0)
    is_unplaced = is_axis_aligned(from_pixels) and abs(from_pixels[:3, 3]).max() < lengths.max()
    is_sample = is_unplaced and any(np.allclose(lengths, sample) for sample in _SAMPLE_SPACINGS)
    is_unit = (abs(lengths - 1) < _SPACING_TOLERANCE).any()
    if is_sample or is_unit or lengths.max() > min(MAX_PIXEL_MM, _MAX_STRETCH * lengths.min()):
        return None
    return lengths[0].item(), lengths[1].item()


def agreed_spacing(*from_pixels: Floats | None) -> Spacing | None:
    """Returns the pixel size that these matrices state, or None if they contradict each other."""
    stated = [spacing for matrix in from_pixels if matrix is not None and (spacing := spacing_of(matrix))]
    return stated[0] if stated and np.allclose(stated, stated[0], rtol=_SPACING_TOLERANCE, atol=0) else None
