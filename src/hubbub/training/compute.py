"""The device, and the fastest matrix product that it has. Master weights are always float32."""

import time
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from functools import cache
from typing import Any, Literal, Self

import torch
from torch import Tensor

from hubbub.base.arrays import Array
from hubbub.base.heap import keep_freed
from hubbub.runtime.local import usable_cores
from hubbub.training.devices import allow_tf32, gpus, take

Precision = Literal["auto", "bf16", "float32"]

_WORTHWHILE = 1.3  # a clear margin, so that timing noise does not change the choice between runs


@dataclass(frozen=True)
class Compute:
    device: str = "cpu"
    bf16: bool = False
    onednn: bool = False
    """Whether float32 products bypass torch's BLAS, which runs at half speed on AMD's CPUs."""

    @classmethod
    def choose(cls, device: str = "cpu", precision: Precision = "auto") -> Self:
        """On a CPU the candidates are timed, which takes some milliseconds."""
        device = take(device)
        if device != "cpu":
            if precision != "float32":
                allow_tf32(device)
            native = gpus().is_bf16_supported(including_emulation=False)
            return cls(device, precision == "bf16" or (precision == "auto" and native))
        best = cls()
        rivals = [cls(onednn=True)] if hasattr(torch.ops.mkldnn, "_linear_pointwise") else []
        if precision == "bf16":
            return cls(bf16=True)
        if precision == "auto":
            rivals.append(cls(bf16=True))
        for rival in rivals:
            if _WORTHWHILE * _seconds(rival) < _seconds(best):
                best = rival
        return best

    def __str__(self) -> str:
        return f"{'bf16' if self.bf16 else 'float32'} on {self.device}"

    @property
    def dtype(self) -> torch.dtype:
        return torch.bfloat16 if self.bf16 else torch.float32

    def autocast(self) -> AbstractContextManager[Any]:
        """Torch's own layers in this precision."""
        kind = self.device.partition(":")[0]
        return torch.autocast(kind, torch.bfloat16) if self.bf16 else nullcontext()

    def linear(self, inputs: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
        if self.onednn:
            return _OneDnnLinear.apply(inputs, weight, bias)  # type: ignore[no-untyped-call]
        dtype = self.dtype
        return torch.nn.functional.linear(inputs.to(dtype), weight.to(dtype), bias.to(dtype))

    def product(
        self, left: Tensor, right: Tensor, bias: Tensor | None = None, relu: bool = False
    ) -> Tensor:
        """``left @ right.T + bias`` outside autograd. ``left`` is in this precision already."""
        if self.onednn:
            return _product(left, right, bias, "relu" if relu else "none")
        right, bias = right.to(left.dtype), None if bias is None else bias.to(left.dtype)
        values = torch.nn.functional.linear(left, right, bias)
        return values.relu_() if relu else values

    @staticmethod
    def array(values: Tensor) -> Array:
        """A CPU tensor as an array that can travel, not copied. NumPy holds bf16 as uint16."""
        return (values.view(torch.uint16) if values.dtype == torch.bfloat16 else values).numpy()

    def tensor(self, array: Array | Tensor) -> Tensor:
        """An array on the device. On a CPU it is not copied; to a GPU it goes beside the work."""
        if isinstance(array, Tensor):  # was made there
            return array
        values = torch.from_numpy(array)
        if values.dtype == torch.uint16:
            values = values.view(torch.bfloat16)
        if self.device == "cpu":
            return values
        working, copying = gpus().current_stream(self.device), _stream(self.device, "up")
        with gpus().stream(copying):
            values = values.pin_memory().to(self.device, non_blocking=True)
        working.wait_stream(copying)
        values.record_stream(working)
        return values

    def has_room(self, size: int) -> bool:
        """Whether so many bytes can stay on a GPU, and leave most of what is free."""
        return self.device != "cpu" and size < gpus().mem_get_info(self.device)[0] // 3

    def copy_out(self, values: Tensor, dtype: torch.dtype) -> Callable[[], Array]:
        """A copy of the values as they are now. A GPU's is waited for by whoever calls for it."""
        copy = values.detach().to(dtype, copy=True)
        if self.device == "cpu":
            return lambda: self.array(copy)
        copying = _stream(self.device, "down")
        copying.wait_stream(gpus().current_stream(self.device))
        with gpus().stream(copying):
            pinned = copy.to("cpu", non_blocking=True)
        copy.record_stream(copying)
        arrived = copying.record_event()

        def wait() -> Array:
            arrived.synchronize()
            return self.array(pinned)

        return wait


def prepare_process() -> None:
    """Fit torch's threads to this process's cores, and keep the memory that steps free."""
    torch.set_num_threads(min(torch.get_num_threads(), usable_cores()))
    keep_freed()


@cache
def _stream(device: str, direction: str) -> Any:
    return gpus().Stream(device)


@cache
def _seconds(compute: Compute) -> float:
    inputs, weight = torch.ones(2, 384, 384, dtype=compute.dtype)
    threads, times = torch.get_num_threads(), []
    torch.set_num_threads(1)
    for _ in range(12):
        start = time.thread_time()
        compute.linear(inputs, weight, weight[0])
        times.append(time.thread_time() - start)
        if len(times) > 2 and min(times) > 0.02:  # emulated bf16
            break
    torch.set_num_threads(threads)
    return min(times)


def _product(left: Tensor, right: Tensor, bias: Tensor | None = None, then: str = "none") -> Tensor:
    """``left @ right.T + bias``."""
    return torch.ops.mkldnn._linear_pointwise(left, right, bias, then, [], "")


class _OneDnnLinear(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, inputs: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
        context.save_for_backward(inputs, weight)
        return _product(inputs, weight, bias)

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor | None, Tensor, Tensor]:
        inputs, weight = context.saved_tensors
        by_inputs = _product(gradient, weight.T) if context.needs_input_grad[0] else None
        return by_inputs, _product(gradient.T, inputs.T), gradient.sum(0)
