"""Log mel filter banks as Kaldi computes them: 25 ms windows every 10 ms, edges snipped."""

from functools import cache
from typing import Literal

import numpy as np
import scipy.fft
from numpy.lib.stride_tricks import sliding_window_view

from hubbub.base.arrays import Array
from hubbub.base.errors import HubbubError

FRAMES_PER_SECOND = 100

Window = Literal["povey", "hamming", "hanning"]

_PREEMPHASIS = np.float32(0.97)
_LOWEST_HZ = 20.0
_USUAL_SAMPLES = 1 << 19
_BLOCK = 256  # frames at a time, so that the work stays in the cache


def window_and_shift(rate: int) -> tuple[int, int]:
    """In samples."""
    return rate * 25 // 1000, rate // FRAMES_PER_SECOND


def unsnipped(samples: Array, rate: int) -> Array:
    """Mirrored at both ends, so that there is a frame for every shift, as without snip-edges."""
    length, shift = window_and_shift(rate)
    frames, before = (len(samples) + shift // 2) // shift, length // 2 - shift // 2
    if not frames:
        return samples[:0]
    after = (frames - 1) * shift + length - before - len(samples)
    return np.pad(samples, (before, after), "symmetric")


def fbank(
    samples: Array, rate: int, bins: int = 40, dither: float = 0.0, shape: Window = "povey"
) -> Array:
    """A row of ``bins`` for each frame. The dither is the same at every call."""
    length, shift = window_and_shift(rate)
    if len(samples) < length:
        return np.zeros((0, bins), np.float32)
    samples = samples.astype(np.float32, copy=False)
    if dither:
        noise = _usual_noise() if len(samples) <= _USUAL_SAMPLES else _noise(len(samples))
        samples = samples + np.float32(dither) * noise[: len(samples)]
    window, banks = _window(shape, length), _mel_banks(rate, bins)
    frames = sliding_window_view(samples, length)[::shift]
    energies = np.empty((len(frames), bins), np.float32)
    padded = np.zeros((min(_BLOCK, len(frames)), 2 * len(banks) - 2), np.float32)
    for start in range(0, len(frames), _BLOCK):
        block = frames[start : start + _BLOCK]
        centred = block - block.mean(axis=1, keepdims=True)
        padded[: len(block), 0] = centred[:, 0] * ((1 - _PREEMPHASIS) * window[0])
        emphasised = centred[:, 1:] - _PREEMPHASIS * centred[:, :-1]
        np.multiply(emphasised, window[1:], out=padded[: len(block), 1:length])
        spectrum = scipy.fft.rfft(padded[: len(block)])
        power = np.square(spectrum.real) + np.square(spectrum.imag)
        np.matmul(power, banks, out=energies[start : start + _BLOCK])
    return np.log(np.maximum(energies, np.finfo(np.float32).eps, out=energies), out=energies)


def cepstra(banks: Array, count: int = 13) -> Array:
    """The first cosine coefficients of filter banks: MFCC without the lifter."""
    return banks @ _cosines(banks.shape[1])[:, :count]


def with_deltas(features: Array) -> Array:
    """The features and their first two derivatives, as Kaldi's ``add-deltas`` gives them."""

    def slope(rows: Array) -> Array:
        return (rows[3:-1] - rows[1:-3] + 2 * (rows[4:] - rows[:-4])) / np.float32(10)

    first = slope(features[np.arange(-4, len(features) + 4).clip(0, len(features) - 1)])
    return np.hstack([features, first[2:-2], slope(first)])


def _noise(count: int) -> Array:
    return np.random.default_rng(0).standard_normal(count, np.float32)


@cache
def _usual_noise() -> Array:
    return _noise(_USUAL_SAMPLES)


@cache
def _cosines(bins: int) -> Array:
    return scipy.fft.dct(np.eye(bins, dtype=np.float32), norm="ortho")


@cache
def _window(shape: Window, length: int) -> Array:
    values = np.hamming(length) if shape == "hamming" else np.hanning(length)
    return (values**0.85 if shape == "povey" else values).astype(np.float32)


@cache
def _mel_banks(rate: int, bins: int) -> Array:
    """Triangles, evenly spaced in mels: a row for each frequency and a column for each bin."""

    def mel(hertz: Array | float) -> Array:
        return 1127.0 * np.log1p(np.divide(hertz, 700.0))

    size = 1 << (window_and_shift(rate)[0] - 1).bit_length()
    edges, step = np.linspace(mel(_LOWEST_HZ), mel(rate / 2), bins + 2, retstep=True)
    distance = np.abs(mel(np.fft.rfftfreq(size, 1 / rate))[:, None] - edges[1:-1])
    banks = np.maximum(1 - distance / step, 0).astype(np.float32)
    if not banks.any(axis=0).all():
        raise HubbubError(f"{bins} mel bins are too many for {rate} Hz audio: ask for fewer")
    return banks
