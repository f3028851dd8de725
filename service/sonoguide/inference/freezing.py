"""Tells a frozen picture from a live one."""

import zlib

from sonoguide.arrays import Pixels
from sonoguide.inference.records import StateRecord
from sonoguide.timing import STEPS_PER_SECOND


class Stillness(StateRecord):
    digest: int = 0  # of the last step's frame
    steps: int = 0  # for which it has not changed

    def after(self, frame: Pixels) -> "Stillness":
        """`frame` is this step's, as the encoder sees it."""
        digest = zlib.crc32(frame.tobytes())
        return Stillness(digest=digest, steps=self.steps + 1 if digest == self.digest else 0)

    @property
    def is_frozen(self) -> bool:
        return self.steps >= STEPS_PER_SECOND
