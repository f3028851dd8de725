"""Writes a video of a clip's steps, with the cue, the gaze centres and the landmarks drawn on them."""

import io
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from fractions import Fraction
from itertools import cycle
from pathlib import Path

import av
import numpy as np
from PIL import Image, ImageDraw, ImageFont, ImageOps

from sonoguide.anatomy import ANATOMIES
from sonoguide.messages import ClipEvent, Preview, Step
from sonoguide.reports.wording import advice, plane_title
from sonoguide.timing import STEPS_PER_SECOND

_SIZE = (560, 456)
_CAPTION_HEIGHT = 56
_COLOURS = ("#5eead4", "#fde047", "#f0abfc", "#86efac")  # an anatomy's outline, then its landmarks
_LANDMARK_COLOURS = {
    landmark.name: colour
    for anatomy in ANATOMIES.values()
    for landmark, colour in zip(anatomy.landmarks, cycle(_COLOURS))
}
_GAZE_COLOUR = "#fb923c"
_NO_PICTURE = "No picture:\nthe echoes could not be told from the text on the screen."


@contextmanager
def video_writer(path: Path) -> Iterator[Callable[[ClipEvent], None]]:
    """Yields a function that adds an event's step to the video. It is VP9, as FFmpeg's H.264 encoder is GPL."""
    with av.open(path, "w", format="webm") as container:
        stream = container.add_stream(
            "libvpx-vp9", STEPS_PER_SECOND, {"deadline": "realtime", "cpu-used": "8", "crf": "30"}
        )
        assert isinstance(stream, av.VideoStream)
        stream.width, stream.height = _SIZE
        stream.codec_context.time_base = Fraction(1, 1000)

        def write(event: ClipEvent) -> None:
            if event.step is not None:
                frame = av.VideoFrame.from_image(_draw_frame(event.step, event.preview))
                frame.pts = (event.step.time_us or 0) // 1000
                frame.time_base = Fraction(1, 1000)
                container.mux(stream.encode(frame))

        yield write
        container.mux(stream.encode())


def _draw_frame(step: Step, preview: Preview | None) -> Image.Image:
    assert step.plane and step.skill and step.probe  # noqa: PT018
    frame = Image.new("RGB", _SIZE)
    pen = ImageDraw.Draw(frame)
    font = ImageFont.load_default(18)
    top = _SIZE[1] - _CAPTION_HEIGHT
    if preview is None:
        pen.text((_SIZE[0] / 2, top / 2), _NO_PICTURE, font=font, anchor="mm", align="center")
    else:
        picture = _draw_overlays(step, preview, (_SIZE[0], top))
        frame.paste(picture, ((_SIZE[0] - picture.width) // 2, (top - picture.height) // 2))
    skill = "" if step.skill.score is None else f", skill {step.skill.score:.2f}"
    pen.text((10, top + 6), f"{plane_title(step.plane.label)}{skill}\nAdvice: {advice(step.probe)}", font=font)
    return frame


def _draw_overlays(step: Step, preview: Preview, max_size: tuple[int, int]) -> Image.Image:
    assert step.gaze
    picture = ImageOps.contain(Image.open(io.BytesIO(preview.jpeg)), max_size, Image.Resampling.BILINEAR).convert("RGB")
    pen = ImageDraw.Draw(picture)
    origin = np.array(preview.window[:2])
    scale = picture.size / (preview.window[2:] - origin)
    for outline in step.landmarks.outlines if step.landmarks else []:
        points = (np.array([(point.x, point.y) for point in outline.points]) - origin) * scale
        pen.polygon(points.ravel().tolist(), outline=_LANDMARK_COLOURS[outline.name], width=2)
    for centre in step.gaze.centres or []:
        middle = (np.multiply([centre.mean.x, centre.mean.y], preview.frame) - origin) * scale
        radii = np.sqrt(np.diag(centre.covariance)) * preview.frame * scale
        pen.ellipse([*(middle - radii), *(middle + radii)], outline=_GAZE_COLOUR, width=1 + round(3 * centre.weight))
    return picture
