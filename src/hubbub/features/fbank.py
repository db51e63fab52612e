"""Filter banks and MFCC as Kaldi computes them."""

from functools import cache

import numpy as np

from hubbub.base.arrays import Array
from hubbub.base.errors import HubbubError
from hubbub.base.kernel import vector_kernel
from hubbub.features.options import FbankOptions, MfccOptions, Options
from hubbub.features.spectra import frame, power_of

FRAMES_PER_SECOND = 100

_USUAL_SAMPLES = 1 << 19
_BLOCK = 64  # frames at a time, so that the work stays in the cache
_FLOOR = float(np.finfo(np.float32).eps)


def fbank(samples: Array, rate: int, bins: int = 40, dither: float = 0.0) -> Array:
    """A row of ``bins`` log energies for each frame, with Kaldi's other defaults."""
    return features(samples, _usual_options(rate, bins, dither))


def features(samples: Array, options: Options) -> Array:
    """The dither is added to the samples, and is the same at every call."""
    energies, total = _mel_energies(_prepared(samples, options), options)
    if not isinstance(options, FbankOptions) or options.use_log_fbank:
        np.log(np.maximum(energies, _FLOOR, out=energies), out=energies)
    rows, mfcc = energies, isinstance(options, MfccOptions)
    if isinstance(options, MfccOptions):
        rows = cepstra(energies, options.num_ceps)
        if lifter := options.cepstral_lifter:
            rows *= 1 + lifter / 2 * np.sin(np.pi * np.arange(options.num_ceps) / lifter)
    if options.use_energy:
        log_energy = np.log(np.maximum(total, max(_FLOOR, options.energy_floor)))
        rows = np.column_stack([log_energy, rows[:, mfcc:]])
    elif mfcc and options.htk_compat:
        rows[:, 0] *= np.sqrt(2)
    if options.htk_compat and (mfcc or options.use_energy):
        rows = np.roll(rows, -1, axis=1)
    return rows - rows.mean(axis=0) if options.subtract_mean and len(rows) else rows


def _prepared(samples: Array, options: Options) -> Array:
    """Without snip-edges, both ends are mirrored so that there is a frame for every shift."""
    samples = np.ascontiguousarray(samples, np.float32)
    length = options.length
    shift = options.shift
    if not options.snip_edges:
        if not (frames := (len(samples) + shift // 2) // shift):
            return samples[:0]
        before, needed = length // 2 - shift // 2, (frames - 1) * shift + length
        mirrored = np.pad(samples, (max(before, 0), length), "symmetric")
        samples = mirrored[max(-before, 0) :][:needed]
    if options.dither:
        noise = _usual_noise() if len(samples) <= _USUAL_SAMPLES else _noise(len(samples))
        samples = samples + np.float32(options.dither) * noise[: len(samples)]
    return samples


def _mel_energies(samples: Array, options: Options) -> tuple[Array, Array]:
    """And each frame's whole energy."""
    window, size, spans, banks = _tables(options)
    shift, emphasis = options.shift, np.float32(options.preemphasis_coefficient)
    count = max((len(samples) - len(window)) // shift + 1, 0)
    energies, total = np.empty((count, options.num_mel_bins), np.float32), np.empty(count, "f4")
    block, power = np.empty((size, _BLOCK), np.float32), np.empty((size // 2, _BLOCK), np.float32)
    energy, centre = np.empty(_BLOCK, np.float32), options.remove_dc_offset
    magnitude = isinstance(options, FbankOptions) and not options.use_power
    for start in range(0, count, _BLOCK):
        own = slice(start, start + _BLOCK)
        frame(samples[start * shift :], shift, centre, emphasis, window, block, energy)
        total[own] = (energy if options.raw_energy else np.square(block).sum(0))[: count - start]
        power_of(block, power)
        _filter(np.sqrt(power) if magnitude else power, spans, banks, energies[own])
    return energies, total


@vector_kernel
def _filter(power: Array, spans: Array, banks: Array, energies: Array) -> None:
    sums = np.empty(power.shape[1], np.float32)
    for bank in range(len(banks)):
        sums[:] = 0
        for k in range(spans[bank, 0], spans[bank, 1]):
            weight, row = banks[bank, k], power[k]
            for f in range(len(sums)):
                sums[f] += weight * row[f]
        for f in range(len(energies)):
            energies[f, bank] = sums[f]


def mel_filters(rate: int, bins: int) -> Array:
    """Those of ``fbank``: (bins, frequencies), from 0 up to but without half the rate."""
    return _tables(_usual_options(rate, bins, 0.0))[3]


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
    import scipy.fft  # it takes longer to load than most files' filter banks do

    return scipy.fft.dct(np.eye(bins, dtype=np.float32), norm="ortho")


@cache
def _usual_options(rate: int, bins: int, dither: float) -> Options:
    return FbankOptions(sample_frequency=rate, num_mel_bins=bins, dither=dither)


@cache
def _tables(options: Options) -> tuple[Array, int, Array, Array]:
    """The window, the size of the FFT, each filter's span, and their weights."""
    length = options.length
    size = 1 << (length - 1).bit_length() if options.round_to_power_of_two else length
    angle, blackman = np.linspace(0, 2 * np.pi, length), options.blackman_coeff
    window = {
        "povey": np.hanning(length) ** 0.85,
        "hamming": np.hamming(length),
        "hanning": np.hanning(length),
        "rectangular": np.ones(length),
        "sine": np.sin(angle / 2),
        "blackman": blackman - np.cos(angle) / 2 + (0.5 - blackman) * np.cos(2 * angle),
    }[options.window_type]
    banks = _mel_banks(options, size)
    if not banks.any(axis=1).all():
        raise HubbubError(
            f"{len(banks)} mel bins are too many for these frames of {options.sample_frequency} Hz "
            "audio: ask for fewer"
        )
    spans = np.array([np.flatnonzero(bank)[[0, -1]] for bank in banks]) + np.array([0, 1])
    return window.astype(np.float32), size, spans, banks.astype(np.float32)


def _mel_banks(options: Options, size: int) -> Array:
    """Triangles, evenly spaced in mels: a row for each, and a column for each frequency."""

    def mel(hertz: Array | float) -> Array:
        return 1127.0 * np.log1p(np.divide(hertz, 700.0))

    low, high = options.band
    edges = np.linspace(mel(low), mel(high), options.num_mel_bins + 2)
    if options.vtln_warp != 1:  # piecewise linear in hertz, with both ends in place
        knots = np.array([low, *options.vtln_band, high])
        moved = knots / [1, options.vtln_warp, options.vtln_warp, 1]
        edges = mel(np.interp(700 * np.expm1(edges / 1127), knots, moved))
    places = mel(np.arange(size // 2) * options.sample_frequency / size)
    left, centre, right = edges[:-2, None], edges[1:-1, None], edges[2:, None]
    return np.minimum((places - left) / (centre - left), (right - places) / (right - centre)).clip(
        0
    )
