"""What a source's 4 × 4 matrices say about the probe and the pixels."""

from typing import NamedTuple

import numpy as np
from scipy.spatial.transform import Rotation

from sonoguide.arrays import Floats

Spacing = tuple[float, float]  # a pixel's width and height, in millimetres

_MAX_SKEW = 0.1  # the cosine between two axes; a calibration leaves them a little off square
_SAME_SPACING = 0.005  # a tracker's rotations are only about so exact
_SAMPLE_SPACINGS = (0.2, 0.5)  # PLUS's sample configurations make these up for video that is not calibrated
_LARGEST_PIXEL_MM = 10
_MAX_STRETCH = 8


class Pose(NamedTuple):
    """All in the source's world frame."""

    matrix: Floats  # as the source sent it
    probe: Rotation  # from the probe frame
    pivot: Floats  # where the probe touches the skin

    def turned(self, turn: Rotation) -> Floats:
        """The matrix that the source would send after a turn in the probe frame."""
        motion = np.eye(4)
        motion[:3, :3] = (self.probe * turn * self.probe.inv()).as_matrix()
        motion[:3, 3] = self.pivot - motion[:3, :3] @ self.pivot
        return motion @ self.matrix


def has_axes(matrix: Floats) -> bool:
    """Whether its first two axes have a length, and are at about right angles."""
    x, y = matrix[:3, :2].T
    return bool(np.isfinite(matrix).all() and abs(x @ y) < _MAX_SKEW * np.linalg.norm(x) * np.linalg.norm(y))


def is_upright(matrix: Floats) -> bool:
    """Whether its axes lie along the world's, as those of a matrix that somebody typed do."""
    return not matrix[:3, :3][~np.eye(3, dtype=bool)].any()


def rotation_of(matrix: Floats) -> Rotation:
    """From the first two axes alone. An image's third has any length, and often the wrong sign."""
    x, y = (axis / np.linalg.norm(axis) for axis in matrix[:3, :2].T)
    return Rotation.from_matrix(np.column_stack([x, y, np.cross(x, y)]))


def probe_in_image(*, upside_down: bool) -> Rotation:
    """The probe's x is the image's, and its z, the beam, is the image's y."""
    return Rotation.from_euler("x", 90 if upside_down else -90, degrees=True)


def spacing_of(from_pixels: Floats) -> Spacing | None:
    """None if the matrix is no calibration, but only stands in for one."""
    if not has_axes(from_pixels):
        return None
    lengths = np.linalg.norm(from_pixels[:3, :2], axis=0)
    is_unplaced = is_upright(from_pixels) and abs(from_pixels[:3, 3]).max() < lengths.max()
    is_sample = is_unplaced and any(np.allclose(lengths, sample) for sample in _SAMPLE_SPACINGS)
    is_unit = (abs(lengths - 1) < _SAME_SPACING).any()
    if is_sample or is_unit or lengths.max() > min(_LARGEST_PIXEL_MM, _MAX_STRETCH * lengths.min()):
        return None
    return lengths[0].item(), lengths[1].item()


def agreed_spacing(*from_pixels: Floats | None) -> Spacing | None:
    """The one that these matrices state, unless they contradict each other."""
    stated = [spacing for matrix in from_pixels if matrix is not None and (spacing := spacing_of(matrix))]
    return stated[0] if stated and np.allclose(stated, stated[0], rtol=_SAME_SPACING, atol=0) else None
