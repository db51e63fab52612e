"""A table with a row for each utterance: CSV, TSV or JSON Lines.

The columns' names cover Common Voice, Hugging Face's audiofolder, NeMo and SpeechBrain.
"""

import json
import math
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from difflib import SequenceMatcher
from pathlib import Path
from typing import Any

from hubbub.base.errors import HubbubError, UtteranceError
from hubbub.base.files import write_text
from hubbub.base.problems import complain, remark, tolerated
from hubbub.base.text import lines, note_stray_quotes, some, tokens
from hubbub.formats.audio import AUDIO_SUFFIXES, Header, header_of
from hubbub.formats.corpora.utterance import Utterance, as_id, ids_of, locate, part_id
from hubbub.formats.delimited import MAYBE_MISSING, MISSING, Table, plain

SUFFIXES = ".csv", ".tsv", ".jsonl", ".json"

_TIMES = {
    "start": "offset start starttime begin",
    "end": "end endtime stop",
    "duration": "duration",
}
_UNITS = dict.fromkeys(("", "s", "sec", "secs", "seconds"), 1) | {"ms": 1000, "milliseconds": 1000}
_UNITS |= {"sample": 0, "samples": 0}  # to a second; 0 stands for the audio's own rate
_COLUMNS = {  # the earlier name wins
    "audio": "audiofilepath filename path audio audiopath audiofile filepath file wavfilename wav",
    "text": "text sentence transcription transcript normalizedtext wrd words",
    "text file": "textfilepath",
    "speaker": "speaker speakerid clientid spkid spk",
    "id": "id uttid utteranceid",
    "channel": "channel",
} | {
    role: " ".join(n + unit for unit in _UNITS for n in own.split()) for role, own in _TIMES.items()
}
_PER_SECOND = {n + u: _UNITS[u] for u in _UNITS for own in _TIMES.values() for n in own.split()}
_NAMES = frozenset(" ".join(_COLUMNS.values()).split())
_HOMES = "", "clips", "wavs", "audio"
_ROUNDED = 1.0  # seconds by which a whole file's stated duration may fall short
_Row = tuple[int, dict[str, Any]]


def read_manifest(path: Path, transcribed: bool) -> list[Utterance]:
    json_ = ".json" in "".join(path.suffixes).lower()
    if not (rows := list(_json_rows(path) if json_ else _table_rows(path))):
        raise HubbubError(f"{path} lists no utterances: add a row for each")
    names = list(dict.fromkeys(name for _, row in rows for name in row))
    plains = {plain(name): name for name in reversed(names)}
    columns = {
        role: name
        for role, own in _COLUMNS.items()
        if (name := next((plains[name] for name in own.split() if name in plains), ""))
    }
    for role, usual in (("audio", "path"), ("text", "text"))[: 1 + transcribed]:
        if role not in columns and f"{role} file" not in columns:
            raise HubbubError(
                f"{path} has no column for the {role}, only {some(names, 9)}: name it '{usual}'"
            )
    if any(not _is_channel(row.get(columns.get("channel", ""))) for _, row in rows):
        columns.pop("channel", None)  # such as a broadcaster's name
    if unused := [name for name in names if name and name not in columns.values()]:
        remark(f"{path}: columns that are not used: {some(unused, 12)}")
    reader, found = _Reader(path, columns, rows), []
    for line, row in rows:
        with tolerated():
            found.append(reader.utterance(f"{path}:{line}", row))
    if reader.shortened:
        remark(f"{path}: {some(reader.shortened)} last longer than their durations, and are cut")
    if doubtful := [u for u in found if u.words and " ".join(u.words) in MAYBE_MISSING]:
        remark(
            f"{some([u.where for u in doubtful])}: '{doubtful[0].words[0]}' is taken for a word "  # type: ignore[index]
            "that is said: if the text is missing, leave the cell empty"
        )
    note_stray_quotes(path, (name for u in found for name in (u.key, u.speaker)))
    ids = ids_of([u.audio for u in found if isinstance(u.audio, Path)])
    channels = Counter(audio for audio, _ in {(u.audio, u.channel) for u in found})
    return [
        _named(u, ids[u.audio], channels[u.audio] > 1) for u in found if isinstance(u.audio, Path)
    ]


def names_audio(heading: list[str]) -> bool:
    return any(plain(cell) in _COLUMNS["audio"].split() for cell in heading[:9]) and any(
        plain(cell) in _COLUMNS["text"].split() for cell in heading
    )


def _is_channel(cell: Any) -> bool:
    return (_text(cell, True) or "0").removesuffix(".0").isdecimal()


def _named(u: Utterance, recording: str, by_channel: bool) -> Utterance:
    cut, own = u.start > 0 or u.end is not None, [str(u.channel)] * by_channel
    key = u.key or (part_id(recording, u.start, *own) if cut else "-".join([recording, *own]))
    speaker = u.speaker or "-".join([recording, *own])
    return replace(u, key=key, speaker=speaker, recording=recording * (cut or bool(own)))


class _Reader:
    def __init__(self, path: Path, columns: dict[str, str], rows: list[_Row]) -> None:
        self._columns, self._uses = columns, Counter(str(r.get(columns["audio"])) for _, r in rows)
        self.shortened: list[str] = []
        self._homes = [*(path.parent / n for n in _HOMES if (path.parent / n).is_dir()), Path()]

    def utterance(self, where: str, row: dict[str, Any]) -> Utterance:
        cells = {role: row.get(self._columns.get(role)) for role in _COLUMNS}  # type: ignore[arg-type]
        name = cells["audio"].get("path") if isinstance(cells["audio"], dict) else cells["audio"]
        if not isinstance(name, str) or not Path(name).name.strip(". ") or name in MISSING:
            raise HubbubError(f"{where}: this row names no audio file: add its path")
        if isinstance(cells["text"], list | dict):
            raise HubbubError(f"{where}: the text is a list or an object: write it as one string")
        text = {role: _text(cell, role not in ("text", "id")) for role, cell in cells.items()}
        audio = locate(name, *self._homes)
        if audio.suffix.lower() not in AUDIO_SUFFIXES:  # as in LJSpeech
            others = (locate(name + suffix, *self._homes) for suffix in (".wav", ".flac", ".mp3"))
            audio = next(
                (other for other in others if other.name != name and other.exists()), audio
            )
        if text["text"] is None and text["text file"]:
            text["text"] = " ".join(
                own for _, own in lines(locate(text["text file"], *self._homes))
            )
        if text["end"] and text["start"] is None and cells["start"] is not None:
            raise HubbubError(f"{where}: the start is '{cells['start']}': give it in seconds")
        channel = (text["channel"] or "").removesuffix(".0")
        try:
            start, end = self._times(text, audio, self._uses[str(cells["audio"])] > 1)
        except ValueError:
            given = " and ".join(filter(None, map(text.get, _TIMES)))
            raise HubbubError(
                f"{where}: the times are {given}: give seconds, with the end after the start"
            ) from None
        words = None if text["text"] is None else tuple(tokens(text["text"]))
        key, speaker = as_id(text["id"] or ""), as_id(text["speaker"] or "")
        return Utterance(
            key, audio, speaker, words, start, end, "", where, int(channel) if channel else None
        )

    def _times(
        self, text: dict[str, str | None], audio: Path, shared: bool
    ) -> tuple[float, float | None]:
        def seconds(role: str) -> float | None:
            if not (cell := text[role]):
                return None
            units = _PER_SECOND[plain(self._columns[role])] or _header(audio).rate
            return float(cell.replace(",", ".")) / units

        start, end, duration = seconds("start"), seconds("end"), None
        try:
            duration = seconds("duration")
        except ValueError:
            if start is not None and end is None:  # else it is only a note
                raise
        # SpeechBrain counts samples from start to stop, and seconds in the duration.
        if end and duration and (ratio := (end - (start or 0)) / duration) > 100:
            if not math.isclose(ratio, rate := _header(audio).rate, rel_tol=0.05):
                raise ValueError
            start, end = (start or 0) / rate, end / rate
        if end is None and duration is not None:
            part = start is not None or shared or duration < _header(audio).seconds - _ROUNDED
            end = (start or 0) + duration if part and (duration or start is not None) else None
            if end and start is None and not shared:
                self.shortened.append(audio.name)
        if not 0 <= (start := start or 0.0) <= (start if end is None else end) < math.inf:
            raise ValueError
        return start, end


def _text(cell: Any, no_word: bool) -> str | None:
    """None for a missing value. Some spellings of that could be words."""
    text = str(cell).strip()
    missing = cell is None or cell != cell or text in MISSING or (no_word and text in MAYBE_MISSING)
    return None if missing else text


def _header(audio: Path) -> Header:
    """Audio that cannot be read is reported when it is wanted."""
    with suppress(UtteranceError):
        return header_of(audio) or Header(16000, 0)
    return Header(16000, 0)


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
    names = table.names or _usual_names(table)
    if twice := [name for name, count in Counter(names).items() if name and count > 1]:
        table.refuse(table.first[0], f"two columns are named '{twice[0]}': rename one")
    for numbers, rows in table.chunks():
        for number, cells in zip(numbers, rows, strict=True):
            yield number, dict(zip(names, cells, strict=False))


def _usual_names(table: Table) -> list[str]:
    """Without a heading: the audio and the text. LJSpeech then has the text again, written out."""
    if table.width <= 2:
        return ["path", "text"]
    line = next(line for line, cells in table.sample if cells[2])
    alike = [SequenceMatcher(None, row[1][:200], row[2][:200]).ratio() for _, row in table.sample]
    if table.width > 3 or table.delimiter != "|" or sum(alike) < 0.45 * len(alike):
        table.refuse(
            line,
            f"this row has {table.width} cells, and no heading says which is the text: add one, "
            "such as path,speaker,text, or put quotes around a text that holds the separator",
        )
    return ["path", "", "text"]


def write_manifest(path: Path, parts: list[Utterance]) -> None:
    """Of a run's utterances, without the prefixes that it gives their ids and speakers."""

    def line(part: Utterance) -> str:
        audio = str(part.audio.resolve() if isinstance(part.audio, Path) else part.audio)
        row: dict[str, object] = {"id": part.key.partition("/")[2], "audio": audio}
        row |= {"start": part.start, "end": part.end, "text": " ".join(part.words or ())}
        row |= {"speaker": part.speaker.partition("/")[2]}
        row |= {} if part.channel is None else {"channel": part.channel}
        return json.dumps(row, ensure_ascii=False) + "\n"

    write_text(path, "".join(map(line, parts)))
