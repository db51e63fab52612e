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


def part(arrays: Record, prefix: str) -> Record:
    return {k.removeprefix(prefix): v for k, v in arrays.items() if k.startswith(prefix)}


def prefixed(prefix: str, arrays: Record) -> Record:
    return {prefix + name: values for name, values in arrays.items()}


def _encode(arrays: Mapping[str, Array], header: Mapping[str, Any] | None = None) -> bytes:
    contiguous = {name: np.asarray(array, order="C") for name, array in arrays.items()}
    return safetensors.numpy.save(contiguous, {"hubbub": json.dumps(header)} if header else None)


def save_arrays(path: Path, arrays: Mapping[str, Array], header: Mapping[str, Any]) -> None:
    """Write named arrays under a JSON header, which should hold a ``stamp``."""
    with atomic_file(path) as file:
        file.write(_encode(arrays, header))


def load_arrays(
    path: Path, kind: str, version: int, mapped: bool = False
) -> tuple[Record, dict[str, Any]]:
    """The arrays and the header. ``mapped`` ones are read from the disk only as they are used."""
    try:
        with safetensors.safe_open(path, "numpy") as file:
            header = json.loads((file.metadata() or {}).get("hubbub", "{}"))
            check_stamp(path, header, kind, version)
            names = file.keys()
            return _mapped(path) if mapped else {n: file.get_tensor(n) for n in names}, header
    except (OSError, ValueError, safetensors.SafetensorError) as error:
        raise damaged(path, error) from error


def _mapped(path: Path) -> Record:
    """For a file that safetensors has checked, of signed, unsigned and floating-point numbers."""
    whole = np.asarray(np.memmap(path, np.uint8, "c"))
    start = _INDEX_SIZE.size + _INDEX_SIZE.unpack_from(whole.data)[0]
    return {
        name: whole[start:][slice(*own["data_offsets"])]
        .view(f"<{own['dtype'][0].lower()}{int(own['dtype'][1:]) // 8}")
        .reshape(own["shape"])
        for name, own in json.loads(whole[_INDEX_SIZE.size : start].tobytes()).items()
        if name != "__metadata__"
    }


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
