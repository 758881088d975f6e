"""Measures the memory that the system counts against the test's process."""

import contextlib
import ctypes
import gc
import os
from pathlib import Path

import pytest

LIBC = ctypes.CDLL(None)
PR_SET_THP_DISABLE = 41

needs_plain_allocator = pytest.mark.skipif(
    "asan" in os.environ.get("LD_PRELOAD", ""), reason="AddressSanitizer holds on to freed memory"
)


def _resident_bytes():
    return int(Path("/proc/self/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE")


def _allow_huge_pages(allowed):
    assert LIBC.prctl(PR_SET_THP_DISABLE, *map(ctypes.c_ulong, (not allowed, 0, 0, 0))) == 0


def free_the_heap():
    gc.collect()
    LIBC.malloc_trim(ctypes.c_size_t(0))


@contextlib.contextmanager
def resident_growth():
    """Gives a function that says how many bytes the process has gained since the block began.

    Garbage is freed first, so that it cannot count as given back. New huge pages are forbidden
    meanwhile: every few seconds Linux fills the gaps in partly used ones, anywhere in the process,
    which adds up to 16 MiB at a stroke.
    """
    assert "SNUG_OWN_PROCESS" in os.environ, "other tests would disturb: mark this one own_process"
    _allow_huge_pages(False)
    try:
        free_the_heap()
        before = _resident_bytes()
        yield lambda: _resident_bytes() - before
    finally:
        _allow_huge_pages(True)
