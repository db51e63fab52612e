"""The stage that gathers rooms, noises, background voices and audio without speech."""

import math
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np

from hubbub.asr.data.examples import FeatureStore, total_frames
from hubbub.asr.models.front_ends import FrontEnd
from hubbub.asr.stages.context import StageContext, Stream
from hubbub.base.arrays import Array
from hubbub.base.errors import HubbubError
from hubbub.base.fingerprint import digest, sampled
from hubbub.base.progress import log
from hubbub.features.mixing import amplitude, from_direct_sound, synthetic_noise, synthetic_room
from hubbub.features.surroundings import Acoustics, Surroundings
from hubbub.formats.audio import Audio, decode_audio, read_audio_file
from hubbub.formats.corpus import whole_recordings
from hubbub.formats.store import Store, store_writer

_ROOMS, _NOISES, _VOICES = 200, 200, 60
_CLIP_FRAMES = 390  # a synthetic noise lasts a little longer
_RECORDED_SHARE = 0.75
_NOISE_DECIBELS, _SILENCE_DECIBELS = 60, (-20, 70)  # over one step of 16 bits


def recordings_of(settings: Acoustics) -> tuple[list[Audio], list[Audio]]:
    """The user's impulse responses and noises."""
    rooms, noises = (
        list(whole_recordings([Path(place)]).values()) if place else []
        for place in (settings.rooms, settings.noises)
    )
    return rooms, noises


def with_surroundings(ctx: StageContext, front_end: FrontEnd) -> StageContext:
    settings = ctx.settings.acoustics
    rate = front_end.sample_rate
    folder = ctx.run.folder("acoustics")
    rooms, noises = recordings_of(settings)

    def banks(samples: Array, decibels: float) -> Array:
        scaled = np.rint(samples * (amplitude(decibels) / samples.std()))
        return front_end(np.resize(scaled, (_CLIP_FRAMES + 3) * front_end.shift))[:_CLIP_FRAMES]

    def gather(_: Path) -> None:
        rng = ctx.rng(Stream.SURROUNDINGS)
        responses = [_response(file, rate) for file in _some(rooms, _ROOMS, rng)]
        responses = responses or [synthetic_room(1, rate, rng)[0] for _ in range(_ROOMS)]
        sounds = list(_clips(noises, rate, _CLIP_FRAMES * front_end.shift, rng))
        sounds += [synthetic_noise(rate, rng) for _ in range(_NOISES - len(sounds))]
        clips = np.array([banks(sound, _NOISE_DECIBELS) for sound in sounds])
        speech = (ctx.feats(ctx.train[n]) for n in rng.integers(len(ctx.train), size=_VOICES))
        voices = np.array([np.resize(feats, clips.shape[1:]) for feats in speech])
        with store_writer(folder / "surroundings.store") as add:
            add("all", Surroundings.of(settings, rate, responses, clips, voices, rng).to_arrays())
        count = math.ceil(settings.silence * total_frames(ctx.train) / _CLIP_FRAMES)
        with store_writer(folder / "silences.store") as add:
            for number, drawn in enumerate(rng.integers(len(sounds), size=count)):
                add(str(number), {"banks": banks(sounds[drawn], rng.uniform(*_SILENCE_DECIBELS))})

    inputs = {"acoustics": settings.model_dump(exclude={"rooms", "noises"})}
    files = {"--rooms": _fingerprint(rooms), "--noises": _fingerprint(noises)}
    ctx.run.stage("acoustics", inputs | files | {"seed": ctx.settings.seed}, gather)
    plain = ctx.run.folder("features") / "banks.store"
    return replace(
        ctx,
        feats=FeatureStore(plain, (), folder / "silences.store"),
        surroundings=Surroundings(settings, **Store(folder / "surroundings.store")["all"]),
    )


def _fingerprint(files: list[Audio]) -> str:
    return digest(sampled(file) if isinstance(file, Path) else str(file) for file in files)


def _some(files: list[Audio], most: int, rng: np.random.Generator) -> list[Audio]:
    if len(files) > most:
        log.info("  drawing %d of the %d files beside %s", most, len(files), files[0])
    return [files[index] for index in rng.permutation(len(files))[:most]]


def _sound(file: Audio, rate: int) -> Array:
    samples, _ = decode_audio(read_audio_file(file), rate)
    if not len(samples) or not np.ptp(samples):
        raise HubbubError(f"{file} is silent, so it is no room and no noise: take it out")
    return samples


def _response(file: Audio, rate: int) -> Array:
    response = from_direct_sound(_sound(file, rate), rate).astype(np.float64)
    if np.square(response[rate // 2 :]).sum() > np.square(response).sum() / 2:
        raise HubbubError(
            f"{file} does not die away, so it is no impulse response: a recording of a room's "
            "background belongs in --noises"
        )
    return response


def _clips(files: list[Audio], rate: int, length: int, rng: np.random.Generator) -> Iterator[Array]:
    """As many from each file. Digital silence within one is passed over."""
    count = round(_RECORDED_SHARE * _NOISES)
    for file in (drawn := _some(files, count, rng)):
        samples = _sound(file, rate)
        changes = np.flatnonzero(np.diff(samples))
        for start in rng.choice(changes, count // len(drawn)):
            yield samples[max(min(start, len(samples) - length), 0) :][:length].copy()
