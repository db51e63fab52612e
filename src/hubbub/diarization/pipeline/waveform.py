"""A whole recording in memory, at 115 MB an hour."""

from collections.abc import Sequence
from functools import cached_property
from typing import Self

import numpy as np
import torch

from hubbub.base.arrays import Array
from hubbub.formats.audio import FULL_SCALE, Audio, check_length, open_audio, resample

RATE, FRAMES_PER_SECOND = 16000, 100
SHIFT = RATE // FRAMES_PER_SECOND

_BLOCK_FRAMES = 6000
_PROBES, _EMPTY = 400, 3e-3
_SPEECH_POWER, _MOST_GAIN = 10 ** (-20 / 10), 10 ** (50 / 20)


class Waveform:
    """Samples within ±1. Half precision keeps 66 dB at any level, as 16-bit integers do not."""

    def __init__(self, samples: Array) -> None:
        self._samples = torch.from_numpy(samples)
        self.seconds, self.frames = len(samples) / RATE, len(samples) // SHIFT
        blocks = (
            self.span(first, min(first + _BLOCK_FRAMES, self.frames)).reshape(-1, SHIFT).var(1)
            for first in range(0, self.frames, _BLOCK_FRAMES)
        )
        self.power: Array = np.concatenate([np.zeros(0, np.float32), *blocks])
        """The power of each 10 ms frame."""

    @classmethod
    def read(cls, audio: Audio, channel: int | None = None) -> Self:
        with open_audio(audio) as reader:
            content = bytearray()
            for block in reader.blocks_at(RATE, channel):
                content += _as_float16(block).data
        return cls(np.frombuffer(content, np.float16))

    @classmethod
    def of(cls, samples: Array, rate: int) -> Self:
        """Make a waveform from floats in the range of 16-bit integers, at ``rate`` Hz."""
        check_length("the audio", len(samples) / rate)
        return cls(_as_float16(resample(samples, rate, RATE)))

    @classmethod
    def joined(cls, waveforms: Sequence["Waveform"]) -> Self:
        return cls(torch.cat([waveform._samples for waveform in waveforms]).numpy())

    def only(self, frames: Array) -> Self:
        """These frames, end to end. Their band and their level count as those of the whole."""
        rows = self._samples[: self.frames * SHIFT].view(-1, SHIFT)
        part = type(self)(rows[frames].flatten().numpy())
        part.narrowband, part.levelling_gain = self.narrowband, self.levelling_gain
        return part

    def samples(self, first: int, end: int) -> Array:
        """The samples from ``first`` to ``end`` as float32, with zeros beyond the recording."""
        inside = self._samples[max(first, 0) : max(end, 0)].float().numpy()
        before = min(max(-first, 0), end - first)
        return np.pad(inside, (before, end - first - before - len(inside)))

    def mixed(self, first_frames: Sequence[int], lead: int, size: int) -> Array:
        """The sum of stretches of ``size`` samples, each from ``lead`` samples before a frame."""
        starts = (frame * SHIFT - lead for frame in first_frames)
        return np.sum([self.samples(start, start + size) for start in starts], axis=0)

    def span(self, first_frame: int, end_frame: int) -> Array:
        return self.samples(first_frame * SHIFT, end_frame * SHIFT)

    @cached_property
    def narrowband(self) -> bool:
        """Whether there is nothing above 4 kHz, as in a telephone call."""
        starts = np.linspace(0, len(self._samples), _PROBES, endpoint=False, dtype=int)
        probes = np.stack([self.samples(start, start + 400) for start in starts])
        powers = np.square(np.abs(np.fft.rfft(probes * np.hanning(400))))  # 40 Hz apart
        above, below = powers[:, 110:].sum(1), powers[:, 50:85].sum(1)
        return bool(np.mean(above < _EMPTY * below, where=below >= np.median(below)) > 0.8)

    @cached_property
    def levelling_gain(self) -> float:
        """The gain that brings the loud moments to the level of ordinary speech."""
        loud = float(np.percentile(self.power, 98)) if self.frames else 0.0
        return min((_SPEECH_POWER / max(loud, 1e-20)) ** 0.5, _MOST_GAIN)


def _as_float16(samples: Array) -> Array:
    return torch.from_numpy(samples / np.float32(FULL_SCALE)).clamp(-6e4, 6e4).half().numpy()
