"""pyannote's segmentation 3.0: who of three speaks in a chunk of 10 s, at most two at once."""

import hashlib
from functools import cache
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from hubbub.base.arrays import Array
from hubbub.base.errors import HubbubError
from hubbub.base.hub import fetched
from hubbub.diarization.network.shape import STRIDE
from hubbub.diarization.pipeline.waveform import FRAMES_PER_SECOND, SHIFT, Waveform

CHUNK, STEP = 10 * FRAMES_PER_SECOND, 250  # frames of 10 ms
TAPER, WIDTH = np.hamming(CHUNK).astype(np.float32), 256

_NAME, _FILE = "onnx-community/pyannote-segmentation-3.0", "onnx/model.onnx"
_REVISION = "733a93b6473d019a773298e08cefa686894b1854"
_SHA256 = "057ee564753071c0b09b5b611648b50ac188d50846bff5f01e9f7bbf1591ea25"
_LSTMS, _LINEARS = (783, 826, 869, 912), ("linear.0", "linear.1", "classifier")
_STRIDE, _HOP, _FIRST_MIDDLE, _OUTPUTS = 10, 270, 495, 589  # samples, and frames of a chunk
_MEMBERS = [[0, 0, 0], [1, 0, 0], [0, 1, 0], [0, 0, 1], [1, 1, 0], [1, 0, 1], [0, 1, 1]]
_BATCH = 32


def weights_file(folder: str | None) -> Path:
    """From the hub, or a folder. Only the file whose layout is known here will do."""
    path = fetched(name := folder or f"{_NAME}@{_REVISION}", [_FILE]) / _FILE
    if not path.is_file() or hashlib.sha256(path.read_bytes()).hexdigest() != _SHA256:
        raise HubbubError(f"{name} does not have the segmenter as {_FILE}: name a copy of {_NAME}")
    return path


class Segmenter:
    def __init__(self, path: Path) -> None:
        import onnx

        stored = onnx.load(path).graph.initializer
        self._weights = {own.name: torch.tensor(onnx.numpy_helper.to_array(own)) for own in stored}
        self._filters = self._weights["/sincnet/conv1d.0/Concat_2_output_0"]
        self._lstm, state = (
            nn.LSTM(60, WIDTH // 2, len(_LSTMS), bidirectional=True).eval(),
            dict[str, Tensor](),
        )
        for layer, number in enumerate(_LSTMS):
            bias, inputs, hidden = (self._weights[f"onnx::LSTM_{number + n}"] for n in range(3))
            parts = inputs, hidden, *bias.chunk(2, 1)
            for name, both in zip(
                ("weight_ih", "weight_hh", "bias_ih", "bias_hh"), parts, strict=True
            ):
                gates = both.unflatten(1, (4, -1))[:, [0, 2, 3, 1]].flatten(1, 2)  # from i, o, f, c
                state |= {f"{name}_l{layer}": gates[0], f"{name}_l{layer}_reverse": gates[1]}
        self._lstm.load_state_dict(state)

    @torch.no_grad()
    def activity(self, waveform: Waveform, frames: Array | None = None) -> Array:
        """The chance that each chunk's speakers speak: (chunks, frames of 10 ms, 3), in float16.

        Chunk n begins at frame ``n * STEP``. The last may reach past the recording's end.
        ``frames``, zeros of (frames of 80 ms, ``WIDTH``), get the chunks' mean of the last LSTM.
        """
        chunks = 1 + max(-(-(waveform.frames - CHUNK) // STEP), 0)
        found = np.zeros((chunks, CHUNK, 3), np.float16)
        weights = np.zeros((0 if frames is None else len(frames), 1), np.float32)
        for first in range(0, chunks, _BATCH):
            count = min(_BATCH, chunks - first)
            samples = waveform.span(first * STEP, (first + count - 1) * STEP + CHUNK)
            states = self.states(waveform.levelling_gain * torch.from_numpy(samples))
            own = self.log_chances(states).exp() @ torch.tensor(_MEMBERS, dtype=torch.float32)
            found[first : first + count] = own[:, _nearest_outputs()].numpy()
            if frames is not None:
                for number, each in enumerate(states, first):
                    _add_to_mean(frames, weights, number * STEP, each)
        return found

    def states(self, samples: Tensor) -> Tensor:
        """Of the last LSTM, in each chunk of the samples: (chunks, 589, ``WIDTH``)."""
        return self._lstm(self._convolved(samples).permute(2, 0, 1))[0].transpose(0, 1)

    def log_chances(self, states: Tensor) -> Tensor:
        """Of nobody, A, B, C, AB, AC and BC."""
        values = states.transpose(0, 1)
        for number, name in enumerate(_LINEARS):
            values = functional.leaky_relu(values) if number else values
            values = values @ self._weights[f"onnx::MatMul_{915 + number}"]
            values += self._weights[f"{name}.bias"]
        return values.log_softmax(2).transpose(0, 1)

    def _convolved(self, samples: Tensor) -> Tensor:
        """The first filters are linear, so chunks share them, and are normalised afterwards."""
        size, step, (filters, _, taps) = CHUNK * SHIFT, STEP * SHIFT, self._filters.shape
        weight, bias = (self._weights[f"sincnet.wav_norm1d.{name}"] for name in ("weight", "bias"))
        bank, found, held = self._filters[:, 0].T.contiguous(), [], torch.zeros(0, filters)
        for chunk in samples.unfold(0, size, step):
            new = chunk[len(held) * _STRIDE :].unfold(0, taps, _STRIDE).contiguous() @ bank
            values, held = (both := torch.cat([held, new])), both[step // _STRIDE :]
            scale = weight / (chunk.var(correction=0) + 1e-5).sqrt()
            values = torch.addcmul(
                (bias - scale * chunk.mean()) * bank.sum(0), values, scale
            ).abs_()
            for layer in range(3):
                if layer:
                    own = (self._weights[f"sincnet.conv1d.{layer}.{n}"] for n in ("weight", "bias"))
                    values = _convolution(values, *own)
                values = values[: len(values) // 3 * 3].unflatten(0, (-1, 3)).amax(1)
                gain, shift = (
                    self._weights[f"sincnet.norm1d.{layer}.{n}"] for n in ("weight", "bias")
                )
                values = functional.batch_norm(values, None, None, gain, shift, training=True)
                functional.leaky_relu_(values)
            found.append(values.T)
        return torch.stack(found)


def _convolution(values: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
    """Over rows of (time, channels), as a product for each tap."""
    count = len(values) - weight.shape[2] + 1
    total = bias.repeat(count, 1)
    for tap, matrix in enumerate(weight.permute(2, 1, 0).contiguous()):
        total.addmm_(values[tap : tap + count], matrix)
    return total


def _add_to_mean(means: Array, weights: Array, start: int, states: Tensor) -> None:
    """Of a chunk that begins at this frame of 10 ms."""
    first = -(-start // STRIDE)
    middles = np.arange(first * STRIDE + STRIDE // 2 - start, CHUNK, STRIDE)[: len(means) - first]
    around = (_nearest_outputs()[middles, None] + np.arange(-2, 3)).clip(0, _OUTPUTS - 1)
    span, taper = slice(first, first + len(middles)), TAPER[middles, None]
    weights[span] += taper
    means[span] += (states.numpy()[around].mean(1) - means[span]) * taper / weights[span]


@cache
def _nearest_outputs() -> Array:
    middles = (np.arange(CHUNK) + 0.5) * SHIFT
    return np.rint((middles - _FIRST_MIDDLE) / _HOP).astype(int).clip(0, _OUTPUTS - 1)
