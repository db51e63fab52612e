"""The frozen part of a pretrained encoder, as a front end."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import chain
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor, nn

from hubbub.asr.models import transformer
from hubbub.asr.models.front_ends import Fbank, FrontEnd, Pieces
from hubbub.asr.models.pretrained import Architecture, shift_of, width_of
from hubbub.base.arrays import Array
from hubbub.base.fingerprint import digest
from hubbub.base.heap import release_holes
from hubbub.features import pauses
from hubbub.formats.store import Record, part, prefixed
from hubbub.training.compute import Compute, Precision

_LONGEST = 1500  # frames: Whisper knows no more, and attention's cost grows with their square
_BATCH_FRAMES, _GPU_BATCH_FRAMES = 1000, 16_000
_MOST_PADDING = 1.15


class FrozenLayers(nn.Module):
    def __init__(self, architecture: Architecture, taps: list[int], remembered: int):
        super().__init__()
        self.stem, self._taps = transformer.stem_of(architecture), taps
        self.above = transformer.Layers(architecture, taps[-1], remembered)

    def forward(self, values: Tensor, lengths: Tensor) -> Tensor:
        """From the stem's outputs to those of the tapped layers, side by side."""
        outputs = chain([values], self.above(values, lengths))
        return torch.cat([each for n, each in enumerate(outputs) if n in self._taps], 2)


@dataclass(frozen=True, eq=False)
class Encoder(FrontEnd):
    """Its features are the outputs of the layers at ``taps``, in float16. Layer 0 is the stem."""

    kind = "encoder"
    name: str
    architecture: Architecture
    taps: list[int]
    arrays: Record = field(default_factory=dict, repr=False)
    device: str = "cpu"
    precision: Precision = "auto"

    @classmethod
    def of(cls, name: str, architecture: Architecture, taps: list[int], whole: Record) -> Self:
        """Cut from the ``whole`` encoder's weights."""
        arrays = prefixed("above.", transformer.run_of_layers(whole, 0, taps[-1]))
        return cls(name, architecture, taps, arrays | prefixed("stem.", part(whole, "stem.")))

    @property
    def sample_rate(self) -> int:  # type: ignore[override]
        return self.architecture["sampling_rate"]

    @property
    def shift(self) -> int:
        return shift_of(self.architecture)

    @property
    def width(self) -> int:
        return len(self.taps) * width_of(self.architecture)

    @property
    def config(self) -> dict[str, Any]:
        return {"name": self.name, "architecture": self.architecture, "taps": self.taps}

    @property
    def weights(self) -> Record:
        return self.arrays

    @property
    def fingerprint(self) -> str:
        """Whisper's memory is left out, since another machine may round it otherwise."""
        given = sorted(key for key in self.arrays if key.endswith(("weight", "bias")))
        return digest([self.taps, *(self.arrays[key].tobytes() for key in given)])

    def with_weights(self, weights: Record) -> Self:
        return replace(self, arrays=weights)

    def on(self, device: str, precision: Precision = "auto") -> Self:
        same = (device, precision) == (self.device, self.precision)
        return self if same else replace(self, device=device, precision=precision)

    def __call__(self, samples: Array) -> Array:
        return self.of_each([samples])[0]

    def of_each(self, utterances: list[Array]) -> list[Array]:
        cut = [self._cut(each, self._spans(each, _LONGEST, 1)) for each in utterances]
        feats = iter(self._encoded(list(chain.from_iterable(cut))))
        return [np.concatenate([next(feats) for _ in own]) for own in cut]

    def in_pieces(self, samples: Array, usual: int, step: int) -> Pieces:
        def feats() -> Iterator[Array]:
            for first in range(0, len(spans), 16):
                yield from self._encoded(self._cut(samples, spans[first : first + 16]))

        spans = self._spans(samples, usual, step)
        return Pieces(spans, feats())

    def module(self) -> FrozenLayers:
        with torch.device("meta"):
            module = FrozenLayers(self.architecture, self.taps, len(self.arrays["above.places"]))
        return transformer.with_weights(module, self.arrays)

    def __getstate__(self) -> dict[str, Any]:
        """Arrays travel, and a machine's workers share them. Each builds its module around them."""
        return {key: value for key, value in vars(self).items() if key != "_ready"}

    @cached_property
    def _ready(self) -> tuple[FrozenLayers, Compute]:
        compute = Compute.choose(self.device, self.precision)
        return transformer.computing(self.module(), compute), compute

    def _spans(self, samples: Array, usual: int, step: int) -> list[slice]:
        frames = len(samples) // self.shift
        most = min(_LONGEST, self.architecture.get("max_source_positions", _LONGEST))
        if frames <= min(2 * usual, most):
            return [slice(0, frames)]
        banks = Fbank(self.sample_rate, 23)
        ratio = self.shift / banks.shift
        limits = (int(ratio * n) for n in (usual, 0, most - 2 * step - 2))
        cuts = [int(p.start / ratio) // step * step for p in pauses.pieces(banks(samples), *limits)]
        return list(map(slice, cuts, [*cuts[1:], frames]))

    def _cut(self, samples: Array, spans: list[slice]) -> list[Array]:
        return [samples[span.start * self.shift : span.stop * self.shift] for span in spans]

    @torch.no_grad()
    def _encoded(self, pieces: list[Array]) -> list[Array]:
        """The stem takes each piece alone, and the layers take those of a like length together."""
        (module, compute), found = self._ready, [np.zeros((0, self.width), "f2")] * len(pieces)
        waiting = sorted((n for n, p in enumerate(pieces) if len(p)), key=lambda n: len(pieces[n]))
        room = self.shift * (_BATCH_FRAMES if self.device == "cpu" else _GPU_BATCH_FRAMES)
        while waiting:
            longest = len(pieces[waiting[-1]])
            batch = waiting[-max(room // longest, 1) :]
            batch = [n for n in batch if _MOST_PADDING * len(pieces[n]) >= longest]
            del waiting[-len(batch) :]
            with compute.autocast():
                stems = [module.stem(compute.tensor(pieces[n][None] / 32768))[0] for n in batch]
                lengths = compute.tensor(np.array([len(each) for each in stems]))
                feats = module(nn.utils.rnn.pad_sequence(stems, batch_first=True), lengths)
            rows = feats.clamp(-6e4, 6e4).half().cpu().numpy()
            for n, own, stem in zip(batch, rows, stems, strict=True):
                found[n] = own[: len(stem)]
            release_holes()
        return found
