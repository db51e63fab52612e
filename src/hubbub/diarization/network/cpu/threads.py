"""When the kernels apply, and running one on as many threads as torch has."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from itertools import pairwise
from typing import Any

import torch
from torch import Tensor


def compiled_for(values: Tensor) -> bool:
    return values.is_cpu and values.dtype == torch.float32 and not torch.is_autocast_enabled("cpu")


def on_threads(kernel: Callable[..., Any], count: int, *arguments: Any) -> list[Any]:
    """``kernel(*arguments, start, end)`` for spans that cover ``count``. Tensors go as arrays."""
    arrays = [a.numpy(force=True) if isinstance(a, Tensor) else a for a in arguments]
    threads = min(torch.get_num_threads(), count)
    own, *others = pairwise(count * part // threads for part in range(threads + 1))
    running = [_pool(torch.get_num_threads()).submit(kernel, *arrays, *span) for span in others]
    return [kernel(*arrays, *own), *(future.result() for future in running)]


@cache
def _pool(threads: int) -> ThreadPoolExecutor:
    return ThreadPoolExecutor(threads - 1)
