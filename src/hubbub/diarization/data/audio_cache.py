"""Decoding audio once, onto a tape that training cuts from."""

from collections import namedtuple
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

import numpy as np

from hubbub.base.arrays import Array
from hubbub.base.errors import UtteranceError
from hubbub.base.fingerprint import Fingerprint, digest, sampled, words_in
from hubbub.base.progress import progress
from hubbub.base.skips import Skip
from hubbub.features.loudness import without_pauses
from hubbub.features.mixing import from_direct_sound
from hubbub.features.recordings import Recording, map_recordings, recording_batches
from hubbub.formats.audio import FULL_SCALE, Audio
from hubbub.formats.corpora.utterance import Utterance
from hubbub.formats.pipes import Command
from hubbub.formats.rttm import Turn
from hubbub.formats.tape import as_16_bit, tape_writer
from hubbub.runtime.team import Team

Trim = Callable[[Array, int], Array]

# These names are in stored fingerprints.
_StoredTurn = namedtuple("Turn", "start end speaker")  # type: ignore[name-match]
_StoredCommand = namedtuple("Command", "text")  # type: ignore[name-match]
_LEAST_SECONDS, _LONGEST_ROOM_SECONDS = 0.2, 1.0


def whole(samples: Array, rate: int) -> Array:
    if len(samples) < _LEAST_SECONDS * rate:
        raise UtteranceError("too short", f"it lasts under {_LEAST_SECONDS} s: leave it out")
    return samples


def speech(samples: Array, rate: int) -> Array:
    if len(samples := without_pauses(samples, rate)) < _LEAST_SECONDS * rate:
        raise UtteranceError("no speech", "it is silent, or nearly: leave it out")
    return samples


def loud(samples: Array, _: int) -> Array:
    if not (peak := np.abs(samples).max(initial=0)):
        raise UtteranceError("no sound", "it is silent: leave it out")
    return samples * ((FULL_SCALE - 1) / peak)


def room(samples: Array, rate: int) -> Array:
    return from_direct_sound(loud(samples, rate), rate)[: int(_LONGEST_ROOM_SECONDS * rate)]


def write_tape(
    team: Team | None, utterances: Sequence[Utterance], trim: Trim, rate: int, path: Path
) -> list[Skip]:
    """Each piece is labelled with its key and speaker. Returns those that could not be used."""
    skips: list[Skip] = []
    with tape_writer(path) as add, progress(f"reading {path.stem}", len(utterances)) as advance:
        for found in map_recordings(team, _decode, (trim, rate), recording_batches(utterances)):
            for utterance, samples in found:
                if isinstance(samples, UtteranceError):
                    skips.append((f"{path.stem}/{utterance.key}", samples.kind, samples.detail))
                else:
                    add(samples, [utterance.key, utterance.speaker])
            advance(len(found))
    return skips


def fingerprint(files: Sequence[Audio | None], *others: object) -> Fingerprint:
    """Of the files' contents and of ``others``, so that a corpus can be moved or copied."""

    def parts() -> Iterator[object]:
        for file in dict.fromkeys(files):
            if isinstance(file, Command):
                yield from (file.text, *map(sampled, map(Path, words_in(file.text))))
            else:
                yield file and sampled(file)
        yield others

    def version_1() -> str:
        sizes = [
            (f.name, f.is_file() and f.stat().st_size)
            if isinstance(f, Path)
            else f and _StoredCommand(f.text)
            for f in files
        ]
        return digest([(sizes, others)])

    return Fingerprint(parts(), version_1)


def stored_turns(turns: Sequence[Turn] | None) -> list[object] | None:
    """Turns as a fingerprint takes them."""
    return turns if turns is None else [_StoredTurn(t.start, t.end, t.speaker) for t in turns]


def _decode(
    context: tuple[Trim, int], recordings: list[Recording]
) -> list[tuple[Utterance, Array | UtteranceError]]:
    (trim, rate), found = context, []
    for utterance, samples in (cut for recording in recordings for cut in recording.cut(rate)):
        try:
            if not isinstance(samples, UtteranceError):
                samples = as_16_bit(trim(samples, rate))
        except UtteranceError as error:
            samples = error
        found.append((utterance, samples))
    return found
