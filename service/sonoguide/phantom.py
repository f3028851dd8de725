"""A procedural fetus, built from ellipsoids, for the demo, the tests and targets that have no real volume.

Each target has its own anatomy frame, in half-lengths of the anatomy: x runs front to back, y towards the feet and
z from side to side. The standard plane is y = 0.
"""

from typing import NamedTuple

import numpy as np
from scipy.ndimage import gaussian_filter
from scipy.spatial.transform import Rotation

from sonoguide.frames import Size
from sonoguide.vocabulary import Floats, Pixels, Target

Vector = tuple[float, float, float]

PROBE_DEPTH = 1.4  # from the probe's pivot to the middle of the anatomy
FIELD_WIDTH = 3.2
FRAME_SIZE = Size(320, 240)
_FLUID, _SURROUNDINGS, _EDGE = 0.03, 0.22, 0.02


class Part(NamedTuple):
    centre: Vector
    radii: Vector
    echo: float
    wall: float = 0.0  # thickness of a bright outline
    paired: bool = False  # has a twin across the midline


class Phantom(NamedTuple):
    radii: Vector
    landmarks: tuple[Part, Part]  # where an expert looks
    parts: tuple[Part, ...]  # painted in order


_CSP = Part((-0.38, 0, 0), (0.14, 0.11, 0.07), _FLUID, wall=0.02)
_VENTRICLE = Part((0.38, -0.02, 0.29), (0.3, 0.14, 0.11), _FLUID, wall=0.02, paired=True)
_STOMACH = Part((0.05, 0.03, 0.42), (0.3, 0.25, 0.2), _FLUID)
_UMBILICAL_VEIN = Part((-0.42, 0, -0.05), (0.3, 0.1, 0.07), _FLUID, wall=0.015)
_HIP = Part((-0.9, 0, 0), (0.18, 0.18, 0.18), 0.08, wall=0.015)
_KNEE = Part((0.88, 0, 0), (0.11, 0.16, 0.2), 0.12)

# Parts above and below the plane just touch it, far to the front and back, so that a slight twist shows.
PHANTOMS: dict[Target, Phantom] = {
    "head": Phantom(
        radii=(1, 0.85, 0.74),
        landmarks=(_CSP, _VENTRICLE),
        parts=(
            Part((0.1, 1, 0), (0.6, 0.7, 0.5), 0.45),  # neck
            Part((0, 0, 0), (1, 0.85, 0.74), 0.15, wall=0.07),  # skull
            Part((0, -0.25, 0), (0.9, 0.55, 0.02), 0.75),  # falx
            Part((-0.62, -0.24, 0.24), (0.2, 0.26, 0.07), 0.7, paired=True),  # frontal sulci
            Part((0.66, -0.25, 0.12), (0.13, 0.27, 0.09), 0.65, paired=True),  # parietal sulci
            Part((-0.02, 0.25, 0.14), (0.2, 0.2, 0.12), 0.36, paired=True),  # thalami
            Part((0.64, 0.3, 0.16), (0.17, 0.29, 0.18), 0.45, wall=0.03, paired=True),  # cerebellum
            Part((-0.66, 0.3, 0.25), (0.18, 0.29, 0.17), _FLUID, wall=0.04, paired=True),  # orbits
            Part((0, 0.72, 0), (0.45, 0.2, 0.3), 0.8),  # skull base
            _VENTRICLE,
            Part((0.27, 0, 0.29), (0.15, 0.11, 0.07), 0.75, paired=True),  # choroid plexus
            _CSP,
        ),
    ),
    "abdomen": Phantom(
        radii=(1, 2, 0.88),
        landmarks=(_UMBILICAL_VEIN, _STOMACH),
        parts=(
            Part((0, 0, 0), (1, 2, 0.88), 0.36, wall=0.035),  # trunk
            Part((0.55, -0.55, 0.38), (0.3, 0.56, 0.27), 0.7, paired=True),  # lungs
            Part((-0.58, -0.51, 0.26), (0.32, 0.52, 0.3), _FLUID, wall=0.06),  # heart
            Part((-0.58, 0.54, -0.24), (0.32, 0.55, 0.36), 0.75),  # bowel
            Part((0.58, 0.44, 0.4), (0.22, 0.46, 0.19), 0.14, wall=0.025, paired=True),  # kidneys
            Part((-0.35, 0.85, 0), (0.2, 0.35, 0.2), _FLUID),  # bladder
            Part((0.66, 0, 0), (0.08, 3, 0.08), 1),  # vertebral bodies
            Part((0.82, 0, 0.11), (0.06, 3, 0.05), 1, paired=True),  # vertebral arches
            _STOMACH,
            _UMBILICAL_VEIN,
        ),
    ),
    "femur": Phantom(
        radii=(1.3, 0.9, 0.55),
        landmarks=(_HIP, _KNEE),
        parts=(
            Part((0, 0, 0.05), (1.3, 0.9, 0.55), 0.3, wall=0.025),  # thigh
            Part((-0.6, -0.4, -0.2), (0.42, 0.42, 0.22), 0.7),  # muscles and vessels, each with its own look
            Part((0.6, -0.4, 0.24), (0.36, 0.42, 0.2), 0.3, wall=0.035),
            Part((-0.58, 0.4, 0.24), (0.42, 0.42, 0.2), _FLUID),
            Part((0.6, 0.38, 0.22), (0.4, 0.4, 0.07), 0.7, paired=True),
            Part((0, -0.6, -0.1), (0.08, 0.4, 0.08), _FLUID),
            _HIP,
            _KNEE,
            Part((0, 0, 0), (0.8, 0.1, 0.08), 1),  # shaft
        ),
    ),
}


def echo(target: Target, x: Floats, y: Floats, z: Floats) -> Floats:
    """Brightness from 0 to 1, without speckle, at points of the anatomy frame. The coordinates broadcast."""
    brightness = np.full(np.broadcast_shapes(x.shape, y.shape, z.shape), _SURROUNDINGS, dtype=np.float32)
    for part in PHANTOMS[target].parts:
        point = (x, y, np.abs(z) if part.paired else z)
        reach = np.sqrt(sum(((p - c) / r) ** 2 for p, c, r in zip(point, part.centre, part.radii, strict=True)))
        depth = (1 - reach) * min(part.radii)
        if part.wall:
            brightness += (0.9 - brightness) * np.clip(depth / _EDGE + 0.5, 0, 1)
        brightness += (part.echo - brightness) * np.clip((depth - part.wall) / _EDGE + 0.5, 0, 1)
    return brightness


def render(target: Target, pose: Rotation, rng: np.random.Generator) -> Pixels:
    """The frame seen by a probe that is turned by `pose` away from the standard plane."""
    across, down = _image_grid()
    speckle = gaussian_filter(rng.rayleigh(0.8, across.shape), (0.6, 1.2))
    in_sector = (np.abs(across) < 0.65 * (down + 0.9)) & (np.hypot(across, down + 0.9) < 3.45)
    return (np.clip(echo(target, *image_points(pose)) * speckle, 0, 1) * in_sector * 255).astype(np.uint8)


def image_points(pose: Rotation) -> Floats:
    """The x, y and z of each pixel in the anatomy frame."""
    points = np.tensordot(pose.as_matrix()[:, [0, 2]], _image_grid(), axes=1).astype(np.float32)
    points[2] -= PROBE_DEPTH
    return points


def _image_grid() -> Floats:
    half_width, half_height = FIELD_WIDTH / 2, FIELD_WIDTH / 2 * FRAME_SIZE.height / FRAME_SIZE.width
    across = np.linspace(-half_width, half_width, FRAME_SIZE.width)
    return np.stack(np.meshgrid(across, PROBE_DEPTH + np.linspace(-half_height, half_height, FRAME_SIZE.height)))
