"""The landmark model's masks, and their outlines in the frame's pixels."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
from contourpy import contour_generator
from jaxtyping import Bool, Float
from scipy import ndimage

from sonoguide.anatomy.records import Landmark
from sonoguide.arrays import Pixels, Points
from sonoguide.imaging.crops import Crop

_SURE = 0.5
_FAINTEST = 0.02


class Segmentation(NamedTuple):
    """What the landmark model saw, and each landmark's probability in it."""

    crop: Crop
    frame: Pixels
    masks: Mapping[str, Float[np.ndarray, "rows columns"]]

    def outline(self, landmark: Landmark) -> Points | None:
        """Of the largest region, if the model is sure of one."""
        return self._contour(landmark.name, _SURE, landmark.least_area)

    def likeliest_outline(self, landmark: Landmark) -> Points | None:
        """For a landmark that is known to be there: failing a sure outline, that of the model's best guess."""
        if (outline := self.outline(landmark)) is not None:
            return outline
        peak = self.masks[landmark.name].max()
        return self._contour(landmark.name, peak / 2, 0) if peak > _FAINTEST else None

    def close_up(self, landmark: Landmark) -> Crop | None:
        """Where to take a second look."""
        outline = self.outline(landmark)
        closer = None if outline is None else self.crop.close_up(outline)
        return closer if closer and closer.kept.area else None

    def averaged_with(self, earlier: "Segmentation") -> "Segmentation":
        """The mean of both, on this one's grid."""
        shape = np.array(self.frame.shape)
        own_corners = self.crop.to_pixels([(-0.5, -0.5), (0.5, 0.5)])
        corners = (earlier.crop.from_pixels(own_corners)[:, ::-1] + 0.5) * earlier.frame.shape
        zoom = (corners[1] - corners[0]) / shape
        offset = corners[0] + zoom / 2 - 0.5
        masks = {
            name: ndimage.affine_transform(mask, zoom, offset, tuple(shape), order=1, mode="grid-constant")
            for name, mask in earlier.masks.items()
        }
        return self._replace(masks={name: (self.masks[name] + mask) / 2 for name, mask in masks.items()})

    def in_frame(self, points: Points) -> Bool[np.ndarray, " points"]:
        kept = self.crop.kept
        margin = np.divide(self.crop.window.size, self.frame.shape[::-1])
        return ((points > kept[:2] + margin) & (points < kept[2:] - margin)).all(axis=1)

    def in_sector(self, points: Points) -> Bool[np.ndarray, " points"]:
        """The model draws a whole outline even where the scanner shows nothing."""
        cells = (self.crop.from_pixels(points)[:, ::-1] + 0.5) * self.frame.shape - 0.5
        lit = ndimage.map_coordinates(ndimage.maximum_filter(self.frame, 7), cells.T, order=0) > 3
        return lit & self.in_frame(points)

    def _contour(self, name: str, level: float, least_area: float) -> Points | None:
        mask = self.masks[name]
        regions, _ = ndimage.label(mask > level)
        areas = np.bincount(regions.ravel())[1:]
        if not len(areas) or areas.max() < least_area * mask.size:
            return None
        alone = np.where(ndimage.binary_dilation(regions == areas.argmax() + 1), mask, 0)
        lines = contour_generator(z=np.pad(alone, 1), line_type="Separate").lines(level)  # padded so that they close
        return self.crop.to_pixels((max(map(np.asarray, lines), key=np.size)[:-1] - 0.5) / mask.shape[::-1] - 0.5)
