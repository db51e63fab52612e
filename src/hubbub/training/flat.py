"""A module's weights, or their gradients, as one vector."""

from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn import Embedding, EmbeddingBag

from hubbub.base.arrays import Array


class FlatParameters:
    """All that training changes: the trainable parameters, then the floating-point buffers."""

    def __init__(self, module: torch.nn.Module) -> None:
        self.trained = [parameter for parameter in module.parameters() if parameter.requires_grad]
        self._module = module
        tables = (m for m in module.modules() if isinstance(m, Embedding | EmbeddingBag))
        self._sparse = {id(table.weight) for table in tables if table.sparse}

    def read(self) -> Array:
        return joined(self.tensors()).cpu().numpy()

    @torch.no_grad()
    def write(self, vector: Array) -> None:
        tensors = self.tensors()
        torch._foreach_copy_(tensors, pieces(torch.from_numpy(vector), tensors))

    @torch.no_grad()
    def add(self, vector: Array) -> None:
        tensors = self.tensors()
        torch._foreach_add_(tensors, pieces(torch.from_numpy(vector), tensors))

    @torch.no_grad()
    def move_toward(self, other: "FlatParameters", share: float) -> None:
        """One step of a running average, on the device."""
        if share < 1:
            torch._foreach_lerp_(self.tensors(), other.tensors(), share)
        else:  # an epoch that was taken back may have left NaN, which lerp would keep
            torch._foreach_copy_(self.tensors(), other.tensors())

    def gradient(self, out: Tensor | None = None) -> Tensor:
        self._sparse |= {id(p) for p in self.trained if p.grad is not None and p.grad.is_sparse}
        own = [torch.zeros_like(p) if p.grad is None else p.grad.to_dense() for p in self.trained]
        return joined(own, out)

    def set_gradient(self, vector: Tensor) -> None:
        """What was sparse is so again, since some optimisers take nothing else."""
        for parameter, piece in zip(self.trained, pieces(vector, self.trained), strict=True):
            parameter.grad = piece.to_sparse(1) if id(parameter) in self._sparse else piece

    def tensors(self) -> list[Tensor]:
        # Asked for each time, since a module may rebind its buffers.
        return [*self.trained, *(b for b in self._module.buffers() if b.is_floating_point())]


@torch.no_grad()
def joined(tensors: Sequence[Tensor], out: Tensor | None = None) -> Tensor:
    """The tensors end to end, in float32 unless they are wider."""
    parts = [t.reshape(-1).to(torch.promote_types(t.dtype, torch.float32)) for t in tensors]
    return torch.cat(parts, out=out)


def pieces(vector: Tensor, like: Sequence[Tensor]) -> list[Tensor]:
    parts = vector.to(like[0].device).split([tensor.numel() for tensor in like])
    return [part.view(t.shape).to(t.dtype) for part, t in zip(parts, like, strict=True)]
