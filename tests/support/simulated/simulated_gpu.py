"""A device named ``sim``, with real numbers, that behaves toward the host as a GPU does.

It refuses a mix of devices. For each optimiser step it adds a line to ``$SIMULATED_STEPS``: the
source lines at which that thread would have waited since the last step, and the bytes that went up
and down. It knows nothing of streams' order, NCCL, bf16, or which kernels CUDA has.

This uses torch's private interfaces, and cannot be undone in a process.
"""

import json
import os
import threading
import traceback
from collections import Counter
from contextlib import contextmanager, nullcontext
from functools import partial
from pathlib import Path

import torch
from torch.utils._python_dispatch import return_and_correct_aliasing
from torch.utils._pytree import tree_leaves
from torch.utils.backend_registration import (
    _DummyBackendModule,
    _setup_privateuseone_for_python_backend,
)

aten, KIND = torch.ops.aten, "sim"
# Their results are for the host, or have a size that only the device knows.
WAITING = {
    aten._local_scalar_dense, aten.nonzero, aten.masked_select, aten._unique2, aten.bincount,
    aten.equal, aten.is_nonzero,
}  # fmt: skip
INDEXING = {aten.index, aten.index_put, aten.index_put_, aten._index_put_impl_}
FACTORIES = (
    "empty.memory_format", "empty_strided", "arange", "arange.start", "arange.start_step", "eye",
)  # fmt: skip
waits, copied, kept, recording = {}, Counter(), [], []


def graph_of_this_thread():
    """The graph that is being recorded. Autograd's threads, which are not Python's, join in."""
    thread = threading.current_thread()
    autograd = isinstance(thread, threading._DummyThread)
    return next((graph for graph, own in recording if own is thread or autograd), None)


def wait():
    if graph_of_this_thread():
        raise RuntimeError("the host waited while a graph was recorded")
    places = (f"{frame.f_code.co_filename}:{line}" for frame, line in traceback.walk_stack(None))
    ours = next((place for place in places if "/hubbub/" in place), "?")
    waits.setdefault(threading.get_ident(), []).append(ours.rpartition("/hubbub/")[2])


def crossing(direction, tensor, non_blocking):
    if graph_of_this_thread():
        raise RuntimeError(f"data went {direction} while a graph was recorded")
    copied[direction] += tensor.numel() * tensor.element_size()
    if not non_blocking:
        wait()


class OnDevice(torch.Tensor):
    __torch_function__ = torch._C._disabled_torch_function_impl

    @staticmethod
    def __new__(cls, host):
        own = torch.Tensor._make_wrapper_subclass(
            cls, host.shape, host.stride(), host.storage_offset(), dtype=host.dtype,
            device=torch.device(KIND, 0),
        )  # fmt: skip
        own.host = host
        return own

    def __tensor_flatten__(self):  # with this, a module's parameters keep their identity
        return ["host"], None

    @staticmethod
    def __tensor_unflatten__(parts, *_):
        return OnDevice(parts["host"])

    def __repr__(self):
        return f"OnDevice({self.host})"

    def __reduce_ex__(self, _):
        raise TypeError("a tensor on the device cannot travel")

    def __deepcopy__(self, memo):
        copy = OnDevice(self.host.clone()).requires_grad_(self.requires_grad)
        vars(copy).update({k: v for k, v in vars(self).items() if k != "host"})
        return memo.setdefault(id(self), copy)

    @property
    def data(self):
        return self.detach()

    @data.setter
    def data(self, new):
        if not isinstance(new, OnDevice):
            raise RuntimeError("a tensor on the device was given data on the CPU")
        torch._C.TensorBase.data.__set__(self, new)
        self.host = new.host

    def tolist(self):
        return self.cpu().tolist()

    def numpy(self, force=False):
        if not force:
            raise TypeError("a tensor on the device is no NumPy array")
        return self.detach().cpu().numpy()

    def record_stream(self, _):
        pass

    @classmethod
    def __torch_dispatch__(cls, op, _, args=(), options=None):
        options = options or {}
        if op is aten.copy_.default:
            return copy(*args, **options)
        checked = args
        if op.overloadpacket in INDEXING:  # which takes indices from the host too
            checked = args[0], *args[2:]
            for index in (each for each in args[1] if each is not None):
                if index.dtype == torch.bool:
                    wait()
                if not isinstance(index, cls):
                    crossing("up", index, non_blocking=False)
                elif not isinstance(args[0], cls):
                    checked = args
        if any(map(is_stray, (checked, list(options.values())))):
            raise RuntimeError(f"{op} was given tensors on {KIND} and on the CPU")
        uncounted = op is aten.repeat_interleave.Tensor and not options.get("output_size")
        if op.overloadpacket in WAITING or uncounted:
            wait()
        plain = {name: on_host(value) for name, value in options.items()}
        device = plain.pop("device", None)
        result = run(op, *on_host(args), **plain)
        if device and device.type != KIND:
            if op is aten._to_copy.default:
                crossing("down", result, options.get("non_blocking"))
            return result
        if torch.Tag.inplace_view in op.tags or "out" in options:
            return return_and_correct_aliasing(op, args, options, on_device(result))
        in_place = result is getattr(args[0], "host", op) and op._schema.is_mutable
        return args[0] if in_place else on_device(result)


def is_stray(value):
    if isinstance(value, list | tuple):
        return any(map(is_stray, value))
    return isinstance(value, torch.Tensor) and not isinstance(value, OnDevice) and value.ndim > 0


def on_host(value):
    if isinstance(value, list | tuple):
        return list(map(on_host, value))
    return value.host if isinstance(value, OnDevice) else value


def on_device(value):
    if isinstance(value, list | tuple):
        return type(value)(map(on_device, value))
    return OnDevice(value) if isinstance(value, torch.Tensor) else value


def copy(target, source, non_blocking=False):
    if isinstance(target, OnDevice) != isinstance(source, OnDevice):
        crossing("up" if isinstance(target, OnDevice) else "down", source, non_blocking)
    run(aten.copy_.default, on_host(target), on_host(source))
    return target


def run(op, *args, **options):
    result = op(*args, **options)
    if (graph := graph_of_this_thread()) and not (op.is_view or torch.Tag.inplace_view in op.tags):
        written = [] if op._schema.is_mutable else tree_leaves(result)
        graph.calls.append((partial(op, *args, **options), written))
    return result


class Graph:
    """Repeats its calls on the same memory and with the same numbers from the host."""

    def __init__(self):
        self.calls, self.done = [], True  # recording does the work, where CUDA's does not

    def replay(self):
        for call, written in [] if self.done else self.calls:
            for own, new in zip(written, tree_leaves(call()), strict=False):
                own.copy_(new)
        self.done = False
        record_step(replayed=True)


class Stream:
    """Also an event. Work is done at once."""

    def __init__(self, *_):
        pass

    def wait_stream(self, _):
        pass

    def record_event(self):
        return self

    def synchronize(self):
        wait()


class Backend(_DummyBackendModule):
    Stream = current_stream = Stream
    CUDAGraph = Graph
    __name__ = KIND

    @contextmanager
    def graph(self, graph, **_):
        recording.append((graph, threading.current_thread()))
        yield
        recording.clear()

    def stream(self, _):
        return nullcontext()

    def device(self, _):
        return nullcontext()

    def set_device(self, _):
        if fault := os.environ.get("SIMULATED_FAULT"):
            raise RuntimeError(fault)

    def is_bf16_supported(self, **_):
        return False

    def get_amp_supported_dtype(self):
        return [torch.bfloat16]

    def mem_get_info(self, _):
        return 2**33, 2**33

    def get_rng_state(self, _=None):
        return torch.get_rng_state()

    def set_rng_state(self, state, _=None):
        torch.set_rng_state(state)


def made(op, *args, device, **options):
    return OnDevice(op(*args, **options))


def record_step(replayed=False):
    if (path := os.environ.get("SIMULATED_STEPS")) and not recording:
        step = {"process": os.getpid(), "waits": waits.pop(threading.get_ident(), [])}
        step |= {way: copied.pop(way, 0) for way in ("up", "down")} | {"replayed": replayed}
        with Path(path).open("a") as file:
            file.write(json.dumps(step) + "\n")


def install(devices):
    _setup_privateuseone_for_python_backend(KIND, Backend())
    library = torch.library.Library("aten", "IMPL")
    for name in FACTORIES:
        packet, _, overload = name.partition(".")
        op = getattr(getattr(aten, packet), overload or "default")
        library.impl(name, partial(made, op), "PrivateUse1")
    library.impl("_copy_from", lambda source, to, *rest: copy(to, source, *rest), "PrivateUse1")
    torch.Tensor.pin_memory = lambda self: self
    devices.GPU = KIND
    kept.append(library)  # else its kernels would be withdrawn

    from hubbub.training.step import Stepper

    descend = Stepper.descend

    def descend_and_record(self, *args):
        refused = descend(self, *args)
        record_step()
        return refused

    Stepper.descend = descend_and_record
