"""The acoustic model as plain arrays: from samples to a score for each tied state."""

from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Self

import numpy as np

from hubbub.base.arrays import Array
from hubbub.base.files import damaged, stamp
from hubbub.features.fbank import FRAMES_PER_SECOND, fbank
from hubbub.features.transform import InputTransform
from hubbub.formats.store import load_arrays, save_arrays
from hubbub.hmm.system import HmmSystem

Layers = list[tuple[Array, Array]]
"""Weights (outputs by inputs) and biases. A ReLU follows each layer but the last."""

_KIND, _VERSION = "hubbub-acoustic-model", 1
_BLOCK, _PART = 1024, 1 << 14  # frames


@dataclass(frozen=True)
class FrontEnd:
    sample_rate: int
    bins: int

    def __call__(self, samples: Array) -> Array:
        # Dither keeps digital silence from lying far outside all that the network has heard.
        rate, shift = self.sample_rate, self.sample_rate // FRAMES_PER_SECOND
        starts = range(0, max(len(samples), 1), _PART * shift)  # in parts, to spare memory
        parts = (samples[start : start + (_PART + 3) * shift] for start in starts)
        return np.concatenate([fbank(part, rate, self.bins, dither=1.0)[:_PART] for part in parts])


@dataclass(frozen=True)
class AcousticModel:
    front_end: FrontEnd
    transform: InputTransform
    system: HmmSystem
    layers: Layers
    log_priors: Array
    usual_frames: int = 1500
    """Few training utterances were longer. Long audio is cut into such pieces."""

    def scores(self, feats: Array) -> Array:
        """Log-likelihoods, up to a constant for each frame, which no search can notice."""
        cmvn_feats = self.transform.cmvn(feats)
        scores = np.empty((len(feats), len(self.log_priors)), np.float32)
        for start in range(0, len(feats), _BLOCK):
            frames = np.arange(start, min(start + _BLOCK, len(feats)))
            values = self.transform.of_cmvn(cmvn_feats, frames)
            for weight, bias in self.layers[:-1]:
                values = values @ weight.T
                np.maximum(np.add(values, bias, out=values), 0, out=values)
            weight, bias = self.layers[-1]
            np.add(values @ weight.T, bias - self.log_priors, out=scores[start : start + _BLOCK])
        return scores

    def save(self, path: Path) -> None:
        arrays = self.transform.to_arrays() | self.system.to_arrays()
        for index, (weight, bias) in enumerate(self.layers):
            arrays |= {f"layer.{index}.weight": weight, f"layer.{index}.bias": bias}
        header = stamp(_KIND, _VERSION) | asdict(self.front_end) | {"layers": len(self.layers)}
        header["usual_frames"] = self.usual_frames
        save_arrays(path, arrays | {"log_priors": self.log_priors}, header)

    @classmethod
    def load(cls, path: Path) -> Self:
        arrays, header = load_arrays(path, _KIND, _VERSION)
        try:
            names = [f"layer.{index}" for index in range(header["layers"])]
            return cls(
                FrontEnd(header["sample_rate"], header["bins"]),
                InputTransform.from_arrays(arrays),
                HmmSystem.from_arrays(arrays),
                [(arrays[f"{name}.weight"], arrays[f"{name}.bias"]) for name in names],
                arrays["log_priors"],
                header["usual_frames"],
            )
        except KeyError as error:
            raise damaged(path, f"it has no {error}") from None
