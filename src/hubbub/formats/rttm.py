"""Who spoke when (RTTM), and which stretches count (UEM)."""

import math
import re
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import NamedTuple

from hubbub.base.errors import HubbubError
from hubbub.base.problems import remark
from hubbub.base.text import composed, note_stray_quotes, own_lines, some
from hubbub.formats.delimited import MAYBE_MISSING, MISSING, is_number

Region = tuple[float, float]

LONGEST_SECONDS = 1e7

_OTHER_TYPES = {
    "SEGMENT", "NOSCORE", "NO_RT_METADATA", "LEXEME", "NON-LEX", "NON-SPEECH", "FILLER", "EDIT",
    "IP", "SU", "CB", "A/P", "SPKR-INFO",
}  # fmt: skip
_EMPTY = MISSING | MAYBE_MISSING | {"-", "<na>"}
_EXAMPLE = "SPEAKER recording 1 start duration <NA> <NA> name <NA> <NA>"
# Some programs write names with spaces. The <NA> fields around them still say where they end.
_SPACED = re.compile(r"\S+ (.+) \S+ (\S+) (\S+) <NA> <NA> (.+?) (?:<NA>|[01]?\.\d+|(\d+)) <NA>")


class Turn(NamedTuple):
    start: float
    end: float
    speaker: str


def files_of(path: Path, suffix: str) -> list[Path]:
    """The file itself, or those of a folder and its subfolders."""
    if not path.is_dir():
        return [path]
    found = (file for file in path.rglob("*") if file.suffix.lower() == suffix)
    return sorted(file for file in found if file.is_file() and not file.name.startswith("."))


def read_rttm(path: Path) -> dict[str, list[Turn]]:
    """Each recording's turns, from a file or a folder of them."""
    turns: dict[str, list[Turn]] = {}
    doubts: dict[tuple[str, str], set[str | None]] = {}
    for where, fields in _records(path, ".rttm"):
        if (kind := fields[0].upper()) in _OTHER_TYPES:
            continue
        if (match := _SPACED.fullmatch(" ".join(fields))) and kind == "SPEAKER":
            recording, first, length, speaker, number = match.groups()
            doubts.setdefault((recording, speaker), set()).add(number)
            if len(doubts[recording, speaker] - {None}) > 1:
                raise HubbubError(
                    f"{where}: is the speaker '{speaker} {number}', or is {number} a confidence? "
                    f"Write names without spaces, as in '{_EXAMPLE}'"
                )
        elif kind == "SPEAKER" and 8 <= len(fields) <= 10:
            recording, first, length, speaker = fields[1], fields[3], fields[4], fields[7]
        else:
            raise HubbubError(f"{where}: this is not a line of RTTM: write '{_EXAMPLE}'")
        if not match and not all(f in _EMPTY or is_number(f) for f in fields[8:]):
            raise HubbubError(f"{where}: '{' '.join(fields[7:])}' has a space: write '{_EXAMPLE}'")
        if not match and fields[5:7] != ["<NA>"] * 2 and any(map(is_number, fields[5:7])):
            raise HubbubError(f"{where}: this line has a number too many: write '{_EXAMPLE}'")
        if speaker == "<NA>":
            raise HubbubError(f"{where}: the eighth field names no speaker: write '{_EXAMPLE}'")
        start = _seconds(first, "start", where)
        end = round(start + _seconds(length, "duration", where), 9)
        turns.setdefault(recording, []).append(Turn(start, end, speaker))
    _note_odd_names(path, [*turns, *(turn.speaker for own in turns.values() for turn in own)])
    return turns


def _note_odd_names(path: Path, names: list[str]) -> None:
    note_stray_quotes(path, names)
    if spaced := [f"'{name}'" for name in dict.fromkeys(names) if " " in name]:
        remark(f"{path}: several fields are taken for one name: {some(spaced)}")


def read_uem(path: Path) -> dict[str, list[Region]]:
    """Each recording's regions, in order and apart."""
    regions: dict[str, list[Region]] = {}
    for where, fields in _records(path, ".uem"):
        if len(fields) < 4 or fields[0] == "SPEAKER":
            raise HubbubError(f"{where}: this is not a line of UEM: write 'recording 1 start end'")
        start, end = _seconds(fields[-2], "start", where), _seconds(fields[-1], "end", where)
        if end < start:
            raise HubbubError(
                f"{where}: the end is before the start: write 'recording 1 start end'"
            )
        regions.setdefault(" ".join(fields[:-3]), []).append((start, end))
    _note_odd_names(path, list(regions))
    return {recording: merged(found) for recording, found in regions.items()}


def rttm_text(turns: Mapping[str, Iterable[Turn]]) -> str:
    return "".join(
        f"SPEAKER {field(recording)} 1 {start:.3f} {end - start:.3f} <NA> <NA> {field(speaker)} "
        "<NA> <NA>\n"
        for recording, found in turns.items()
        for start, end, speaker in sorted(found)
    )


def field(name: str) -> str:
    return "_".join(name.split())


def merged(regions: Iterable[Region], *, touching: bool = True) -> list[Region]:
    """The regions in order, with those that overlap joined."""
    joined: list[Region] = []
    for start, end in sorted(regions):
        if joined and (start < joined[-1][1] or (touching and start == joined[-1][1])):
            joined[-1] = joined[-1][0], max(joined[-1][1], end)
        elif end > start:
            joined.append((start, end))
    return joined


def _records(path: Path, suffix: str) -> Iterator[tuple[str, list[str]]]:
    if not (files := files_of(path, suffix)):
        raise HubbubError(f"{path} holds no {suffix} file: check the path")
    for file in files:
        for number, line in own_lines(file, f"convert it to {suffix[1:].upper()}"):
            if (line := line.strip()) and not line.startswith((";", "#")):
                yield f"{file}:{number}", composed(line).split()


def _seconds(text: str, what: str, where: str) -> float:
    try:
        value = float(text.replace(",", "."))
    except ValueError:
        value = math.nan
    if not 0 <= value <= LONGEST_SECONDS:
        raise HubbubError(
            f"{where}: the {what} is '{text}': write seconds, from 0 to {LONGEST_SECONDS:,.0f}"
        )
    return value
