"""A network as decoding and storing see it, and the MLP in NumPy, which needs no torch."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, ClassVar, Protocol, Self

import numpy as np

from hubbub.asr.models import few_rows
from hubbub.base.arrays import Array
from hubbub.features.transform import InputTransform
from hubbub.formats.store import Record

Layers = list[tuple[Array, Array]]
"""Weights (outputs, inputs) and biases (outputs)."""
Affine = Callable[[Array, Array, Array], Array]
"""``inputs @ weight.T + bias``, as a new array."""

_BLOCK = 1024  # frames


class TrainedNetwork(Protocol):
    """What decoding and storing need of a network. A ``Network`` or a ``NumpyNetwork``."""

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
class NumpyNetwork(ABC):
    """A network that scores audio as it comes, and that other programs can run."""

    layers: Layers
    kind: ClassVar[str]
    subsampling: ClassVar[int] = 1

    @property
    def context(self) -> tuple[int, int]:
        """The input frames that an output needs before and after its own."""
        return 0, 0

    @property
    @abstractmethod
    def config(self) -> dict[str, Any]: ...

    @abstractmethod
    def stream(self, log_priors: Array, affine: Affine) -> Callable[[Array], Array]:
        """From the next input frames to the scores that they complete. The context comes first."""

    def streamed(self, log_priors: Array) -> Callable[[Array], Array]:
        """``stream`` for a few frames at a time."""
        return replace(self, layers=self._packed).stream(log_priors, few_rows.affine)

    @cached_property
    def _packed(self) -> Layers:
        return [(few_rows.packed(weight), bias) for weight, bias in self.layers]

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
        (left, right), count = self.context, len(cmvn_feats)
        scores = np.empty((-(-count // self.subsampling), len(log_priors)), np.float32)
        frames = np.arange(-left, len(scores) * self.subsampling + right).clip(0, count - 1)
        push, done = self.stream(log_priors, _affine), 0
        for start in range(0, len(frames) if count else 0, _BLOCK):
            new = push(transform.of_cmvn(cmvn_feats, frames[start : start + _BLOCK]))
            scores[done : (done := done + len(new))] = new
        return scores


@dataclass(frozen=True)
class MlpLayers(NumpyNetwork):
    """A ReLU follows each layer but the last. One without layers is not trained yet."""

    kind = "mlp"

    @property
    def config(self) -> dict[str, Any]:
        widths = [len(bias) for _, bias in self.layers[:-1]] or [0]
        return {"layers": len(self.layers) - 1, "width": widths[0], "last_width": widths[-1]}

    def stream(self, log_priors: Array, affine: Affine) -> Callable[[Array], Array]:
        *hidden, (weight, bias) = self.layers

        def push(values: Array) -> Array:
            for layer in hidden:
                values = relu(affine(values, *layer))
            return affine(values, weight, bias - log_priors)

        return push


def relu(values: Array) -> Array:
    """In place."""
    return np.maximum(values, 0, out=values)


def _affine(inputs: Array, weight: Array, bias: Array) -> Array:
    values = inputs @ weight.T
    return np.add(values, bias, out=values)
