"""Muon (Jordan and others, 2024): momentum whose singular values are all brought near one.

PyTorch's own always multiplies in bf16, which most CPUs can only emulate.
"""

import math
from collections.abc import Iterable
from functools import partial
from typing import Any

import torch
from torch import Tensor

from hubbub.training.compute import Compute

_MOMENTUM = 0.9
# An odd polynomial that, repeated, takes every singular value from 0.01 up into 0.7 to 1.2.
_POLYNOMIAL, _REPEATS = (3.4445, -4.7750, 2.0315), 4
# In turn, these take every singular value from 0.03 up into 0.95 to 1.05. Each is the minimax fit
# of one on the range that the last leaves, widened by 3% for bf16.
_QUICK = (7.3625, -20.7434, 15.1606), (2.8939, -2.1153, 0.4495), (2.0427, -1.413, 0.383)
_MARGIN = 1.03
_ADAM_SIZE = 0.2  # the root mean square of Adam's updates, so that both take the same rates


class Muon(torch.optim.Optimizer):
    """For the matrices of hidden layers. A convolution's has a row for each filter.

    With several ``blocks``, each share of the rows is evened alone, which takes less arithmetic.
    """

    def __init__(
        self,
        matrices: Iterable[Tensor],
        rate: float,
        weight_decay: float,
        compute: Compute,
        blocks: int = 1,
    ) -> None:
        super().__init__(matrices, {"lr": rate, "weight_decay": weight_decay})
        self._dtype, self._blocks = compute.dtype, blocks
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
                even = partial(in_blocks, self._blocks) if self._blocks > 1 else orthogonalised
                direction = even(ahead.to(self._dtype))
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


def in_blocks(blocks: int, matrix: Tensor) -> Tensor:
    """Each of about so many equal shares of the shorter side, orthogonalised in three steps."""
    if matrix.shape[-2] > matrix.shape[-1]:
        return in_blocks(blocks, matrix.mT).mT
    rows, columns = matrix.shape[-2:]
    parts = matrix.reshape(-1, rows // math.gcd(rows, blocks), columns)
    parts = parts / parts.norm(dim=(1, 2), keepdim=True).clamp(min=1e-12)
    for number, (linear, cubic, quintic) in enumerate(_QUICK):
        gram = parts @ parts.mT
        if not number:  # this bounds the largest singular value more closely, which saves a step
            bound = gram.norm(dim=(1, 2), keepdim=True).clamp(min=1e-12) * _MARGIN**2
            gram, parts = gram / bound, parts * bound.rsqrt()
        factor = torch.baddbmm(gram, gram, gram, beta=cubic, alpha=quintic)
        parts = torch.baddbmm(parts, factor, parts, beta=linear)
    return parts.view(matrix.shape)


def _alike(matrices: list[Any]) -> Iterable[list[Any]]:
    """A GPU takes those of one shape in one call. A CPU keeps one at a time in its cache."""
    found: dict[object, list[Any]] = {}
    for number, matrix in enumerate(matrices):
        found.setdefault(number if matrix.is_cpu else matrix.shape, []).append(matrix)
    return found.values()


def _stacked(tensors: list[Tensor]) -> Tensor:
    """One alone is not copied."""
    return torch.stack(tensors) if len(tensors) > 1 else tensors[0][None]
