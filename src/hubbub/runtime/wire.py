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

_SHELF_BYTES = 1 << 30  # a worker
_LEAST_MATRIX, _LEAST_VECTOR = 1 << 10, 1 << 15  # biases and scales stay exact
_shelf: dict[Hashable, Message] = {}


@dataclass(frozen=True)
class Rough(Generic[Value]):
    """A value whose large float32 arrays may be rounded to bf16 on their way to another machine."""

    value: Value


@dataclass(frozen=True)
class Kept:
    """Arrives as ``load()``. A worker on another machine keeps it, and is then sent only the key.

    It forgets all that it has when the ``collection`` changes.
    """

    collection: Hashable
    key: Hashable
    load: Callable[[], Any]

    def __reduce__(self) -> tuple[Any, ...]:
        return _itself, (self.load(),)


@dataclass
class Shelf:
    """The sender's record of what one worker keeps. Messages must be decoded in their order."""

    collection: Hashable = None
    keys: set[Hashable] = field(default_factory=set)
    size: int = 0

    def reduced(self, kept: Kept) -> tuple[Any, ...]:
        if anew := kept.collection != self.collection:
            self.collection, self.keys, self.size = kept.collection, set(), 0
        if kept.key in self.keys:
            return _from_shelf, (kept.key,)
        if self.size > _SHELF_BYTES:  # passes go round, so making room would only spoil the rest
            return kept.__reduce__()
        message = encode(kept.load())
        self.keys.add(kept.key)
        self.size += sum(map(len, message))
        return _onto_shelf, (kept.key, message, anew)


def encode(value: Any, shelf: Shelf | None = None, *, rough: bool = False) -> Message:
    """The message shares the memory of the value's arrays."""
    file, buffers = io.BytesIO(), list[pickle.PickleBuffer]()
    pickler = _Pickler(file, 5, buffers.append)
    pickler.shelf, pickler.rough = shelf, rough
    pickler.dump(value)
    buffers.insert(0, pickle.PickleBuffer(file.getvalue()))
    return [np.frombuffer(part.raw(), np.uint8) for part in buffers]


def decode(message: Message, *, copy: bool = True) -> Any:
    """With ``copy``, the value's arrays are its own, and can be written to."""
    return pickle.loads(message[0].data, buffers=[p.copy() if copy else p for p in message[1:]])


class _Pickler(cloudpickle.Pickler):  # type: ignore[misc]
    shelf: Shelf | None
    rough: bool

    def reducer_override(self, value: Any) -> Any:
        if type(value) is Kept and self.shelf:
            return self.shelf.reduced(value)
        if type(value) is Rough:
            return _rough, (encode(value.value, rough=True),)
        if self.rough and type(value) is np.ndarray:
            least = _LEAST_MATRIX if value.ndim > 1 else _LEAST_VECTOR
            if value.dtype == np.float32 and value.size >= least:
                return _widened, (_halves(value.ravel().view(np.uint32)), value.shape)
            if value.dtype == np.int64 and value.size and 0 <= value.min() <= value.max() < 2**16:
                return np.ndarray.astype, (value.astype(np.uint16), np.int64)
        return super().reducer_override(value)


def _itself(value: Any) -> Any:
    return value


def _rough(message: Message) -> Rough[Any]:
    return Rough(decode(message, copy=False))


def _onto_shelf(key: Hashable, message: Message, anew: bool) -> Any:
    if anew:
        _shelf.clear()
    _shelf[key] = message
    return decode(message)


def _from_shelf(key: Hashable) -> Any:
    return decode(_shelf[key])


def _widened(halves: Array, shape: tuple[int, ...]) -> Array:
    return np.left_shift(halves, 16, dtype=np.uint32).view(np.float32).reshape(shape)


@kernel
def _halves(bits: Array) -> Array:
    """To the nearest, and at a tie to the even."""
    halves = np.empty(len(bits), np.uint16)
    for at in range(len(bits)):
        rounded = (bits[at] + 0x7FFF + ((bits[at] >> 16) & 1)) >> 16
        halves[at] = 0x7FC0 if bits[at] & 0x7FFFFFFF > 0x7F800000 else rounded
    return halves
