"""The picture that a person is shown of a frame."""

from sonoguide.imaging import frames
from sonoguide.imaging.crops import ASPECT, CroppedFrame
from sonoguide.imaging.privacy import echoes_alone
from sonoguide.messages import Preview

_WIDTH = 560


def preview_of(cropped: CroppedFrame) -> Preview | None:
    """The echoes alone, the way up that the scanner showed them. None if they cannot be told from what it printed."""
    crop = cropped.crop._replace(upside_down=False)
    shape = min(max(crop.window.size.width / crop.window.size.height, 0.5), 2 * ASPECT)
    size = frames.Size(_WIDTH, 2 * round(_WIDTH / shape / 2))
    picture = echoes_alone(crop.prepare(cropped.pixels, size))
    return Preview(jpeg=frames.encode_jpeg(picture), frame=crop.frame, window=crop.window)
