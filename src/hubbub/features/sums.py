"""Kernels that add frames to running moments: an utterance's, or a run of an archive's."""

import numpy as np

from hubbub.base.arrays import Array
from hubbub.base.kernel import kernel, vector_kernel, wide


@kernel
def add_entries(
    data: Array, entries: Array, width: int, count: int, mean: Array, squares: Array
) -> bool:
    """Add the matrices in ``data``. ``entries`` is (matrices, 2): byte offset and rows."""
    finite = True
    for start, frames in entries:
        rows = data[start : start + 4 * width * frames].view(np.float32).reshape(frames, width)
        finite &= add_rows(rows, wide(0), frames, count, mean, squares)
        count += frames
    return finite


@vector_kernel
def add_rows(rows: Array, start: int, end: int, count: int, mean: Array, squares: Array) -> bool:
    """Merge rows ``start:end``, spliced, into ``Moments``' arrays. False if not all finite.

    The frames at one offset are those at the next, less one and plus one: splicing costs nothing.
    """
    width, frames, last = rows.shape[1], end - start, len(rows) - 1
    near, first, second = _sums(rows[start:end])
    reach = len(mean) // width // 2
    for back in range(1, reach + 1):
        _count_in(rows[max(start - back, 0)], 1.0, near, first, second)
        _count_in(rows[max(end - back, 0)], -1.0, near, first, second)
    share, finite = frames / (count + frames), True
    for offset in range(-reach, reach + 1):
        for c in range(width):
            at, centre = (offset + reach) * width + c, first[c] / frames
            gap = near[c] + centre - mean[at]
            squares[at] += max(second[c] - first[c] * centre, 0) + count * share * gap * gap
            mean[at] += share * gap
            finite &= second[c] < 1e200
        _count_in(rows[min(max(start + offset, 0), last)], -1.0, near, first, second)
        _count_in(rows[min(max(end + offset, 0), last)], 1.0, near, first, second)
    return finite


@vector_kernel
def _sums(rows: Array) -> tuple[Array, Array, Array]:
    """The first row, and sums and squares about it. Rows are folded together for a long loop."""
    width, values = rows.shape[1], rows.ravel()
    fold = 1
    while fold * width % 16 or fold * width < 128:
        fold += 1
    span = fold * width
    near, first, second = np.empty(span), np.zeros(span), np.zeros(span)
    for part in range(fold):
        for c in range(width):
            near[part * width + c] = values[c]
    whole = len(rows) - len(rows) % (4 * fold)
    for at in range(0, whole * width, 4 * span):
        for c in range(span):
            u = np.uint64(at + c)
            p, q = values[u] - near[c], values[u + np.uint64(span)] - near[c]
            r = values[u + np.uint64(2 * span)] - near[c]
            s = values[u + np.uint64(3 * span)] - near[c]
            first[c] += (p + q) + (r + s)
            second[c] += (p * p + q * q) + (r * r + s * s)
    for part in range(1, fold):
        for c in range(width):
            first[c] += first[part * width + c]
            second[c] += second[part * width + c]
    for row in range(whole, len(rows)):
        _count_in(rows[row], 1.0, near, first, second)
    return near, first, second


@vector_kernel
def _count_in(row: Array, sign: float, near: Array, first: Array, second: Array) -> None:
    for c in range(len(row)):
        first[c] += sign * (row[c] - near[c])
        second[c] += sign * (row[c] - near[c]) ** 2
