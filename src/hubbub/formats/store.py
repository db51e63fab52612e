"""Hubbub's own array files. Both kinds are safetensors inside, so loading runs no code."""

import json
import os
import struct
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import safetensors
import safetensors.numpy

from hubbub.base.arrays import Array
from hubbub.base.files import atomic_file, check_stamp, damaged, stamp

Record = dict[str, Array]

_STORE, _STORE_VERSION = "hubbub-store", 1
_INDEX_SIZE = struct.Struct("<Q")


def _encode(arrays: Mapping[str, Array], header: Mapping[str, Any] | None = None) -> bytes:
    contiguous = {name: np.asarray(array, order="C") for name, array in arrays.items()}
    return safetensors.numpy.save(contiguous, {"hubbub": json.dumps(header)} if header else None)


def save_arrays(path: Path, arrays: Mapping[str, Array], header: Mapping[str, Any]) -> None:
    """Write named arrays under a JSON header, which should hold a ``stamp``."""
    with atomic_file(path) as file:
        file.write(_encode(arrays, header))


def load_arrays(path: Path, kind: str, version: int) -> tuple[Record, dict[str, Any]]:
    try:
        with safetensors.safe_open(path, "numpy") as file:
            header = json.loads((file.metadata() or {}).get("hubbub", "{}"))
            check_stamp(path, header, kind, version)
            names = file.keys()
            return {name: file.get_tensor(name) for name in names}, header
    except (OSError, ValueError, safetensors.SafetensorError) as error:
        raise damaged(path, error) from error


@contextmanager
def store_writer(path: Path) -> Iterator[Callable[[str, Record], None]]:
    """Yield ``add(key, arrays)``. The file is the records, a JSON index and the index's size."""
    index: dict[str, tuple[int, int]] = {}
    with atomic_file(path) as file:

        def add(key: str, record: Record) -> None:
            index[key] = file.tell(), file.write(_encode(record))

        yield add
        footer = json.dumps(stamp(_STORE, _STORE_VERSION) | {"index": index}).encode()
        file.write(footer + _INDEX_SIZE.pack(len(footer)))


class Store(Mapping[str, Record]):
    """Records of arrays by key, read from disk one at a time, from any thread."""

    def __init__(self, path: Path) -> None:
        self._path = path
        try:
            with path.open("rb") as file:
                file.seek(-_INDEX_SIZE.size, os.SEEK_END)
                (size,) = _INDEX_SIZE.unpack(file.read())
                file.seek(-_INDEX_SIZE.size - size, os.SEEK_END)
                footer = json.loads(file.read(size))
        except (OSError, ValueError, OverflowError) as error:
            raise damaged(path, error) from error
        check_stamp(path, footer, _STORE, _STORE_VERSION)
        self._index: dict[str, list[int]] = footer["index"]

    def __getitem__(self, key: str) -> Record:
        offset, size = self._index[key]
        with self._path.open("rb", buffering=0) as file:
            data = os.pread(file.fileno(), size, offset)
        try:
            return safetensors.numpy.load(data)
        except safetensors.SafetensorError as error:
            raise damaged(self._path, error) from error

    def __contains__(self, key: object) -> bool:
        return key in self._index

    def __iter__(self) -> Iterator[str]:
        return iter(self._index)

    def __len__(self) -> int:
        return len(self._index)
