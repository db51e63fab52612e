"""Simulated conversations as files, with references and separate audio to enrol each speaker."""

import io
import re
import tempfile
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import soundfile
from pydantic import Field

from hubbub.base.config import Settings, load_settings
from hubbub.base.errors import HubbubError
from hubbub.base.files import StrPath, atomic_folder, check_unused, paths
from hubbub.base.progress import progress
from hubbub.base.skips import Skips
from hubbub.diarization.data.augmentation import NO_AUGMENTATION, Acoustics
from hubbub.diarization.data.corpora import Corpora, Folders
from hubbub.diarization.data.simulation import Simulation, Simulator
from hubbub.diarization.data.turn_taking import TurnPattern, TurnTaking
from hubbub.diarization.data.voices import Voice
from hubbub.features.mixing import Mix, Track
from hubbub.formats.audio import FULL_SCALE
from hubbub.formats.rttm import Turn, read_rttm, rttm_text
from hubbub.formats.tape import as_16_bit
from hubbub.runtime.machines import Machines
from hubbub.runtime.mapping import parallel_map

_LONGEST_SECONDS = 3600


class _Data(Settings):
    most_skipped: float = Field(default=0.1, ge=0, le=1)


class _Settings(Settings):
    seed: int = Field(default=0, ge=0)
    sample_rate: int = Field(default=16000, ge=8000, le=48000, multiple_of=100)
    data: _Data = _Data()
    simulation: Simulation = Simulation(speakers=(2, 4), speeds=(1.0,), profile_clips=(4, 4))
    acoustics: Acoustics = NO_AUGMENTATION.model_copy(update={"noise_decibels": (15, 25)})


def simulate(
    corpora: StrPath | Sequence[StrPath],
    out: StrPath,
    *,
    count: int = 100,
    seconds: float = 60,
    speakers: tuple[int, int] | None = None,
    overlap: tuple[float, float] | None = None,
    turns: StrPath | None = None,
    rooms: StrPath | None = None,
    noises: StrPath | None = None,
    config: StrPath | Mapping[str, Any] | None = None,
    overrides: Sequence[str] = (),
    workers: int | None = None,
    seed: int | None = None,
) -> dict[str, Any]:
    """Write ``count`` conversations in the new folder ``out``, and return a summary.

    ``speakers`` and ``overlap`` are bounds for each conversation. ``turns`` are RTTMs whose
    turn-taking is imitated. With ``rooms`` or ``noises``, every conversation gets one.
    """
    if count < 1 or not 1 <= seconds <= _LONGEST_SECONDS:
        raise HubbubError(f"ask for at least 1 conversation, of 1 to {_LONGEST_SECONDS} seconds")
    given: dict[str, Any] = {"simulation.speakers": speakers, "simulation.overlap": overlap}
    given |= {"seed": seed, "simulation.turns": turns and str(turns)}
    for name, place in (("room", rooms), ("noise", noises)):
        given |= {f"acoustics.{name}s": str(place), f"acoustics.{name}_chance": 1} if place else {}
    settings = load_settings(_Settings, {k: v for k, v in given.items() if v is not None})
    settings = load_settings(_Settings, config, overrides, defaults=settings)
    folders = Folders.read(paths(corpora))
    simulation, rate = settings.simulation, settings.sample_rate
    if folders.conversations or not folders.utterances:
        raise HubbubError("name corpora of single speakers, without RTTM; give RTTMs with --turns")
    check_unused(out := Path(out))
    real = read_rttm(Path(simulation.turns)).values() if simulation.turns else ()
    fewest, most = simulation.speakers
    audio = Corpora(folders, Folders([], []), settings.acoustics, rate)

    with (
        atomic_folder(out) as folder,
        tempfile.TemporaryDirectory(dir=folder) as scratch,
        Machines().helpers(workers) as team,
    ):
        skips = Skips(None, audio.totals, settings.data.most_skipped)
        skips.add(audio.write(team, Path(scratch)))
        if len(voices := audio.voices(Path(scratch), "voices")) < fewest:
            raise HubbubError(
                f"the corpora have {len(voices)} speakers: lower --speakers, or add some"
            )
        turn_taking = TurnTaking(
            real, seconds, (fewest, min(most, len(voices))), simulation.overlap
        )
        simulator = Simulator(voices, simulation, turn_taking, audio.augmenter(Path(scratch)))
        references: dict[str, list[Turn]] = {}
        sounds = _sounds(simulator, count, settings.seed, references)
        with progress("conversations", count) as advance:
            for name, content in parallel_map(team, _encoded, rate, sounds):
                (folder / name).parent.mkdir(parents=True, exist_ok=True)
                (folder / name).write_bytes(content)
                advance(name.startswith("audio/"))
        (folder / "wav.scp").write_text("".join(f"{key} audio/{key}.flac\n" for key in references))
        (folder / "all.uem").write_text("".join(f"{key} 1 0 {seconds:g}\n" for key in references))
        (folder / "ref.rttm").write_text(rttm_text(references), "utf-8")
    overlaps = [TurnPattern.of(found).overlap for found in references.values()]
    return {
        "conversations": count,
        "speakers": len({turn.speaker for found in references.values() for turn in found}),
        "overlap": 100 * float(np.mean(overlaps)),
        "skipped": skips.counts,
    }


def _sounds(
    simulator: Simulator, count: int, seed: int, references: dict[str, list[Turn]]
) -> Iterator[tuple[str, Mix]]:
    """Each file's name and mix. ``references`` is filled on the way."""
    names = _file_names(simulator.voices)
    for number in range(count):
        key = f"sim{number:0{len(str(count - 1))}d}"
        mix, pattern, roles = simulator.conversation(np.random.default_rng([seed, number]))
        turns = zip(pattern.starts.tolist(), pattern.ends.tolist(), pattern.roles, strict=True)
        references[key] = [Turn(start, end, names[roles[n].voice.name]) for start, end, n in turns]
        yield f"audio/{key}.flac", mix
        for role in roles:
            samples = role.voice.read(role.voice.enrolled[n] for n in role.enrolment)
            alone = Mix(int(len(samples) / role.speed), (Track(samples, speed=role.speed),))
            yield f"enroll/{key}/{names[role.voice.name]}.flac", alone


def _file_names(voices: Sequence[Voice]) -> dict[str, str]:
    """A speaker's id if it is safe and unique as a file's name, or else with a number."""
    plain = [re.sub(r"[^\w-]", "_", voice.name.partition("/")[2])[:60] for voice in voices]
    seen = Counter(name.casefold() for name in plain)
    return {
        voice.name: name if seen[name.casefold()] == 1 else f"{name}.{number}"
        for number, (voice, name) in enumerate(zip(voices, plain, strict=True))
    }


def _encoded(rate: int, sound: tuple[str, Mix]) -> tuple[str, bytes]:
    name, mix = sound
    samples, file = mix.samples(rate), io.BytesIO()
    samples = samples / max(np.abs(samples).max() / (FULL_SCALE - 1), 1)
    soundfile.write(file, as_16_bit(samples), rate, format="FLAC")
    return name, file.getvalue()
