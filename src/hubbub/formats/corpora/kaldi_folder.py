"""Kaldi's data directories, and their ``id value`` files."""

import math
from collections.abc import Iterator
from pathlib import Path

from hubbub.base.errors import HubbubError
from hubbub.base.problems import complain, remark
from hubbub.base.text import composed, lines, some, tokens
from hubbub.formats.audio import Audio
from hubbub.formats.corpora.utterance import Utterance, locate
from hubbub.formats.pipes import Command

FILES = "wav.scp text segments utt2spk spk2utt utt2dur reco2dur spk2gender rttm uem stm glm"

_Span = tuple[str, float, float | None, str, int | None]
"""A recording's id, the times, the line that says so, and a channel."""


def read_kaldi_folder(folder: Path, transcribed: bool) -> list[Utterance]:
    """The utterances of a Kaldi data directory, sorted by id."""
    if transcribed and not (folder / "text").is_file():
        raise HubbubError(f"{folder} has no file 'text': add one with 'id words' lines")
    recordings = {key: (audio, where) for where, key, audio in _recordings(folder / "wav.scp")}
    spans: dict[str, _Span]
    if cut := (folder / "segments").is_file():
        spans = dict(_segments(folder / "segments"))
    else:
        spans = {key: (key, 0.0, None, where, None) for key, (_, where) in recordings.items()}
    if not spans:
        raise HubbubError(f"{folder} lists no utterances: add 'id path' lines to wav.scp")
    texts = {
        key: (n, rest) for n, key, rest in (keyed_lines(folder / "text") if transcribed else ())
    }
    speakers = dict(_speakers(folder / "utt2spk")) if (folder / "utt2spk").is_file() else {}

    utterances = []
    for key in sorted(spans.keys() | texts.keys()):
        recording, start, end, where, channel = spans.get(key, ("", 0.0, None, "", None))
        audio, words = recordings.get(recording, (None,))[0], None
        if key in texts:
            words = tuple(tokens(texts[key][1]))
            where = ", ".join(filter(None, (where, f"{folder / 'text'}:{texts[key][0]}")))
        speaker = speakers.get(key, recording or key)
        utterances.append(
            Utterance(key, audio, speaker, words, start, end, recording * cut, where, channel)
        )
    if strays := sorted(speakers.keys() - spans.keys() - texts.keys()):
        remark(f"{folder / 'utt2spk'} lists {some(strays)}, of which there is no audio")
    if cut and (unused := sorted(recordings.keys() - {span[0] for span in spans.values()})):
        remark(f"{folder / 'segments'} has no part of {some(unused)}, so that audio is not used")
    return utterances


def read_transcripts(path: Path) -> dict[str, tuple[str, ...]]:
    """``id word word ...`` lines. An id alone is an empty transcript."""
    return {key: tuple(tokens(rest)) for _, key, rest in keyed_lines(path)}


def keyed_lines(path: Path) -> Iterator[tuple[int, str, str]]:
    seen: dict[str, int] = {}
    for number, line in lines(path):
        first, *rest = line.split(maxsplit=1)
        if seen.setdefault(key := composed(first), number) == number:
            yield number, key, "".join(rest)
        else:
            complain(
                f"{path}:{number}: the id '{key}' is on line {seen[key]} too: keep one of them"
            )


def read_recordings(scp: Path, *, ids: bool = True) -> Iterator[tuple[str, Audio]]:
    """The ids and audio of a ``wav.scp``. Without ``ids``, a line may be a path alone."""
    return ((key, audio) for _, key, audio in _recordings(scp, ids))


def _recordings(scp: Path, ids: bool = True) -> Iterator[tuple[str, str, Audio]]:
    for number, key, name in keyed_lines(scp):
        where = f"{scp}:{number}"
        if not name and not ids:
            key, name = key.removesuffix(Path(key).suffix), key
        if not name:
            complain(f"{where}: '{key}' has no path: write 'id path'")
        elif name.endswith("|"):
            yield where, key, Command.from_data(name, f"{where}: '{key}'")
        else:
            yield where, key, locate(name, scp.parent, Path())


def _speakers(path: Path) -> Iterator[tuple[str, str]]:
    for number, key, speaker in keyed_lines(path):
        if speaker:
            yield key, " ".join(tokens(speaker))
        else:
            complain(f"{path}:{number}: '{key}' has no speaker: write 'id speaker'")


def _channel(field: str) -> int:
    if not field.isdecimal():
        raise ValueError
    return int(field)


def _segments(path: Path) -> Iterator[tuple[str, _Span]]:
    for number, key, rest in keyed_lines(path):
        where = f"{path}:{number}"
        try:
            recording, first, last, *more = tokens(rest)
            start, end = float(first), float(last)
            channel = _channel(" ".join(more)) if more else None
        except ValueError:
            complain(
                f"{where}: found '{rest}': write 'id recording start end [channel]', in seconds"
            )
            continue
        if 0 <= start < math.inf and (end == -1 or start <= end < math.inf):
            yield key, (recording, start, None if end == -1 else end, where, channel)
        else:
            complain(
                f"{where}: '{key}' runs from {first} to {last}: the start must be 0 or more, and "
                "the end later, or -1 for the end of the recording"
            )
