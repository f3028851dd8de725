"""Fits a whole ellipse or a whole bone to a landmark's outline, or says why it cannot be measured."""

from sonoguide.anatomy.records import Landmark
from sonoguide.arrays import Points
from sonoguide.imaging.shapes import Ellipse, fit_ellipse, fit_shaft
from sonoguide.step.segmentation import Segmentation

_MAX_UNSEEN = 0.15  # the share of an ellipse that may lie outside the frame or the sector
_MIN_SLENDERNESS = 4.0
_MAX_SHAFT_SLOPE_DEG = 55  # a bone that lies along the beam looks shorter than it is


class NotMeasurable(Exception):
    """The frame cannot be measured. The exception's text is the reason."""


def whole_ellipse(landmark: Landmark, segmentation: Segmentation) -> Ellipse:
    """Returns the landmark's ellipse, if its outline is one and is not cut off."""
    outline = _outline(landmark, segmentation)
    ellipse = fit_ellipse(outline[segmentation.in_frame(outline)])
    if ellipse is None or ellipse.misfit > landmark.max_misfit:
        raise NotMeasurable(f"The outline of the {landmark.name} is not a closed ellipse.")
    if (~segmentation.in_sector(ellipse.points)).mean() > _MAX_UNSEEN:
        raise NotMeasurable(f"Part of the {landmark.name} is cut off.")
    return ellipse


def whole_shaft(landmark: Landmark, segmentation: Segmentation) -> Points:
    """Returns the two ends of a bone, if both show and it lies level enough."""
    shaft = fit_shaft(_outline(landmark, segmentation))
    if shaft.slenderness < _MIN_SLENDERNESS:
        raise NotMeasurable(f"The {landmark.name} does not show as one long bone with two ends.")
    just_beyond = shaft.ends + 0.06 * (shaft.ends - shaft.ends[::-1])
    if not segmentation.in_sector(just_beyond).all():
        raise NotMeasurable(f"An end of the {landmark.name} is cut off.")
    if shaft.slope_deg > _MAX_SHAFT_SLOPE_DEG:
        raise NotMeasurable(f"The {landmark.name} is too far from level.")
    return shaft.ends


def _outline(landmark: Landmark, segmentation: Segmentation) -> Points:
    if (outline := segmentation.outline(landmark)) is None:
        raise NotMeasurable(f"The outline of the {landmark.name} is not clear.")
    return outline
