"""Muon (Jordan and others, 2024): momentum whose singular values are all brought near one.

PyTorch's own always multiplies in bf16, which most CPUs can only emulate.
"""

import math
from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor

from hubbub.training.compute import Compute

_MOMENTUM = 0.9
# An odd polynomial that, repeated, takes every singular value from 0.01 up into 0.7 to 1.2.
_POLYNOMIAL, _REPEATS = (3.4445, -4.7750, 2.0315), 4
_ADAM_SIZE = 0.2  # the root mean square of Adam's updates, so that both take the same rates


class Muon(torch.optim.Optimizer):
    """For the matrices of hidden layers. A convolution's has a row for each filter."""

    def __init__(
        self, matrices: Iterable[Tensor], rate: float, weight_decay: float, compute: Compute
    ) -> None:
        super().__init__(matrices, {"lr": rate, "weight_decay": weight_decay})
        self._dtype = compute.dtype
        self.found_inf: Tensor | None = None
        """As in torch's fused optimisers: 1 skips the step without a wait for the device."""

    @torch.no_grad()
    def step(self, closure: Any = None) -> None:  # type: ignore[override]
        taken: Any = 1.0 if self.found_inf is None else 1 - self.found_inf
        for group in self.param_groups:
            rate = taken * group["lr"]
            for matrices in _alike(group["params"]):
                for matrix in matrices:
                    if not self.state[matrix]:
                        self.state[matrix]["momentum"] = torch.zeros_like(matrix)
                momenta = [self.state[matrix]["momentum"] for matrix in matrices]
                weights, momentum = _stacked(matrices), _stacked(momenta)
                gradient = _stacked([matrix.grad for matrix in matrices])
                momentum.lerp_(gradient, taken * (1 - _MOMENTUM))
                ahead = gradient.lerp(momentum, _MOMENTUM).flatten(2).squeeze(0)
                direction = orthogonalised(ahead.to(self._dtype))
                size = rate * _ADAM_SIZE * math.sqrt(max(direction.shape[-2:]))
                weights.mul_(1 - rate * group["weight_decay"])
                weights.sub_(direction.reshape(weights.shape).float().mul_(size))
                if len(matrices) > 1:
                    torch._foreach_copy_(matrices + momenta, [*weights, *momentum])


def orthogonalised(matrix: Tensor) -> Tensor:
    """Of a matrix, or of each in a stack."""
    if matrix.shape[-2] > matrix.shape[-1]:
        return orthogonalised(matrix.mT).mT
    (linear, cubic, quintic), addmm = _POLYNOMIAL, torch.baddbmm if matrix.ndim > 2 else torch.addmm
    matrix = matrix / matrix.norm(dim=(-2, -1), keepdim=True).clamp(min=1e-12)
    for _ in range(_REPEATS):
        gram = matrix @ matrix.mT
        factor = addmm(gram, gram, gram, beta=cubic, alpha=quintic)
        matrix = addmm(matrix, factor, matrix, beta=linear)
    return matrix


def _alike(matrices: list[Any]) -> Iterable[list[Any]]:
    """A GPU takes those of one shape in one call. A CPU keeps one at a time in its cache."""
    found: dict[object, list[Any]] = {}
    for number, matrix in enumerate(matrices):
        found.setdefault(number if matrix.is_cpu else matrix.shape, []).append(matrix)
    return found.values()


def _stacked(tensors: list[Tensor]) -> Tensor:
    """One alone is not copied."""
    return torch.stack(tensors) if len(tensors) > 1 else tensors[0][None]
