"""A table with a row for each utterance: CSV, TSV or JSON Lines.

The columns' names cover Common Voice, Hugging Face's audiofolder and NeMo.
"""

import json
import math
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

from hubbub.base.errors import HubbubError
from hubbub.base.problems import complain
from hubbub.base.text import lines, some, tokens
from hubbub.formats.audio import AUDIO_SUFFIXES
from hubbub.formats.corpora.utterance import Utterance, as_id, ids_of, locate, part_id
from hubbub.formats.delimited import Table, plain

SUFFIXES = ".csv", ".tsv", ".jsonl", ".json"

_COLUMNS = {  # the earlier name wins
    "audio": "audiofilepath filename path audio audiopath audiofile filepath file wavfilename wav",
    "text": "text sentence transcription transcript normalizedtext wrd words",
    "speaker": "speaker speakerid clientid spkid spk",
    "id": "id uttid utteranceid",
    "start": "offset start starttime begin",
    "end": "end endtime stop",
    "duration": "duration",
}
_NAMES = frozenset(" ".join(_COLUMNS.values()).split())
_HOMES = "", "clips", "wavs", "audio"
_Row = tuple[int, dict[str, Any]]


def read_manifest(path: Path, transcribed: bool) -> list[Utterance]:
    rows = list(
        _json_rows(path) if ".json" in "".join(path.suffixes).lower() else _table_rows(path)
    )
    names = list(dict.fromkeys(name for _, row in rows for name in row))
    plains = {plain(name): name for name in reversed(names)}
    columns = {
        role: next((plains[name] for name in own.split() if name in plains), "")
        for role, own in _COLUMNS.items()
    }
    if not rows:
        raise HubbubError(f"{path} lists no utterances: add a row for each")
    for role, usual in (("audio", "path"), ("text", "text"))[: 1 + transcribed]:
        if not columns[role]:
            raise HubbubError(
                f"{path} has no column for the {role}, only {some(names, 9)}: name it '{usual}'"
            )
    homes = [*(path.parent / name for name in _HOMES if (path.parent / name).is_dir()), Path()]
    found = []
    for line, row in rows:
        cells = {role: row.get(name) if name else None for role, name in columns.items()}
        if utterance := _utterance(f"{path}:{line}", cells, homes):
            found.append(utterance)
    ids = ids_of([u.audio for u in found if isinstance(u.audio, Path)])
    return [_named(u, ids[u.audio]) for u in found if isinstance(u.audio, Path)]


def names_audio(heading: list[str]) -> bool:
    return any(plain(cell) in _COLUMNS["audio"].split() for cell in heading[:9]) and any(
        plain(cell) in _COLUMNS["text"].split() for cell in heading
    )


def _named(u: Utterance, recording: str) -> Utterance:
    cut = u.start > 0 or u.end is not None
    key = u.key or (part_id(recording, u.start) if cut else recording)
    return replace(u, key=key, speaker=u.speaker or recording, recording=recording * cut)


def _utterance(where: str, cells: dict[str, Any], homes: list[Path]) -> Utterance | None:
    name = cells["audio"].get("path") if isinstance(cells["audio"], dict) else cells["audio"]
    if not isinstance(name, str) or not Path(name).name.strip(". "):
        complain(f"{where}: this row names no audio file: add its path")
        return None
    if isinstance(cells["text"], list | dict):
        complain(f"{where}: the text is a list or an object: write it as one string")
        return None
    text = {role: "" if cell is None else str(cell).strip() for role, cell in cells.items()}
    try:
        start = float(text["start"].replace(",", ".") or 0)
        end = float(text["end"].replace(",", ".")) if text["end"] else None
        if end is None and text["start"] and text["duration"]:  # alone, it is only a note
            end = start + float(text["duration"].replace(",", "."))
        if not 0 <= start <= (start if end is None else end) < math.inf:
            raise ValueError
    except ValueError:
        given = " and ".join(text[role] for role in ("start", "end", "duration") if text[role])
        complain(f"{where}: the times are {given}: give seconds, with the end after the start")
        return None
    audio = locate(name, *homes)
    if audio.suffix.lower() not in AUDIO_SUFFIXES:  # as in LJSpeech
        others = (locate(name + suffix, *homes) for suffix in (".wav", ".flac", ".mp3"))
        audio = next((other for other in others if other.name != name and other.exists()), audio)
    words = None if cells["text"] is None else tuple(tokens(text["text"]))
    return Utterance(as_id(text["id"]), audio, as_id(text["speaker"]), words, start, end, "", where)


def _json_rows(path: Path) -> Iterator[_Row]:
    numbered = list(lines(path))
    if numbered and numbered[0][1].startswith("["):
        numbered = [(numbered[0][0], "\n".join(line for _, line in numbered))]
    for number, line in numbered:
        try:
            found = json.loads(line)
        except (ValueError, RecursionError) as error:
            complain(f"{path}:{number}: this is not JSON ({error}): write an object on each line")
            continue
        for row in found if isinstance(found, list) else [found]:
            if isinstance(row, dict):
                yield number, row
            else:
                complain(f'{path}:{number}: this is no object: write {{"path": ..., "text": ...}}')


def _table_rows(path: Path) -> Iterator[_Row]:
    # Common Voice and LJSpeech quote nothing, and their sentences open quotes that never close.
    table = Table(path, _NAMES, bare_quotes=True)
    if table.guessed:
        table = Table(path, _NAMES, header=False, bare_quotes=True)
    names = table.names or ["path", "text", *map(str, range(3, table.width + 1))]
    for numbers, rows in table.chunks():
        for number, cells in zip(numbers, rows, strict=True):
            yield number, dict(zip(names, cells, strict=False))
