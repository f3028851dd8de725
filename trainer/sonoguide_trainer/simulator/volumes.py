"""Reads 3D volumes, and resamples them into the anatomy's frame, which the phantom also uses."""

from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path

import numpy as np
import SimpleITK
import torch
from scipy.ndimage import binary_erosion, gaussian_filter

from sonoguide.anatomy import ANATOMIES, Target
from sonoguide.anatomy.records import Part, Vector
from sonoguide.arrays import Floats
from sonoguide.errors import InvalidInput
from sonoguide.simulation import phantom
from sonoguide_trainer.recipe import CutRange, MarkedVolume
from sonoguide_trainer.simulator.placement import Placement

_GRID_EXTENT = np.array([1.7, 1.4, 1.4])  # how far the grid reaches from its middle, in the anatomy's half-lengths
_VOXELS_PER_UNIT = 80
_PHANTOM_VOXELS_PER_UNIT = 44
_STANDARD_WITHIN_DEG = 5  # for a volume whose standard cuts are not marked
_SHAFT_RADII = (1.0, 0.1, 0.09)
_LANDMARK_RADII = (0.12, 0.11, 0.07)


@dataclass(frozen=True, eq=False)
class Volume:
    """A real volume or a phantom, in the anatomy's frame."""

    name: str
    target: Target
    real: bool
    radii: Vector  # the radii of the ellipsoid that holds the anatomy
    outline_radii: Vector  # the radii of the ellipsoid that is its outline
    landmarks: tuple[Part, Part]  # where an expert looks
    voxels: torch.Tensor  # z, y, x; brightness up to 1, and negative where nothing was scanned
    standard_cuts: tuple[CutRange, ...] = ()

    def is_standard_cut(self, placement: Placement) -> bool:
        """Returns whether a probe at `placement` cuts the anatomy as well as the standard plane does."""
        if not self.standard_cuts:
            return placement.distance_deg <= _STANDARD_WITHIN_DEG
        nods, *edges = zip(*self.standard_cuts, strict=True)
        least, greatest = (np.interp(placement.nod_deg, nods, edge, left=np.nan, right=np.nan) for edge in edges)
        return bool(least <= placement.elevation_deg <= greatest)

    def sample(self, points: Floats) -> Floats:
        """Returns the brightness at `points`, which are rows × columns × 3."""
        grid = torch.from_numpy(points.reshape(-1, 3) @ np.diag(1 / _GRID_EXTENT).astype(np.float32))[None, None, None]
        sampled = torch.nn.functional.grid_sample(self.voxels[None, None], grid, "bilinear", "border", True)
        return sampled.numpy().reshape(points.shape[:2])


@cache
def phantom_volume(target: Target) -> Volume:
    """Returns a target's phantom as a volume."""
    x, y, z = (np.linspace(-r, r, round(2 * r * _PHANTOM_VOXELS_PER_UNIT) + 1, dtype=np.float32) for r in _GRID_EXTENT)
    voxels = phantom.echo(target, x[None, None, :], y[None, :, None], z[:, None, None])
    anatomy = ANATOMIES[target]
    model = anatomy.phantom
    outline = next(part for part in model.parts if part.landmark == anatomy.outline.name)
    return Volume(
        f"phantom-{target}", target, False, model.radii, outline.radii, model.gaze_points, torch.from_numpy(voxels)
    )


def read_volume(data: Path, marks: MarkedVolume) -> Volume:
    """Reads a NRRD or NIfTI file, or a folder with one DICOM series."""
    front = np.array(marks.front)
    back = np.array(marks.back)
    centre = (front + back) / 2
    unit = float(np.linalg.norm(back - front)) / 2
    backwards = (back - centre) / unit
    down = centre - marks.top
    down -= (down @ backwards) * backwards
    half_height = float(np.linalg.norm(down))
    axes = np.stack([backwards, down / half_height, np.cross(backwards, down / half_height)], axis=1)

    image = SimpleITK.Cast(_read_image(data / marks.path, marks.name), SimpleITK.sitkFloat32)
    grid = SimpleITK.Image([round(2 * reach * _VOXELS_PER_UNIT) + 1 for reach in _GRID_EXTENT], SimpleITK.sitkUInt8)
    grid.SetOrigin((centre - axes @ _GRID_EXTENT * unit).tolist())
    grid.SetSpacing([unit / _VOXELS_PER_UNIT] * 3)
    grid.SetDirection(axes.ravel().tolist())
    voxels = SimpleITK.GetArrayFromImage(SimpleITK.Resample(image, grid))
    if not voxels.max() > 0:
        raise InvalidInput("bad_volume", f"The marks of volume '{marks.name}' lie outside it. They are in LPS mm.")
    scanned = binary_erosion(gaussian_filter(voxels, 1) > 1e-3 * voxels.max(), iterations=3)
    voxels = np.where(scanned, voxels / voxels.max(), -0.02).astype(np.float32)

    anatomy = ANATOMIES[marks.target]
    first, second = (
        Part(
            tuple((np.array(mark.at) - centre) @ axes / unit),
            _LANDMARK_RADII,
            0,
            paired=mark.paired,
            landmark=like.landmark,
        )
        for mark, like in zip(marks.landmarks, anatomy.phantom.gaze_points, strict=True)
    )
    radii = (1.0, half_height / unit, marks.width_mm / 2 / unit)
    outline_radii = _SHAFT_RADII if anatomy.outline.shape == "shaft" else radii
    return Volume(
        marks.name,
        marks.target,
        True,
        radii,
        outline_radii,
        (first, second),
        torch.from_numpy(voxels),
        marks.standard_cuts,
    )


def despeckled(volume: Volume) -> Volume:
    """Returns the volume as a scanner with compounding and edge enhancement would show it."""
    voxels = volume.voxels.numpy()
    smooth = gaussian_filter(voxels, (0.6, 1.6, 1.2))
    enhanced = smooth + 1.3 * (smooth - gaussian_filter(smooth, (4, 1, 4)))
    enhanced = np.maximum(enhanced, 0.3 * smooth).clip(0.005, 1)
    return replace(volume, voxels=torch.from_numpy(np.where(voxels < 0, voxels, enhanced)))


def _read_image(path: Path, name: str) -> SimpleITK.Image:
    try:
        source = SimpleITK.ImageSeriesReader.GetGDCMSeriesFileNames(str(path)) if path.is_dir() else str(path)
        image = SimpleITK.ReadImage(source)
    except RuntimeError:
        raise InvalidInput("bad_volume", f"Volume '{name}' is not a NRRD, NIfTI or DICOM series.") from None
    if image.GetDimension() != 3 or image.GetNumberOfComponentsPerPixel() != 1:
        raise InvalidInput("bad_volume", f"Volume '{name}' is not three-dimensional and grey.")
    return image
