"""When the kernels apply, and running one on as many threads as torch has."""

import ctypes
from collections import deque
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from functools import cache
from itertools import pairwise
from typing import Any

import torch
from torch import Tensor

_CALLBACK = ctypes.CFUNCTYPE(None, ctypes.c_void_p)


def compiled_for(values: Tensor) -> bool:
    return values.is_cpu and values.dtype == torch.float32 and not torch.is_autocast_enabled("cpu")


def on_threads(kernel: Callable[..., Any], count: int, *arguments: Any) -> list[Any]:
    """``kernel(*arguments, start, end)`` for spans that cover ``count``. Tensors go as arrays."""
    arrays = [a.numpy(force=True) if isinstance(a, Tensor) else a for a in arguments]
    threads = min(torch.get_num_threads(), count)
    if threads == 1:
        return [kernel(*arrays, 0, count)]
    spans = deque(enumerate(pairwise(count * part // threads for part in range(threads + 1))))
    results: list[Future[Any]] = [Future() for _ in spans]

    def work(_: object = None) -> None:
        with suppress(IndexError):
            while True:
                number, span = spans.popleft()
                try:
                    results[number].set_result(kernel(*arrays, *span))
                except BaseException as error:
                    results[number].set_exception(error)

    if parallel := _openmp():
        parallel(_CALLBACK(work), None, torch.get_num_threads(), 0)
    else:
        for _ in range(threads - 1):
            _pool(torch.get_num_threads()).submit(work)
    work()
    return [result.result() for result in results]


@cache
def _openmp() -> Any:
    """Torch's own threads spin while idle, and would take the cores from any others."""
    return getattr(ctypes.CDLL(None), "GOMP_parallel", None)


@cache
def _pool(threads: int) -> ThreadPoolExecutor:
    return ThreadPoolExecutor(threads - 1)
