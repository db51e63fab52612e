"""Which device a command and each of its replicas gets."""

from functools import cache
from typing import Any

import torch

from hubbub.base.errors import HubbubError
from hubbub.base.progress import log
from hubbub.runtime.machines import Machines

GPU = "cuda"


def gpus() -> Any:
    """``torch.cuda``, in whose place tests put a simulated device."""
    return torch.get_device_module(GPU)


def take(device: str) -> str:
    """Check the device that this process is to use, and make it the current one."""
    if device == "auto" and gpus().is_available() and (fault := _fault(f"{GPU}:0")):
        _warn_once(f"the GPU cannot be used, so the CPU is: {fault}")
        return "cpu"
    if (device := _named(device)) != "cpu":
        if fault := _fault(device):
            raise HubbubError(
                f"--device {device} cannot run ({fault}): install a PyTorch that suits the card "
                "and its driver, let processes share the card, or use --device cpu"
            )
        gpus().set_device(device)
    return device


def devices_of(names: str, workers: int | None = None) -> list[str]:
    """A device for each replica: those listed with commas, taken in turn by ``workers``.

    A GPU without a number stands for all, in turn. This process takes the first.
    """
    first, *others = (name.strip() for name in names.split(","))
    listed = [*map(_named, others)]
    listed.insert(0, take(first))
    if workers and workers < len(listed):
        raise HubbubError(
            f"--device {names} runs a worker on each of {len(listed)} devices, and --workers is "
            f"{workers}: leave --workers out"
        )
    if workers and not others and listed[0] != "cpu" and ":" not in first:
        listed = [f"{GPU}:{index}" for index in range(gpus().device_count())]
    return [listed[index % len(listed)] for index in range(workers or len(listed))]


def replica_devices(
    machines: Machines, names: str, workers: int | None, least: int = 1, most: int | None = None
) -> list[str]:
    """A device for each of ``workers`` replicas.

    Without a number there is one for each core, each GPU that is named, or each of a cluster's,
    but at least ``least``, and on CPUs otherwise at most ``most``.
    """
    devices = devices_of(names, workers)
    on_gpus = devices[0] != "cpu"
    if machines.cluster is not None:
        if "," in names:
            raise HubbubError(
                f"--device {names}: a cluster gives each worker a GPU: use --device cuda"
            )
        count = workers or machines.capacity(gpus=on_gpus)
        devices = [f"{GPU}:0" if on_gpus else "cpu"] * count
    elif devices == ["cpu"] and not workers:
        devices *= machines.capacity()
    elif len(devices) < least and not workers:
        devices = devices_of(names, max(least, 1 if ":" in names else gpus().device_count()))
    if not workers:
        devices = devices if on_gpus else devices[:most]
        devices += [devices[0] if on_gpus else "cpu"] * (least - len(devices))
    return devices


def allow_tf32(device: str) -> None:
    """Let a GPU's tensor cores multiply float32, with ten bits of each mantissa."""
    if device != "cpu":
        torch.backends.cuda.matmul.allow_tf32 = True


def _named(device: str) -> str:
    """A GPU always has its number, so that one has only one name."""
    if device == "auto":
        return f"{GPU}:0" if gpus().is_available() else "cpu"
    if device == "cpu":
        return device
    kind, _, index = device.partition(":")
    if kind != GPU or not (index or "0").isdecimal():
        raise HubbubError(f"--device {device}: there is no such device: use auto, cpu or cuda[:N]")
    if int(index or 0) >= (found := gpus().device_count()):
        raise HubbubError(f"--device {device}: PyTorch finds {found} GPUs here: use --device cpu")
    return f"{GPU}:{int(index or 0)}"


@cache
def _fault(device: str) -> str | None:
    """PyTorch also counts cards that it has no kernels for, or whose driver is too old."""
    try:
        gpus().set_device(device)
        torch.ones(1, device=device).add(1).item()
    except RuntimeError as error:
        return str(error).strip().partition("\n")[0]
    return None


@cache
def _warn_once(message: str) -> None:
    log.warning("%s", message)
