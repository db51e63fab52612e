"""The audio and references that a run or a simulation is given, checked and put on tapes."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from hubbub.base.errors import HubbubError
from hubbub.base.progress import log
from hubbub.base.skips import Skip
from hubbub.diarization.data import audio_cache
from hubbub.diarization.data.augmentation import Acoustics, Augmenter
from hubbub.diarization.data.recordings import Meeting
from hubbub.diarization.data.voices import Voice, divisible, voices_on
from hubbub.formats.conversations import Conversation, is_annotated, read_conversations
from hubbub.formats.corpora.folder import recordings_in
from hubbub.formats.corpora.kaldi_folder import read_recordings
from hubbub.formats.corpora.utterance import Utterance
from hubbub.formats.corpus import read_corpus, read_inputs, whole_recordings
from hubbub.formats.tape import Tape
from hubbub.runtime.team import Team


@dataclass(frozen=True)
class Folders:
    """Of either kind: single speakers' utterances, or recordings with references."""

    utterances: list[Utterance]
    conversations: list[Conversation]

    def __bool__(self) -> bool:
        return bool(self.utterances or self.conversations)

    @classmethod
    def read(cls, folders: Sequence[Path]) -> "Folders":
        """With several folders, each one's ids and speakers get its number."""
        found = cls([], [])
        for number, folder in enumerate(folders, 1):
            if not folder.is_dir():
                raise HubbubError(
                    f"{folder} is not a folder: name a corpus, or recordings with RTTM"
                )
            mark = f"{number}-" if len(folders) > 1 else ""
            if is_annotated(folder):
                each = read_conversations(folder)
                found.conversations.extend(replace(c, key=mark + c.key) for c in each)
            else:
                found.utterances.extend(
                    replace(u, key=mark + u.key, speaker=mark + u.speaker)
                    for u in _speakers(folder)
                )
        return found


def with_splits(train: list[Path], dev: list[Path]) -> tuple[list[Path], list[Path]]:
    """A folder that holds ``train`` stands for that, and its ``dev`` validates if none is named."""
    parents = [f for f in train if (f / "train").is_dir() and not (f / "wav.scp").exists()]
    dev = dev or [folder / "dev" for folder in parents if (folder / "dev").is_dir()]
    for folder in parents:
        log.info("of %s, only 'train' is trained on", folder)
    return [folder / "train" if folder in parents else folder for folder in train], dev


class Corpora:
    def __init__(
        self,
        train: Folders,
        dev: Folders,
        acoustics: Acoustics,
        rate: int,
        unlabelled: Sequence[Path] = (),
    ) -> None:
        self._acoustics, self._rate = acoustics, rate
        for name in ("room", "noise"):
            if getattr(acoustics, f"{name}s") and not getattr(acoustics, f"{name}_chance"):
                log.warning("the %ss are not used: add --set acoustics.%s_chance=0.5", name, name)
        self._references = {"recordings": train.conversations, "dev-recordings": dev.conversations}
        self._tapes: dict[str, tuple[list[Utterance], audio_cache.Trim]] = {
            "voices": (train.utterances, audio_cache.speech),
            "dev-voices": (dev.utterances, audio_cache.speech),
            "rooms": (_sounds(acoustics.rooms), audio_cache.room),
            "noises": (_sounds(acoustics.noises), audio_cache.loud),
        }
        for name, each in self._references.items():
            self._tapes[name] = [Utterance(c.key, c.audio, "") for c in each], audio_cache.whole
        if unlabelled:
            whole = [Utterance(key, own, "") for key, own in whole_recordings(unlabelled).items()]
            self._tapes["unlabelled"] = whole, audio_cache.whole
        self.totals = {name: len(found) for name, (found, _) in self._tapes.items() if found}

    @property
    def fingerprints(self) -> dict[str, Any]:
        return {
            f"the {name}": audio_cache.fingerprint(
                [u.audio for u in found],
                [(u.key, u.speaker, u.start, u.end) for u in found],
                [
                    (audio_cache.stored_turns(c.turns), c.regions)
                    for c in self._references.get(name, ())
                ],
            )
            for name, (found, _) in self._tapes.items()
        }

    def write(self, team: Team | None, folder: Path) -> list[Skip]:
        skips: list[Skip] = []
        for name in self.totals:
            found, trim = self._tapes[name]
            unknown = {c.key for c in self._references.get(name, ()) if c.turns is None}
            cure = "no RTTM names it: add its turns, or list it in a UEM if nobody speaks"
            skips += [(f"{name}/{key}", "no reference", cure) for key in sorted(unknown)]
            found = [utterance for utterance in found if utterance.key not in unknown]
            skips += audio_cache.write_tape(team, found, trim, self._rate, folder / f"{name}.tape")
        return skips

    def voices(self, folder: Path, name: str) -> list[Voice]:
        tape = self.tape(folder, name)
        return list(map(divisible, voices_on(tape, self._rate))) if tape else []

    def meetings(self, folder: Path, name: str) -> list[Meeting]:
        if not (tape := self.tape(folder, name)):
            return []
        by_key = {conversation.key: conversation for conversation in self._references[name]}
        return [Meeting(by_key[key], tape, n, self._rate) for n, (key, _) in enumerate(tape.labels)]

    def augmenter(self, folder: Path) -> Augmenter:
        rooms, noises = self.tape(folder, "rooms"), self.tape(folder, "noises")
        return Augmenter(self._acoustics, self._rate, rooms, noises)

    def tape(self, folder: Path, name: str) -> Tape | None:
        return Tape(folder / f"{name}.tape") if name in self.totals else None


def _speakers(folder: Path) -> list[Utterance]:
    """A Kaldi data directory, or a subfolder of audio for each speaker."""
    if (folder / "wav.scp").is_file():
        if not (folder / "utt2spk").is_file():
            raise HubbubError(
                f"{folder} has no .rttm file and no utt2spk: add the references of its "
                "conversations, or 'id speaker' lines if each file has one speaker"
            )
        return read_corpus(folder, transcribed=False)
    found = [
        (u, u.audio.relative_to(folder).parts)
        for u in recordings_in(folder)
        if isinstance(u.audio, Path)
    ]
    if any(len(parts) == 1 for _, parts in found) or len({parts[0] for _, parts in found}) == 1:
        raise HubbubError(
            f"{folder} has no .rttm file and no subfolder for each speaker: add the references of "
            "its conversations, or sort its files by speaker"
        )
    return [replace(utterance, speaker=parts[0]) for utterance, parts in found]


def _sounds(place: str) -> list[Utterance]:
    if not place:
        return []
    if (path := Path(place)).is_file() and path.suffix.lower() in (".scp", ".txt", ""):
        found = [Utterance(key, file, "") for key, file in read_recordings(path, ids=False)]
        if not found:
            raise HubbubError(f"{path} lists nothing: add 'id path' lines")
        return found
    return read_inputs([path])
