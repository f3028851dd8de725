"""The landmarks model's masks, and their outlines in the frame's pixels."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace

import cv2
import numpy as np
from contourpy import FillType, LineType, SerialContourGenerator, ZInterp
from jaxtyping import Bool, Float

from sonoguide.anatomy.records import Landmark
from sonoguide.arrays import Pixels, Points
from sonoguide.imaging import filters
from sonoguide.imaging.crops import Crop
from sonoguide.imaging.filters import Mask
from sonoguide.imaging.screen import read_screen

_SURE = 0.5
_FAINTEST = 0.02


@dataclass(frozen=True)
class Segmentation:
    """The image that the landmarks model saw, and each landmark's probability at each of its pixels."""

    crop: Crop
    frame: Pixels
    masks: Mapping[str, Float[np.ndarray, "rows columns"]]
    planes: Mapping[str, float] = field(default_factory=dict)  # its own probability of each, if the release gives them
    _outlines: dict[str, Points | None] = field(default_factory=dict, init=False)  # each is drawn and measured

    def outline(self, landmark: Landmark) -> Points | None:
        """Returns the outline of the landmark's largest region, or None if the model is not sure of one."""
        if landmark.name not in self._outlines:
            self._outlines[landmark.name] = self._contour(landmark.name, _SURE, landmark.min_area)
        return self._outlines[landmark.name]

    def likeliest_outline(self, landmark: Landmark) -> Points | None:
        """Outlines a landmark that is known to be there, with the model's best guess if it is not sure."""
        if (outline := self.outline(landmark)) is not None:
            return outline
        peak = self.masks[landmark.name].max()
        return self._contour(landmark.name, peak / 2, 0) if peak > _FAINTEST else None

    def close_up(self, landmark: Landmark) -> Crop | None:
        """Returns a crop around the landmark for a second pass, if it has an outline."""
        outline = self.outline(landmark)
        closer = None if outline is None else self.crop.close_up(outline)
        return closer if closer and closer.kept.area else None

    def averaged_with(self, earlier: "Segmentation") -> "Segmentation":
        """Returns the mean of two segmentations, on this one's grid."""
        shape = np.array(self.frame.shape)
        own_corners = self.crop.to_pixels([(-0.5, -0.5), (0.5, 0.5)])
        corners = (earlier.crop.from_pixels(own_corners)[:, ::-1] + 0.5) * earlier.frame.shape
        zoom = (corners[1] - corners[0]) / shape
        offset = corners[0] + zoom / 2 - 0.5
        places = np.array([[zoom[1], 0, offset[1]], [0, zoom[0], offset[0]]])
        masks = {
            name: cv2.warpAffine(mask, places, self.frame.shape[::-1], flags=cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP)
            for name, mask in earlier.masks.items()
        }
        return replace(
            self,
            masks={name: (self.masks[name] + mask) / 2 for name, mask in masks.items()},
            planes={label: (self.planes[label] + value) / 2 for label, value in earlier.planes.items()},
        )

    def in_frame(self, points: Points) -> Bool[np.ndarray, " points"]:
        """Returns which points lie clear of the crop's edges."""
        kept = self.crop.kept
        margin = np.divide(self.crop.window.size, self.frame.shape[::-1])
        return ((points > kept[:2] + margin) & (points < kept[2:] - margin)).all(axis=1)

    def in_sector(self, points: Points) -> Bool[np.ndarray, " points"]:
        """Returns which points lie in the scanner's image. The model draws a whole outline even beyond it."""
        seen = self._at(points, filters.dilate(self.frame > 3, 7))
        if not seen.all():  # fluid and shadows can be as black as the outside, and only the screen model can tell
            seen |= self._at(points, filters.erode(read_screen(self.frame).echoes, 3))
        return seen & self.in_frame(points)

    def _at(self, points: Points, mask: Mask) -> Bool[np.ndarray, " points"]:
        """Returns the values at these points of a mask that covers the crop."""
        cells = (self.crop.from_pixels(points)[:, ::-1] + 0.5) * mask.shape
        rows, columns = cells.clip(0, np.subtract(mask.shape, 1)).astype(int).T
        return mask[rows, columns]

    def _contour(self, name: str, level: float, min_area: float) -> Points | None:
        mask = self.masks[name]
        if (box := _around(mask > level)) is None:
            return None
        part = mask[box]
        regions, areas = filters.regions(part > level)
        if areas.max() < min_area * mask.size:
            return None
        largest = regions == areas.argmax()
        alone = part * (filters.dilate(largest, (1, 3)) | filters.dilate(largest, (3, 1)))
        cells = _longest_contour(alone, level) + np.array([box[1].start, box[0].start]) + 0.5
        return self.crop.to_pixels(cells / mask.shape[::-1] - 0.5)


def _around(found: Mask) -> tuple[slice, slice] | None:
    """Returns the rows and columns of a mask, with a margin of one. The rest of the image need not be searched."""
    left, top, width, height = cv2.boundingRect(found.view(np.uint8))
    return (slice(max(top - 1, 0), top + height + 1), slice(max(left - 1, 0), left + width + 1)) if width else None


def _longest_contour(levels: Float[np.ndarray, "rows columns"], level: float) -> Points:
    """Returns the longest contour at this level. It skips ContourPy's factory, whose checks take most of the time."""
    framed = cv2.copyMakeBorder(levels, 1, 1, 1, 1, cv2.BORDER_CONSTANT)  # so that every contour closes
    y, x = np.indices(framed.shape, float)
    contours = SerialContourGenerator(
        x,
        y,
        framed.astype(float),
        np.zeros(framed.shape, bool),
        corner_mask=False,
        line_type=LineType.Separate,
        fill_type=FillType.OuterOffset,
        quad_as_tri=False,
        z_interp=ZInterp.Linear,
    )
    return max(map(np.asarray, contours.lines(level)), key=np.size)[:-1] - 1
