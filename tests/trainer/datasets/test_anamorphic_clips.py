from fractions import Fraction

import numpy as np
import pytest
from tests.support.displayed_videos import displayed_video
from tests.support.toy_data import write_clips

from sonoguide.imaging.frames import Size
from sonoguide_trainer.datasets.cvat import read_annotated_clips

SIZE = Size(320, 240)


@pytest.mark.slow
def test_cvats_shapes_are_stretched_with_the_frames(tmp_path):
    write_clips(tmp_path, ["train"])
    (square,) = read_annotated_clips(tmp_path, SIZE)
    (video,) = (path for path in (tmp_path / "clip 0").iterdir() if path.suffix != ".xml")
    video.write_bytes(displayed_video(square.frames[0], Fraction(8, 9)))
    (narrow,) = read_annotated_clips(tmp_path, SIZE)
    assert np.abs(narrow.frames[0].astype(int) - square.frames[0]).mean() < 5
    assert ((narrow.masks[0] > 127) != (square.masks[0] > 127)).sum() < 0.02 * (square.masks[0] > 127).sum()
