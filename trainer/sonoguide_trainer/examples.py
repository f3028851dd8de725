"""Labelled frames for the image models, drawn from real stills, resliced volumes and distractors."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from enum import IntEnum

import cv2
import numpy as np
from numpy.random import Generator
from scipy.spatial.transform import Rotation

from sonoguide.vocabulary import PLANES, TARGET_PLANES, TARGETS, UNKNOWN, Floats, Pixels, Target
from sonoguide_trainer.data.distractors import distractor
from sonoguide_trainer.data.erasing import erased
from sonoguide_trainer.data.faults import FAULTS, spoil
from sonoguide_trainer.data.looks import Look, blurred, fractions, to_floats, to_pixels
from sonoguide_trainer.data.recordings import Recording
from sonoguide_trainer.data.stills import Still
from sonoguide_trainer.data.views import Framing, Gallery
from sonoguide_trainer.recipe import Mix
from sonoguide_trainer.simulator.placement import Placement, off_plane
from sonoguide_trainer.simulator.scene import Scene, Slice, ellipsoid_reach
from sonoguide_trainer.simulator.volumes import Volume

UNLABELLED = -1
NO_TARGET = len(TARGETS)

_SMALL_HEAD = 0.13  # of the frame, as in the first trimester
_ON_PLANE_DEG, _OFF_PLANE_DEG, _MOST_DEG, _LOST_DEG = 4, 12, 34, 50
# Where standard planes lie from their target's plane: elevation, nod and the slack around them, in degrees. These are
# model-labelled from textbook geometry. They tie the pose that a few volumes teach to hundreds of real patients.
_ANCHORS: dict[str, tuple[float, float, float]] = {
    "brain_transventricular": (0, 0, 0),
    "brain_transthalamic": (3.5, 2, 2),
    "brain_transcerebellar": (6, 16, 3),
    "abdomen": (0, 0, 0),
    "femur": (0, 0, 0),
}
# The same for a head whose CSP, ventricle or both have been erased, as a cut above them would.
_LIFTS = {(True, False): (-3, 10, 2.5), (False, True): (-3, -10, 2.5), (True, True): (-7, 0, 2)}


class Origin(IntEnum):
    REAL = 0
    VOLUME = 1
    GENERATED = 2


def _unknown(*shape: int) -> Floats:
    return np.full(shape, np.nan, dtype=np.float32)


@dataclass
class Example:
    """A frame and whatever is known of it. NaN marks what is not."""

    frame: Pixels
    masks: Floats
    coordinates: Floats
    plane: int = UNLABELLED
    origin: Origin = Origin.GENERATED
    brain_plane: bool = False  # one of the three, though not known which
    target: int = UNLABELLED  # whose guidance should know this imagery
    pose_deg: Floats = field(default_factory=lambda: _unknown(2))
    pose_slack_deg: float = 0.0
    distance_deg: float = np.nan  # all that a recording tells of the pose
    facing: Floats = field(default_factory=lambda: _unknown(2))
    points: Floats = field(default_factory=lambda: _unknown(3, 2))
    faults: Floats = field(default_factory=lambda: np.zeros(len(FAULTS), dtype=np.float32))

    @classmethod
    def unlabelled(cls, frame: Pixels) -> "Example":
        return cls(frame, masks=_unknown(3, *frame.shape), coordinates=_unknown(2, *frame.shape))


class Examples:
    def __init__(self, gallery: Gallery, volumes: Sequence[Volume], recordings: Sequence[Recording], mix: Mix) -> None:
        self._mix_bounds = np.cumsum([mix.distractors, mix.stills, mix.volumes])
        self.gallery, self.volumes, self.recordings = gallery, list(volumes), list(recordings)
        self._real = [volume for volume in volumes if volume.real]
        self._phantoms = [volume for volume in volumes if not volume.real]
        self._real_targets = {volume.target for volume in self._real} | {recording.target for recording in recordings}
        masked = self.masked_stills(fully_labelled=False)
        rare = [s for s in masked if s.source == "fetal-planes" or gallery.head_share(s) < _SMALL_HEAD]
        self._masked = masked + 2 * rare
        self._liftable = [s for s in masked if gallery.shows_every_landmark(s)] * ("head" in self._real_targets)
        counts = Counter(still.plane for still in gallery.stills)
        # Rare planes come up more often than their share, though less than evenly. HC18 teaches little but the outline.
        weights = np.array([counts[s.plane] ** -0.5 * (1 if s.plane else 0.6) for s in gallery.stills])
        self._still_chances = weights / weights.sum()

    def masked_stills(self, *, fully_labelled: bool) -> list[Still]:
        masked = (still for still in self.gallery.stills if still.mask_path is not None)
        return [still for still in masked if self.gallery.is_fully_labelled(still) or not fully_labelled]

    def draw(self, rng: Generator) -> Example:
        if self.recordings and rng.random() < 0.25:
            return self.of_recording(self.recordings[rng.integers(len(self.recordings))], rng)
        kind = rng.random()
        if kind < self._mix_bounds[0]:
            return self.of_distractor(rng)
        if kind < self._mix_bounds[1] and self._liftable and rng.random() < 0.25:
            example = self.of_lifted_still(self._liftable[rng.integers(len(self._liftable))], rng)
        elif kind < self._mix_bounds[1]:
            example = self.of_still(
                self.gallery.stills[rng.choice(len(self._still_chances), p=self._still_chances)], rng
            )
        else:
            pool = self._real if kind < self._mix_bounds[2] and self._real else self._phantoms
            example = self.of_volume(pool[rng.integers(len(pool))], rng)
        return spoiled(example, rng) if rng.random() < 0.12 else example

    def of_distractor(self, rng: Generator) -> Example:
        size = self.gallery.size
        if (kind := rng.random()) < 0.4 and self.gallery.headless:
            frame = Look.of_real_image(rng, size).apply(self.gallery.transplant(rng), rng)
        elif kind < 0.72:
            frame = Look.draw(rng, size, sector_chance=0.8, most_speckle=0.2).apply(self.gallery.scraps(rng), rng)
        else:
            frame = distractor(rng, size)
        example = Example.unlabelled(frame)
        example.plane, example.target = PLANES.index(UNKNOWN), NO_TARGET
        example.masks[:], example.faults[:] = 0, np.nan
        return example

    def of_recording(self, recording: Recording, rng: Generator) -> Example:
        size, step = self.gallery.size, rng.integers(len(recording.frames))
        image = Framing.draw(rng, size, strength=0.5).apply(recording.frames[step])
        example = Example.unlabelled(Look.draw(rng, size, sector_chance=0, most_speckle=0.2).apply(image, rng))
        example.origin = Origin.REAL
        example.target, example.distance_deg = TARGETS.index(recording.target), recording.distances_deg[step]
        if example.distance_deg < _ON_PLANE_DEG:
            example.plane = PLANES.index(TARGET_PLANES[recording.target])
        return example

    def of_masked_still(self, rng: Generator) -> Example:
        return self.of_still(self._masked[rng.integers(len(self._masked))], rng)

    def of_lifted_still(self, still: Still, rng: Generator) -> Example:
        """Some lose only what is no landmark, and stay on the plane, so that the erasing itself says nothing."""
        lost = ((True, True), (True, True), (True, False), (False, True), (False, False))[rng.integers(5)]

        def lift(image: Floats, layers: Floats) -> Floats:
            kept = [
                cv2.dilate(layer, np.ones((13, 21))) for layer, gone in zip(layers[1:], lost, strict=True) if not gone
            ]
            where = 1 - blurred(np.max([0 * image, *kept], axis=0), 3)
            return erased(image, layers[0], layers[1], where, rng) if layers[0].max() > 0.5 else image

        example = self.of_still(still, rng, lift)
        if any(lost):
            *example.pose_deg[:], example.pose_slack_deg = _LIFTS[lost]
            example.plane = UNLABELLED
            example.masks[[False, *lost]], example.points[[False, *lost]] = 0, np.nan
            example.facing[:] = np.nan if all(lost) else example.facing
        return example

    def of_still(
        self, still: Still, rng: Generator, change: Callable[[Floats, Floats], Floats] | None = None
    ) -> Example:
        size = self.gallery.size
        image, layers, masks = self.gallery.view(still, Framing.draw(rng, size, strength=rng.uniform(0.4, 1.2)))
        image = change(image, layers) if change else image
        look = Look.of_real_image(rng, size)
        example = Example.unlabelled(look.apply(image, rng))
        example.plane = UNLABELLED if still.plane is None else PLANES.index(still.plane)
        example.origin, example.brain_plane = Origin.REAL, still.plane is None
        example.masks[list(masks.labelled)] = layers[list(masks.labelled)]
        x, y = fractions(size)
        for index, layer in enumerate(example.masks):
            if (area := layer.sum()) > 4:
                example.points[index] = (layer * x).sum() / area, (layer * y).sum() / area

        target = self.target_of(still)
        example.target = NO_TARGET if target is None else TARGETS.index(target)
        if still.shows_head and still.plane == UNKNOWN:
            example.target = UNLABELLED
        elif target is not None and still.plane is not None:
            *pose, example.pose_slack_deg = _ANCHORS[still.plane]
            example.pose_deg[:] = pose
            backwards = (example.points[0] - example.points[1]) * size  # the CSP lies on the midline, in front
            example.facing[:] = backwards / (np.linalg.norm(backwards) + 1e-6)
        return example

    def target_of(self, still: Still) -> Target | None:
        """Real stills count as familiar only to a target that has real scans to learn its poses from."""
        shown = "head" if still.shows_head else next((t for t in TARGETS if TARGET_PLANES[t] == still.plane), None)
        return shown if shown in self._real_targets else None

    def of_volume(self, volume: Volume, rng: Generator) -> Example:
        scene = Scene(volume, self.volumes, self.gallery, rng)
        placement = Placement.on_plane(rng, scene.depth)
        if lost := rng.random() < 0.05:
            while placement.distance_deg < _LOST_DEG:
                placement = placement.after_fetus_turns(Rotation.random(rng=rng)).turned(off_plane(rng, 20))
        else:
            degrees = abs(rng.normal(0, 4)) if rng.random() < 0.2 else rng.uniform(0, _MOST_DEG)
            placement = placement.slid(rng.normal(0, (0.06, 0.08, 0))).turned(off_plane(rng, degrees))
        cut = scene.render(placement, rng)
        example = Example.unlabelled(cut.pixels)
        example.origin = Origin.VOLUME if volume.real else Origin.GENERATED
        if lost:
            example.plane, example.target = PLANES.index(UNKNOWN), NO_TARGET
            return example

        example.target = TARGETS.index(volume.target)
        example.plane = _plane_of_slice(volume.target, placement)
        example.pose_deg[:] = placement.elevation_deg, placement.nod_deg
        example.facing[:] = placement.facing
        landmarks = scene.landmark_centres(placement)
        example.points[:] = scene.in_image(placement, np.vstack([np.zeros(3), landmarks]))
        inside = scene.reach(cut.points) < 1
        example.coordinates[:, inside] = cut.points[inside, :2].T
        example.masks = masks_of_slice(scene, placement, cut)
        return example


def masks_of_slice(scene: Scene, placement: Placement, cut: Slice) -> Floats:
    """Model-labelled: ellipsoids around the volume's marks."""
    masks = np.zeros((3, *cut.pixels.shape), np.float32)
    if scene.volume.target == "head":
        masks[0] = scene.reach(cut.points) < 1
        for layer, centre, part in zip(
            masks[1:], scene.landmark_centres(placement), scene.volume.landmarks, strict=True
        ):
            layer[:] = ellipsoid_reach(cut.points - centre.astype(np.float32), part.radii) < 1
    return masks


def spoiled(example: Example, rng: Generator) -> Example:
    index, severity = rng.integers(len(FAULTS)), rng.uniform(0.15, 1)
    example.frame = to_pixels(spoil(to_floats(example.frame), FAULTS[index], severity, rng))
    example.faults[index] = max(severity, example.faults[index])
    if severity > 0.55:
        example.plane = example.target = UNLABELLED
        example.brain_plane = False
        example.pose_deg[:] = example.facing[:] = example.coordinates[:] = np.nan
    return example


def _plane_of_slice(target: Target, placement: Placement) -> int:
    if placement.distance_deg < _ON_PLANE_DEG:
        return PLANES.index(TARGET_PLANES[target])
    may_be_another_brain_plane = target == "head" and -2 < placement.elevation_deg < 14 and placement.nod_deg > -4
    if placement.distance_deg < _OFF_PLANE_DEG or may_be_another_brain_plane:
        return UNLABELLED
    return PLANES.index(UNKNOWN)
