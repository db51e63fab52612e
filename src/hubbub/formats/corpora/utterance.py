"""An utterance, its id, and finding the audio that a file names."""

import os
import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from hubbub.base.text import tokens
from hubbub.formats.audio import Audio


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
    recording: str = ""
    """The id of the recording, if the utterance is only a part of it."""
    where: str = field(default="", compare=False)
    """The file, and maybe the line, that a message should name."""
    channel: int | None = None
    """Counted from 0. None for the mean of all."""
    blank_in: tuple[str, str] | None = field(default=None, compare=False)
    """The ELAN or TextGrid file in which it is to be filled, and its tier's name."""
    breaks: tuple[int, ...] = field(default=(), compare=False)
    """The numbers of words after which a line of its transcript ends."""
    cues: tuple[tuple[float, float], ...] = field(default=(), compare=False)
    """If its words are subtitles, when those are shown."""


def as_id(name: str) -> str:
    readable = name.encode(errors="surrogateescape").decode(errors="backslashreplace")
    return "_".join(tokens(readable))  # an id cannot hold spaces


def part_id(recording: str, start: float, *more: str) -> str:
    """The id of a segment that begins at ``start`` seconds. Such ids sort by time."""
    return as_id("-".join([recording, f"{round(1000 * start):08d}", *more]))


def ids_of(files: Sequence[Path]) -> dict[Path, str]:
    """Names without extensions, with as many of their folders as keep all of them apart."""
    if len({file.stem for file in set(files)}) == len(set(files)):
        return {file: as_id(file.stem) for file in files}
    whole = {file: file.absolute() for file in files}
    root = os.path.commonpath([path.parent for path in whole.values()])
    return {f: as_id(str(path.relative_to(root).with_suffix(""))) for f, path in whole.items()}


def files_under(folder: Path) -> list[Path]:
    """All files below a folder but hidden ones. Linked folders are followed, each once."""
    found, seen = [], set()
    for parent, folders, names in os.walk(folder, followlinks=True):
        if (real := os.path.realpath(parent)) in seen:
            folders.clear()
            continue
        seen.add(real)
        folders[:] = sorted(name for name in folders if not name.startswith((".", "__MACOSX")))
        found += [Path(parent, name) for name in names if not name.startswith(".")]
    return sorted(found)


def locate(name: str, *folders: Path) -> Path:
    """Find a named file in the folders, allowing for quotes, backslashes and Unicode forms."""
    plain = name.strip("\"'").replace("\\", "/").replace("\xa0", " ")
    spellings = name, plain, *(unicodedata.normalize(form, plain) for form in ("NFC", "NFD"))
    for spelling in dict.fromkeys(spellings):
        for candidate in (folder / spelling for folder in folders):
            if os.path.isfile(candidate):  # noqa: PTH113 - which takes any name without an error
                return candidate
    return folders[0] / name.replace("\0", "")
