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
            for matrix in group["params"]:
                state = self.state[matrix]
                if not state:
                    state["momentum"] = torch.zeros_like(matrix)
                state["momentum"].lerp_(matrix.grad, taken * (1 - _MOMENTUM))
                ahead = matrix.grad.lerp(state["momentum"], _MOMENTUM)
                direction = orthogonalised(ahead.flatten(1).to(self._dtype))
                matrix.mul_(1 - taken * group["lr"] * group["weight_decay"])
                size = group["lr"] * _ADAM_SIZE * math.sqrt(max(direction.shape))
                matrix.sub_(taken * direction.reshape(matrix.shape), alpha=size)


def orthogonalised(matrix: Tensor) -> Tensor:
    if len(matrix) > matrix.shape[1]:
        return orthogonalised(matrix.T).T
    linear, cubic, quintic = _POLYNOMIAL
    matrix = matrix / matrix.norm().clamp(min=1e-12)
    for _ in range(_REPEATS):
        gram = matrix @ matrix.T
        factor = torch.addmm(gram, gram, gram, beta=cubic, alpha=quintic)
        matrix = torch.addmm(matrix, factor, matrix, beta=linear)
    return matrix
