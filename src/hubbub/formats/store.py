"""Hubbub's own array files. Both kinds are safetensors inside, so loading runs no code."""

import json
import os
import struct
import zlib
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
_CHECKSUM = "crc32"
_INDEX_SIZE = struct.Struct("<Q")


def part(arrays: Record, prefix: str) -> Record:
    return {k.removeprefix(prefix): v for k, v in arrays.items() if k.startswith(prefix)}


def prefixed(prefix: str, arrays: Record) -> Record:
    return {prefix + name: values for name, values in arrays.items()}


def _encode(arrays: Mapping[str, Array], metadata: dict[str, str] | None = None) -> bytes:
    contiguous = {name: np.asarray(array, order="C") for name, array in arrays.items()}
    return safetensors.numpy.save(contiguous, metadata)


def save_arrays(path: Path, arrays: Mapping[str, Array], header: Mapping[str, Any]) -> None:
    """Write named arrays and their checksum under a JSON header, which should hold a ``stamp``."""
    checked = {**header, _CHECKSUM: _checksum(arrays, header)}
    with atomic_file(path) as file:
        file.write(_encode(arrays, {"hubbub": json.dumps(checked)}))


def load_arrays(
    path: Path, kind: str, version: int, mapped: bool = False
) -> tuple[Record, dict[str, Any]]:
    """The arrays and the header. ``mapped`` ones stay on the disk, and share its cache."""
    return _load(path, mapped, lambda header: check_stamp(path, header, kind, version))


def verify_arrays(path: Path) -> None:
    _load(path, True, lambda _: None)


def _load(path: Path, mapped: bool, check: Callable[[Any], None]) -> tuple[Record, dict[str, Any]]:
    try:
        with safetensors.safe_open(path, "numpy") as file:
            check(header := json.loads((file.metadata() or {}).get("hubbub", "{}")))
            names = file.keys()
            arrays = _mapped(path) if mapped else {name: file.get_tensor(name) for name in names}
    except (OSError, ValueError, safetensors.SafetensorError) as error:
        raise damaged(path, error) from error
    stated = header.pop(_CHECKSUM, None)  # the first release wrote none
    if stated is not None and stated != _checksum(arrays, header):
        raise damaged(path, "its checksum is wrong")
    return arrays, header


def _checksum(arrays: Mapping[str, Array], header: Mapping[str, Any]) -> int:
    layout = [(n, np.asarray(arrays[n]).dtype.str, np.shape(arrays[n])) for n in sorted(arrays)]
    found = zlib.crc32(json.dumps([header, layout]).encode())
    for name in sorted(arrays):
        found = zlib.crc32(np.ravel(arrays[name]).view(np.uint8).data, found)
    return found


def _mapped(path: Path) -> Record:
    """For a file that safetensors has checked, of numbers and truth values."""
    whole = np.asarray(np.memmap(path, np.uint8, "c"))
    start = _INDEX_SIZE.size + _INDEX_SIZE.unpack_from(whole.data)[0]
    return {
        name: whole[start:][slice(*own["data_offsets"])]
        .view(_dtype(own["dtype"]))
        .reshape(own["shape"])
        for name, own in json.loads(whole[_INDEX_SIZE.size : start].tobytes()).items()
        if name != "__metadata__"
    }


def _dtype(name: str) -> str:
    return "?" if name == "BOOL" else f"<{name[0].lower()}{int(name[1:]) // 8}"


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
