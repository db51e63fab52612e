"""Recordings with references: a folder of audio, RTTM, and maybe UEM and a ``wav.scp``."""

from dataclasses import dataclass
from pathlib import Path

from hubbub.base.errors import HubbubError
from hubbub.base.text import composed, some
from hubbub.formats.audio import Audio
from hubbub.formats.corpus import whole_recordings
from hubbub.formats.rttm import Region, Turn, field, files_of, read_rttm, read_uem


@dataclass(frozen=True)
class Conversation:
    key: str
    audio: Audio | None
    """None if the references name a recording that is not there."""
    turns: list[Turn] | None
    """None if no reference names the recording, as opposed to one in which nobody speaks."""
    regions: list[Region] | None
    """The scored regions, or None for the whole recording."""


def is_annotated(folder: Path) -> bool:
    return folder.is_dir() and bool(_references(folder, "rttm"))


def read_conversations(folder: Path) -> list[Conversation]:
    if not is_annotated(folder):
        raise HubbubError(
            f"{folder} holds no .rttm file: name a folder of audio and its references"
        )
    audio = whole_recordings([folder])
    turns: dict[str, list[Turn]] = {}
    homes: dict[str, Path] = {}
    for file in _references(folder, "rttm"):
        found = {field(name): value for name, value in read_rttm(file).items()}
        stem = field(composed(file.stem))
        if stem in audio and len(found) <= 1 and not found.keys() & audio.keys():
            found = {stem: next(iter(found.values()), [])}  # the file's name says whose it is
        for name, value in found.items():
            if sorted(turns.setdefault(name, value)) != sorted(value):
                raise HubbubError(
                    f"{homes[name]} and {file} give different turns for '{name}': keep one of them"
                )
            homes[name] = file
    regions: dict[str, list[Region]] = {}
    for file in _references(folder, "uem"):
        regions |= {field(name): value for name, value in read_uem(file).items()}
    if not turns.keys() & audio.keys():
        raise HubbubError(
            f"{folder}: the references name {some(sorted(turns)) or 'no recording'}, and the audio "
            f"is {some(sorted(audio))}: make the RTTM's second field the recording's id"
        )
    if strays := sorted(regions.keys() - audio.keys() - turns.keys()):
        raise HubbubError(
            f"{folder}: a UEM names {some(strays)}, of which there is no audio: mend it"
        )
    return [
        Conversation(
            key, audio.get(key), turns.get(key, [] if key in regions else None), regions.get(key)
        )
        for key in sorted(audio.keys() | turns.keys())
    ]


def _references(folder: Path, kind: str) -> list[Path]:
    """The folder's files of one kind. Kaldi's recipes call theirs just ``rttm`` and ``uem``."""
    return files_of(folder, f".{kind}") + ([folder / kind] if (folder / kind).is_file() else [])
