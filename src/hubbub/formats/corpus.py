"""Corpora: Kaldi data directories, and the audio files and folders that are transcribed."""

import math
import unicodedata
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

from hubbub.base.errors import HubbubError
from hubbub.base.text import lines, some, tokens
from hubbub.formats.audio import AUDIO_SUFFIXES, Audio
from hubbub.formats.pipes import Command


@dataclass(frozen=True)
class Utterance:
    key: str
    audio: Audio | None
    """None when the corpus has a transcript and names no recording for it."""
    speaker: str
    words: tuple[str, ...] | None = None
    """None when there is no transcript, as opposed to an empty one."""
    start: float = 0.0
    end: float | None = None


def read_transcripts(path: Path) -> dict[str, tuple[str, ...]]:
    """``id word word ...`` lines. An id alone is an empty transcript."""
    return {key: tuple(tokens(rest)) for _, key, rest in keyed_lines(path)}


def read_corpus(folder: Path, *, transcribed: bool = True) -> list[Utterance]:
    """The utterances of a Kaldi data directory, sorted by id."""
    if not folder.is_dir():
        cause = "is not a folder" if folder.exists() else "does not exist"
        raise HubbubError(f"{folder} {cause}: name a folder that holds wav.scp and text")
    for name, line in (("wav.scp", "id path"), ("text", "id words"))[: 1 + transcribed]:
        if not (folder / name).is_file():
            raise HubbubError(f"{folder} has no file '{name}': add one with '{line}' lines")

    recordings = dict(read_recordings(folder / "wav.scp"))
    spans: dict[str, tuple[str, float, float | None]]
    if (folder / "segments").is_file():
        spans = dict(_segments(folder / "segments"))
    else:
        spans = {key: (key, 0.0, None) for key in recordings}
    if not spans:
        raise HubbubError(f"{folder} lists no utterances: add 'id path' lines to wav.scp")
    texts = read_transcripts(folder / "text") if transcribed else {}
    speakers = dict(_speakers(folder / "utt2spk")) if (folder / "utt2spk").is_file() else {}

    utterances = []
    for key in sorted(spans.keys() | texts.keys()):
        recording, start, end = spans.get(key, ("", 0.0, None))
        speaker = speakers.get(key, recording or key)
        audio = recordings.get(recording)
        utterances.append(Utterance(key, audio, speaker, texts.get(key), start, end))
    return utterances


def read_inputs(inputs: Iterable[Path], *, whole: bool = False) -> list[Utterance]:
    """Utterances from audio files, folders of them and data directories, in that order."""
    found: dict[str, Utterance] = {}
    for path in inputs:
        for utterance in _read_input(path, whole):
            if (other := found.setdefault(utterance.key, utterance)) != utterance:
                raise HubbubError(
                    f"{other.audio} and {utterance.audio} would both get the id "
                    f"'{utterance.key}': rename one, or name them in separate commands"
                )
    return list(found.values())


def whole_recordings(inputs: Iterable[Path]) -> dict[str, Audio]:
    """The same by their ids, leaving aside any ``segments``."""
    inputs = list(inputs)
    if not (found := {u.key: u.audio for u in read_inputs(inputs, whole=True) if u.audio}):
        raise HubbubError(
            f"there is no recording in {some(list(map(str, inputs)))}: check the path"
        )
    return found


def _read_input(path: Path, whole: bool) -> list[Utterance]:
    if (path / "wav.scp").is_file() and whole:
        return [Utterance(key, audio, key) for key, audio in read_recordings(path / "wav.scp")]
    if (path / "wav.scp").is_file():
        return read_corpus(path, transcribed=False)
    if not path.exists():
        raise HubbubError(f"{path} does not exist: name an audio file, a folder or a corpus")
    if not path.is_dir():
        return [_lone_file(path, path.stem)]
    files = sorted(
        file
        for file in path.rglob("*")
        if file.suffix.lower() in AUDIO_SUFFIXES and not file.name.startswith(".")
    )
    if not files:
        kinds = " ".join(sorted(AUDIO_SUFFIXES))
        raise HubbubError(f"{path} holds no wav.scp and no audio ({kinds}): check the path")
    unique = len({file.stem for file in files}) == len(files)
    return [
        _lone_file(file, file.stem if unique else str(file.relative_to(path).with_suffix("")))
        for file in files
    ]


def _lone_file(path: Path, name: str) -> Utterance:
    readable = name.encode(errors="surrogateescape").decode(errors="backslashreplace")
    key = "_".join(tokens(readable))  # an id cannot hold spaces
    return Utterance(key, path, key)


def keyed_lines(path: Path) -> Iterator[tuple[int, str, str]]:
    seen: dict[str, int] = {}
    for number, line in lines(path):
        first, *rest = line.split(maxsplit=1)
        key = unicodedata.normalize("NFC", first)
        if seen.setdefault(key, number) != number:
            raise HubbubError(
                f"{path}:{number}: the id '{key}' is on line {seen[key]} too: keep one of them"
            )
        yield number, key, "".join(rest)


def read_recordings(scp: Path, *, ids: bool = True) -> Iterator[tuple[str, Audio]]:
    """Unless there must be ``ids``, a line may be a path alone."""
    for number, key, name in keyed_lines(scp):
        if not name and not ids:
            key, name = key.removesuffix(Path(key).suffix), key
        if not name:
            raise HubbubError(f"{scp}:{number}: '{key}' has no path: write 'id path'")
        if name.endswith("|"):
            yield key, Command.from_data(name, f"{scp}:{number}: '{key}'")
        else:
            yield key, locate(name, scp.parent, Path())


def locate(name: str, *folders: Path) -> Path:
    """Look in each folder; allow for quotes and backslashes."""
    plain = name.strip("\"'").replace("\\", "/")
    spellings = name, plain, *(unicodedata.normalize(form, plain) for form in ("NFC", "NFD"))
    for spelling in dict.fromkeys(spellings):
        for candidate in (folder / spelling for folder in folders):
            try:
                if candidate.is_file():
                    return candidate
            except OSError:  # a name too long to be one: reported when the audio is read
                continue
    return folders[0] / name


def _speakers(path: Path) -> Iterator[tuple[str, str]]:
    for number, key, speaker in keyed_lines(path):
        if not speaker:
            raise HubbubError(f"{path}:{number}: '{key}' has no speaker: write 'id speaker'")
        yield key, " ".join(tokens(speaker))


def _segments(path: Path) -> Iterator[tuple[str, tuple[str, float, float | None]]]:
    for number, key, rest in keyed_lines(path):
        try:
            recording, first, last = tokens(rest)
            start, end = float(first), float(last)
        except ValueError:
            raise HubbubError(
                f"{path}:{number}: found '{rest}': write 'id recording start end', in seconds"
            ) from None
        if not (0 <= start < math.inf and (end == -1 or start <= end < math.inf)):
            raise HubbubError(
                f"{path}:{number}: '{key}' runs from {first} to {last}: the start must be 0 or "
                "more, and the end later, or -1 for the end of the recording"
            )
        yield key, (recording, start, None if end == -1 else end)
