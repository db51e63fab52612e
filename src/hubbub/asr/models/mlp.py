"""The multilayer perceptron: affine layers and ReLUs on spliced frames, as in Kaldi's nnet1."""

import math
from itertools import pairwise
from typing import Any, ClassVar, Self

import numpy as np
import torch
from torch import Tensor, nn

from hubbub.asr.models.network import Network
from hubbub.asr.models.trained import Layers, MlpLayers, NumpyNetwork
from hubbub.asr.settings import NetworkSettings
from hubbub.base.arrays import Array


class Mlp(Network):
    kind, replayable = MlpLayers.kind, True
    in_numpy: ClassVar[type[NumpyNetwork]] = MlpLayers

    def __init__(self, layers: Layers) -> None:
        super().__init__(**self.in_numpy(layers).config)
        self.context = self.in_numpy(layers).context
        # Checkpoints depend on these two names, and on their order.
        self.weights = nn.ParameterList(torch.tensor(weight) for weight, _ in layers)
        self.biases = nn.ParameterList(torch.tensor(bias) for _, bias in layers)

    @classmethod
    def defaults(cls) -> dict[str, Any]:
        return {}

    @classmethod
    def initial(
        cls, settings: NetworkSettings, inputs: int, pdfs: int, rng: np.random.Generator
    ) -> Self:
        shapes = cls.shapes(settings, inputs, pdfs)
        weights = (rng.standard_normal((out, ins), "f4") / math.sqrt(ins) for out, ins in shapes)
        return cls([(weight, np.zeros(len(weight), "f4")) for weight in weights])

    @classmethod
    def shapes(cls, settings: NetworkSettings, inputs: int, pdfs: int) -> list[tuple[int, int]]:
        return [(out, ins) for ins, out in pairwise([inputs, *settings.widths, pdfs])]

    def hidden(self, feats: Tensor, lengths: Tensor) -> Tensor:
        values = feats.flatten(0, 1)
        for weight, bias in list(zip(self.weights, self.biases, strict=True))[:-1]:
            values = self.rectified(values, weight, bias)
        return values.unflatten(0, feats.shape[:2])

    @property
    def head(self) -> tuple[Tensor, Tensor]:
        return self.weights[-1], self.biases[-1]

    def with_outputs(self, sources: Array) -> Self:
        *hidden, (weight, bias) = self.trained().layers
        return type(self)([*hidden, (sources @ weight, sources @ bias)])

    def trained(self) -> NumpyNetwork:
        arrays = ([p.numpy(force=True).copy() for p in own] for own in (self.weights, self.biases))
        return self.in_numpy(list(zip(*arrays, strict=True)))
