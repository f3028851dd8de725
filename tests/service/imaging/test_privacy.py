"""What reaches the pictures that people are shown."""

import csv
import io

import av
import numpy as np
import pytest
from PIL import Image, ImageDraw, ImageFont
from scipy import ndimage
from scipy.spatial.transform import Rotation
from tests.support import scans
from tests.support.named_screens import annotated, grabbed, ink_shown, named_screen

from sonoguide.exams.previews import preview_of
from sonoguide.imaging import frames
from sonoguide.imaging.crops import Crop, CroppedFrame
from sonoguide.imaging.screen import find_crop
from sonoguide.messages import ClipEvent
from sonoguide.reports.overlay import video_writer
from sonoguide.simulation import phantom
from sonoguide_trainer.screens.wide_screen import wide_screen

TARGETS = ("head", "abdomen", "femur")


@pytest.fixture(scope="module")
def phantoms():
    rng = np.random.default_rng(0)
    return [phantom.render(target, Rotation.from_rotvec(rng.normal(0, 0.1, 3)), rng) for target in TARGETS * 4]


@pytest.fixture(scope="module")
def heads(real_data):
    """Training images, and their masks."""
    with (real_data / "hc18/training_set_pixel_size_and_HC.csv").open(encoding="utf-8") as table:
        names = [row["filename"].partition(".")[0] for row in csv.DictReader(table) if row["split"] == "train"]
    folder = real_data / "hc18/training_set"
    return [
        [np.asarray(Image.open(next(folder.glob(f"{name}{ending}.*"))).convert("L")) for ending in ("", "_Annotation")]
        for name in names[::12]
    ]


@pytest.fixture(params=["phantoms", "heads"])
def images(request):
    found = request.getfixturevalue(request.param)
    return found if request.param == "phantoms" else [image for image, _ in found]


def picture_of(preview):
    return frames.decode(io.BytesIO(preview.jpeg))


def leaks(make, images, count):
    """By kind of screen. Every other one is shown whole, as when the image cannot be found on it."""
    screens = (make(images[seed % len(images)], np.random.default_rng(seed)) for seed in range(count))
    return {
        screen.kind: ink_shown(screen, Crop.whole(screen.pixels) if index % 2 else find_crop(screen.pixels)[0])
        for index, screen in enumerate(screens)
    }


def share_kept(image, anatomy):
    crop, _ = find_crop(image)
    picture = picture_of(preview_of(CroppedFrame(image, crop)))
    size = frames.Size(*picture.shape[::-1])
    inside = crop.prepare(anatomy, size) > 128
    return picture[inside].sum() / crop.prepare(image, size)[inside].sum()


def with_header(image, name):
    screen = Image.new("L", (1024, 768))
    screen.paste(Image.fromarray(image).resize((900, 640)), (62, 110))
    ImageDraw.Draw(screen).text((90, 22), name, 235, ImageFont.load_default(22))
    return grabbed(np.asarray(screen), np.random.default_rng(0), black=8, noise=2)


def events(server, clip):
    response = server.http.post(
        "/v1/clips", files={"clip": clip}, data={"previews": True}, headers={"accept": "application/x-ndjson"}
    )
    return [ClipEvent.model_validate_json(line) for line in response.text.splitlines()]


@pytest.mark.slow
def test_text_around_the_echoes_is_not_shown(images):
    found = leaks(named_screen, images, 120)
    assert {kind: share for kind, share in found.items() if share and share > 0.1} == {}
    assert np.mean([share or 0 for share in found.values()]) < 0.005
    assert [kind for kind, share in found.items() if (share is None) != kind.startswith("form")] == []


def test_text_over_the_echoes_is_blanked(images):
    shares = list(leaks(annotated, images, 40).values())
    assert max(shares) < 0.3
    assert np.mean(shares) < 0.03


@pytest.mark.parametrize("width", [200, 560, 900])
def test_a_wide_screens_picture_is_its_sector_with_the_calipers(phantoms, width):
    bone = [(90, 120), (230, 125)]
    for seed, image in enumerate(phantoms[:4]):
        composed = wide_screen(image, bone, np.random.default_rng(seed))
        screen = composed.canvas
        crop, _ = find_crop(screen.pixels)
        picture = picture_of(preview_of(CroppedFrame(screen.pixels, crop), width))
        assert picture.shape[1] == width
        size = frames.Size(*picture.shape[::-1])
        whole, sector, text = (crop.prepare(layer, size) for layer in (screen.pixels, screen.echoes, screen.text))
        assert picture[sector > 128].sum() > 0.98 * whole[sector > 128].sum()
        assert picture[text > 128].max(initial=0) < 16
        line = np.linspace(*composed.to_screen(bone), 50)
        x, y = ((crop.from_pixels(line) + 0.5) * size).astype(int).T
        shown, there = (ndimage.uniform_filter(layer, 5)[y, x] for layer in (picture, whole))
        assert (shown > 0.7 * there).all(), seed


def test_colour_doppler_is_shown(heads):
    for image, head in heads[:20]:
        rows, columns = np.nonzero(head > 128)
        x, y = columns.mean(), rows.mean()
        coloured = Image.fromarray(image).convert("RGB")
        pen = ImageDraw.Draw(coloured)
        pen.rectangle((x - 70, y - 50, x + 70, y + 50), outline="lime")
        pen.ellipse((x - 50, y - 25, x - 5, y), "red")
        pen.line((x, y + 30, x + 25, y + 5, x + 55, y - 30), "dodgerblue", 12, "curve")
        box = np.zeros_like(image)
        box[int(y) - 50 : int(y) + 50, int(x) - 70 : int(x) + 70] = 255
        assert share_kept(np.asarray(coloured.convert("L")), box) > 0.95


def test_the_phantoms_anatomy_is_kept(phantoms):
    middle = np.pad(np.full((130, 200), 255, np.uint8), ((55, 55), (60, 60)))
    assert min(share_kept(image, middle) for image in phantoms) > 0.97


@pytest.mark.parametrize("noise", [0, 3])
def test_real_heads_are_kept(heads, noise):
    rng = np.random.default_rng(0)
    shares = [share_kept(grabbed(image, rng, 0, noise), ndimage.maximum_filter(mask, 9)) for image, mask in heads]
    assert np.mean(shares) > 0.97
    assert min(shares) > 0.7


@pytest.mark.parametrize("shape", [(1, 1), (3, 4000), (4000, 3), (40, 40), (480, 640)])
@pytest.mark.parametrize("noise", [0, 2, 30])
def test_a_frame_without_echoes_has_no_picture(shape, noise):
    pixels = grabbed(np.zeros(shape), np.random.default_rng(0), 60, noise)
    assert preview_of(CroppedFrame(pixels, find_crop(pixels)[0])) is None


def test_a_grabbed_screens_preview_does_not_depend_on_the_name(server, phantoms):
    first, second = (
        events(server, frames.encode_png(with_header(phantoms[0], name)))[0].preview
        for name in ("MARIA LOPEZ  ID 4471902", "Jane Okafor  ID 0038215")
    )
    assert first == second
    assert picture_of(first).max() > 200


def test_the_overlay_keeps_a_step_that_has_no_picture(server, phantoms, tmp_path):
    found = events(server, scans.video([phantoms[0], np.zeros_like(phantoms[0]), phantoms[3]], 6))
    assert [event.preview is None for event in found[:3]] == [False, True, False]
    with video_writer(tmp_path / "overlay.webm") as write:
        for event in found:
            write(event)
    with av.open(tmp_path / "overlay.webm") as video:
        shown = list(video.decode(video=0))
    assert [frame.time for frame in shown] == pytest.approx([0, 1 / 6, 2 / 6], abs=0.002)
    rows_with_text = (shown[1].to_ndarray(format="gray") > 128).any(axis=1)
    assert [part.any() for part in np.split(rows_with_text, [170, 230, 400])] == [False, True, False, True]
