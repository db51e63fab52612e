"""nnet1's components as torch modules, and back."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import islice
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from hubbub.formats.kaldi.nnet import Component
from hubbub.training.compute import Compute

_RATES = {
    # For each array, the number that scales its learning rate, and that number's default.
    "AffineTransform": (("<LearnRateCoef>", 1), ("<BiasLearnRateCoef>", 1)),
    "LinearTransform": (("<LearnRateCoef>", 1),),
    "ParametricRelu": (("<AlphaLearnRateCoef>", 0), ("<BetaLearnRateCoef>", 0)),
    "AddShift": (("<LearnRateCoef>", 1),),
    "Rescale": (("<LearnRateCoef>", 1),),
}
_UNITS = "Sigmoid", "Tanh", "ParametricRelu"


class _Affine(nn.Linear):
    def __init__(self, component: Component, compute: Compute) -> None:
        super().__init__(1, 1)
        self.weight, self.bias = (nn.Parameter(torch.tensor(array)) for array in component.arrays)
        self._compute = compute

    def forward(self, values: Tensor) -> Tensor:
        if not values.is_cpu or not len(values):
            return nn.functional.linear(values, self.weight, self.bias)
        return self._compute.linear(values, self.weight, self.bias)


class _Other(nn.Module):
    def __init__(self, component: Component) -> None:
        super().__init__()
        self._kind, arrays = component.kind, component.arrays
        self.arrays = nn.ParameterList(
            nn.Parameter(torch.tensor(array), array.dtype.kind == "f") for array in arrays
        )
        plain = component.kind == "ParametricRelu" and not any(component.numbers.values())
        self._relu = plain and (arrays[0] == 1).all() and not arrays[1].any()

    def forward(self, values: Tensor) -> Tensor:
        arrays = self.arrays
        match self._kind:
            case "ParametricRelu":
                return (
                    values.relu()
                    if self._relu
                    else values * arrays[0].where(values >= 0, arrays[1])
                )
            case "Sigmoid":
                return values.sigmoid()
            case "Tanh":
                return values.tanh()
            case "Softmax":
                return values.softmax(1)
            case "LinearTransform":
                return values @ arrays[0].T
            case "AddShift":
                return values + arrays[0]
            case "Rescale":
                return values * arrays[0]
            case "Copy":
                return values[:, arrays[0] - 1]
            case "Splice":
                places = torch.arange(len(values))[:, None] + arrays[0]
                return values[places.clamp(0, len(values) - 1)].flatten(1)
        return values  # Kaldi's own dropout, which is not used


class Nnet:
    """``module`` gives what the components do, with dropout after the hidden units in training."""

    def __init__(self, components: Sequence[Component], dropout: float = 0.0) -> None:
        compute = Compute.choose("cpu", "float32")
        self._components, self.module = components, nn.Sequential()
        self._layers = [
            _Affine(each, compute) if each.kind == "AffineTransform" else _Other(each)
            for each in components
        ]
        for component, layer in zip(components, self._layers, strict=True):
            self.module.append(layer)
            if dropout and component.kind in _UNITS:
                self.module.append(nn.Dropout(dropout))
        for parameter, factor in self._factors():
            parameter.requires_grad = factor != 0

    def groups(self, rate: float) -> list[dict[str, Any]]:
        return [{"params": [p], "lr": rate * factor} for p, factor in self._factors() if factor]

    @torch.no_grad()
    def limit_norms(self) -> None:
        for component, layer in zip(self._components, self._layers, strict=True):
            if (most := component.numbers.get("<MaxNorm>", 0)) > 0 and isinstance(layer, _Affine):
                layer.weight.renorm_(2, 0, most)

    def components(self, module: nn.Module) -> list[Component]:
        """The components with the weights of ``module``, which is a copy of this one's."""
        arrays = (np.array(parameter.numpy(force=True)) for parameter in module.parameters())
        return [replace(c, arrays=tuple(islice(arrays, len(c.arrays)))) for c in self._components]

    def _factors(self) -> Iterator[tuple[nn.Parameter, float]]:
        for component, layer in zip(self._components, self._layers, strict=True):
            rates = _RATES.get(component.kind, ())
            for parameter, (name, default) in zip(layer.parameters(), rates, strict=False):
                yield parameter, component.numbers.get(name, default)
