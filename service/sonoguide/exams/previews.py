"""The picture that a person is shown of a frame."""

import numpy as np
from PIL import Image

from sonoguide.arrays import Pixels
from sonoguide.imaging import frames
from sonoguide.imaging.crops import ASPECT, Box, CroppedFrame
from sonoguide.imaging.privacy import echoes_alone
from sonoguide.messages import Preview

_WIDTH = 560
_MIN_WIDTH = 400  # in which text is looked for; anatomy is as fine as text in less
_MAX_ENLARGEMENT = 1.25


def preview_of(cropped: CroppedFrame, width: int = _WIDTH) -> Preview | None:
    """The echoes alone, the way up that the scanner showed them. None if they cannot be told from what it printed."""
    crop = cropped.crop
    shape = min(max(crop.window.size.width / crop.window.size.height, 0.5), 2 * ASPECT)
    size = frames.Size(_WIDTH, 2 * round(_WIDTH / shape / 2))
    # Enlarging blurs the strokes that text is told by, so most of it comes last.
    enlargement = np.clip(_MIN_WIDTH / crop.window.size.width, 1, _MAX_ENLARGEMENT)
    scale = np.minimum(np.divide(size, crop.window.size), enlargement)
    kept, window = (Box(*(np.tile(scale, 2) * box).round().astype(int).tolist()) for box in (crop.kept, crop.window))
    echoes = echoes_alone(_smoothly(crop.kept.cut(cropped.pixels), kept.size)) if kept.area else None
    if echoes is None:
        return None
    margins = (
        (kept.top - window.top, window.bottom - kept.bottom),
        (kept.left - window.left, window.right - kept.right),
    )
    picture = frames.prepare(np.pad(echoes, margins), frames.Size(width, 2 * round(width / shape / 2)))
    return Preview(jpeg=frames.encode_jpeg(picture), frame=crop.frame, window=crop.window)


def _smoothly(pixels: Pixels, size: frames.Size) -> Pixels:
    """The limits in docs/privacy.md were measured with this filter, not with the models' quicker one."""
    return np.asarray(Image.fromarray(pixels).resize(size, Image.Resampling.BILINEAR, reducing_gap=2))
