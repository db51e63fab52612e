"""When glibc keeps freed memory, and when it hands that back. Elsewhere nothing is done."""

import ctypes
import platform
from functools import cache
from typing import Any

import psutil

_M_TRIM_THRESHOLD, _M_MMAP_MAX = -1, -4  # from malloc.h
_last_size = 0


def keep_freed() -> None:
    """Faulting each step's gradients in anew takes a third of a large network's step."""
    if libc := _glibc():
        libc.mallopt(_M_MMAP_MAX, 0)
        libc.mallopt(_M_TRIM_THRESHOLD, 1 << 30)


def release_holes(growth: float = 400 << 20) -> None:
    """Hand the heap's free pages back, if the process has grown by so many bytes since the last.

    oneDNN keeps a small kernel for each shape, and these pin the large blocks freed around them.
    """
    global _last_size
    size = psutil.Process().memory_info
    if (libc := _glibc()) and (not growth or size().rss > _last_size + growth):
        libc.malloc_trim(0)
        _last_size = size().rss


@cache
def _glibc() -> Any:
    return ctypes.CDLL(None) if platform.libc_ver()[0] == "glibc" else None
