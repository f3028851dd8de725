"""Draws scanners' screens with rulers of many designs, and with the marks that look like rulers."""

import io
from typing import NamedTuple

import numpy as np
from PIL import Image, ImageDraw, ImageFont


class Design(NamedTuple):
    """A ruler. Distances are in millimetres."""

    every: float = 10
    larger: tuple = (50,)  # the distances between the ticks of each larger size
    numbers: float | None = None  # the distance between the printed numbers
    dots: bool = False
    spine: bool = False  # a line that joins the ticks


class Screen:
    """A black screen with a picture in its middle. It is drawn large and then reduced, as a saved screen may be."""

    def __init__(self, picture, pixel_size_mm, size=(1024, 768), font=None):
        self.image = Image.new("L", size)
        self.width, self.height = size
        self.top = (self.height - len(picture)) // 2
        self.left = (self.width - picture.shape[1]) // 2
        self.image.paste(Image.fromarray(picture), (self.left, self.top))
        self.depth = len(picture)
        self.pixel_size_mm = pixel_size_mm
        self.unit = max(round(self.height / 400), 1)  # the thickness of a line
        self.font = (ImageFont.truetype(font, 1) if font else ImageFont.load_default(1)).font_variant(
            size=max(self.height // 45, 11)
        )
        self.pen = ImageDraw.Draw(self.image)

    def ruler(self, x, design, start_mm=0, ink=230):
        """Draws a ruler at a fraction of the width. Its ticks and numbers point away from the picture."""
        side = 1 if x > 0.5 else -1
        x = round(x * self.width)
        for mm in np.arange(0, start_mm + self.depth * self.pixel_size_mm, design.every):
            if mm < start_mm:
                continue
            y = self.top + round((mm - start_mm) / self.pixel_size_mm)
            rank = sum(mm % each == 0 for each in design.larger)
            self._tick(x, y, side * self.unit * ((1 if design.dots else 3) + 2 * rank), ink)
            if design.numbers and mm % design.numbers == 0:
                self._label(x, y, side, f"{mm / 10:g}", ink)
        if design.spine:
            self.pen.line((x, self.top, x, self.top + self.depth), ink)
        return self

    def focus_marker(self, x, mm, offset=0):
        """Draws a triangle that points at a depth, from `offset` line widths to the right of a ruler."""
        x, y = x * self.width + offset * self.unit, self.top + mm / self.pixel_size_mm
        self.pen.polygon([(x, y), (x + 6 * self.unit, y - 3 * self.unit), (x + 6 * self.unit, y + 3 * self.unit)], 230)
        return self

    def doppler_axis(self, x):
        for index in range(21):
            y = round(self.height * (0.5 + index * 0.022))
            self._tick(round(x * self.width), y, self.unit * (2 if index % 5 else 5), 230)
            if index % 5 == 0:
                self._label(round(x * self.width), y, 1, str(60 - 4 * index), 230)
        return self

    def dotted_caliper(self, x, gap):
        """Draws an upright caliper, whose dots are `gap` line widths apart."""
        x = round(x * self.width)
        rows = range(round(0.28 * self.height), round(0.72 * self.height), gap * self.unit)
        for y in rows:
            self._tick(x, y, self.unit, 255)
        for y in (rows[0], rows[-1]):
            self.pen.text((x, y), "+", 255, self.font, anchor="mm")
        return self

    def gain_curve(self, x, slope):
        knobs = [(round((x + slope * n) * self.width), round(self.height * (0.2 + 0.08 * n))) for n in range(8)]
        self.pen.line(knobs, 120)
        for knob in knobs:
            self._tick(knob[0] - self.unit, knob[1], 3 * self.unit, 230)
        return self

    def grey_bar(self, x):
        for step in range(16):
            top = self.height * (0.2 + step * 0.03)
            self.pen.rectangle(
                (x * self.width, top, (x + 0.015) * self.width, top + 0.03 * self.height), 255 - 16 * step
            )
        return self

    def text_column(self, x, line_height=1.5):
        lines = ["- Gn 52", "- DR 110", "- FR 24", "- D 14.0", "- Map 3", "- SRI 2", "- AO 98%"] * 2
        for index, line in enumerate(lines):
            self.pen.text(
                (x * self.width, 0.1 * self.height + index * line_height * self.font.size), line, 220, self.font
            )
        return self

    def pixels(self, width=None, quality=None):
        """Returns the screen, reduced to `width` and saved as a JPEG if those are given."""
        image = self.image
        if width:
            image = image.resize((width, round(self.height * width / self.width)), Image.LANCZOS)
        if quality:
            image.save(file := io.BytesIO(), "JPEG", quality=quality)
            image = Image.open(file)
        return np.asarray(image)

    def _tick(self, x, y, length, ink):
        left, right = sorted((x, x + length - np.sign(length)))
        self.pen.rectangle((left, y, right, y + self.unit - 1), ink)

    def _label(self, x, y, side, text, ink):
        self.pen.text((x + side * 10 * self.unit, y), text, ink, self.font, anchor="lm" if side > 0 else "rm")
