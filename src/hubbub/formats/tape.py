"""Many pieces of audio in one file, of which any stretch can be read at once."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from hubbub.base.arrays import Array
from hubbub.base.files import atomic_file, check_stamp, damaged, read_json, stamp, write_json

_KIND, _VERSION = "hubbub-tape", 1
_SAMPLE = np.dtype("<i2")


def as_16_bit(samples: Array) -> Array:
    return np.rint(samples).clip(-32768, 32767).astype(_SAMPLE)


@contextmanager
def tape_writer(path: Path) -> Iterator[Callable[[Array, Any], None]]:
    """Yield ``add(samples, label)``. The labels, which must suit JSON, go in a file beside it."""
    pieces: list[tuple[int, Any]] = []
    with atomic_file(path) as file:

        def add(samples: Array, label: Any) -> None:
            file.write(samples.astype(_SAMPLE, casting="safe").tobytes())
            pieces.append((len(samples), label))

        yield add
    write_json(path.with_suffix(".json"), stamp(_KIND, _VERSION) | {"pieces": pieces})


class Tape:
    def __init__(self, path: Path) -> None:
        index = read_json(path.with_suffix(".json"))
        check_stamp(path.with_suffix(".json"), index, _KIND, _VERSION)
        self._path, self.name = path, path.stem
        self.labels: list[Any] = [label for _, label in index["pieces"]]
        self.lengths = np.array([length for length, _ in index["pieces"]], np.int64)
        self._starts = self.lengths.cumsum() - self.lengths
        if not path.is_file() or path.stat().st_size != self.lengths.sum() * _SAMPLE.itemsize:
            raise damaged(path, "it is not as long as its index says")

    def read(self, piece: int, start: int = 0, count: int | None = None) -> Array:
        """Up to ``count`` int16 samples of a piece, from ``start`` on."""
        left = int(self.lengths[piece]) - start
        offset = int(self._starts[piece] + start) * _SAMPLE.itemsize
        return np.fromfile(
            self._path, _SAMPLE, left if count is None else min(count, left), "", offset
        )
