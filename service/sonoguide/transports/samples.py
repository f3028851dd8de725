"""How both transports treat a packet with many sensor samples, which is slow to convert."""

import asyncio
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

from sonoguide import limits
from sonoguide.errors import InvalidInput

Item = TypeVar("Item")
Result = TypeVar("Result")

MANY_SAMPLES = 1000  # Converting more would hold up the event loop.

_this_thread = threading.local()
_thread = ThreadPoolExecutor(1, "samples", initializer=setattr, initargs=(_this_thread, "rested_at", 0))


async def convert_in_thread(convert: Callable[[], Result]) -> Result:
    """Runs a slow conversion off the event loop, after the others that are waiting."""
    converted = _thread.submit(convert)
    _thread.submit(_rest)
    return await asyncio.wrap_future(converted)


def paced(items: Iterable[Item]) -> Iterator[Item]:
    """Yields the items. Within `convert_in_thread`, it rests after every `MANY_SAMPLES` of them."""
    for count, item in enumerate(items):
        if count and count % MANY_SAMPLES == 0:
            _rest()
        yield item


def _rest() -> None:
    """Leaves three quarters of the time to live steps, which cannot run while a conversion holds the interpreter."""
    if hasattr(_this_thread, "rested_at"):  # No other thread rests.
        time.sleep(3 * (time.thread_time() - _this_thread.rested_at))
        _this_thread.rested_at = time.thread_time()


def too_many_samples() -> InvalidInput:
    """Returns the error for a packet that is past the limit on samples."""
    limit = limits.SENSOR_SAMPLES_PER_PACKET
    return InvalidInput("bad_request", f"A packet may have at most {limit:,} samples in each of imu and gaze.")
