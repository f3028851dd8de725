"""How both transports treat a packet with many sensor samples, which is slow to convert."""

import asyncio
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

from sonoguide import limits
from sonoguide.errors import InvalidInput

Result = TypeVar("Result")

MANY_SAMPLES = 1000  # Converting more would hold up the event loop.

_thread = ThreadPoolExecutor(1, "samples")


async def convert_in_thread(convert: Callable[[], Result]) -> Result:
    """Runs a slow conversion off the event loop, after the others that are waiting."""
    started = _thread.submit(time.thread_time)
    converted = _thread.submit(convert)
    # A conversion holds the interpreter's lock. The rest after it leaves three quarters of the time to live steps.
    _thread.submit(lambda: time.sleep(3 * (time.thread_time() - started.result())))
    return await asyncio.wrap_future(converted)


def too_many_samples() -> InvalidInput:
    """Returns the error for a packet that is past the limit on samples."""
    limit = limits.SENSOR_SAMPLES_PER_PACKET
    return InvalidInput("bad_request", f"A packet may have at most {limit:,} samples in each of imu and gaze.")
