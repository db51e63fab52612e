"""Kaldi's three compressed matrices: CM, a byte between a column's percentiles; CM2; and CM3."""

import struct

import numpy as np

from hubbub.base.arrays import Array
from hubbub.formats.kaldi.sink import Sink
from hubbub.formats.kaldi.stream import Stream

KINDS = "CM", "CM2", "CM3"

_KNOTS = 0, 64, 192, 255
_SHARES = np.array([np.interp(range(256), _KNOTS, corner) for corner in np.eye(4)])


def read_compressed(stream: Stream, kind: str) -> Array:
    low, span, height, width = stream.unpack("<ffii")
    stream.check_shape(height, width)
    if not height * width:
        return np.zeros((0, 0), np.float32)

    def dequantise(dtype: str, rows: int, columns: int) -> Array:
        codes = stream.array(dtype, rows * columns).reshape(rows, columns)
        return codes * np.float32(span / np.iinfo(dtype).max) + np.float32(low)

    with np.errstate(all="ignore"):
        if kind != "CM":
            return dequantise("<u2" if kind == "CM2" else "u1", height, width)
        percentiles = dequantise("<u2", width, 4)
        codes = stream.array("u1", height * width).reshape(width, height)
        if height < 64:  # a table would be larger than the matrix
            return (_SHARES.T[codes] @ percentiles[:, :, None])[..., 0].T.astype(np.float32, "C")
        table = (percentiles @ _SHARES).astype(np.float32)
    return table.take(codes.T + 256 * np.arange(width)).copy("C")


def write_compressed(sink: Sink, matrix: Array, kind: str) -> None:
    """Write a compressed matrix. Those too short for CM's percentiles get CM2, as in Kaldi."""
    kind = "CM2" if kind == "CM" and len(matrix) <= 8 else kind
    low = float(matrix.min())
    span = float(matrix.max()) - low or 1 + abs(low)
    sink.put(kind).raw(struct.pack("<ffii", low, span, *matrix.shape))
    steps = (matrix.astype(np.float64) - low) * ((255 if kind == "CM3" else 65535) / span)
    if kind != "CM":
        sink.raw(np.rint(steps).astype("u1" if kind == "CM3" else "<u2"))
        return
    quarter = len(matrix) // 4
    percentiles = np.rint(np.sort(steps, axis=0)[[0, quarter, 3 * quarter, -1]].T)
    rising = np.arange(4)  # each must lie above the last
    percentiles = np.maximum.accumulate(percentiles - rising, axis=1).clip(max=65532) + rising
    codes = [np.interp(c, knots, _KNOTS) for c, knots in zip(steps.T, percentiles, strict=True)]
    sink.raw(percentiles.astype("<u2")).raw(np.rint(codes).astype("u1"))
