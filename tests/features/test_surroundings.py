"""Rooms, noise and telephones on filter banks, against the same done to the samples."""

import numpy as np
import pytest
import soundfile
import soxr

from hubbub.asr.models.front_ends import Fbank
from hubbub.features.mixing import Mix, Track, synthetic_noise, synthetic_room
from hubbub.features.surroundings import Acoustics, Surroundings

RATE = 16000
BANKS = Fbank(RATE, 40)


@pytest.fixture(scope="module")
def speech(data):
    files = sorted((data / "data/an4/dev/audio").rglob("*.flac"))[:4]
    return np.concatenate([soundfile.read(file, dtype="int16")[0] for file in files]).astype("f4")


@pytest.mark.parametrize("kind", ["room", "noise", "telephone"])
def test_it_is_about_as_near_to_the_real_thing_as_another_take(speech, kind):
    rng = np.random.default_rng(1)
    (room,), noise = synthetic_room(1, RATE, rng), 1000 * synthetic_noise(RATE, rng)
    noise = np.convolve(rng.normal(0, 1000, len(noise)), [1, 0.8, 0.3], "same")
    other_room = room * rng.choice([-1, 1], len(room)) ** (np.arange(len(room)) > RATE // 100)
    narrow = soxr.resample(soxr.resample(speech, RATE, 8000), 8000, RATE)[: len(speech)]
    real, retake = (
        BANKS(mix.samples(RATE))
        for mix in {
            "room": [Mix(len(speech), (Track(speech, room=own),)) for own in (room, other_room)],
            "noise": [Mix(len(speech), (Track(speech),), own, 10) for own in (noise, noise[::-1])],
            "telephone": [
                Mix(len(speech), (Track(own),))
                for own in (narrow, narrow + rng.normal(0, 1, len(narrow)))
            ],
        }[kind]
    )
    settings = Acoustics(room_chance=0, noise_chance=0, noise_decibels=(10, 10))
    clips = BANKS(noise)[None]
    settings = settings.model_copy(update={f"{kind}_chance": 1})
    surroundings, plain = Surroundings.of(settings, RATE, [room], clips, clips, rng), BANKS(speech)
    ours = min(np.abs(surroundings(plain, rng) - real).mean() for _ in range(20))
    assert ours < 1.3 * np.abs(retake - real).mean() + 0.05 < 0.75 * np.abs(plain - real).mean()
