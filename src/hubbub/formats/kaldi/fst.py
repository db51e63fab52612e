"""OpenFst's binary files with tropical weights: vector and const FSTs in, const FSTs out."""

import struct
from pathlib import Path
from typing import NamedTuple

import numpy as np

from hubbub.base.arrays import Array, offsets_of
from hubbub.base.files import atomic_file
from hubbub.formats.automata import Fst
from hubbub.formats.kaldi.places import open_stream
from hubbub.formats.kaldi.stream import Stream

MAGIC = 2125659606
_ARC = np.dtype([("label", "<i4"), ("word", "<i4"), ("cost", "<f4"), ("target", "<i4")])
_CONST_STATE = np.dtype(
    [("final", "<f4"), ("first", "<u4"), ("arcs", "<u4"), ("no_label", "<u4"), ("no_word", "<u4")]
)
_HAS_SYMBOLS, _IS_ALIGNED, _EXPANDED, _MUTABLE = 3, 4, 1, 2


class FstHeader(NamedTuple):
    container: str
    arc_type: str
    start: int
    states: int
    arcs: int


def read_header(stream: Stream) -> FstHeader:
    magic, size = stream.unpack("<ii")
    if magic != MAGIC:
        raise stream.error("this is not an OpenFst file", "check the path")
    container = str(stream.take(size), errors="replace")
    arc_type = str(stream.take(*stream.unpack("<i")), errors="replace")
    _, flags, _, start, states, arcs = stream.unpack("<iiQqqq")
    if flags & (_HAS_SYMBOLS | _IS_ALIGNED):
        raise stream.error("the FST has symbol tables or padding", "write it without them")
    if not -1 <= start < states < 2**31:
        raise stream.error(f"an FST of {states} states cannot start at state {start}")
    return FstHeader(container, arc_type, start, states, arcs)


def header_bytes(container: str, arc_type: str, start: int, states: int, arcs: int) -> bytes:
    names = b"".join(struct.pack("<i", len(name)) + name.encode() for name in (container, arc_type))
    properties = _EXPANDED | _MUTABLE * (container == "vector")
    fields = struct.pack("<iiQqqq", 2, 0, properties, start, states, arcs)
    return struct.pack("<i", MAGIC) + names + fields


def read_fst(path: Path) -> Fst:
    with open_stream(path) as stream:
        header = read_header(stream)
        if header.arc_type != "standard" or header.container not in ("const", "vector"):
            raise stream.error(
                f"this is a {header.container} FST of {header.arc_type} arcs",
                "convert it to a vector or const FST of standard arcs",
            )
        read = _read_const if header.container == "const" else _read_vector
        final, degrees, arcs = read(stream, header)
        if degrees.sum() != len(arcs) or (arcs["target"].astype("u4") >= header.states).any():
            raise stream.error("the arcs do not fit the states")
    source = np.repeat(np.arange(header.states, dtype=np.int32), degrees)
    target, label, word, cost = (arcs[name].copy() for name in ("target", "label", "word", "cost"))
    return Fst(source, target, label, word, cost, final, header.start)


def _read_const(stream: Stream, header: FstHeader) -> tuple[Array, Array, Array]:
    states = stream.array(_CONST_STATE, header.states)
    return states["final"].copy(), states["arcs"], stream.array(_ARC, header.arcs)


def _read_vector(stream: Stream, header: FstHeader) -> tuple[Array, Array, Array]:
    finals, degrees, arcs = [], [], bytearray()
    for _ in range(header.states):
        final, degree = stream.unpack("<fq")
        arcs += stream.take(degree * _ARC.itemsize)
        finals.append(final)
        degrees.append(degree)
    return np.array(finals, np.float32), np.array(degrees, np.int64), np.frombuffer(arcs, _ARC)


def write_fst(path: Path, fst: Fst) -> None:
    def per_state(sources: Array) -> Array:
        return np.bincount(sources, minlength=fst.states)

    order = np.argsort(fst.source, kind="stable")
    arcs = np.empty(len(order), _ARC)
    for name in ("label", "word", "cost", "target"):
        arcs[name] = getattr(fst, name)[order]
    states = np.empty(fst.states, _CONST_STATE)
    states["final"], states["arcs"] = fst.final, per_state(fst.source)
    states["first"] = offsets_of(states["arcs"])[:-1]
    states["no_label"] = per_state(fst.source[fst.label == 0])
    states["no_word"] = per_state(fst.source[fst.word == 0])
    with atomic_file(path) as file:
        file.write(header_bytes("const", "standard", fst.start, fst.states, len(arcs)))
        file.write(states.data)
        file.write(arcs.data)
