import io
import threading
from functools import partial

import numpy as np
import pytest
from tests.support import scans

from sonoguide.errors import InvalidInput
from sonoguide.exams.read_ahead import examined_in_order
from sonoguide.exams.studies import ExamFile
from sonoguide.imaging.frames import encode_png

PIXELS = np.zeros((64, 64), np.uint8)


def test_stills_are_examined_together_while_clips_and_all_opening_stay_on_the_callers_thread():
    still, clip = encode_png(PIXELS), scans.video([PIXELS] * 6, 6, "mpeg4", "yuv420p")
    contents = dict(enumerate([still, still, clip, b"no image", *[still] * 6], start=3))
    caller = threading.current_thread()
    pair = threading.Barrier(2, timeout=30)
    openers = set()

    def opened(content):
        openers.add(threading.current_thread())
        return io.BytesIO(content)

    def examine(file, position):
        with file.open() as content:
            if content.read() == still:
                pair.wait()
        return position, threading.current_thread() is caller

    files = {position: ExamFile(partial(opened, content)) for position, content in contents.items()}
    results = [(position, result()) for position, result in examined_in_order(files, examine)]
    assert results == [(position, (position, content != still)) for position, content in contents.items()]
    assert openers == {caller}


def test_a_failure_is_raised_for_its_own_file_alone():
    def examine(_, position):
        if position == 0:
            raise InvalidInput("bad_frame", "It is damaged.")
        return position

    results = examined_in_order(dict.fromkeys(range(2), ExamFile(partial(io.BytesIO, encode_png(PIXELS)))), examine)
    with pytest.raises(InvalidInput):
        next(results)[1]()
    assert next(results)[1]() == 1
