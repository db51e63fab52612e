"""Float32 tensors from two formats that torch 2.16 no longer loads, or only by running them."""

import io
import pickle
import zipfile
from collections import OrderedDict
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import IO, Any

import numpy as np
import torch
from torch import Tensor


def torchscript_tensors(path: Path) -> dict[str, Tensor]:
    """By the names that a state dict would give them."""
    with zipfile.ZipFile(path) as archive:
        root = archive.namelist()[0].partition("/")[0]

        def storage(key: str, _: int) -> Tensor:
            return torch.tensor(np.frombuffer(archive.read(f"{root}/data/{key}"), "<f4"))

        return dict(_Index(archive.open(f"{root}/data.pkl"), storage).load().tensors())


def legacy_checkpoint(content: bytes) -> Any:
    """What ``torch.save`` wrote before 1.6: three headers, the value, its keys, and their data."""
    file, storages = io.BytesIO(content), dict[str, Tensor]()

    def storage(key: str, size: int) -> Tensor:
        return storages.setdefault(key, torch.empty(size))

    *_, value, keys = [_Index(file, storage).load() for _ in range(5)]
    for key in keys:
        size = int.from_bytes(file.read(8), "little")
        storages[key].copy_(torch.tensor(np.frombuffer(file.read(4 * size), "<f4")))
    return value


class _Module:
    def __init__(self, *_: object) -> None:
        pass

    def tensors(self, prefix: str = "") -> Iterator[tuple[str, Tensor]]:
        for name, value in vars(self).items():
            if isinstance(value, Tensor):
                yield prefix + name, value
            elif isinstance(value, _Module):
                yield from value.tensors(f"{prefix}{name}.")


class _Index(pickle.Unpickler):
    """Nothing that the file names is imported: it is a tensor, a dict, or a bare ``_Module``."""

    def __init__(self, file: IO[bytes], storage: Callable[[str, int], Tensor]) -> None:
        super().__init__(file)
        self._storage = storage

    def find_class(self, module: str, name: str) -> Any:
        return {"_rebuild_tensor_v2": _view, "OrderedDict": OrderedDict}.get(name, _Module)

    def persistent_load(self, pid: Any) -> Tensor:
        return self._storage(pid[2], pid[4])


def _view(storage: Tensor, offset: int, size: Any, stride: Any, *_: object) -> Tensor:
    return storage.as_strided(size, stride, offset)
