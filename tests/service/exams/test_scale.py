"""A length from an awkward file is that from a clean one, or is withheld for the true reason."""

import io
from fractions import Fraction

import numpy as np
import pytest
from PIL import Image
from scipy import ndimage
from tests.support import scans
from tests.support.displayed_videos import displayed_video, resized
from tests.support.medical_files import dicom, region, saved

from sonoguide.errors import InvalidInput
from sonoguide.exams.clip_files import ClipFiles
from sonoguide.exams.clips import analyze_clip
from sonoguide.exams.playback import playbacks
from sonoguide.local import load_pipeline
from sonoguide.messages import ClipOptions
from sonoguide.sensors import rotations
from sonoguide.simulation import phantom

MM = 0.4
HEAD, FEMUR = (
    phantom.render(target, rotations.from_degrees([0, 0, 0]), np.random.default_rng(0)) for target in ("head", "femur")
)
HEIGHT, WIDTH = HEAD.shape
WHOLE = (0, 0, WIDTH - 1, HEIGHT - 1)
BESIDE = (WIDTH, 0, 2 * WIDTH - 1, HEIGHT - 1)
TISSUE = ndimage.gaussian_filter(np.random.default_rng(0).normal(100, 300, HEAD.shape), 4).clip(0, 255).astype(np.uint8)


@pytest.fixture(scope="module")
def analyzed():
    pipeline = load_pipeline()

    def summary(content, **options):
        return list(analyze_clip(pipeline, ClipFiles(io.BytesIO(content)), ClipOptions(**options)))[-1].summary

    return summary


@pytest.fixture(scope="module")
def clean_mm(analyzed):
    return pytest.approx(analyzed(saved(HEAD, "PNG"), pixel_size_mm=MM).best.head_circumference_mm, rel=0.02)


def zoomed(pixels, ratio):
    middle = np.array([WIDTH, HEIGHT]) / 2
    box = (*(middle - middle / ratio), *(middle + middle / ratio))
    return np.asarray(Image.fromarray(pixels).transform((WIDTH, HEIGHT), Image.EXTENT, box, Image.BICUBIC))


def withheld_for(summary):
    assert summary.best.landmarks.measurements == []
    (reason,) = {each.reason for each in summary.best.landmarks.withheld}
    assert reason in summary.notes
    return reason


@pytest.mark.parametrize("aspect", [Fraction(8, 9), Fraction(64, 45)])
def test_pixels_that_are_not_square(analyzed, clean_mm, aspect):
    stored = resized(HEAD, 1 / aspect, 1)
    assert analyzed(displayed_video(stored, aspect), pixel_size_mm=MM).best.head_circumference_mm == clean_mm
    assert analyzed(dicom([stored], PixelSpacing=[MM, round(MM * aspect, 6)])).best.head_circumference_mm == clean_mm


@pytest.mark.parametrize("ratio", [0.5, 0.9, 1.3, 2])
def test_a_resized_image_is_measured_only_by_a_given_pixel_size(analyzed, clean_mm, ratio):
    content = dicom([resized(HEAD, ratio, ratio)], SequenceOfUltrasoundRegions=[region(WHOLE, MM / 10)])
    assert "resized" in withheld_for(analyzed(content))
    given = analyzed(content, pixel_size_mm=MM / ratio)
    assert (given.best.head_circumference_mm, given.notes) == (clean_mm, [])


@pytest.mark.parametrize(
    "pictures",
    [
        [HEAD, HEAD, zoomed(HEAD, 0.75)],
        [zoomed(HEAD, 0.91), HEAD, HEAD],
        [HEAD, zoomed(HEAD, 1.7)],
        [zoomed(HEAD, 0.975**step) for step in range(10)],
        [HEAD, *[np.zeros_like(HEAD)] * 8, zoomed(HEAD, 0.8)],
        [TISSUE, zoomed(TISSUE, 1.2), HEAD],
    ],
    ids=["out", "slightly in", "until cut off", "slowly", "while the probe is lifted", "before the head is found"],
)
def test_a_change_of_zoom_withholds_the_lengths(analyzed, pictures):
    summary = analyzed(scans.video(pictures, 6), pixel_size_mm=MM)
    (note,) = summary.notes
    assert "zoom changes" in note
    assert summary.best.landmarks.measurements == []
    assert {each.reason for each in summary.best.landmarks.withheld} <= {note, "Part of the head is cut off."}


def test_a_moving_probe_is_no_change_of_zoom(analyzed, clean_mm):
    moved = [np.asarray(Image.fromarray(HEAD).rotate(3 * n, Image.BICUBIC, translate=(5 * n, 0))) for n in (-2, 0, 2)]
    sweep = scans.approach(seconds=2, start=(40, 0, -20)).frames
    summary = analyzed(scans.video([TISSUE, *sweep, *moved], 6), pixel_size_mm=MM)
    assert (summary.best.head_circumference_mm, summary.notes) == (clean_mm, [])


def test_frames_that_change_size_withhold_the_lengths(analyzed):
    pages = saved(HEAD, "TIFF", save_all=True, append_images=[Image.fromarray(resized(HEAD, 1.5, 1.5))])
    assert "change size" in withheld_for(analyzed(pages, pixel_size_mm=MM))


@pytest.mark.parametrize("order", [1, -1])
def test_a_dual_screen_gives_the_targets_pane_and_notes_the_other(analyzed, clean_mm, order):
    regions = [region(box, cm) for box, cm in zip((WHOLE, BESIDE), (0.015, MM / 10)[::order], strict=True)]
    content = dicom([np.hstack([FEMUR, HEAD][::order])], SequenceOfUltrasoundRegions=regions)
    femurs, heads = ("left", "right")[::order]
    summary = analyzed(content)
    assert summary.best.head_circumference_mm == clean_mm
    assert summary.notes == [
        f"The screen has 2 panes. This result is of the {heads} one; the {femurs} one shows femur."
    ]
    assert f"of the {femurs} one" in analyzed(content, target="femur").notes[0]
    assert analyzed(content, pixel_size_mm=0.15).best.head_circumference_mm == clean_mm


def test_there_is_a_playback_for_each_pane(scan):
    regions = [region(WHOLE, 0.015), region(BESIDE, None)]
    content = dicom([np.hstack([FEMUR, HEAD])] * 3, FrameTime=100, SequenceOfUltrasoundRegions=regions)
    files = ClipFiles(io.BytesIO(content), io.BytesIO(scan.imu_csv()))
    played = [
        (each.place, [len(observation.imu) for observation in each], each.scale.at(HEAD, 0).pixel_size_mm)
        for each in playbacks(files, ClipOptions())
    ]
    assert played == [("left", [1, 5, 5], 0.15), ("right", [1, 5, 5], None)]
    assert len(list(playbacks(files, ClipOptions(region="0.5,0,1,1")))) == 1


def test_a_display_rate_times_a_cine_but_not_its_side_files(scan):
    content = dicom([HEAD] * 2, RecommendedDisplayFrameRate=25)

    def times(imu=None, **options):
        (playback,) = playbacks(ClipFiles(io.BytesIO(content), imu), ClipOptions(**options))
        return [observation.picture.time_us for observation in playback]

    assert (times(), times(frame_rate=10)) == ([0, 40_000], [0, 100_000])
    with pytest.raises(InvalidInput, match="frame rate"):
        times(io.BytesIO(scan.imu_csv()))
