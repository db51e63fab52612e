"""Writing tables that people open in spreadsheets, where text must stay text."""

import csv
import io
import re
from collections.abc import Iterable, Sequence
from pathlib import Path

from hubbub.base.files import write_text
from hubbub.formats.delimited import is_number

_FORMULA = re.compile(r"\s*(=|[-+@](?![\w.]*\Z))")  # a handle such as @ann computes nothing


def is_formula(text: str) -> bool:
    return bool(_FORMULA.match(text)) and not is_number(text)


def write_sheet(path: Path, rows: Iterable[Sequence[object]]) -> None:
    """CSV by that ending, and else TSV. What would run as a formula gets an apostrophe."""
    mark, text = "," if path.suffix.lower() == ".csv" else "\t", io.StringIO()
    cells = ([f"'{cell}" if is_formula(cell) else cell for cell in map(str, row)] for row in rows)
    csv.writer(text, delimiter=mark, lineterminator="\n").writerows(cells)
    write_text(path, text.getvalue())
