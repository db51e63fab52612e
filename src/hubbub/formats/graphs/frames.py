"""Data frames and Parquet files as tables, so that they are read by the same rules as text."""

import os
from collections.abc import Collection, Iterator
from importlib import import_module
from itertools import chain, islice
from pathlib import Path
from typing import Any, NoReturn

import numpy as np

from hubbub.base.errors import HubbubError, missing_extra
from hubbub.base.guard import protect
from hubbub.formats.delimited import SAMPLE_ROWS, Row, Table, plain
from hubbub.formats.graphs.columns import NODE, Columns

_CHUNK_CELLS = 1 << 16
_ARROW_ENDINGS = ".parquet", ".pq", ".feather", ".arrow"

_Column = tuple[str, Any]


def arrow() -> Any:
    try:
        for module in ("pyarrow.parquet", "pyarrow.feather"):
            import_module(module)
    except ImportError:
        raise missing_extra("gcn", "Arrow and Parquet") from None
    return import_module("pyarrow")


def is_frame(source: Any) -> bool:
    if isinstance(source, str | os.PathLike):
        return Path(source).suffix.lower() in _ARROW_ENDINGS
    return hasattr(source, "iloc") or hasattr(source, "__arrow_c_stream__")


def origin_of(source: Any, role: str) -> Path:
    """What messages call a table."""
    return Path(source if isinstance(source, str | os.PathLike) else f"<{role}>")


def open_table(source: Any, role: str, words: Collection[str], columns: Columns) -> Table:
    """``role`` is edges, features, labels or split."""
    if not is_frame(source):
        if not isinstance(source, str | os.PathLike):
            kind = type(source).__name__
            raise HubbubError(f"the {role} cannot be a {kind}: give a file, or a data frame")
        return Table(Path(source), words, columns.stated_header)
    origin = origin_of(source, role)
    index, own = _of_pandas(source) if hasattr(source, "iloc") else _of_arrow(source, origin)
    if not own or not len(own[0][1]):
        raise HubbubError(f"{origin} has no rows: check what was given")
    named = any(plain(name) in (*NODE, plain(columns.node) or None) for name, _ in own)
    first = _listed(own[0][1][:SAMPLE_ROWS])
    no_ids = len(own) == 1 or any(
        isinstance(v, bool) or (isinstance(v, float) and v % 1) for v in first
    )
    if not index and role != "edges" and no_ids and not named:
        index = [("", np.arange(len(own[0][1])))]
    if role == "edges" and len(index) == 1 and not index[0][0]:
        index = []
    return FrameTable(origin, index + own, columns.separators[:1] if role == "labels" else "")


class FrameTable(Table):
    """Its lines are its rows, from 1."""

    def __init__(self, origin: Path, columns: list[_Column], separator: str) -> None:
        """A list in a cell is several labels if there is a ``separator``, and else a vector."""
        self.path, self._separator = origin, separator
        self.names, self._columns = [name for name, _ in columns], [own for _, own in columns]
        self.width, self.first = len(columns), (0, self.names)
        self.guessed, self.delimiter = False, ","
        self._misfits, self._decimal_commas, self._lines = [], False, chain()
        self._rows = self._every_row()
        self.sample = list(islice(self._rows, SAMPLE_ROWS))

    def refuse(self, line: int, message: str) -> NoReturn:
        raise HubbubError(f"{self.path}{f', row {line}' if line else ''}: {message}")

    def flat_chunks(self) -> Iterator[tuple[list[int], list[str]]]:
        return ((lines, [cell for row in rows for cell in row]) for lines, rows in self.chunks())

    def restored(self, column: int, cells: list[str]) -> list[Any]:
        values = self._columns[column]
        parts = (
            _listed(values[at : at + SAMPLE_ROWS]) for at in range(0, len(values), SAMPLE_ROWS)
        )
        first = next(filter(self._text, chain.from_iterable(parts)), None)
        if isinstance(first, bool) and {"True", "False"}.issuperset(cells):
            return [cell == "True" for cell in cells]
        whole = all(cell.removeprefix("-").isdecimal() and str(int(cell)) == cell for cell in cells)
        return list(map(int, cells)) if whole and isinstance(first, int | float) else cells

    def _every_row(self) -> Iterator[Row]:
        columns, step = self._columns, _CHUNK_CELLS // self.width + 1
        for start in range(0, len(columns[0]), step):
            cells = (map(self._text, _listed(own[start : start + step])) for own in columns)
            yield from enumerate(map(list, zip(*cells, strict=True)), start + 1)

    def _text(self, value: Any) -> str:
        if isinstance(value, float):  # pandas makes whole numbers floats if one is missing
            return "" if value != value else str(int(value)) if value.is_integer() else str(value)
        if isinstance(value, list | tuple | set | np.ndarray):
            parts = [self._text(part) or "nan" for part in _listed(value)]
            return self._separator.join(parts) if self._separator else f"[{', '.join(parts)}]"
        return "" if value is None or type(value).__name__ in ("NAType", "NaTType") else str(value)


def _listed(values: Any) -> list[Any]:
    if hasattr(values, "to_pylist"):
        return values.to_pylist()
    return values.tolist() if hasattr(values, "tolist") else list(values)


def _of_pandas(frame: Any) -> tuple[list[_Column], list[_Column]]:
    """The index, unless it only counts the rows, and the columns."""
    index, series = frame.index, frame.ndim == 1
    frame = frame.to_frame("label" if frame.name is None else frame.name) if series else frame
    counts = not (series or any(index.names)) and index.tolist() == list(range(len(index)))
    levels = [(str(name or ""), index.get_level_values(at)) for at, name in enumerate(index.names)]
    own = [(str(name), column.reset_index(drop=True)) for name, column in frame.items()]
    levels = [level for level in levels if level[0] not in dict(own)]
    return [] if counts else levels, own


def _of_arrow(source: Any, origin: Path) -> tuple[list[_Column], list[_Column]]:
    """pandas stores an index after the columns, or only describes it."""
    pyarrow = arrow()
    try:
        if isinstance(source, str | os.PathLike):
            protect(origin)
            parquet = origin.suffix.lower() in _ARROW_ENDINGS[:2]
            source = (pyarrow.parquet if parquet else pyarrow.feather).read_table(origin.absolute())
        table = pyarrow.table(source)
    except (OSError, pyarrow.ArrowException) as error:
        cause = "there is no such file" if isinstance(error, FileNotFoundError) else error
        raise HubbubError(f"{origin} cannot be read ({cause}): check it, or save it anew") from None
    index, stored = [], (table.schema.pandas_metadata or {}).get("index_columns", [])
    for level in stored:
        if level in table.column_names:
            index.append(("" if level.startswith("__index_level") else level, table[level]))
        elif isinstance(level, dict) and (
            level["name"] or (level["start"], level["step"]) != (0, 1)
        ):
            values = np.arange(level["start"], level["stop"], level["step"])
            index += [(level["name"] or "", values)] if len(values) == len(table) else []
    own = zip(table.column_names, table.columns, strict=True)
    return index, [column for column in own if column[0] not in stored]
