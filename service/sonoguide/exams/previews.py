"""The picture that a person is shown of a frame."""

import numpy as np

from sonoguide.imaging import frames
from sonoguide.imaging.crops import ASPECT, Box, CroppedFrame
from sonoguide.imaging.privacy import echoes_alone
from sonoguide.messages import Preview

_WIDTH = 560


def preview_of(cropped: CroppedFrame) -> Preview | None:
    """The echoes alone, the way up that the scanner showed them. None if they cannot be told from what it printed."""
    crop = cropped.crop
    shape = min(max(crop.window.size.width / crop.window.size.height, 0.5), 2 * ASPECT)
    size = frames.Size(_WIDTH, 2 * round(_WIDTH / shape / 2))
    # Enlarging would blur the strokes that text is told by, so that comes last.
    scale = np.minimum(np.divide(size, crop.window.size), 1)
    kept, window = (Box(*(np.tile(scale, 2) * box).round().astype(int).tolist()) for box in (crop.kept, crop.window))
    echoes = echoes_alone(frames.prepare(crop.kept.cut(cropped.pixels), kept.size)) if kept.area else None
    if echoes is None:
        return None
    margins = (
        (kept.top - window.top, window.bottom - kept.bottom),
        (kept.left - window.left, window.right - kept.right),
    )
    picture = frames.prepare(np.pad(echoes, margins), size)
    return Preview(jpeg=frames.encode_jpeg(picture), frame=crop.frame, window=crop.window)
