"""How kernels are compiled: on first use, cached on disk, and free of the GIL."""

import logging
import os
from collections.abc import Callable
from functools import partial
from typing import Any, SupportsIndex, TypeVar, cast

import numba
import numpy as np

from hubbub.base.arrays import Array

Function = TypeVar("Function", bound=Callable[..., Any])

_WARNED = "HUBBUB_UNCACHED"

wide = cast(Callable[[SupportsIndex], int], np.int64)
"""Cast to int64, since Numba would compile a callee anew for each literal integer."""


def kernel(function: Function) -> Function:
    """Compile with strict IEEE arithmetic, so that repeating a sum repeats its result."""
    return _cached(function)


def vector_kernel(function: Function) -> Function:
    """Compile with reordering of sums allowed, which lets them use SIMD. NaN still propagates."""
    flags = {"reassoc", "contract", "nsz", "arcp"}
    return _cached(function, fastmath=flags)


def _cached(function: Function, **options: Any) -> Function:
    """Numba caches beside the source or in the home folder, and fails if it can write neither."""
    jit = partial(numba.njit, nogil=True, error_model="numpy", **options)
    try:
        return jit(cache=True)(function)
    except RuntimeError:
        _warn_uncached()
        return jit()(function)


def _warn_uncached() -> None:
    if not os.environ.get(_WARNED):  # workers inherit it
        os.environ[_WARNED] = "1"
        logging.getLogger("hubbub").warning(
            "kernels are compiled anew each time: set NUMBA_CACHE_DIR to a writable folder"
        )


def inlined(function: Function) -> Function:
    """Compile a helper that is pasted into its callers, so that literals stay literal."""
    return numba.njit(inline="always", error_model="numpy")(function)


def leaf(function: Function) -> Function:
    """Compile a helper that allocates nothing: once, and without reference counting."""
    return numba.njit(_nrt=False, forceinline=True, error_model="numpy")(function)


@kernel
def grown(array: Array, needed: int) -> Array:
    """``array`` if it holds ``needed`` elements, else a copy with room to spare."""
    if needed <= len(array):
        return array
    larger = np.empty(2 * needed, array.dtype)
    for index in range(len(array)):  # a slice assignment takes seconds longer to compile
        larger[index] = array[index]
    return larger
