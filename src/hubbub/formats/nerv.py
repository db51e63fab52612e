"""NERV's parameter files: chunks of a length, a line of Lua, and a matrix. No Lua is ever run."""

import re
from collections.abc import Mapping
from pathlib import Path

import numpy as np

from hubbub.base.arrays import Array
from hubbub.base.errors import HubbubError
from hubbub.base.files import StrPath
from hubbub.base.progress import log
from hubbub.base.text import raw_lines

_HEADER_SIZE = 16
_HEADER = re.compile(rb"\s*\[(\d{13})\]\n")
_TOKEN = re.compile(rb"""\s*([{}=,\[\]]|"(?:[^"\\]|\\.)*"|'(?:[^'\\]|\\.)*'|[\w.+-]+)""")
_MATRICES = "nerv.MatrixParam", "nerv.BiasParam", "nerv.LinearTransParam"
_LONGEST_METADATA = 1023


def nerv_bytes(vectors: Mapping[str, Array], decimals: int | None = None) -> bytes:
    """The vectors as bias parameters. NERV writes 8 ``decimals``; without, float32 is exact."""
    chunks = []
    for name, vector in vectors.items():
        pattern = "%.9g " if decimals is None else f"%.{decimals}f "
        row = "".join(pattern % value for value in vector.astype(np.float32).tolist())
        body = f'{{type="nerv.BiasParam",id="{name}"}}\n1 {len(vector)}\n{row}\n'.encode()
        chunks.append(b"[%013d]\n" % (_HEADER_SIZE + len(body)) + body)
    return b"".join(chunks)


def read_nerv(path: StrPath) -> dict[str, Array]:
    """The matrices of a ``.nerv`` file, by id. Chunks of other types are named and left out."""
    # Lengths count one byte for a line's end, whatever an editor has made of it since.
    text = "".join(f"{line}\n" for _, line in raw_lines(Path(path)))
    return parse_nerv(text.encode(), str(path))


def parse_nerv(data: bytes, origin: str) -> dict[str, Array]:
    matrices, seen, at, size = {}, set(), 0, len(data.rstrip())
    while at < size:

        def error(cause: str, at: int = at) -> HubbubError:
            return HubbubError(f"{origin}, byte {at}: {cause}: write the file again")

        if not (header := _HEADER.match(data, at)):
            raise error("a chunk must begin with 13 digits in brackets")
        end = header.end() - _HEADER_SIZE + int(header[1])
        if not header.end() < end <= len(data):
            raise error(f"the chunk claims {int(header[1])} bytes, and {len(data) - at} are left")
        line, _, body = data[header.end() : end].partition(b"\n")
        fields = _metadata(line) if len(line) < _LONGEST_METADATA else {}
        if not fields.keys() >= {"type", "id"}:
            raise error("the chunk's first line is not a plain table with a type and an id")
        if (name := fields["id"]) in seen:
            raise error(f"the id '{name}' is there twice")
        seen.add(name)
        if fields["type"] not in _MATRICES:
            log.warning("%s: leaving out '%s', which is a %s", origin, name, fields["type"])
        elif (matrix := _matrix(body)) is None:
            raise error(f"'{name}' is not its rows, its columns and that many numbers")
        else:
            matrices[name] = matrix
        at = end
    if not seen:
        raise HubbubError(f"{origin} is empty: name a NERV parameter file")
    return matrices


def _metadata(line: bytes) -> dict[str, str]:
    """The strings at the top level of a table; nothing if the line is more than a literal."""
    tokens, fields, depth = _TOKEN.findall(line), {}, 0
    if _TOKEN.sub(b"", line).strip() or tokens[:1] != [b"{"]:
        return {}
    for index, token in enumerate(tokens):
        depth += (token == b"{") - (token == b"}")
        if (depth <= 0) != (index == len(tokens) - 1):
            return {}
        if depth == 1 and token[:1] in b"\"'" and tokens[index - 1] == b"=":
            fields[tokens[index - 2].decode(errors="replace")] = token[1:-1].decode(
                errors="replace"
            )
    return fields


def _matrix(body: bytes) -> Array | None:
    try:
        rows, columns, *values = body.split()
        if min(int(rows), int(columns)) < 1 or int(rows) * int(columns) != len(values):
            return None
        with np.errstate(over="ignore"):
            return np.array(values, np.float32).reshape(int(rows), -1)
    except ValueError:
        return None
