"""One optimiser step, and the state that steps change."""

import math
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any, Protocol

import torch
from torch import Tensor

from hubbub.base.arrays import Array
from hubbub.formats.store import Record, part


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
        self._statistics: list[tuple[Tensor, Tensor]] = []
        self._keeps_statistics = any(each.is_floating_point() for each in module.buffers())
        self._rates = [group["lr"] for group in self._groups()]
        self.masks = not self._parameters[0].is_cpu
        """Whether a non-finite step is masked on the device, since looking would stall it."""

    def step(self, loss: Tensor, schedule: float = 1.0) -> bool | Tensor:
        """Descend on ``loss`` at the optimisers' rates times ``schedule``, as ``descend`` does."""
        self.differentiate(loss)
        return self.descend(schedule)

    def begin(self) -> None:
        """Before a forward pass: a step that is refused also gives back its running statistics."""
        if self._keeps_statistics:
            own = [each for each in self.module.buffers() if each.is_floating_point()]
            self._statistics = list(zip(own, torch._foreach_mul(own, 1), strict=True))

    def differentiate(self, loss: Tensor | Iterable[Tensor]) -> Tensor:
        """A loss may come in parts, each made once the last is freed. Returns their sum."""
        for parameter in self._parameters:
            parameter.grad = None
        parts = []
        for piece in [loss] if isinstance(loss, Tensor) else loss:
            piece.backward()
            parts.append(piece.detach())
        return sum(parts[1:], parts[0])

    def descend(self, schedule: float | Tensor = 1.0) -> bool | Tensor:
        """Apply the gradients unless they are not finite, and return whether they were refused.

        With ``masks`` the answer stays on the device. Fused optimisers and Muon then skip the
        step, and any other takes it with a gradient of zero.
        """
        gradients = [_values(p) for p in self._parameters if p.grad is not None]
        if self._norm_order == 2 and not self.masks:
            norm = torch.stack([g.flatten().dot(g.flatten()) for g in gradients]).sum().sqrt()
        else:
            norm = torch.nn.utils.get_total_norm(gradients, self._norm_order)
        refused = ~norm.isfinite() if self.masks else not math.isfinite(norm)
        while refused is not False and self._statistics:
            now, before = self._statistics.pop()
            now.copy_(before if refused is True else before.where(refused, now))
        if refused is True:
            return True
        if self._clip < math.inf and (self.masks or norm > self._clip):
            torch._foreach_mul_(gradients, (self._clip / norm).clamp(max=1))
        if isinstance(refused, Tensor):
            for gradient in gradients:
                gradient.masked_fill_(refused, 0)
            for optimiser in self._optimisers:
                if hasattr(optimiser, "found_inf") or optimiser.param_groups[0].get("fused"):
                    optimiser.found_inf = refused.float()  # type: ignore[attr-defined]
        for group, rate in zip(self._groups(), self._rates, strict=True):
            group["lr"] = rate * schedule
        for optimiser in self._optimisers:
            optimiser.step()
        return refused

    @contextmanager
    def capturable(self) -> Iterator[None]:
        """Torch's optimisers refuse to be recorded without this, and otherwise warn with it."""
        for group in self._groups():
            group["capturable"] = True
        yield
        for group in self._groups():
            group["capturable"] = False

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


def _values(parameter: Tensor) -> Tensor:
    """Of its gradient, not copied. A sparse one may list a row several times."""
    assert parameter.grad is not None
    if not parameter.grad.is_sparse:
        return parameter.grad
    parameter.grad = parameter.grad.coalesce()
    return parameter.grad.values()


def _array(value: Any) -> Array:
    tensor = torch.as_tensor(value).to_dense()
    return (tensor.float() if tensor.dtype == torch.bfloat16 else tensor).numpy(force=True)
