"""The network in torch: the module that is trained, and the copy that workers score with."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from itertools import pairwise

import numpy as np
import torch
from torch import Tensor

from hubbub.asr.models.acoustic import AcousticModel, Layers
from hubbub.base.arrays import Array
from hubbub.features.transform import InputTransform
from hubbub.training.compute import Compute

ROW_MULTIPLE = 32
"""oneDNN compiles a kernel for each shape that it meets, so rows are padded to few shapes."""

_BLOCK, _MASKS = 512, 1 << 21


def initial_layers(sizes: list[int], rng: np.random.Generator) -> Layers:
    return [
        (rng.standard_normal((outputs, inputs), "f4") / math.sqrt(inputs), np.zeros(outputs, "f4"))
        for inputs, outputs in pairwise(sizes)
    ]


class Mlp(torch.nn.Module):
    def __init__(
        self, layers: Layers, compute: Compute, dropout: float, rng: np.random.Generator
    ) -> None:
        super().__init__()
        self.weights = torch.nn.ParameterList(torch.tensor(weight) for weight, _ in layers)
        self.biases = torch.nn.ParameterList(torch.tensor(bias) for _, bias in layers)
        self.to(compute.device)
        self.compute, self.rng, self._dropout = compute, rng, dropout
        self._noise = torch.zeros(0)

    def hidden(self, inputs: Tensor) -> Tensor:
        """The last hidden layer."""
        values = inputs
        for weight, bias in list(zip(self.weights, self.biases, strict=True))[:-1]:
            values = self.compute.linear(values, weight, bias).relu_()
            if self.training and self._dropout:
                values = values * self._mask(values)
        return values

    def forward(self, inputs: Tensor) -> Tensor:
        """Logits."""
        return self.compute.linear(self.hidden(inputs), self.weights[-1], self.biases[-1]).float()

    @property
    def head(self) -> tuple[Tensor, Tensor]:
        return self.weights[-1], self.biases[-1]

    def layers(self) -> Layers:
        copy = partial(self.compute.copy_out, dtype=torch.float32)
        return [(copy(w)(), copy(b)()) for w, b in zip(self.weights, self.biases, strict=True)]

    def _mask(self, like: Tensor) -> Tensor:
        # Drawing a mask costs more than a layer's product, so masks are cut from one long draw.
        size = like.numel()
        if len(self._noise) < size + _MASKS:
            kept = np.random.default_rng(0).random(2 * size + _MASKS, "f4") >= self._dropout
            self._noise = (torch.from_numpy(kept) / (1 - self._dropout)).to(like)
        start = int(self.rng.integers(_MASKS))
        return self._noise[start : start + size].view_as(like)


@dataclass(frozen=True)
class Scorer:
    """A network in a CPU's fastest arithmetic, as arrays that can travel to a worker."""

    compute: Compute
    transform: InputTransform
    layers: Layers
    """In that arithmetic. The last bias is float32, with the log priors taken off."""

    @classmethod
    def of(cls, module: Mlp, model: AcousticModel, compute: Compute) -> "Scorer":
        """The module's weights as they are now, with the model's transform and priors."""
        return cls.soon(module, model, compute)()

    @classmethod
    def soon(cls, module: Mlp, model: AcousticModel, compute: Compute) -> Callable[[], "Scorer"]:
        """The same, to be collected by another thread, so that this one never waits for a GPU."""
        copy, dtype = module.compute.copy_out, compute.dtype
        *hidden, (weight, bias) = zip(module.weights, module.biases, strict=True)
        copies = [(copy(w, dtype), copy(b, dtype)) for w, b in hidden]
        last_weight, last_bias = copy(weight, dtype), copy(bias, torch.float32)

        def collect() -> "Scorer":
            last = last_weight(), last_bias() - model.log_priors
            return cls(compute, model.transform, [*((w(), b()) for w, b in copies), last])

        return collect

    @property
    def scoring_head(self) -> tuple[Array, Array]:
        return self.layers[-1]

    def inputs(
        self, cmvn_feats: Array, frames: Array | None = None, bounds: Array | None = None
    ) -> Tensor:
        inputs = self.transform.of_cmvn(cmvn_feats, frames, bounds)
        return torch.from_numpy(inputs).to(self.compute.dtype)

    def hidden(self, inputs: Tensor) -> Tensor:
        """The last hidden layer, with some rows of padding after the real ones."""
        tensor, blocks = self.compute.tensor, []
        with torch.inference_mode():
            for values in inputs.split(_BLOCK):
                if short := -len(values) % ROW_MULTIPLE:
                    values = torch.nn.functional.pad(values, (0, 0, 0, short))
                for weight, bias in self.layers[:-1]:
                    values = self.compute.linear(values, tensor(weight), tensor(bias)).relu_()
                blocks.append(values)
            return torch.cat(blocks)

    def scores(self, inputs: Tensor) -> Array:
        """As ``AcousticModel.scores``."""
        weight, bias = map(self.compute.tensor, self.layers[-1])
        with torch.inference_mode():
            blocks = self.hidden(inputs).split(_BLOCK)
            scores = torch.cat([self.compute.linear(block, weight, bias) for block in blocks])
            return scores[: len(inputs)].float().numpy()

    def scores_of_each(self, utterances: list[Array]) -> list[Array]:
        """For several utterances' centred filter banks, which fill blocks better together."""
        scores = self.scores(torch.cat([self.inputs(cmvn_feats) for cmvn_feats in utterances]))
        return np.split(
            scores, np.cumsum([len(cmvn_feats) for cmvn_feats in utterances[:-1]], dtype=int)
        )
