"""One optimiser step, and the state that steps change."""

import math
from collections.abc import Iterable
from typing import Any, Protocol

import torch
from torch import Tensor

from hubbub.base.arrays import Array
from hubbub.formats.store import Record
from hubbub.training.checkpoints import part, prefixed


class NonFiniteStep(ArithmeticError):
    """A gradient, or a score that it needs, was not finite."""


class Optimiser(Protocol):
    param_groups: list[dict[str, Any]]

    def step(self) -> Any: ...

    def state_dict(self) -> dict[str, Any]: ...

    def load_state_dict(self, state_dict: dict[str, Any]) -> None: ...


class Stepper:
    def __init__(
        self,
        module: torch.nn.Module,
        *optimisers: Optimiser,
        clip: float = math.inf,
        norm_order: float = 2,
    ) -> None:
        self.module, self._optimisers = module, optimisers
        self._clip, self._norm_order = clip, norm_order
        self._parameters = list(module.parameters())
        self._rates = [group["lr"] for group in self._groups()]
        self.lr_scale = 1.0
        """A factor on every rate, which the guard lowers."""

    def step(self, loss: Tensor, schedule: float = 1.0) -> None:
        """Descend on ``loss``, at the optimiser's rate times ``schedule``."""
        self.differentiate(loss)
        self.descend(schedule)

    def differentiate(self, loss: Tensor | Iterable[Tensor]) -> Tensor:
        """A loss may come in parts, each made once the last is freed. Returns their sum."""
        for parameter in self._parameters:
            parameter.grad = None
        parts = []
        for piece in [loss] if isinstance(loss, Tensor) else loss:
            piece.backward()
            parts.append(piece.detach())
        return sum(parts[1:], parts[0])

    def descend(self, schedule: float = 1.0) -> None:
        """The second half of a step, on the gradients as they are now."""
        gradients = [p.grad for p in self._parameters if p.grad is not None]
        if self._norm_order == 2:
            norm = torch.stack([g.flatten().dot(g.flatten()) for g in gradients]).sum().sqrt()
        else:
            norm = torch.nn.utils.get_total_norm(gradients, self._norm_order)
        # Looking would stall a GPU. There NaN reaches the weights, and the guard takes it back.
        if not norm.is_cuda and not math.isfinite(norm):
            raise NonFiniteStep
        if self._clip < math.inf and (norm.is_cuda or norm > self._clip):
            shrink = (self._clip / norm).clamp(max=1)
            for gradient in gradients:
                gradient.mul_(shrink)
        for group, rate in zip(self._groups(), self._rates, strict=True):
            group["lr"] = rate * schedule * self.lr_scale
        for optimiser in self._optimisers:
            optimiser.step()

    def arrays(self) -> Record:
        """The module's and the optimisers' state. On a CPU it is not copied."""
        own = {name: value.cpu().numpy() for name, value in self.module.state_dict().items()}
        return prefixed("module.", own) | prefixed("optimiser.", self.optimiser_arrays())

    def restore(self, arrays: Record) -> None:
        own = part(arrays, "module.")
        self.module.load_state_dict({name: torch.tensor(value) for name, value in own.items()})
        self.restore_optimisers(part(arrays, "optimiser."))

    def optimiser_arrays(self) -> Record:
        return {
            f"{number}.{index}.{name}": _array(value)
            for number, optimiser in enumerate(self._optimisers)
            for index, state in optimiser.state_dict()["state"].items()
            for name, value in state.items()
            if value is not None
        }

    def restore_optimisers(self, arrays: Record) -> None:
        for number, optimiser in enumerate(self._optimisers):
            state: dict[int, dict[str, Tensor]] = {}
            for key, array in part(arrays, f"{number}.").items():
                index, _, name = key.partition(".")
                state.setdefault(int(index), {})[name] = torch.tensor(array)
            optimiser.load_state_dict(optimiser.state_dict() | {"state": state})

    def _groups(self) -> list[dict[str, Any]]:
        return [group for optimiser in self._optimisers for group in optimiser.param_groups]


def _array(value: Any) -> Array:
    tensor = torch.as_tensor(value)
    return (tensor.float() if tensor.dtype == torch.bfloat16 else tensor).numpy(force=True)
