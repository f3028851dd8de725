"""Sets the interpreter and the C library up for a process that serves live scans beside long jobs."""

import ctypes
import gc
import platform
import sys

_SWITCH_SECONDS = 0.0005
_SKIPPED_FULL_COLLECTIONS = 300  # at the default of 10, bulky packets brought on a stall of 40 ms every few seconds
_M_TRIM_THRESHOLD = -1
_M_MMAP_THRESHOLD = -3
_OWN_MAPPING_BYTES = 4 * 2**20


def tune() -> None:
    """Call it once everything is loaded."""
    gc.freeze()  # a full collection would otherwise walk every imported object, and stall the scans
    gc.set_threshold(*gc.get_threshold()[:2], _SKIPPED_FULL_COLLECTIONS)
    # A step takes the interpreter's lock dozens of times, and beside a busy thread waits this long each time.
    sys.setswitchinterval(_SWITCH_SECONDS)
    if platform.libc_ver()[0] == "glibc":
        # Left to itself, it keeps the large frames that each thread has freed: a quarter of the peak with large clips.
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(_M_MMAP_THRESHOLD, _OWN_MAPPING_BYTES)
        mallopt(_M_TRIM_THRESHOLD, 4 * _OWN_MAPPING_BYTES)
