"""Makes augmented examples from real stills."""

from collections.abc import Callable, Collection

import cv2
import numpy as np
from numpy.random import Generator

from sonoguide.anatomy import ANATOMIES, UNKNOWN, Target
from sonoguide.anatomy.records import Anatomy
from sonoguide.arrays import Points
from sonoguide.imaging.grid import pixel_centres
from sonoguide_trainer.augment import look_alikes
from sonoguide_trainer.augment.erasing import erase_head_landmarks
from sonoguide_trainer.augment.painting import Image, blurred, size_of
from sonoguide_trainer.augment.scanner_styles import ScannerStyle
from sonoguide_trainer.augment.still_cache import Layers, StillCache
from sonoguide_trainer.augment.thighs import vary_thigh
from sonoguide_trainer.augment.warps import Warp
from sonoguide_trainer.datasets.still_sets import FETAL_PLANES, FOUR_CHAMBER
from sonoguide_trainer.datasets.stills import Still
from sonoguide_trainer.labels import (
    FAULTS,
    LANDMARKS,
    SCORED_PLANES,
    TARGETS,
    layers_of,
    layers_shown_by,
    standard_layers,
)
from sonoguide_trainer.recipe.sampling import FrameSampling
from sonoguide_trainer.sampling.example import NO_TARGET, UNLABELLED, Example, Origin, one_of

# Elevation, nod and slack in degrees, when the front landmark, the back one or both are erased as a cut above would.
_POSES_AFTER_ERASING = {(True, False): (-3, 10, 2.5), (False, True): (-3, -10, 2.5), (True, True): (-7, 0, 2)}
_UPRIGHT_WITHIN_DEG = 35
_EARLY_HC_MM = (115, 150)  # the CSP forms between these head circumferences, at about 16 to 18 weeks
_CUT_OFF_SHARE = 0.25  # the share of the outline that is lost at the fault's full severity


class StillExamples:
    """Augments stills, and works out their labels after the change."""

    def __init__(self, cache: StillCache, guided: Collection[Target], sampling: FrameSampling) -> None:
        """Takes the `guided` targets, which have real scans to learn a pose from.

        Only their stills count as familiar.
        """
        self._cache = cache
        self._thighs = set(cache.thighs)
        self._guided = guided
        self._sampling = sampling

    def make(self, still: Still, rng: Generator, change: Callable[[Image, Layers], Image] | None = None) -> Example:
        """Returns an augmented example of a still. `change` edits the image after it is warped."""
        size = self._cache.size
        # In other sets the anatomy may be anywhere.
        is_zoomed = still.source in (FETAL_PLANES, FOUR_CHAMBER) or still.is_unknown
        is_unzoomed = is_zoomed and not (change or self._cache.close_up) and rng.random() < self._sampling.unzoomed
        warp = Warp.unzoomed(rng, size) if is_unzoomed else Warp.with_any_framing(rng, size)
        image, layers = self._cache.warped(still, warp)
        image = change(image, layers) if change else image
        if self._sampling.other_thigh and still in self._thighs and rng.random() < self._sampling.other_thigh:
            bone = layers_of(str(still.anatomy))[0]
            image, layers[bone] = vary_thigh(image, layers[bone], rng)
        if is_unzoomed:
            image = look_alikes.amid_tissue(self._cache, image, layers, warp, rng)
        style = ScannerStyle.draw(rng, size, sector_chance=0.5 if still.is_unknown else 0.25, max_speckle=0.22)
        example = Example.unlabelled(style.apply(image, rng))
        example.planes = one_of(*still.planes)
        example.origin = Origin.REAL
        example.masks = layers
        example.target = NO_TARGET
        if still.is_unknown:
            example.faults[:] = np.nan
            example.target = UNLABELLED if still.anatomy else NO_TARGET
            return example
        example.upside_down = 0 if abs(warp.turn_deg) < _UPRIGHT_WITHIN_DEG else np.nan
        example.early = _earliness(still)
        lost = np.nan
        if still.anatomy:
            self._locate(example, still, ANATOMIES[still.anatomy])
        if still.anatomy and (whole := self._cache.outline_share(still) * warp.magnification):
            shown = layers[layers_of(still.anatomy)[0]] * (1 if style.sector is None else style.sector)
            lost = 1 - shown.mean() / whole
        example.faults[FAULTS.index("cut_off")] = np.clip((lost - 0.02) / _CUT_OFF_SHARE, 0, 1)
        # With no outline, only the middle of the original tells how far the anatomy has been moved.
        moved = np.hypot(warp.x.mean(), warp.y.mean()) * warp.magnification**0.5
        if lost > 0.35 or moved > 0.33:
            example.planes |= one_of(UNKNOWN)
            example.clear_pose()
        elif change is None and moved < 0.2:
            example.implied[layers_shown_by(str(still.plane))] = 1
        return example

    def without_landmarks(self, still: Still, rng: Generator) -> Example:
        """Returns an example with some landmarks erased, since no real still is off its plane.

        The still must show all of its landmarks.
        """
        assert still.anatomy is not None
        outline, *inner = standard_layers(still.anatomy)
        if ANATOMIES[still.anatomy].has_midline:
            return self._as_if_above_plane(still, outline, inner, rng)
        example = self.make(still, rng, lambda image, layers: look_alikes.erase(image, layers[inner].max(axis=0), rng))
        example.masks[inner] = 0
        example.points[1:] = np.nan
        example.planes |= one_of(UNKNOWN)
        example.clear_pose()
        return example

    def _as_if_above_plane(self, still: Still, outline: int, inner: list[int], rng: Generator) -> Example:
        """Erases a head's landmarks. Some heads keep both and stay on the plane, so the erasing itself is no clue."""
        lost = ((True, True), (True, True), (True, False), (False, True), (False, False))[rng.integers(5)]

        def erase_some(image: Image, layers: Layers) -> Image:
            kept = [cv2.dilate(layers[i], np.ones((13, 21))) for i, gone in zip(inner, lost, strict=True) if not gone]
            where = 1 - blurred(np.max([0 * image, *kept], axis=0), 3)
            return (
                erase_head_landmarks(image, layers[outline], layers[inner[0]], where, rng)
                if layers[outline].max() > 0.5
                else image
            )

        example = self.make(still, rng, erase_some)
        if any(lost):
            if example.target != UNLABELLED:
                *example.pose_deg[:], example.pose_slack_deg = _POSES_AFTER_ERASING[lost]
            example.planes = one_of(*(plane.label for plane in ANATOMIES[str(still.anatomy)].planes), UNKNOWN)
            example.masks[np.compress(lost, inner)] = 0
            example.masks[[x for x in layers_of(str(still.anatomy))[1:] if x not in inner]] = 0
            example.points[[False, *lost]] = np.nan
            example.facing[:] = np.nan if all(lost) else example.facing
        return example

    def _locate(self, example: Example, still: Still, anatomy: Anatomy) -> None:
        """Sets the example's points and, if its anatomy is guided, the pose of its plane."""
        outline = example.masks[LANDMARKS.index(anatomy.outline.name)]
        example.points[0] = _centre(outline)
        for index, part in enumerate(anatomy.phantom.gaze_points, start=1):
            example.points[index] = _centre(example.masks[LANDMARKS.index(part.landmark)] if part.landmark else outline)
        if anatomy.outline.shape == "shaft" and outline.sum() > 4:
            example.points[1:] = _ends(outline)
        if anatomy.name not in self._guided:
            return
        example.target = TARGETS.index(anatomy.name)
        if still.plane is not None:
            *example.pose_deg[:], example.pose_slack_deg = SCORED_PLANES[still.plane].pose
        if anatomy.has_midline:  # its first landmark lies on that line, in front
            backwards = (example.points[0] - example.points[1]) * self._cache.size
            example.facing[:] = backwards / (np.linalg.norm(backwards) + 1e-6)


def _earliness(still: Still) -> float:
    """Returns 1 for a head that has no CSP yet, 0 for one that has, and NaN if that is not known."""
    if not (still.anatomy and ANATOMIES[still.anatomy].has_midline):
        return np.nan
    if still.perimeter_mm:
        return float(np.interp(still.perimeter_mm, _EARLY_HC_MM, (1, 0)))
    return 0 if still.source == FETAL_PLANES else np.nan  # that set is of the second and third trimesters


def _centre(layer: Image) -> Points:
    x, y = pixel_centres(size_of(layer))
    area = layer.sum()
    return np.array([(layer * x).sum(), (layer * y).sum()]) / area if area > 4 else np.full(2, np.nan)


def _ends(shaft: Image) -> Points:
    """Returns a bone's left end and then its right, since an image does not show which is the hip."""
    positions = (np.argwhere(shaft >= shaft.max() / 2)[:, ::-1] + 0.5) / size_of(shaft) - 0.5
    along = positions @ np.linalg.svd(positions - positions.mean(axis=0), full_matrices=False).Vh[0]
    return np.array(sorted(positions[[along.argmin(), along.argmax()]].tolist()))
