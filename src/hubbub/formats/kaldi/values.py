"""The plain values of Kaldi tables: matrices, alignments and posteriors."""

import re
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import numpy as np

from hubbub.base.arrays import Array, offsets_of
from hubbub.base.errors import HubbubError
from hubbub.formats.kaldi import compression
from hubbub.formats.kaldi.sink import Sink
from hubbub.formats.kaldi.stream import Stream

_SIZED_INTEGER = np.dtype([("size", "u1"), ("value", "<i4")])
_SIZED_PAIR = np.dtype([("id_size", "u1"), ("id", "<i4"), ("size", "u1"), ("weight", "<f4")])
_FRAME = re.compile(rb"\[([^\[\]]*)\]")


@dataclass(frozen=True)
class Posterior:
    """Weighted ids for each frame: frame ``t`` owns ``offsets[t] : offsets[t + 1]``."""

    offsets: Array
    ids: Array
    weights: Array


def read_matrix(stream: Stream, text_type: str = "f4") -> Array:
    """A float, double or compressed matrix."""
    if not stream.binary:
        stream.expect("[")
        lines = filter(bytes.strip, stream.until(b"]").splitlines())
        rows = [stream.numbers(line, text_type) for line in lines]
        if len({len(row) for row in rows}) > 1:
            raise stream.error("the rows of the matrix differ in length")
        return np.stack(rows) if rows else np.zeros((0, 0), np.float32)

    if (kind := stream.expect("FM", "DM", *compression.KINDS)) in compression.KINDS:
        return compression.read_compressed(stream, kind)
    height, width = stream.integer(), stream.integer()
    stream.check_shape(height, width)
    values = stream.array("<f4" if kind == "FM" else "<f8", height * width)
    return values.reshape((height, width) if len(values) else (0, 0))


def write_matrix(sink: Sink, matrix: Any, compressed: str = "") -> None:
    matrix = _checked(matrix, 2, "fiu", "a matrix")
    if compressed and sink.binary and matrix.size:
        if not np.isfinite(matrix).all():
            raise HubbubError("a matrix with NaN or infinity cannot be compressed: write it plain")
        compression.write_compressed(sink.header(), matrix, compressed)
    else:
        sink.header().reals(matrix)


def read_vector(stream: Stream) -> Array:
    return stream.reals()


def write_vector(sink: Sink, vector: Any) -> None:
    sink.header().reals(_checked(vector, 1, "fiu", "a vector"))


def read_alignment(stream: Stream) -> Array:
    """A vector of integers: transition-ids, pdfs or words."""
    if not stream.binary:
        return stream.numbers(stream.line(), np.int32)
    count = stream.integer()
    data = stream.take(5 * count)  # each integer follows a byte with its size
    if data.tobytes()[::5].strip(b"\4"):
        raise stream.error("this is not a vector of integers", "check which table this is")
    return np.frombuffer(data, _SIZED_INTEGER)["value"].copy()


def write_alignment(sink: Sink, values: Any) -> None:
    values = _checked(values, 1, "iu", "a vector of integers")
    if sink.binary:
        sized = np.empty(len(values), _SIZED_INTEGER)
        sized["size"], sized["value"] = 4, values
        sink.header().put(len(values)).raw(sized)
    else:
        sink.put(*values.tolist()).line()


def read_posterior(stream: Stream) -> Posterior:
    if stream.binary:
        stream.check_shape(count := stream.integer(), 0)
        frames = [stream.array(_SIZED_PAIR, stream.integer()) for _ in range(count)]
        pairs = np.frombuffer(b"".join(frame.data for frame in frames), _SIZED_PAIR)
        if (pairs["id_size"] != 4).any() or (pairs["size"] != 4).any():
            raise stream.error("this is not a posterior", "check which table this is")
        lengths, ids, weights = list(map(len, frames)), pairs["id"], pairs["weight"]
    else:
        line = stream.line()
        frames = [stream.numbers(frame, np.float64) for frame in _FRAME.findall(line)]
        if _FRAME.sub(b"", line).strip() or any(len(frame) % 2 for frame in frames):
            raise stream.error("expected '[ id weight ... ]' for each frame")
        lengths = [len(frame) // 2 for frame in frames]
        ids, weights = np.concatenate([np.zeros(0), *frames]).reshape(-1, 2).T
        if not ((ids == np.rint(ids)) & (np.abs(ids) < 2**31)).all():
            raise stream.error("an id of the posterior is not an integer")
    offsets = offsets_of(np.array(lengths, np.int64))
    with np.errstate(over="ignore"):
        return Posterior(offsets, ids.astype(np.int32), weights.astype(np.float32))


def write_posterior(sink: Sink, posterior: Posterior) -> None:
    pairs = np.empty(len(posterior.ids), _SIZED_PAIR)
    pairs["id_size"] = pairs["size"] = 4
    pairs["id"], pairs["weight"] = posterior.ids, posterior.weights
    frames = pairwise(posterior.offsets.tolist())
    if sink.binary:
        data, size = pairs.tobytes(), _SIZED_PAIR.itemsize
        parts = (
            b"\4" + (b - a).to_bytes(4, "little") + data[a * size : b * size] for a, b in frames
        )
        sink.header().put(len(posterior.offsets) - 1).raw(b"".join(parts))
    else:
        texts = [f"{number} {weight:.9g} " for _, number, _, weight in pairs.tolist()]
        sink.raw("".join(f"[ {''.join(texts[a:b])}] " for a, b in frames).encode()).line()


def _checked(values: Any, axes: int, kinds: str, what: str) -> Array:
    values = np.asarray(values)
    if values.ndim != axes or (values.size and values.dtype.kind not in kinds):
        raise HubbubError(f"an array of {values.dtype} and shape {values.shape} is not {what}")
    return values
