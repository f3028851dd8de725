"""Runs a release on one still, and keeps its answer beside the truth."""

from dataclasses import dataclass

import cv2
import numpy as np
import torch
from jaxtyping import Bool

from sonoguide.anatomy import DEFAULT_TARGET
from sonoguide.arrays import Floats, Pixels
from sonoguide.imaging.frames import Size
from sonoguide.messages import Gaze, Include, Landmarks, Plane, Probe, Skill
from sonoguide_trainer.augment.painting import size_of
from sonoguide_trainer.datasets.stills import Still
from sonoguide_trainer.evaluation.served import ServedRelease
from sonoguide_trainer.labels import LANDMARKS
from sonoguide_trainer.models.landmarks.training import dice

GRID = Size(240, 168)  # masks are compared at this size

GridMasks = Bool[np.ndarray, "*landmarks 168 240"]

_ASSUMED_WIDTH_MM = 110  # an image with no scale gets this width, so that the lack of one withholds no length


@dataclass(frozen=True)
class Answer:
    """The service's reply to one still, in a scan whose target is the still's own anatomy."""

    still: Still
    plane: Plane
    skill: Skill
    probe: Probe
    gaze: Gaze
    landmarks: Landmarks
    is_good: bool
    overlaps: Floats  # Dice for each of LANDMARKS
    packed_truth: Pixels  # eight pixels to a byte, since every test still's answer is held at once
    labelled: frozenset[str]

    @property
    def truth(self) -> GridMasks:
        """Returns the still's true masks."""
        return np.unpackbits(self.packed_truth, axis=-1).view(bool)

    def is_marked(self, landmark: str) -> bool:
        """Returns whether the still has a true mask of the landmark."""
        return landmark in self.labelled and bool(self.packed_truth[LANDMARKS.index(landmark)].any())


def answer(served: ServedRelease, still: Still) -> Answer:
    """Sends a still through the service, and compares the outlines with the true masks."""
    pixels = still.pixels()
    include = Include(landmarks=True, pixel_size_mm=still.pixel_size_mm or _ASSUMED_WIDTH_MM / pixels.shape[1])
    step = served.still(pixels, still.anatomy or DEFAULT_TARGET, include)
    assert step.plane and step.skill and step.probe and step.gaze and step.landmarks  # noqa: PT018
    masks = still.masks(GRID)
    truth = masks.stacked(GRID) > 127
    overlaps = overlap_of(_filled(step.landmarks, size_of(pixels)), truth)
    packed = np.packbits(truth, axis=-1)
    return Answer(
        still,
        step.plane,
        step.skill,
        step.probe,
        step.gaze,
        step.landmarks,
        step.capture,
        overlaps,
        packed,
        masks.labelled,
    )


def is_accepted(served: ServedRelease, pixels: Pixels) -> bool:
    """Returns whether an image is good or gets a length, either of which would put it into an exam."""
    step = served.still(pixels, include=Include(landmarks=True, pixel_size_mm=_ASSUMED_WIDTH_MM / pixels.shape[1]))
    return step.capture or bool(step.landmarks and step.landmarks.measurements)


def true_masks(still: Still) -> GridMasks:
    """Returns a still's true masks on GRID."""
    return still.masks(GRID).stacked(GRID) > 127


def overlap_of(found: GridMasks, truth: GridMasks) -> Floats:
    """Returns the Dice of each pair of masks."""
    return dice(torch.from_numpy(found).float(), torch.from_numpy(truth).float()).numpy()


def _filled(landmarks: Landmarks, frame: Size) -> GridMasks:
    fine = 4  # drawn larger, since filling includes the pixels under the outline
    layers = np.zeros((len(LANDMARKS), GRID.height * fine, GRID.width * fine), dtype=np.uint8)
    for outline in landmarks.outlines:
        points = np.array([(p.x, p.y) for p in outline.points]) / frame * GRID * fine
        cv2.fillPoly(layers[LANDMARKS.index(outline.name)], [points.astype(np.int32)], 1)
    return layers[:, fine // 2 :: fine, fine // 2 :: fine] > 0
