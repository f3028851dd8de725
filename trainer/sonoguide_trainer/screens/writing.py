"""Writes made-up names, numbers and settings on a screen."""

import string
from dataclasses import dataclass
from functools import cache, lru_cache
from importlib.metadata import files

import cv2
import numpy as np
from numpy.random import Generator
from PIL import Image, ImageDraw, ImageFont

from sonoguide.arrays import Pixels
from sonoguide.imaging.crops import Box
from sonoguide_trainer.screens.canvas import Canvas, log_uniform

# DejaVu and Pillow's own font are left out, so that tests can use fonts that the model has never seen.
_FONTS = {
    "font-roboto": ("Roboto-*.ttf",),
    "font-source-sans-pro": ("SourceSansPro-*.ttf",),
    "matplotlib": ("STIXGeneral*.ttf", "cmtt10.ttf", "cmss10.ttf", "cmb10.ttf"),
}
_ALPHABETS = (string.ascii_uppercase, string.ascii_lowercase, string.digits, string.digits + "./:-%")
_OPENCV = "opencv"


@dataclass(frozen=True)
class Pen:
    """One style of text."""

    size: int
    font: str | None = None  # a file, OpenCV's font, or None for Pillow's
    contrast: float = 200  # grey levels above the ground, or below a light one
    stretch: float = 1
    smooth: bool = True  # old scanners have no grey at the edges of their letters
    shadow: bool = False
    may_be_dark: bool = True  # on a light ground; if not, it fades into bright echoes
    doubled: bool = False  # each line is written over its mirror image, which stands in for denser scripts

    @classmethod
    def random(cls, rng: Generator, size: float, min_contrast: float = 10) -> "Pen":
        """Returns a pen with any of the training fonts."""
        family = _font_files()[rng.integers(len(_FONTS))]
        return cls(
            max(round(size), 5),
            _OPENCV if rng.random() < 0.15 else family[rng.integers(len(family))],
            log_uniform(rng, min_contrast, 255) if rng.random() < 0.55 else rng.uniform(150, 255),
            rng.uniform(0.8, 1.35),
            size < 10 or rng.random() < 0.8,
            rng.random() < 0.15,
            rng.random() < 0.6,
            rng.random() < 0.08,
        )

    @staticmethod
    def words(rng: Generator, count: int) -> str:
        """Returns made-up words and numbers."""
        chosen = (_ALPHABETS[index] for index in rng.integers(len(_ALPHABETS), size=count))
        words = ("".join(letters[i] for i in rng.integers(len(letters), size=rng.integers(2, 9))) for letters in chosen)
        return str(rng.choice([" ", " ", ", ", "  "])).join(w.title() if rng.random() < 0.3 else w for w in words)

    def write(self, canvas: Canvas, text: str, left: float, top: float, *, is_private: bool = True) -> Box:
        """Writes one line, labels it as text if it `is_private`, and returns its box."""
        ink = self._ink(text)
        x, y = round(left), round(top)
        under = canvas.cut(Box(max(x, 0), max(y, 0), max(x + ink.shape[1], 0), max(y + ink.shape[0], 0))).pixels
        ground = float(under.mean()) if under.size else 0
        if self.shadow:
            canvas.stamp(ink, x + 1 + self.size // 20, y + 1 + self.size // 20, ground - self.contrast)
        is_dark = ground > (150 if self.may_be_dark else 200)
        box = canvas.stamp(ink, x, y, ground - self.contrast if is_dark else ground + self.contrast)
        if is_private:
            box.cut(canvas.text)[:] = 255
        return box

    def _ink(self, text: str) -> Pixels:
        shape = (2 * self.size, self.size * (len(text) + 2))
        if self.font == _OPENCV:
            ink = np.zeros(shape, np.uint8)
            origin = (2, self.size * 4 // 3)
            cv2.putText(ink, text, origin, cv2.FONT_HERSHEY_SIMPLEX, self.size / 30, 255, 1, cv2.LINE_AA)
        else:
            image = Image.new("L", shape[::-1])
            ImageDraw.Draw(image).text((2, self.size // 4), text, 255, _font(self.font, self.size))
            ink = np.asarray(image)
        left, top, width, height = cv2.boundingRect(ink)
        ink = ink[top : top + max(height, 1), left : left + max(width, 1)]
        ink = np.asarray(cv2.resize(ink, (max(round(ink.shape[1] * self.stretch), 1), ink.shape[0])))
        ink = np.maximum(ink, ink[::-1, ::-1]) if self.doubled else ink
        return ink if self.smooth else (ink > 0.4 * ink.max()) * np.uint8(255)


def write_lines(canvas: Canvas, pen: Pen, rng: Generator, count: int, words: int = 2) -> None:
    """Writes up to `count` lines from the top of the canvas down. What does not fit is cut off."""
    spacing = pen.size * rng.uniform(0.95, 1.7)
    for top in np.arange(2, canvas.box.bottom - pen.size / 2, spacing)[:count]:
        pen.write(canvas, pen.words(rng, int(rng.integers(1, words + 1))), 2, top)


@cache
def _font_files() -> list[list[str]]:
    return [
        sorted(str(file.locate()) for file in files(package) or () if any(map(file.match, patterns)))
        for package, patterns in _FONTS.items()
    ]


@lru_cache(256)
def _font(path: str | None, size: int) -> ImageFont.FreeTypeFont | ImageFont.ImageFont:
    return (
        ImageFont.truetype(path, size, layout_engine=ImageFont.Layout.BASIC) if path else ImageFont.load_default(size)
    )
