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
from hubbub.base.errors import HubbubError
from hubbub.base.heap import keep_freed
from hubbub.runtime.local import usable_cores
from hubbub.runtime.machines import Machines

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
        device = _checked(device)
        if device != "cpu":
            native = torch.cuda.is_bf16_supported(including_emulation=False)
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

    def tensor(self, array: Array) -> Tensor:
        """An array on the device. On a CPU it is not copied; to a GPU it goes beside the work."""
        values = torch.from_numpy(array)
        if values.dtype == torch.uint16:
            values = values.view(torch.bfloat16)
        if self.device == "cpu":
            return values
        working, copying = torch.cuda.current_stream(self.device), _stream(self.device, "up")
        with torch.cuda.stream(copying):
            values = values.pin_memory().to(self.device, non_blocking=True)
        working.wait_stream(copying)
        values.record_stream(working)
        return values

    def copy_out(self, values: Tensor, dtype: torch.dtype) -> Callable[[], Array]:
        """A copy of the values as they are now. A GPU's is waited for by whoever calls for it."""
        copy = values.detach().to(dtype, copy=True)
        if self.device == "cpu":
            return lambda: self.array(copy)
        copying = _stream(self.device, "down")
        copying.wait_stream(torch.cuda.current_stream(self.device))
        with torch.cuda.stream(copying):
            pinned = torch.empty_like(copy, device="cpu", pin_memory=True)
            pinned.copy_(copy, non_blocking=True)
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


def devices_of(names: str, workers: int | None = None) -> list[str]:
    """A device for each replica: those listed with commas, taken in turn by ``workers``."""
    listed = [_checked(name.strip()) for name in names.split(",")]
    if workers and workers < len(listed):
        raise HubbubError(
            f"--device {names} runs a worker on each of {len(listed)} devices, and --workers is "
            f"{workers}: leave --workers out"
        )
    return [listed[index % len(listed)] for index in range(workers or len(listed))]


def replica_devices(
    machines: Machines, names: str, workers: int | None, least: int = 1, most: int | None = None
) -> list[str]:
    """A device for each of ``workers`` replicas.

    Without a number there is one for each core, each GPU that is named, or each of a cluster's,
    but at least ``least``, and on CPUs otherwise at most ``most``.
    """
    devices = devices_of(names, workers)
    gpus = devices[0] != "cpu"
    if machines.cluster is not None:
        if "," in names:
            raise HubbubError(
                f"--device {names}: a cluster gives each worker a GPU: use --device cuda"
            )
        devices = ["cuda" if gpus else "cpu"] * (workers or machines.capacity(gpus=gpus))
    elif devices == ["cpu"] and not workers:
        devices *= machines.capacity()
    if not workers:
        devices = devices if gpus else devices[:most]
        devices += [devices[0] if gpus else "cpu"] * (least - len(devices))
    return devices


@cache
def _stream(device: str, direction: str) -> Any:
    return torch.cuda.Stream(device)


def _checked(device: str) -> str:
    if device == "auto":
        return "cuda" if torch.cuda.is_available() else "cpu"
    kind, _, index = device.partition(":")
    if device != "cpu" and (kind != "cuda" or not (index or "0").isdecimal()):
        raise HubbubError(f"--device {device}: there is no such device: use auto, cpu or cuda[:N]")
    if kind == "cuda" and int(index or 0) >= (found := torch.cuda.device_count()):
        raise HubbubError(f"--device {device}: PyTorch finds {found} GPUs here: use --device cpu")
    return device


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
