"""The factored TDNN (Povey and others, 2018) in NumPy, which needs no torch.

The first layer reads a window of input frames, every third frame. Each *block* narrows two
neighbouring frames to a bottleneck, widens two of those again, and adds a share of its input. The
lowest blocks look one frame ahead, and the others only back. A narrow layer feeds the outputs.

Narrow layers are scaled to a root mean square of one, which unlike batch normalisation keeps no
statistics. Stored models depend on all the constants here.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

import numpy as np

from hubbub.asr.models.trained import Affine, NumpyNetwork, relu
from hubbub.base.arrays import Array
from hubbub.base.kernel import vector_kernel

Layer = TypeVar("Layer")

STEP, REACH = 3, 2
"""The input frames of an output, and those on either side that the first layer reads too."""
WINDOW = STEP + 2 * REACH
BYPASS, EPSILON = 0.66, 1e-8
_LOOKING_AHEAD = 5  # blocks


def blocks_of(layers: Sequence[Layer]) -> Iterator[tuple[Layer, Layer, bool]]:
    """Each block's narrowing layer, its widening layer, and whether it looks ahead."""
    for number, (down, up) in enumerate(zip(layers[1:-2:2], layers[2:-2:2], strict=True)):
        yield down, up, number < _LOOKING_AHEAD


@dataclass(frozen=True)
class TdnnfLayers(NumpyNetwork):
    kind, subsampling = "tdnnf", STEP

    @property
    def context(self) -> tuple[int, int]:
        ahead = [own for _, _, own in blocks_of(self.layers)]
        return REACH + STEP * (2 * len(ahead) - sum(ahead)), REACH + STEP * sum(ahead)

    @property
    def config(self) -> dict[str, Any]:
        last_width, width = self.layers[-2][0].shape
        return {"layers": (len(self.layers) - 3) // 2, "width": width, "last_width": last_width}

    def stream(self, log_priors: Array, affine: Affine) -> Callable[[Array], Array]:
        first, (last, (weight, bias)) = _Windows(WINDOW, STEP), self.layers[-2:]
        blocks = [(*own, _Windows(2, 1), _Windows(2, 1)) for own in blocks_of(self.layers)]

        def push(values: Array) -> Array:
            values = relu(affine(first(values), *self.layers[0]))
            for down, up, ahead, wide, narrow in blocks:
                pairs = wide(values)
                values = affine(narrow(_normalised(affine(pairs, *down))), *up)
                _rectify_and_bypass(values, pairs, 0 if ahead else values.shape[1])
            return affine(_normalised(affine(values, *last)), weight, bias - log_priors)

        return push


class _Windows:
    """Each ``size`` rows side by side, every ``step`` rows, of rows that come some at a time."""

    def __init__(self, size: int, step: int) -> None:
        self._size, self._step = size, step
        self._held: Array | None = None

    def __call__(self, rows: Array) -> Array:
        held = rows[:0] if self._held is None else self._held
        windows, self._held = _windows(held, rows, self._size, self._step)
        return windows


# A step of a stream has so few rows that NumPy's calls would take as long as the products.
@vector_kernel
def _windows(held: Array, rows: Array, size: int, step: int) -> tuple[Array, Array]:
    """The whole windows of ``held`` and then ``rows``, and the rows that are left for the next."""
    rows, width = np.concatenate((held, rows)), rows.shape[1]
    windows = np.empty((max((len(rows) - size) // step + 1, 0), size * width), rows.dtype)
    for number in range(len(windows)):
        window, source = windows[number], rows.reshape(-1)[number * step * width :]
        for at in range(len(window)):
            window[at] = source[at]
    return windows, rows[len(windows) * step :]


@vector_kernel
def _normalised(values: Array) -> Array:
    """In place."""
    for number in range(len(values)):
        row, squares = values[number], np.float32(0)
        for at in range(len(row)):
            squares += row[at] * row[at]
        scale = np.float32(1 / np.sqrt(squares / len(row) + EPSILON))
        for at in range(len(row)):
            row[at] *= scale
    return values


@vector_kernel
def _rectify_and_bypass(values: Array, pairs: Array, column: int) -> None:
    """The block's input is in the last rows of ``pairs``, from that column on."""
    for number in range(len(values)):
        row, earlier = values[number], pairs[len(pairs) - len(values) + number, column:]
        for at in range(len(row)):
            row[at] = np.maximum(row[at], np.float32(0)) + np.float32(BYPASS) * earlier[at]
