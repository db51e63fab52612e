"""Resemblyzer's speaker encoder: an LSTM over mel powers, whose last state is the voice."""

from collections.abc import Callable
from functools import cache, partial

import numpy as np
import torch
from torch import Tensor, nn

from hubbub.base.arrays import Array
from hubbub.diarization.pipeline.pretrained import resemblyzer_weights
from hubbub.diarization.pipeline.waveform import RATE, SHIFT, Waveform

_BINS, _WINDOW, _WIDTH = 40, 400, 256
_MEAN_POWER = 0.03  # of speech at 25 dB below full scale
_MOST_GAIN = 4.0
_BATCH, _SAMPLED = 96, 200


class Resemblyzer(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.lstm, self.linear = nn.LSTM(_BINS, _WIDTH, 3), nn.Linear(_WIDTH, _WIDTH)
        weights = resemblyzer_weights()
        self.load_state_dict({name: weights[name] for name in self.state_dict()})
        self.eval()

    def embedding_fn(self, waveform: Waveform, windows: Array) -> Callable[[Array], Array]:
        return partial(self._vectors, waveform, _equaliser(waveform, windows))

    @torch.no_grad()
    def _vectors(self, waveform: Waveform, equaliser: Tensor, windows: Array) -> Array:
        found = np.zeros((len(windows), _WIDTH), np.float32)
        order = np.argsort(windows[:, 1] - windows[:, 0], kind="stable")
        for start in range(0, len(order), _BATCH):
            own = order[start : start + _BATCH]
            spectra = [_levelled(_powers(waveform, *window) * equaliser) for window in windows[own]]
            states, _ = self.lstm(nn.utils.rnn.pad_sequence(spectra))
            last = states[[len(rows) - 1 for rows in spectra], range(len(own))]
            found[own] = nn.functional.normalize(self.linear(last).relu()).numpy()
        return found


def _powers(waveform: Waveform, first: int, end: int, *others: int) -> Tensor:
    size = (end - first - 1) * SHIFT + _WINDOW
    powers = mel_powers(waveform.mixed((first, *others), _WINDOW // 2, size))
    if waveform.narrowband:  # the network never met empty bands, so they echo the highest full ones
        powers[:, 30:] += powers[:, 27:30].mean(1, keepdim=True) * torch.linspace(0.7, 0.2, 10)
    return powers


def _levelled(powers: Tensor, mean: float = _MEAN_POWER) -> Tensor:
    """Scale to a fixed mean. The network takes linear powers, and so is sensitive to level."""
    return powers * (mean / powers.mean().clamp(min=1e-20))


def _equaliser(waveform: Waveform, windows: Array) -> Tensor:
    """Gains by mel bin that take this recording's spectrum halfway to that of typical speech."""
    some = windows[:: max(len(windows) // _SAMPLED, 1)]
    total = sum((_levelled(_powers(waveform, *each)).mean(0) for each in some), torch.zeros(_BINS))
    middles = torch.tensor(_edges()[1:-1], dtype=torch.float32)
    usual = 1 / (1 + (middles / 500) ** 2.4) / (1 + (110 / middles) ** 4)
    return (_levelled(usual) / _levelled(total + 1e-12)).sqrt().clamp(1 / _MOST_GAIN, _MOST_GAIN)


def mel_powers(samples: Array) -> Tensor:
    window, filters = _tables()
    spectra = torch.fft.rfft(torch.from_numpy(samples).unfold(0, _WINDOW, SHIFT) * window)
    return (spectra.real.square() + spectra.imag.square()) @ filters


def _edges() -> Array:
    """The corners of Slaney's mel filters in Hz: even below 1 kHz, and logarithmic above."""
    mels = np.linspace(0, 15 + 27 * np.log(RATE / 2000) / np.log(6.4), _BINS + 2)
    return np.where(mels < 15, mels * 200 / 3, 1000 * 6.4 ** ((mels - 15) / 27))


@cache
def _tables() -> tuple[Tensor, Tensor]:
    hertz = np.fft.rfftfreq(_WINDOW, 1 / RATE)
    corners = np.lib.stride_tricks.sliding_window_view(_edges(), 3)
    filters = [np.interp(hertz, own, [0, 2 / (own[2] - own[0]), 0]) for own in corners]
    return torch.hann_window(_WINDOW), torch.tensor(np.stack(filters, 1), dtype=torch.float32)
