"""Windowed frames and their spectra, a block at a time.

Each frame is a column, so every loop runs across frames and fills the SIMD lanes. That makes this
plain FFT faster than SciPy's, which serves only where the size is no power of two.
"""

from functools import cache

import numpy as np

from hubbub.base.arrays import Array
from hubbub.base.kernel import vector_kernel


@vector_kernel
def frame(
    samples: Array,
    shift: int,
    centre: bool,
    emphasis: np.float32,
    window: Array,
    to: Array,
    energy: Array,
) -> None:
    """Fill every column of ``to``, as if silence followed the samples."""
    length, frames = len(window), to.shape[1]
    # Frames overlap, so the samples are transposed once: a row for each place within a shift.
    phases = np.zeros((min(shift, length), frames + length // shift), np.float32)
    for column in range(phases.shape[1]):
        source = samples[column * shift : column * shift + len(phases)]
        for place in range(len(source)):
            phases[place, column] = source[place]
    mean, before = np.zeros(frames, np.float32), np.empty(frames, np.float32)
    for n in range(length if centre else 0):
        row = phases[n % shift, n // shift :]
        for f in range(frames):
            mean[f] += row[f]
    for f in range(frames):
        mean[f] /= np.float32(length)
        before[f], energy[f] = phases[0, f] - mean[f], 0
    for n in range(length):
        row, weight = phases[n % shift, n // shift :], window[n]
        for f in range(frames):
            value = row[f] - mean[f]
            to[n, f] = (value - emphasis * before[f]) * weight
            before[f] = value
            energy[f] += value * value
    for n in range(length, len(to)):
        for f in range(frames):
            to[n, f] = 0


def power_of(frames: Array, power: Array) -> None:
    """Fill ``power`` with the spectrum below Nyquist of each column, overwriting ``frames``."""
    if len(frames) & (len(frames) - 1):
        import scipy.fft

        spectra = scipy.fft.rfft(frames, axis=0)[: len(power)]
        power[:] = np.square(spectra.real) + np.square(spectra.imag)
    else:
        _power(frames, power, *_plan(len(frames)))


@cache
def _plan(size: int) -> tuple[Array, Array, Array]:
    """The butterflies' rows and twiddles, the twiddles' values, and where each result lies.

    Pairs of rows count as complex numbers. Going depth first keeps the work in the nearest cache.
    """

    def butterflies(first: int, count: int) -> list[tuple[int, int, int]]:
        if not (half := count // 2):
            return []
        own = [(2 * (first + k), 2 * (first + k + half), k * size // count) for k in range(half)]
        return own + butterflies(first, half) + butterflies(first + half, half)

    places = np.zeros(1, np.uint32)
    while len(places) < size // 2:
        places = np.concatenate([2 * places, 2 * places + 1])
    twiddles = np.exp(-2j * np.pi * np.arange(size // 2) / size).astype(np.complex64)
    return np.array(butterflies(0, size // 2), np.uint32).reshape(-1, 3), twiddles, 2 * places


@vector_kernel
def _power(z: Array, power: Array, butterflies: Array, twiddles: Array, places: Array) -> None:
    frames, one = z.shape[1], np.uint32(1)
    for step in range(len(butterflies)):
        a, b, twiddle = butterflies[step, 0], butterflies[step, 1], twiddles[butterflies[step, 2]]
        cosine, sine = twiddle.real, twiddle.imag
        for f in range(frames):
            a_real, a_imaginary = z[a, f], z[a + one, f]
            b_real, b_imaginary = z[b, f], z[b + one, f]
            real, imaginary = a_real - b_real, a_imaginary - b_imaginary
            z[a, f], z[a + one, f] = a_real + b_real, a_imaginary + b_imaginary
            z[b, f] = real * cosine - imaginary * sine
            z[b + one, f] = real * sine + imaginary * cosine
    for k in range(len(power)):  # part the spectra of even and of odd samples, and join them
        a, b, cosine, sine = places[k], places[-k], twiddles[k].real, twiddles[k].imag
        for f in range(frames):
            odd_real, odd_imaginary = z[a + one, f] + z[b + one, f], z[b, f] - z[a, f]
            real = z[a, f] + z[b, f] + odd_real * cosine - odd_imaginary * sine
            imaginary = z[a + one, f] - z[b + one, f] + odd_real * sine + odd_imaginary * cosine
            power[k, f] = (real * real + imaginary * imaginary) * np.float32(0.25)
