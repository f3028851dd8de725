"""Renders a procedural fetus, for the demo, the tests and targets that have no real volume."""

import numpy as np
from scipy.ndimage import gaussian_filter
from scipy.spatial.transform import Rotation

from sonoguide.anatomy import ANATOMIES, Target
from sonoguide.arrays import Floats, Pixels
from sonoguide.imaging.frames import Size

PROBE_DEPTH = 1.4  # from the probe's pivot to the middle of the anatomy
FIELD_WIDTH = 3.2
FRAME_SIZE = Size(320, 240)
_SURROUNDINGS = 0.22
_EDGE = 0.02


def echo(target: Target, x: Floats, y: Floats, z: Floats) -> Floats:
    """Returns the brightness, from 0 to 1 and without speckle, at points in the anatomy's coordinates."""
    brightness = np.full(np.broadcast_shapes(x.shape, y.shape, z.shape), _SURROUNDINGS, dtype=np.float32)
    for part in ANATOMIES[target].phantom.parts:
        point = (x, y, np.abs(z) if part.paired else z)
        reach = np.sqrt(sum(((p - c) / r) ** 2 for p, c, r in zip(point, part.centre, part.radii, strict=True)))
        depth = (1 - reach) * min(part.radii)
        if part.wall:
            brightness += (0.9 - brightness) * np.clip(depth / _EDGE + 0.5, 0, 1)
        brightness += (part.echo - brightness) * np.clip((depth - part.wall) / _EDGE + 0.5, 0, 1)
    return brightness


def render(target: Target, pose: Rotation, rng: np.random.Generator) -> Pixels:
    """Returns the frame that a probe sees when it is turned by `pose` away from the standard plane."""
    across, down = _image_grid()
    speckle = gaussian_filter(rng.rayleigh(0.8, across.shape), (0.6, 1.2))
    in_sector = (np.abs(across) < 0.65 * (down + 0.9)) & (np.hypot(across, down + 0.9) < 3.45)
    return (np.clip(echo(target, *image_points(pose)) * speckle, 0, 1) * in_sector * 255).astype(np.uint8)


def image_points(pose: Rotation) -> Floats:
    """Returns the x, y and z of each pixel in the anatomy's coordinates."""
    points = np.tensordot(pose.as_matrix()[:, [0, 2]], _image_grid(), axes=1).astype(np.float32)
    points[2] -= PROBE_DEPTH
    return points


def _image_grid() -> Floats:
    half_width = FIELD_WIDTH / 2
    half_height = FIELD_WIDTH / 2 * FRAME_SIZE.height / FRAME_SIZE.width
    across = np.linspace(-half_width, half_width, FRAME_SIZE.width)
    return np.stack(np.meshgrid(across, PROBE_DEPTH + np.linspace(-half_height, half_height, FRAME_SIZE.height)))
