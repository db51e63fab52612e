"""Kaldi's primitives, written as binary or as text."""

import struct
from typing import Self

import numpy as np

from hubbub.base.arrays import Array


class Sink:
    def __init__(self, binary: bool) -> None:
        self.binary, self.data = binary, bytearray()

    def header(self) -> Self:
        return self.raw(b"\0B" if self.binary else b"")

    def raw(self, data: bytes | Array) -> Self:
        self.data += data if isinstance(data, bytes) else data.tobytes()
        return self

    def put(self, *values: str | int | float) -> Self:
        """Write tokens, integers and floats, by their types."""
        for value in values:
            if isinstance(value, str) or not self.binary:
                text = f"{value:.9g}" if isinstance(value, float) else str(value)
                self.raw(text.encode() + b" ")
            else:
                self.raw(struct.pack("<bf" if isinstance(value, float) else "<bi", 4, value))
        return self

    def line(self) -> Self:
        return self.raw(b"" if self.binary else b"\n")

    def integers(self, values: Array) -> Self:
        """Write a packed vector of integers, as models hold them."""
        if self.binary:
            return self.put(len(values)).raw(values.astype("<i4"))
        return self.put("[", *values.tolist(), "]").line()

    def reals(self, values: Array) -> Self:
        """Write a vector or a matrix: of doubles if it is float64, and else of floats."""
        double = values.dtype == np.float64
        values = values.astype("<f8" if double else "<f4", copy=False)
        if values.ndim == 2 and not values.size:
            values = values.reshape(0, 0)
        if self.binary:
            return self.put("FD"[double] + "VM"[values.ndim - 1], *values.shape).raw(values)
        pattern = ("%.17g " if double else "%.9g ") * values.shape[-1]
        rows = (pattern % tuple(row) for row in np.atleast_2d(values).tolist())
        body = "".join(f"\n  {row}" if values.ndim == 2 else f" {row}" for row in rows)
        return self.raw(f" [{body or ' '}]\n".encode())
