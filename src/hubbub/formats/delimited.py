"""Tables as people save them: commas, tabs, semicolons or spaces, with or without a header."""

import csv
import math
import re
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import suppress
from itertools import chain, islice
from pathlib import Path
from typing import Any, NoReturn, cast

import numpy as np

from hubbub.base.arrays import Array
from hubbub.base.errors import HubbubError
from hubbub.base.problems import complain, remark
from hubbub.base.progress import log
from hubbub.base.text import own_lines, some

Row = tuple[int, list[str]]
"""A line's number and its cells."""
_Line = tuple[int, str]

MISSING = frozenset({"#N/A", "#NA", "<NA>", "NaN", "NaT", "\\N", "#NULL!", "#VALUE!", "#REF!"})
MISSING |= {"#DIV/0!", "#NAME?", "#NUM!"}
"""How spreadsheets, pandas and databases write that a value is missing."""
MAYBE_MISSING = frozenset({"NA", "N/A", "n/a", "nan", "NULL", "null", "None"})
"""More of those, which could also be a word."""

_DELIMITERS = "\t;,| "  # where several fit, the first wins: decimal commas go with semicolons
SAMPLE_ROWS, _CHUNK_CELLS, _MOST_TITLES = 300, 1 << 13, 10
_COMMENT = re.compile(r"[#%]+(\s|$)")
_DECIMAL_COMMA = re.compile(r"[-+]?\d*,\d+([eE][-+]?\d+)?")
_WHOLLY_QUOTED = re.compile(r'"(?:[^"]|"")*+"')
_THOUSANDS = re.compile(r"[-+]?[1-9]\d{0,2},\d{3}")
_DOTTED_THOUSANDS = re.compile(r"[-+]?[1-9]\d{0,2}\.\d{3}")


def plain(name: str) -> str:
    """A column's name without case and punctuation."""
    return re.sub(r"[\W_]", "", name.casefold())


def is_missing(cell: str) -> bool:
    """Whether it says so, where a number or a date belongs."""
    return cell in MISSING or cell.casefold() in ("", "?", "na", "n/a", "nan", "null", "none")


def is_number(cell: str) -> bool:
    try:
        float(cell)
    except ValueError:
        return bool(_DECIMAL_COMMA.fullmatch(cell))
    return True


class Table:
    """A delimited text table, read once from start to end.

    The first row is a header if ``header`` says so. If that is None: when it holds one of the
    plain ``words``, or is all text; and none of its cells comes again in the rows below.
    """

    def __init__(
        self,
        path: Path,
        words: Collection[str] = (),
        header: bool | None = None,
        *,
        bare_quotes: bool = False,
    ) -> None:
        """With ``bare_quotes``, quotes between tabs or bars count only around a whole cell."""
        self.path, self._words, self._bare_quotes = path, words, bare_quotes
        lines = own_lines(path, "save it as a CSV table")
        head, stated = self._after_comments(lines)
        self.delimiter = stated or max(
            _DELIMITERS, key=lambda d: _fit(d, self._cells(head, d, False))
        )
        self._lines, self._short = chain(head, lines), False
        rows = self._cells(self._lines, self.delimiter, True)
        sample = self._after_titles(list(islice(rows, SAMPLE_ROWS)))
        if not sample:
            raise HubbubError(f"{path} has no rows: check the path")
        self.first, self._rows = sample[0], rows
        has_header = self._looks_like_header(sample) if header is None else header
        self.sample = sample[has_header:]
        self.width = _filled(self.first)
        widths = Counter(map(_filled, self.sample))
        self.names = self.first[1][: self.width] if has_header else None
        if self.names is None:
            self.width = max(self.width, widths.most_common(1)[0][0], min(max(widths), 2))
        elif set(widths) == {self.width + 1}:  # R writes no heading over its row names
            self.names, self.width = ["", *self.names], self.width + 1
        self.guessed = header is None and has_header and not self._names_a_word(self.first)
        """Whether the header could also be data."""
        self._misfits = [row for row in self.sample if len(row[1]) != self.width]
        self.sample = [self._padded(row) for row in self.sample]
        cells = [cell for _, row in self.sample for cell in row] if self.delimiter == ";" else []
        self._decimal_commas = any(map(_DECIMAL_COMMA.fullmatch, cells))

    def refuse(self, line: int, message: str) -> NoReturn:
        raise HubbubError(f"{self.path}:{line}: {message}")

    def name(self, column: int) -> str:
        return self.names[column] if self.names else str(column + 1)

    def column(self, wanted: str, flag: str) -> int:
        """The index of a column that is given by name, or by number from 1."""
        for fold in (str, plain):
            if self.names and fold(wanted) in (names := list(map(fold, self.names))):
                return names.index(fold(wanted))
        if not wanted.isdecimal() or not 1 <= int(wanted) <= self.width:
            held = some(self.names or [f"1 to {self.width}"], 12)
            self.refuse(self.first[0], f"there is no column '{wanted}', only {held}: check {flag}")
        return int(wanted) - 1

    def restored(self, column: int, cells: list[str]) -> list[Any]:
        """Ids or classes from a column, in the type that they were given in."""
        return cells

    def find(self, words: Iterable[str]) -> int | None:
        """The column named by the earliest of these plain words."""
        names = list(map(plain, self.names or ()))
        return next((names.index(word) for word in words if word in names), None)

    def number_rows(self) -> None:
        """Put a nameless column first, which counts the rows from 0."""
        self._check_sample()
        rows = enumerate(chain(self.sample, self._rows))
        self._rows = ((line, [str(number), *cells]) for number, (line, cells) in rows)
        self.sample = list(islice(self._rows, len(self.sample)))
        self.names, self.width = self.names and ["", *self.names], self.width + 1

    def chunks(self) -> Iterator[tuple[list[int], list[list[str]]]]:
        """The rows below the header, many at a time: their lines, and ``width`` cells of each."""
        self._check_sample()
        rows, width = chain(self.sample, self._rows), self.width
        while chunk := list(islice(rows, _CHUNK_CELLS // width + 1)):
            cells = [row[1] if len(row[1]) == width else self._fitted(row)[1] for row in chunk]
            yield [line for line, _ in chunk], cells

    def flat_chunks(self) -> Iterator[tuple[list[int], list[str]]]:
        """As ``chunks``, with the rows end to end. Lines of bare cells are split all at once."""
        self._check_sample()
        mark, width, rows = self.delimiter, self.width, self.sample
        while True:
            rows = list(map(self._fitted, rows))
            yield [line for line, _ in rows], [cell for _, cells in rows for cell in cells]
            while block := list(chain.from_iterable(islice(self._lines, _CHUNK_CELLS))):
                numbers, lines = cast(tuple[list[int], list[str]], (block[::2], block[1::2]))
                text = f"{mark}\n{mark}".join(lines)
                cells = text.split(mark)
                even = len(cells) + 1 == len(lines) * (width + 1)
                if not (even and cells[width :: width + 1].count("\n") + 1 == len(lines)):
                    break
                del cells[width :: width + 1]
                joined = "".join(cells)
                if '"' in joined or " " in joined or not joined.isprintable() or "" in cells:
                    break
                yield numbers, cells
            if not block:
                return
            rest = zip(numbers, lines, strict=True)  # a quoted cell may run on past the block
            rows = list(self._cells(rest, mark, True, chain(rest, self._lines)))

    def numbers(
        self,
        lines: list[int],
        rows: list[list[str]],
        columns: Sequence[int],
        cure: str,
        gaps: bool = False,
    ) -> Array:
        """The columns as float32 (rows, columns). Anything but a finite number is refused.

        With ``gaps``, a missing one is NaN.
        """
        first, end = columns[0], columns[-1] + 1
        adjacent = end - first == len(columns)
        cells = [row[first:end] if adjacent else [row[at] for at in columns] for row in rows]
        return self._numbers(lines, cells, columns, cure, gaps)

    def column_of_numbers(
        self, lines: list[int], cells: list[str], at: int, cure: str, gaps: bool = False
    ) -> Array:
        with suppress(ValueError), np.errstate(over="ignore"):
            values = np.fromiter(map(float, cells), np.float32, len(cells))
            if np.isfinite(values).all() and not self._decimal_commas:
                return values
        return self._numbers(lines, [[cell] for cell in cells], [at], cure, gaps)[:, 0]

    def _numbers(
        self,
        lines: list[int],
        cells: list[list[str]],
        columns: Sequence[int],
        cure: str,
        gaps: bool = False,
    ) -> Array:
        if self._decimal_commas:
            self._refuse_thousands(lines, cells)
        with np.errstate(over="ignore"):
            try:
                values = np.array(cells, np.float32)
            except ValueError:
                values = np.array([list(map(self._number, row)) for row in cells], np.float32)
        finite = np.isfinite(values)
        for row, at in np.argwhere(~finite).tolist() if gaps else ():
            cell = cells[row][at]
            # Between spaces, there is no telling which cell of a short row is the empty one.
            finite[row, at] = is_missing(cell) if cell else self.delimiter != " "
        if not finite.all():
            row, at = divmod(int(finite.argmin()), len(columns))
            found = f"holds '{cells[row][at]}'" if cells[row][at] else "is empty"
            self.refuse(
                lines[row],
                f"column '{self.name(columns[at])}' {found}, where a finite number belongs: {cure}",
            )
        return values

    def _refuse_thousands(self, lines: list[int], cells: list[list[str]]) -> None:
        for line, row in zip(lines, cells, strict=True):
            for cell in filter(_DOTTED_THOUSANDS.fullmatch, row):
                self.refuse(
                    line,
                    f"the table has decimal commas, so '{cell}' may be {cell.replace('.', '')}: "
                    "save it without separators of thousands",
                )

    def _number(self, cell: str) -> float:
        if _DECIMAL_COMMA.fullmatch(cell):
            ambiguous = self.delimiter != ";" and _THOUSANDS.fullmatch(cell)
            return math.nan if ambiguous else float(cell.replace(",", "."))
        return float(cell) if is_number(cell) else math.nan

    def _fitted(self, row: Row) -> Row:
        line, cells = row
        if _filled(row) > self.width:
            complain(
                f"{self.path}:{line}: this row has {_filled(row)} cells and the table has "
                f"{self.width} columns: put quotes around a cell that holds the separator"
            )
        elif len(cells) < self.width:
            self._too_short(line, len(cells))
        return self._padded(row)

    def _padded(self, row: Row) -> Row:
        return row[0], row[1][: self.width] + [""] * (self.width - len(row[1]))

    def _check_sample(self) -> None:
        """Not at once, since the caller may refuse the table for a better reason."""
        while self._misfits:
            self._fitted(self._misfits.pop(0))

    def _too_short(self, line: int, count: int) -> None:
        """Editors strip tabs from a line's end. Else any of the cells may be the lacking one."""
        told = f"{self.path}:{line}: this row has {count} of the table's {self.width} cells"
        if count > 1 and not self.delimiter.isspace():
            complain(f"{told}: write every separator, also of empty cells")
        elif not self._short:
            self._short = True
            remark(f"{told}: here and in other such rows, the last are taken to be empty")

    @staticmethod
    def _after_comments(lines: Iterator[tuple[int, str]]) -> tuple[list[tuple[int, str]], str]:
        """The first lines of the table, and the separator if Excel's ``sep=`` line states it."""
        stated = ""
        for number, line in lines:
            if match := re.fullmatch(r'"?sep=(.)"?\s*', line):
                stated = match[1]
            elif line.strip() and not _COMMENT.match(line):
                return [(number, line), *islice(lines, SAMPLE_ROWS)], stated
        return [], stated

    def _after_titles(self, sample: list[Row]) -> list[Row]:
        """The sample without any title rows above the heading, which have fewer cells than it."""
        top = sample[: _MOST_TITLES + 1]
        sizes = [sum(map(bool, cells)) for _, cells in top]
        named = [sum(plain(cell) in self._words for cell in cells if cell) for _, cells in top]
        titles = next((n for n, size in enumerate(sizes) if size > 1), 0)
        if top and not named[titles]:  # perhaps labels over groups of columns
            later = next((n for n in range(titles, len(top)) if named[n]), 0)
            titles = (
                later if named[later] > 1 and sizes[later] > max(sizes[:later], default=0) else 0
            )
        if not titles:
            return sample
        log.info("  %s: the table begins at line %d", self.path, sample[titles][0])
        return sample[titles:]

    def _names_a_word(self, row: Row) -> bool:
        return any(plain(cell) in self._words for cell in row[1] if cell)

    def _looks_like_header(self, sample: list[Row]) -> bool:
        cells = sample[0][1]
        below = set(chain.from_iterable(row for _, row in sample[1:]))
        text = [cell for cell in cells if cell and not is_number(cell)]
        if any(plain(cell) in self._words and cell not in below for cell in text):
            return True
        if not cells[0]:  # pandas writes no heading over its index
            return True
        return 1 < len(text) == sum(map(bool, cells)) and below.isdisjoint(text)

    def _cells(
        self, lines: Iterable[_Line], mark: str, strict: bool, more: Iterator[_Line] | None = None
    ) -> Iterator[Row]:
        """Rows that are not blank. Spaces around a cell count only within quotes."""
        lines = iter(lines)
        for number, line in lines:
            if '"' in line and self._bare_quotes and mark in "\t|":
                cells = [_unquoted(cell.strip()) for cell in line.split(mark)]
            elif '"' in line:
                cells = self._quoted(number, line, more or lines, mark, strict)
            elif mark == " ":
                cells = line.split()
            elif " " in line or not line.isprintable():
                cells = [cell.strip() for cell in line.split(mark)]
            else:
                cells = line.split(mark)
            if any(cells):
                yield number, cells

    def _quoted(
        self, number: int, line: str, lines: Iterator[tuple[int, str]], mark: str, strict: bool
    ) -> list[str]:
        used = [line.rstrip(" ")]

        def source() -> Iterator[str]:
            yield f"{used[0]}\n"
            for _, more in lines:  # taken only while a quoted cell is open
                used.append(more)
                yield f"{more}\n"
            raise csv.Error

        try:
            cells = next(csv.reader(source(), delimiter=mark, skipinitialspace=True))
        except csv.Error:
            if strict:
                self.refuse(number, 'a quote opens here and is not closed: double a literal "')
            return [line]
        text = "\n".join(used)
        return [c if '"{}"'.format(c.replace('"', '""')) in text else c.strip() for c in cells]


def _unquoted(cell: str) -> str:
    return cell[1:-1].replace('""', '"') if _WHOLLY_QUOTED.fullmatch(cell) else cell


def _filled(row: Row) -> int:
    """Cells up to the last that is not empty."""
    count = len(cells := row[1])
    while not cells[count - 1]:
        count -= 1
    return count


def _fit(mark: str, rows: Iterable[Row]) -> tuple[bool, bool, int]:
    """Greater for a likelier separator. Spaces are the last resort, since cells may hold them."""
    split = [len(cells) > 1 for _, cells in rows]
    most = 2 * sum(split) >= len(split) > 0
    return most and mark != " ", most and all(split[split.index(True) :]), sum(split)
