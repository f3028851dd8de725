"""Screens with a patient's name on them, in many layouts and as many kinds of capture."""

import io
import string
from typing import NamedTuple

import numpy as np
from PIL import Image, ImageDraw, ImageFilter, ImageFont
from scipy import ndimage

from sonoguide.exams.previews import preview_of
from sonoguide.imaging import frames
from sonoguide.imaging.crops import Box, CroppedFrame

SIZES = ((640, 480), (800, 600), (1024, 768), (1280, 720))
BANNERS = ("none", "flat", "light", "gradient", "striped", "grainy", "mottled")
LAYOUTS = ("apart", "touching", "panel", "dual", "corners", "form")


class NamedScreen(NamedTuple):
    pixels: np.ndarray
    ink: np.ndarray  # 255 where the text is
    kind: str


def named_screen(image, rng, font=ImageFont.load_default):
    """Text of any size and grey level lies around the echoes. A form has no echoes."""
    width, height = SIZES[rng.integers(len(SIZES))]
    banner = rng.choice(BANNERS)
    layout = rng.choice(LAYOUTS)
    size = round(height * np.exp(rng.uniform(np.log(0.016), np.log(0.12))))
    bar = round(size * rng.uniform(1.3, 2.6))
    side = {"panel": width // 5, "form": width}.get(layout, 0)
    gap = 0 if layout in ("touching", "panel") else rng.integers(4, 30)
    screen = np.zeros((height, width), np.float32)
    screen[:bar] = _banner(banner, (bar, width), rng)
    screen[bar:, :side] = _banner(banner, (height - bar, side), rng)

    place = Box(side + gap, bar + gap, width - gap, height - gap)
    panes = np.hstack([image, image[:, ::-1]]) if layout == "dual" else image
    if layout == "dual":
        place = place._replace(bottom=place.top + place.size.height * 2 // 3)
    if place.area:
        place.cut(screen)[:] = _resized(panes, place.size)

    ink = Image.new("L", (width, height))
    pen = ImageDraw.Draw(ink)
    for top in range(max((bar - size * (bar // size)) // 2 - size // 8, 0), bar - size, size):
        pen.text((rng.integers(width // 2), top), _name(rng), 255, font(size))
    if layout in ("panel", "dual", "corners", "form"):
        left = width * 2 // 5 * (layout == "dual")
        column = Image.new("L", (side or width // 5, height // 2))
        lines = "\n".join(" ".join(_name(rng) for _ in range(3)) for _ in range(12))
        ImageDraw.Draw(column).text((4, 4), lines, 255, font(size), spacing=size // 5)
        empty = ndimage.maximum_filter(screen[bar : bar + column.height, left : left + column.width], 9) < 3
        ink.paste(Image.fromarray(np.asarray(column) * (empty | bool(side))), (left, bar))
    if layout == "dual":
        pen.text((width // 3, place.bottom + 2), _name(rng), 255, font(size))

    contrast = np.exp(rng.uniform(np.log(12), np.log(255)))
    ink = np.asarray(ink)
    screen += ink / 255 * np.where(screen > 150, -contrast, contrast)
    pixels, capture = captured(screen, rng)
    return NamedScreen(pixels, ink, f"{layout}, {banner}, {size} px, contrast {contrast:.0f}, {capture}")


def annotated(image, rng, font=ImageFont.load_default):
    """A name is typed over the echoes."""
    width, height = SIZES[rng.integers(3)]
    size = round(height * rng.uniform(0.02, 0.08))
    level = rng.integers(170, 256)
    ink = Image.new("L", (width, height))
    ImageDraw.Draw(ink).text(rng.uniform(0.1, (0.5, 0.85)) * ink.size, _name(rng), 255, font(size))
    ink = np.asarray(ink)
    under = _resized(image, (width, height)).astype(np.float32)
    pixels, capture = captured(under + ink / 255 * (level - under), rng)
    return NamedScreen(pixels, ink, f"{size} px, grey {level}, {capture}")


def grabbed(screen, rng, black, noise):
    """As a frame grabber gives it."""
    noisy = screen * np.float32(1 - black / 255) + black + noise * rng.standard_normal(screen.shape, np.float32)
    return noisy.round().clip(0, 255).astype(np.uint8)


def captured(screen, rng):
    """Perhaps soft, lifted, noisy and compressed. Says which."""
    blur = rng.choice([0, 0, 0.6, 1.1])
    black = rng.choice([0, 8, 16, 40])
    noise = rng.choice([0, 1, 2, 4, 8])
    quality = rng.choice([0, 0, 90, 70, 35])
    soft = Image.fromarray(screen.clip(0, 255).astype(np.uint8)).filter(ImageFilter.GaussianBlur(float(blur)))
    pixels = grabbed(np.asarray(soft), rng, int(black), int(noise))
    if quality:
        file = io.BytesIO()
        Image.fromarray(pixels).save(file, "JPEG", quality=int(quality))
        pixels = frames.decode(file)
    return pixels, f"blur {blur}, black {black}, noise {noise}, JPEG {quality}"


def _name(rng):
    letters = list(rng.choice([string.ascii_uppercase, string.ascii_lowercase]))
    words = ("".join(rng.choice(letters, rng.integers(4, 9))).title().swapcase() for _ in range(2))
    return f"{', '.join(words)} {rng.integers(10**7)}"


def _banner(kind, shape, rng):
    rows, columns = np.indices(shape, np.float32)
    level = rng.uniform(30, 110)
    if kind == "gradient":
        return level * (0.3 + rows / shape[0] * rng.random() + columns / max(shape[1], 1) * rng.random())
    if kind == "striped":
        return level + 8 * np.sin(rows * rng.uniform(0.3, 2) + columns * rng.choice([0, 0.7]))
    if kind in ("grainy", "mottled"):
        grain = 0.5 if kind == "grainy" else 2
        return level + ndimage.gaussian_filter(rng.normal(0, rng.uniform(3, 12), shape), grain) * 3.5 * grain
    return {"none": 0, "flat": level, "light": level + 140}[kind]


def ink_shown(screen, crop):
    """The share of the ink that is in the preview. None with no preview."""
    preview = preview_of(CroppedFrame(screen.pixels, crop))
    if preview is None:
        return None
    picture = frames.decode(io.BytesIO(preview.jpeg))
    size = frames.Size(*picture.shape[::-1])
    shown = ndimage.grey_closing(picture, 3) > np.maximum(crop.prepare(screen.pixels, size) // 2, 4)
    return crop.prepare(screen.ink, size)[shown].sum() * crop.window.area / picture.size / max(screen.ink.sum(), 1)


def _resized(pixels, size):
    """As a scanner scales its image."""
    return np.asarray(Image.fromarray(pixels).resize(size, Image.Resampling.BILINEAR, reducing_gap=2))
