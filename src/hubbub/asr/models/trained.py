"""A network as decoding and storing see it, and the MLP in NumPy, which needs no torch."""

from dataclasses import dataclass
from typing import Any, Protocol, Self

import numpy as np

from hubbub.base.arrays import Array
from hubbub.features.transform import InputTransform
from hubbub.formats.store import Record

Layers = list[tuple[Array, Array]]
"""Weights (outputs, inputs) and biases (outputs). A ReLU follows each layer but the last."""

_BLOCK = 1024  # frames


class TrainedNetwork(Protocol):
    """What decoding and storing need of a network. A ``Network`` is one, as is ``MlpLayers``."""

    @property
    def kind(self) -> str: ...
    @property
    def subsampling(self) -> int: ...
    @property
    def config(self) -> dict[str, Any]: ...

    def arrays(self) -> Record: ...

    def on(self, device: str) -> "TrainedNetwork":
        """Scoring on that device, if it can."""

    def scores(self, cmvn_feats: Array, transform: InputTransform, log_priors: Array) -> Array:
        """An utterance's logits less ``log_priors``, (output frames, pdfs)."""


@dataclass(frozen=True)
class MlpLayers:
    """An MLP in NumPy. One without layers stands for a network that is not trained yet."""

    layers: Layers
    kind = "mlp"
    subsampling = 1

    @property
    def config(self) -> dict[str, Any]:
        widths = [len(bias) for _, bias in self.layers[:-1]] or [0]
        return {"layers": len(self.layers) - 1, "width": widths[0], "last_width": widths[-1]}

    def arrays(self) -> Record:
        return {
            f"layer.{index}.{name}": array
            for index, layer in enumerate(self.layers)
            for name, array in zip(("weight", "bias"), layer, strict=True)
        }

    def on(self, device: str) -> Self:
        return self

    @classmethod
    def from_arrays(cls, arrays: Record, layers: int) -> Self:
        names = [f"layer.{index}" for index in range(layers)]
        return cls([(arrays[f"{name}.weight"], arrays[f"{name}.bias"]) for name in names])

    def scores(self, cmvn_feats: Array, transform: InputTransform, log_priors: Array) -> Array:
        scores = np.empty((len(cmvn_feats), len(log_priors)), np.float32)
        for start in range(0, len(scores), _BLOCK):
            values = transform.of_cmvn(
                cmvn_feats, np.arange(start, min(start + _BLOCK, len(scores)))
            )
            for weight, bias in self.layers[:-1]:
                values = values @ weight.T
                np.maximum(np.add(values, bias, out=values), 0, out=values)
            weight, bias = self.layers[-1]
            np.add(values @ weight.T, bias - log_priors, out=scores[start : start + _BLOCK])
        return scores
