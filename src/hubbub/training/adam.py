"""Adam as one compiled pass over each tensor, for small models on a CPU.

PyTorch's own takes two seconds to import in every worker, and its calls cost more than its work.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch

from hubbub.base.arrays import Array
from hubbub.base.kernel import kernel

_EPSILON = 1e-8
_TINY = 1e-30  # what decays below this becomes zero, since subnormal numbers are slow


class CompiledAdam:
    """As ``torch.optim.Adam``, on contiguous float32 parameters."""

    def __init__(
        self, groups: Sequence[dict[str, Any]], rate: float, betas: tuple[float, float]
    ) -> None:
        self._betas = betas
        usual: dict[str, Any] = {"lr": rate, "weight_decay": 0.0}
        self.param_groups = [usual | group for group in groups]
        self._members = [(p, group) for group in self.param_groups for p in group["params"]]
        self._moments = [np.zeros((2, p.numel()), np.float32) for p, _ in self._members]
        self._steps = 0

    def step(self) -> None:
        self._steps += 1
        for (parameter, group), moments in zip(self._members, self._moments, strict=True):
            weights, gradient = (
                t.numpy(force=True).reshape(-1) for t in (parameter, parameter.grad)
            )
            terms = self._steps, group["lr"], group["weight_decay"], *self._betas
            _update(weights, gradient, moments, *terms)

    def state_dict(self) -> dict[str, Any]:
        steps = torch.tensor(self._steps)
        each = ({"moments": torch.from_numpy(m), "step": steps} for m in self._moments)
        return {"state": dict(enumerate(each))}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        for index, state in state_dict["state"].items():
            self._moments[index][:], self._steps = state["moments"].numpy(), int(state["step"])


@kernel
def _update(
    weights: Array, gradient: Array, moments: Array, step: int, rate: float, decay: float,
    first: float, second: float,
) -> None:  # fmt: skip
    f = np.float32
    size, spread = f(rate / (1 - first**step)), f(1 / np.sqrt(1 - second**step))
    means, squares = moments[0], moments[1]
    for at in range(len(weights)):
        slope = gradient[at] + f(decay) * weights[at]
        slope = f(0) if abs(slope) < f(_TINY**0.5) else slope
        mean = f(first) * means[at] + f(1 - first) * slope
        square = f(second) * squares[at] + f(1 - second) * slope * slope
        means[at] = f(0) if abs(mean) < f(_TINY) else mean
        squares[at] = f(0) if square < f(_TINY) else square
        weights[at] -= size * mean / (np.sqrt(square) * spread + f(_EPSILON))
