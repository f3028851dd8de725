import io

import numpy as np
import pytest
from PIL import Image

from sonoguide.imaging import frames

GREY = np.arange(256, dtype=np.uint8).reshape(8, 32)


def saved(image, **options):
    file = io.BytesIO()
    image.save(file, "PNG", **options)
    return io.BytesIO(file.getvalue())


@pytest.mark.parametrize("mode", ["L", "LA", "P", "RGB", "RGBA"])
def test_every_colour_mode_gives_the_same_grey(mode):
    assert (frames.decode(saved(Image.fromarray(GREY).convert(mode))) == GREY).all()


@pytest.mark.parametrize("bits", [10, 12, 16])
def test_deep_images_are_scaled_not_clipped(bits):
    assert (frames.decode(saved(Image.fromarray(GREY.astype(np.uint16) << (bits - 8)))) == GREY).all()


def test_what_is_transparent_is_black():
    assert not frames.decode(saved(Image.new("RGBA", (4, 4), (255, 255, 255, 0)))).any()


def test_exif_rotation_is_applied():
    exif = Image.Exif()
    exif[0x0112] = 6
    assert (frames.decode(saved(Image.fromarray(np.rot90(GREY)), exif=exif)) == GREY).all()


def test_a_colour_jpeg_gives_its_brightness():
    Image.merge("RGB", [Image.fromarray(GREY // n + 40) for n in (2, 3, 4)]).save(file := io.BytesIO(), "JPEG")
    assert frames.decode(file) == pytest.approx(np.asarray(Image.open(file).convert("L"), float), abs=1)


@pytest.mark.parametrize("size", [(1920, 1080), (1281, 721), (433, 337), (1000, 130), (100, 80)])
def test_a_prepared_frame_keeps_its_places_and_averages_its_speckle(size):
    across, down = np.meshgrid(*((np.arange(length) + 0.5) / length for length in size))
    for ramp, axis in ((across, 0), (down, 1)):
        prepared = frames.prepare((255 * ramp).round().astype(np.uint8), frames.Size(160, 128))
        assert prepared.mean(axis) == pytest.approx(255 * (np.arange(n := prepared.shape[1 - axis]) + 0.5) / n, abs=2)
    speckle = np.random.default_rng(0).integers(256, size=size[::-1], dtype=np.uint8)
    shrinking = max(size[0] * size[1] / (160 * 128), 1)
    assert frames.prepare(speckle, frames.Size(160, 128)).std() < 1.6 * speckle.std() / shrinking**0.5
