"""Messages between machines, with as few bytes as their senders allow."""

import io
import pickle
from collections.abc import Callable, Hashable
from dataclasses import dataclass, field
from typing import Any, Generic, TypeVar

import cloudpickle
import numpy as np

from hubbub.base.arrays import Array
from hubbub.base.kernel import kernel

Value = TypeVar("Value")
Message = list[Array]
"""A pickle, and then the bytes of its arrays."""

_CACHE_BYTES = 1 << 30  # a worker
_LEAST_MATRIX, _LEAST_VECTOR = 1 << 10, 1 << 15  # biases and scales stay exact
_cache: dict[Hashable, Message] = {}


@dataclass(frozen=True)
class Bf16(Generic[Value]):
    """A value whose large float32 arrays may be rounded to bf16 on their way to another machine."""

    value: Value


@dataclass(frozen=True)
class Cached:
    """A value sent as ``load()``. A remote worker caches it, and is then sent only the key.

    It forgets all that it has when the ``collection`` changes.
    """

    collection: Hashable
    key: Hashable
    load: Callable[[], Any]

    def __reduce__(self) -> tuple[Any, ...]:
        return _itself, (self.load(),)


@dataclass
class WorkerCache:
    """The sender's record of what one worker keeps. Messages must be decoded in their order."""

    collection: Hashable = None
    keys: set[Hashable] = field(default_factory=set)
    size: int = 0

    def reduced(self, cached: Cached) -> tuple[Any, ...]:
        if anew := cached.collection != self.collection:
            self.collection, self.keys, self.size = cached.collection, set(), 0
        if cached.key in self.keys:
            return _from_cache, (cached.key,)
        if self.size > _CACHE_BYTES:  # passes go round, so making room would only spoil the rest
            return cached.__reduce__()
        message = encode(cached.load())
        self.keys.add(cached.key)
        self.size += sum(map(len, message))
        return _into_cache, (cached.key, message, anew)


def encode(value: Any, cache: WorkerCache | None = None, *, bf16: bool = False) -> Message:
    """Pickle a value into a message, which shares the memory of the value's arrays."""
    file, buffers = io.BytesIO(), list[pickle.PickleBuffer]()
    pickler = _Pickler(file, 5, buffers.append)
    pickler.cache, pickler.bf16 = cache, bf16
    pickler.dump(value)
    buffers.insert(0, pickle.PickleBuffer(file.getvalue()))
    return [np.frombuffer(part.raw(), np.uint8) for part in buffers]


def decode(message: Message, *, copy: bool = True) -> Any:
    """Unpickle a message. With ``copy``, the value's arrays are its own, and can be written to."""
    return pickle.loads(message[0].data, buffers=[p.copy() if copy else p for p in message[1:]])


class _Pickler(cloudpickle.Pickler):  # type: ignore[misc]
    cache: WorkerCache | None
    bf16: bool

    def reducer_override(self, value: Any) -> Any:
        if type(value) is Cached and self.cache:
            return self.cache.reduced(value)
        if type(value) is Bf16:
            return _bf16, (encode(value.value, bf16=True),)
        if self.bf16 and type(value) is np.ndarray:
            least = _LEAST_MATRIX if value.ndim > 1 else _LEAST_VECTOR
            if value.dtype == np.float32 and value.size >= least:
                return _widened, (_halves(value.ravel().view(np.uint32)), value.shape)
            if value.dtype == np.int64 and value.size and 0 <= value.min() <= value.max() < 2**16:
                return np.ndarray.astype, (value.astype(np.uint16), np.int64)
        return super().reducer_override(value)


def _itself(value: Any) -> Any:
    return value


def _bf16(message: Message) -> Bf16[Any]:
    return Bf16(decode(message, copy=False))


def _into_cache(key: Hashable, message: Message, anew: bool) -> Any:
    if anew:
        _cache.clear()
    _cache[key] = message
    return decode(message)


def _from_cache(key: Hashable) -> Any:
    return decode(_cache[key])


def _widened(halves: Array, shape: tuple[int, ...]) -> Array:
    return np.left_shift(halves, 16, dtype=np.uint32).view(np.float32).reshape(shape)


@kernel
def _halves(bits: Array) -> Array:
    """Round float32 bits to bf16: to the nearest, and at a tie to the even."""
    halves = np.empty(len(bits), np.uint16)
    for at in range(len(bits)):
        rounded = (bits[at] + 0x7FFF + ((bits[at] >> 16) & 1)) >> 16
        halves[at] = 0x7FC0 if bits[at] & 0x7FFFFFFF > 0x7F800000 else rounded
    return halves
