"""The float32 tensors of a TorchScript file, which torch 2.16 no longer loads."""

import io
import pickle
import zipfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import torch
from torch import Tensor


def tensors_of(path: Path) -> dict[str, Tensor]:
    """By the names that a state dict would give them."""
    with zipfile.ZipFile(path) as archive:
        return dict(_Index(archive).load().tensors())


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
    """Whatever the file names becomes a bare ``_Module``, so nothing is imported or run."""

    def __init__(self, archive: zipfile.ZipFile) -> None:
        self._archive, self._root = archive, archive.namelist()[0].partition("/")[0]
        super().__init__(io.BytesIO(archive.read(f"{self._root}/data.pkl")))

    def find_class(self, module: str, name: str) -> Any:
        return _view if name == "_rebuild_tensor_v2" else _Module

    def persistent_load(self, pid: Any) -> Tensor:
        content = bytearray(self._archive.read(f"{self._root}/data/{pid[2]}"))
        return torch.frombuffer(content, dtype=torch.float32) if content else torch.zeros(0)


def _view(storage: Tensor, offset: int, size: Any, stride: Any, *_: object) -> Tensor:
    return storage.as_strided(size, stride, offset)
