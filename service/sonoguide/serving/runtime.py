"""Tunes the interpreter and the C library's memory allocator for a process that runs for a long time."""

import ctypes
import gc
import platform
import sys

_GLIBC = ctypes.CDLL(None) if platform.libc_ver()[0] == "glibc" else None
_M_TRIM_THRESHOLD = -1
_M_MMAP_THRESHOLD = -3


def tune(max_reused_bytes: int) -> None:
    """Tunes the process, once everything is loaded. Freed blocks up to the given size are kept for reuse.

    Fresh memory costs a page fault for every 4 kB, which is most of the time that a large packet takes to read.
    But kept blocks raise the peak, by a quarter with clips of large frames.
    """
    gc.freeze()  # A full collection would otherwise walk every imported object, and stall the scans.
    gc.set_threshold(*gc.get_threshold()[:2], 300)  # At the default of 10, bulky packets caused stalls of 40 ms.
    sys.setswitchinterval(0.0005)  # A step takes the interpreter's lock dozens of times, and may wait this long each.
    if _GLIBC:
        _GLIBC.mallopt(_M_MMAP_THRESHOLD, max_reused_bytes)
        _GLIBC.mallopt(_M_TRIM_THRESHOLD, 4 * max_reused_bytes)


def release_free_memory() -> None:
    """Gives the blocks that the allocator has kept back to the system."""
    if _GLIBC:
        _GLIBC.malloc_trim(0)
