"""Keeping a CPU step's memory for the next step.

glibc gives every large block back to the system when it is freed. A step frees gigabytes, and the next one then pays a
page fault for every 4 KB of them.
"""

import ctypes
import platform
from collections.abc import Iterator
from contextlib import contextmanager

# From malloc.h.
_M_TRIM_THRESHOLD = -1
_M_MMAP_THRESHOLD = -3
_M_MMAP_MAX = -4
_KEEPING = {_M_MMAP_MAX: 0, _M_TRIM_THRESHOLD: -1}
# Setting any of them stops glibc from adapting the thresholds, so they get the values that it adapts up to.
_USUAL = {_M_MMAP_MAX: 65536, _M_MMAP_THRESHOLD: 32 << 20, _M_TRIM_THRESHOLD: 64 << 20}


@contextmanager
def keeping_freed_memory() -> Iterator[None]:
    if platform.libc_ver()[0] != "glibc":
        yield
        return
    library = ctypes.CDLL(None)
    for key, value in _KEEPING.items():
        library.mallopt(key, value)
    try:
        yield
    finally:
        for key, value in _USUAL.items():
            library.mallopt(key, value)
        library.malloc_trim(0)
