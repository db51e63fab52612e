"""Features whose cells stand for several numbers: vectors, and dates."""

import re
from contextlib import suppress
from datetime import UTC, datetime

import numpy as np

from hubbub.base.arrays import Array
from hubbub.formats.delimited import Table, is_missing

DATE_PARTS = "", "[weekday]", "[day of the year]", "[hour]"

_NUMBER = r"(?:[-+]?(?:\d++(?:\.\d*+)?|\.\d++)(?:[eE][-+]?\d+)?|nan)"
_VECTOR = re.compile(
    rf"\[\s*{_NUMBER}(?:[,\s]+{_NUMBER})*\s*\]|{_NUMBER}(?:, +{_NUMBER})+"
    rf"|-?\d+\.\d+(?:[, ]{_NUMBER})+"
    rf"|(?!\d{{1,3}}(?:,\d{{3}})+(?:\.\d+)?$){_NUMBER}(?:,{_NUMBER}){{2,}}"
)
_BETWEEN = re.compile(r"[,\s]+")
_DATE = re.compile(r"(\d{4}|\d\d?)([-/.])(\d\d?)\2(\d{4}|\d\d?)(?:[ T](\d\d?:.*))?")
_MONTHS = "jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec"
_NAMED = re.compile(
    rf"(\d\d?)?[- ]?({'|'.join(_MONTHS)})[a-z]*\.?[- ](?:(\d\d?),? )?(\d{{4}})", re.I
)
_EPOCH = datetime(2000, 1, 1, tzinfo=UTC)  # near, as float32 has few digits


def _sample(table: Table, column: int) -> list[str]:
    return [row[column] for _, row in table.sample if not is_missing(row[column])]


def _mostly(cells: list[str], pattern: re.Pattern[str]) -> list[re.Match[str]]:
    found = [match for cell in cells if (match := pattern.fullmatch(cell))]
    return found if 2 * len(found) > len(cells) else []


def vector_length(table: Table, column: int) -> int:
    """0 if the column holds no vectors."""
    found = _mostly(_sample(table, column), _VECTOR)
    return len(_parts(found[0][0])) if found else 0


def vectors(table: Table, lines: list[int], cells: list[str], column: int, length: int) -> Array:
    rows = [["nan"] * length if is_missing(cell) else _parts(cell) for cell in cells]
    for line, row in zip(lines, rows, strict=True):
        if len(row) != length:
            table.refuse(
                line,
                f"column '{table.name(column)}' has {len(row)} numbers here and {length} above: "
                "make them as many, or use --ignore",
            )
    each, flat = np.repeat(lines, length).tolist(), [part for row in rows for part in row]
    return table.column_of_numbers(each, flat, column, "mend it", gaps=True).reshape(-1, length)


def _parts(cell: str) -> list[str]:
    return _BETWEEN.split(cell.strip("[] \n"))


def holds_dates(table: Table, column: int) -> bool:
    """A year has four digits, so that a version such as 1.2.3 is no date."""
    found = _mostly(list(map(_in_digits, _sample(table, column))), _DATE)
    return bool(found) and all(4 in (len(match[1]), len(match[4])) for match in found)


def dates(table: Table, lines: list[int], cells: list[str], column: int) -> Array | None:
    """The ``DATE_PARTS`` of a whole column, or None if its days and months could be swapped."""
    distinct = [cell for cell in dict.fromkeys(cells) if not is_missing(cell)]
    readings = [[_date(cell, day_first) for cell in distinct] for day_first in (True, False)]
    best = min(readings, key=lambda reading: reading.count(None))
    if None in best:
        wrong = distinct[best.index(None)]
        table.refuse(
            lines[cells.index(wrong)],
            f"column '{table.name(column)}' holds '{wrong}', where a date belongs: write it as "
            "2024-12-31, or name the column with --categorical or --ignore",
        )
    if None not in readings[0] + readings[1] and readings[0] != readings[1]:
        return None
    parts = dict(zip(distinct, best, strict=True))
    return np.array([parts.get(cell, len(DATE_PARTS) * [np.nan]) for cell in cells], np.float32)


def _in_digits(cell: str) -> str:
    """A date with its month in English as 2024-12-31, and anything else as it is."""
    if not (match := _NAMED.match(cell)) or not (day := match[1] or match[3]):
        return cell
    return f"{match[4]}-{_MONTHS.index(match[2].lower()) + 1}-{day}{cell[match.end() :]}"


def _date(cell: str, day_first: bool) -> tuple[float, ...] | None:
    if not (match := _DATE.fullmatch(_in_digits(cell))):
        return None
    year, mark, month, day, time = match.groups()
    if len(year) < 4:
        year, month, day = (day, month, year) if day_first or mark == "." else (day, year, month)
    clock = re.sub(r"^(\d):", r"0\1:", time or "00:00").replace(" UTC", "Z")
    with suppress(ValueError):
        if clock[-2:].upper() in ("AM", "PM"):
            hour, rest = clock[:-2].strip().split(":", 1)
            clock = f"{int(hour) % 12 + 12 * (clock[-2] in 'pP'):02}:{rest}"
        own = datetime.fromisoformat(f"{year}-{month:0>2}-{day:0>2}T{clock}")
        days = (own.replace(tzinfo=own.tzinfo or UTC) - _EPOCH).total_seconds() / 86400
        return days, own.weekday(), own.timetuple().tm_yday, own.hour + own.minute / 60
    return None
