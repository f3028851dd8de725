"""Makes the picture of a frame that a person is shown, without what the scanner printed on it."""

import numpy as np

from sonoguide.imaging import frames
from sonoguide.imaging.crops import ASPECT, Box, CroppedFrame
from sonoguide.imaging.screen import echoes_alone
from sonoguide.messages import Preview

WIDTH = 560


def preview_of(cropped: CroppedFrame, width: int = WIDTH) -> Preview | None:
    """Returns the sector alone, the way up that the scanner showed it, or None if no sector is found.

    Text is looked for in at least as much detail as the picture shows, and never in less than the default width has.
    """
    crop = cropped.crop
    shape = min(max(crop.window.size.width / crop.window.size.height, 0.5), 2 * ASPECT)
    searched_width = max(width, WIDTH)
    # Enlarging blurs the strokes that text is told by, so it comes last.
    scale = np.minimum(np.divide((searched_width, searched_width / shape), crop.window.size), 1)
    kept, window = (Box(*(np.tile(scale, 2) * box).round().astype(int).tolist()) for box in (crop.kept, crop.window))
    echoes = echoes_alone(frames.prepare(crop.kept.cut(cropped.pixels), kept.size)) if kept.area else None
    if echoes is None:
        return None
    margins = (
        (kept.top - window.top, window.bottom - kept.bottom),
        (kept.left - window.left, window.right - kept.right),
    )
    picture = frames.prepare(np.pad(echoes, margins), frames.Size(width, 2 * round(width / shape / 2)))
    return Preview(jpeg=frames.encode_jpeg(picture), frame=crop.frame, window=crop.window)
