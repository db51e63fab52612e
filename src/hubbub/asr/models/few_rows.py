"""An affine layer for the few rows of a stream's step, where BLAS mostly repacks the weights."""

import numpy as np

from hubbub.base.arrays import Array
from hubbub.base.kernel import vector_kernel
from hubbub.base.simd import add_scaled, load, store

_LANES = 16


def packed(weight: Array) -> Array:
    """From (outputs, inputs) to the order in which ``affine`` reads them."""
    padded = np.pad(weight.astype(np.float32), ((0, -len(weight) % _LANES), (0, 0)))
    return padded.reshape(-1, _LANES, weight.shape[1]).mT.reshape(-1, _LANES).copy()


@vector_kernel
def affine(inputs: Array, weight: Array, bias: Array) -> Array:
    """``weight`` is packed. Four rows share each pass over it."""
    rows, width = inputs.shape
    result = np.empty((rows, len(bias)), np.float32)
    tile = np.zeros((5, _LANES), np.float32)
    for first in range(0, len(bias), _LANES):
        count, start = min(_LANES, len(bias) - first), first // _LANES * width
        for lane in range(count):
            tile[4, lane] = bias[first + lane]
        for a in range(0, rows, 4):
            b, c, d = min(a + 1, rows - 1), min(a + 2, rows - 1), min(a + 3, rows - 1)
            w = x = y = z = load(tile, 4, 0, _LANES)
            for k in range(width):
                own = load(weight, start + k, 0, _LANES)
                w, x = add_scaled(w, inputs[a, k], own), add_scaled(x, inputs[b, k], own)
                y, z = add_scaled(y, inputs[c, k], own), add_scaled(z, inputs[d, k], own)
            store(tile, 0, 0, w)
            store(tile, 1, 0, x)
            store(tile, 2, 0, y)
            store(tile, 3, 0, z)
            for row in range(min(4, rows - a)):
                for lane in range(count):
                    result[a + row, first + lane] = tile[row, lane]
    return result
