"""Labels real stills, which bring their own print, so that they can be put on composed screens."""

import cv2
import numpy as np
from scipy.ndimage import binary_fill_holes

from sonoguide.arrays import Pixels
from sonoguide.imaging import filters
from sonoguide.imaging.crops import Box
from sonoguide_trainer.screens.canvas import Canvas

MIDDLE = (0.17, 0.1, 0.82, 0.86)  # the data sets' scanners print only outside this part of a still


def labelled(still: Pixels) -> Canvas:
    """Labels a still of about 480 pixels across by simple rules, and marks as unsure what they cannot decide.

    The sector is the thick, lit areas and what they enclose. Thin, bright marks in the margins may be print. They
    count as text only where many stand in a row on a dark ground.
    """
    margins = np.ones(still.shape, bool)
    Box.of(still, MIDDLE).cut(margins)[:] = False
    ground = filters.opened(still, 5)
    strokes = still - filters.opened(still, (1, 5))
    black = float(np.percentile(filters.mean(still, 5), 1))
    text = (filters.mean(strokes > 70, (3, 13)) > 0.2) & (filters.mean(ground, 9) < black + 25) & margins
    text = filters.dilate(filters.opened(text, (3, 9)), (5, 5))
    marks = filters.dilate((still - ground > 30) & margins, (9, 13)) & (filters.mean(ground, 9) < black + 10)
    unsure = (marks | filters.dilate((strokes > 35) & margins, (7, 13))) & ~text

    # A flat panel is lit too, but is the same from one pixel to the next.
    varied = filters.mean(filters.dilate(still, 3) != filters.erode(still, 3), 9) > 0.5
    is_lit = (filters.mean(ground, 5) > black + 1) & varied & ~filters.dilate(text | _grey_bar(still) & margins, 9)
    is_lit &= ~marks
    patches, areas = filters.regions(filters.opened(is_lit, 15) | (filters.opened(is_lit, 5) & ~margins))
    sector = np.zeros_like(still)
    if areas.any():
        lit = (areas > 0.03 * areas.max())[patches].astype(np.uint8)
        cv2.fillConvexPoly(sector, cv2.convexHull(cv2.findNonZero(lit)), 255)
        sector[~_with_narrow_gaps(lit)] = 0
    sector = filters.dilate(sector, 3)
    return Canvas(still, sector, text * np.uint8(255), np.zeros_like(still), unsure * np.uint8(255))


def _with_narrow_gaps(lit: Pixels) -> filters.Mask:
    """Adds the shadows and the fluid, but not a wide, black bay, where a scanner may as well print."""
    reach = 45
    near = cv2.distanceTransform(1 - lit, cv2.DIST_L2, 5) < reach
    return np.asarray(cv2.distanceTransform(binary_fill_holes(near).view(np.uint8), cv2.DIST_L2, 5) > reach - 2)


def _grey_bar(still: Pixels) -> filters.Mask:
    """Finds narrow, upright strips that are brighter than both of their sides for a long way."""
    return filters.opened(still - filters.opened(still, (1, 25)) > 25, (41, 1))
