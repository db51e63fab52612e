"""The plain values of Kaldi tables: matrices, alignments and posteriors."""

import re
from dataclasses import dataclass

import numpy as np

from hubbub.base.arrays import Array, offsets_of
from hubbub.formats.kaldi.stream import Stream

_SIZED_PAIR = np.dtype([("id_size", "u1"), ("id", "<i4"), ("size", "u1"), ("weight", "<f4")])
_FRAME = re.compile(rb"\[([^\[\]]*)\]")


@dataclass(frozen=True)
class Posterior:
    """Weighted ids for each frame: frame ``t`` owns ``offsets[t] : offsets[t + 1]``."""

    offsets: Array
    ids: Array
    weights: Array


def read_matrix(stream: Stream) -> Array:
    """A float, double or compressed matrix."""
    if not stream.binary:
        stream.expect("[")
        rows = [stream.numbers(r, np.float32) for r in stream.until(b"]").strip().splitlines()]
        if len({len(row) for row in rows}) > 1:
            raise stream.error("the rows of the matrix differ in length")
        return np.stack(rows) if rows else np.zeros((0, 0), np.float32)

    kind = stream.expect("FM", "DM", "CM", "CM2", "CM3")
    if kind in ("FM", "DM"):
        low, span, height, width = 0.0, 0.0, stream.integer(), stream.integer()
    else:
        low, span, height, width = stream.unpack("<ffii")
    if height < 0 or width < 0:
        raise stream.error(f"a matrix cannot be {height} by {width}")
    if kind in ("FM", "DM"):
        return stream.array("<f4" if kind == "FM" else "<f8", height * width).reshape(height, width)

    def dequantise(dtype: str, shape: tuple[int, int]) -> Array:
        codes = stream.array(dtype, shape[0] * shape[1]).reshape(shape)
        return codes * np.float32(span / np.iinfo(dtype).max) + np.float32(low)

    if kind != "CM":
        return dequantise("<u2" if kind == "CM2" else "u1", (height, width))
    # Each column has four percentiles, and its bytes interpolate between them.
    percentiles = dequantise("<u2", (width, 4))
    codes = stream.array("u1", height * width).reshape(width, height)
    matrix = np.empty((height, width), np.float32)
    for column in range(width):
        matrix[:, column] = np.interp(codes[column], (0, 64, 192, 255), percentiles[column])
    return matrix


def read_alignment(stream: Stream) -> Array:
    """A vector of integers: transition-ids, pdfs or words."""
    if not stream.binary:
        return stream.numbers(stream.until(b"\n"), np.int32)
    count = stream.integer()
    data = stream.take(5 * count)  # each integer follows a byte with its size
    if data.tobytes()[::5].strip(b"\4"):
        raise stream.error("this is not a vector of integers", "check which table this is")
    return np.ndarray(count, "<i4", data[1:], 0, 5).copy()


def read_posterior(stream: Stream) -> Posterior:
    if stream.binary:
        frames = [stream.array(_SIZED_PAIR, stream.integer()) for _ in range(stream.integer())]
        pairs = np.concatenate([np.zeros(0, _SIZED_PAIR), *frames])
        if (pairs["id_size"] != 4).any() or (pairs["size"] != 4).any():
            raise stream.error("this is not a posterior", "check which table this is")
        lengths, ids, weights = list(map(len, frames)), pairs["id"], pairs["weight"]
    else:
        line = stream.until(b"\n")
        frames = [stream.numbers(frame, np.float64) for frame in _FRAME.findall(line)]
        if _FRAME.sub(b"", line).strip() or any(len(frame) % 2 for frame in frames):
            raise stream.error("expected '[ id weight ... ]' for each frame")
        lengths = [len(frame) // 2 for frame in frames]
        ids, weights = np.concatenate([np.zeros(0), *frames]).reshape(-1, 2).T
    offsets = offsets_of(np.array(lengths, np.int64))
    return Posterior(offsets, ids.astype(np.int32), weights.astype(np.float32))
