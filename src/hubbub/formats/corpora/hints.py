"""The flags that a folder of audio seems to need, for messages."""

import os
import re
import shlex
from collections import Counter, defaultdict
from contextlib import suppress
from pathlib import Path

from hubbub.base.errors import HubbubError
from hubbub.base.text import lines, some
from hubbub.formats.audio import AUDIO_SUFFIXES
from hubbub.formats.corpora.reading import STEM
from hubbub.formats.corpora.utterance import files_under

_SAMPLED, _MOST_SIBLINGS, _FEWEST_EACH = 200, 20, 4


def transcript_cure(corpus: Path) -> str:
    """Where transcripts belong, or how to name the other files that are called as the audio is."""
    home, found = corpus if corpus.is_dir() else corpus.parent, defaultdict(list)
    audio = _audio_in(corpus) if corpus.is_dir() else [corpus]
    by_stem = {file.stem: file for file in audio[:_SAMPLED]}
    for file in _nearby(home):
        stems = (file.name[: dot.start()] for dot in re.finditer(r"\.", file.name))
        stem = next((own for own in stems if own in by_stem), None)
        if stem and file.suffix.lower() not in AUDIO_SUFFIXES:
            folder = Path(os.path.relpath(file.parent, by_stem[stem].parent))
            found[str(folder / (STEM + file.name.removeprefix(stem)))].append(file)
    told = [
        f"--transcripts {shlex.quote(pattern)} ('{text[:30]}')"
        for pattern, files in sorted(found.items(), key=lambda own: (-len(own[1]), own[0]))
        if 2 * len(files) >= len(by_stem) and any(map(str.isalpha, text := _first_line(files[0])))
    ]
    cure = "put a .txt of the same name beside the audio"
    return f"{cure}, or say which are the words: {some(told, 6)}" if told else cure


def speaker_hint(corpus: Path) -> str | None:
    """If the names of files begin with one of a few words."""
    audio = _audio_in(corpus) if corpus.is_dir() else []
    for mark in "_-":
        parts = [file.stem.partition(mark) for file in audio]
        counts = Counter(first for first, _, _ in parts)
        if all(a and b for a, b, _ in parts) and 2 <= len(counts) <= len(audio) / _FEWEST_EACH:
            return (
                f"{corpus} names no speakers: if they are {some(sorted(counts))}, add "
                f"--speaker-pattern '^[^{mark}]+'"
            )
    return None


def _audio_in(folder: Path) -> list[Path]:
    return [file for file in files_under(folder) if file.suffix.lower() in AUDIO_SUFFIXES]


def _nearby(folder: Path) -> list[Path]:
    """The files below it, and those in a few folders beside it."""
    found = files_under(folder)
    with suppress(OSError):
        parent = folder / ".."
        siblings = [own for own in parent.iterdir() if own.is_dir() and not own.samefile(folder)]
        for sibling in siblings if len(siblings) <= _MOST_SIBLINGS else ():
            found += sibling.iterdir()
    return found


def _first_line(path: Path) -> str:
    with suppress(HubbubError):
        return next(lines(path), (0, ""))[1] if path.is_file() else ""
    return ""
