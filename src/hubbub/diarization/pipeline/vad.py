"""Voice activity detection with Silero's network, run a minute at a time instead of 32 ms."""

from functools import cache
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from hubbub.base.arrays import Array
from hubbub.diarization.pipeline.pretrained import silero_weights
from hubbub.diarization.pipeline.waveform import SHIFT, Waveform

STEP = 512
_CONTEXT, _BLOCK = 64, 2000
_STRIDES = 1, 2, 2, 1


class Vad:
    """Silero VAD. Narrowband audio gets its 8 kHz network: in noise, the other misses a third."""

    def __init__(self) -> None:
        self._network = cache(_Network)

    def posteriors(self, waveform: Waveform) -> Array:
        """The probability of speech in each frame of 10 ms."""
        steps = self.step_posteriors(waveform, waveform.levelling_gain)
        if not len(steps):
            return steps
        middles = (np.arange(waveform.frames) + 0.5) * SHIFT / STEP - 0.5
        return np.interp(middles, np.arange(len(steps)), steps).astype(np.float32)

    @torch.no_grad()
    def step_posteriors(self, waveform: Waveform, gain: float) -> Array:
        steps, state, found = -(-waveform.frames * SHIFT // STEP), None, [torch.zeros(0)]
        network = self._network(waveform.narrowband)
        for first in range(0, steps, _BLOCK):
            samples = waveform.samples(first * STEP - _CONTEXT, min(first + _BLOCK, steps) * STEP)
            windows = torch.from_numpy(gain * samples).unfold(0, STEP + _CONTEXT, STEP)
            posteriors, state = network(windows[:, :: 1 + waveform.narrowband], state)
            found.append(posteriors)
        return torch.cat(found).numpy()


class _Network:
    def __init__(self, narrowband: bool) -> None:
        self._weights, self._memory = silero_weights(narrowband), nn.LSTM(128, 128).eval()
        names = "weight_ih", "weight_hh", "bias_ih", "bias_hh"
        self._memory.load_state_dict({f"{n}_l0": self._weights[f"lstm_cell.{n}"] for n in names})

    def __call__(self, windows: Tensor, state: Any) -> tuple[Tensor, Any]:
        basis = self._weights["stft_conv.weight"][:, 0].T
        size = len(basis)
        frames = functional.pad(windows, (0, size // 4), "reflect").unfold(1, size, size // 2)
        values = torch.hypot(*(frames @ basis).chunk(2, 2)).mT
        for number, stride in enumerate(_STRIDES, 1):
            values = self._layer(f"conv{number}", values, stride, 1).relu()
        hidden, state = self._memory(values.mT, state)
        return self._layer("final_conv", hidden.relu().mT).sigmoid().flatten(), state

    def _layer(self, name: str, values: Tensor, stride: int = 1, padding: int = 0) -> Tensor:
        weight, bias = self._weights[f"{name}.weight"], self._weights[f"{name}.bias"]
        return functional.conv1d(values, weight, bias, stride, padding)
