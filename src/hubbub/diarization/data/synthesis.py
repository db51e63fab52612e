"""Made-up rooms, noises and telephone lines, for training without recorded ones."""

from itertools import product

import numpy as np
from scipy.signal import firwin, oaconvolve

from hubbub.base.arrays import Array
from hubbub.features.mixing import colours, synthetic_noise

_SOUND = 343  # metres a second
_SMALLEST, _LARGEST = (2.5, 2.5, 2.3), (12, 9, 4)  # metres
_ECHO_SECONDS, _EARLY_SECONDS = (0.15, 0.9), 0.04
_BANDS = 0, 300, 1000, 3000, 8000  # Hz
_IMAGES = np.array(list(product(range(-4, 5), repeat=3)))


def room(places: int, rate: int, rng: np.random.Generator) -> list[Array]:
    """Impulse responses from places in a box to one microphone. Each begins at its direct sound.

    The first reflections are mirror images of the speaker (Allen and Berkley, 1979). The rest is
    noise, as strong as Sabine's formula says, whose high notes die first.
    """
    size, echo = rng.uniform(_SMALLEST, _LARGEST), np.exp(rng.uniform(*np.log(_ECHO_SECONDS)))
    microphone, response = rng.uniform(0.2, 0.8, 3) * size, _filter(rng.uniform(0, 6), rate, rng)
    reach, found = np.exp(rng.uniform(np.log(0.3), np.log(4))), []
    decays = echo * np.geomspace(rng.uniform(1, 1.3), rng.uniform(0.4, 1), len(_BANDS))
    for way in rng.standard_normal((places, 3)) * [1, 1, 0.3]:
        place = microphone + way / np.linalg.norm(way) * reach * rng.uniform(0.6, 1.4)
        own = _echoes(place.clip(0.1, size - 0.1), microphone, size, decays, rate, rng)
        facing = _filter(rng.uniform(0, 2.5), rate, rng)  # a head colours the sound by its angle
        found.append(oaconvolve(own, np.convolve(response, facing))[len(facing) // 2 :])
    return [own.astype(np.float32) for own in found]


def noise(rate: int, rng: np.random.Generator) -> Array:
    """Some seconds of hiss or rumble, maybe with hum, knocks or notes, that can be repeated."""
    total = _levelled(synthetic_noise(rate, rng))
    for chance, sound in ((0.2, _hum), (0.4, _knocks), (0.15, _notes)):
        if rng.random() < chance:
            total += _levelled(sound(len(total), rate, rng)) * 10 ** rng.uniform(-0.5, 0.7)
    return total.astype(np.float32)


def telephone(rate: int, rng: np.random.Generator) -> Array:
    """A line's impulse response. Half keep the lows, as audio does that was sampled at 8 kHz."""
    top, bottom = rng.uniform(3300, 3900), rng.uniform(150, 350) if rng.random() < 0.5 else 20
    return firwin(rate // 50 + 1, (bottom, top), window=("kaiser", 9), pass_zero=False, fs=rate)


def _echoes(
    place: Array, microphone: Array, size: Array, decays: Array, rate: int, rng: np.random.Generator
) -> Array:
    images = _IMAGES * size + np.where(_IMAGES % 2, size - place, place)
    metres = np.linalg.norm(images - microphone, axis=1).clip(0.2)
    delays, seconds = (metres - metres.min()) / _SOUND, np.arange(int(decays.max() * rate)) / rate
    early, sparse = delays < _EARLY_SECONDS, np.zeros(len(seconds))
    signs = np.where(delays > 0, rng.choice([-0.8, 0.8], len(delays)), 1)
    np.add.at(sparse, (delays[early] * rate).astype(int), (signs / metres)[early])
    dense = rng.standard_normal(len(seconds)) * np.sqrt(4 * np.pi * _SOUND / size.prod() / rate)
    spectrum = np.fft.rfft(sparse + dense * (seconds / _EARLY_SECONDS).clip(max=1) ** 2)
    hertz = np.fft.rfftfreq(len(seconds), 1 / rate)
    shares = [np.interp(hertz, _BANDS, own) for own in np.eye(len(_BANDS))]
    bands = np.fft.irfft(spectrum * shares, len(seconds))
    return (bands * 1e-3 ** (seconds / decays[:, None])).sum(0)


def _filter(decibels: float, rate: int, rng: np.random.Generator) -> Array:
    taps = np.fft.fftshift(np.fft.irfft(colours(rate // 500 + 1, decibels, rng)))
    return taps * np.hanning(len(taps))


def _hum(length: int, rate: int, rng: np.random.Generator) -> Array:
    spectrum, step = np.zeros(length // 2 + 1), round(rng.uniform(45, 130) * length / rate)
    spectrum[step : 21 * step : step] = rng.lognormal(0, 1, 20) / np.arange(1, 21)
    return np.fft.irfft(spectrum * np.exp(2j * np.pi * rng.random(len(spectrum))), length)


def _knocks(length: int, rate: int, rng: np.random.Generator) -> Array:
    """Keys, cups, paper and doors."""
    total = np.zeros(length + rate)
    for start in rng.integers(length, size=rng.integers(1, 16)):
        decay = np.geomspace(1, 1e-3, int(10 ** rng.uniform(-1.7, -0.1) * rate))
        burst = np.convolve(rng.standard_normal(len(decay)), _filter(10, rate, rng), "same")
        total[start : start + len(decay)] += _levelled(burst) * decay * rng.lognormal(0, 0.7)
    return total[:length]


def _notes(length: int, rate: int, rng: np.random.Generator) -> Array:
    """Music, beeps and ringing."""
    total, timbre = np.zeros(length + rate), rng.lognormal(0, 1, 4) / np.arange(1, 5) ** 2
    for start in rng.integers(length, size=rng.integers(1, 16)):
        decay = np.geomspace(1, 0.03, int(rng.uniform(0.1, 1) * rate))
        phase = 2 * np.pi * 110 * 2 ** rng.uniform(0, 3) * np.arange(len(decay)) / rate
        total[start : start + len(decay)] += np.sin(np.outer(phase, range(1, 5))) @ timbre * decay
    return total[:length]


def _levelled(samples: Array) -> Array:
    return samples / samples.std()
