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
