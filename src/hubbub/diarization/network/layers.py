"""What the parts share: the affine layer, and items of several lengths laid end to end."""

from collections.abc import Callable, Sequence
from itertools import groupby
from typing import Self

import torch
from torch import Tensor, nn

from hubbub.training.compute import Compute


class ComputeMixin:
    compute = Compute()

    def multiply(self, values: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
        # Given strided values, torch would copy the weight once for each frame.
        values, weight = values.contiguous(), weight.flatten(1)
        if not self.compute.onednn:
            return nn.functional.linear(values, weight, bias)
        bias = weight.new_zeros(len(weight)) if bias is None else bias
        rows = self.compute.linear(values.flatten(0, -2), weight, bias)
        return rows.view(*values.shape[:-1], -1)


class Placed(nn.Module, ComputeMixin):
    """A whole network, whose parts share a device and a kind of arithmetic."""

    def use(self, compute: Compute) -> Self:
        for module in self.modules():
            if isinstance(module, ComputeMixin):
                module.compute = compute
        return self.to(compute.device)


class Dense(nn.Linear, ComputeMixin):
    """An affine layer on the last axis. ``spare_axes`` of length 1 give FunASR's conv shapes."""

    def __init__(self, inputs: int, outputs: int, spare_axes: int = 0, bias: bool = True) -> None:
        super().__init__(inputs, outputs, bias)
        self.weight = nn.Parameter(self.weight.detach().view(outputs, inputs, *[1] * spare_axes))

    def forward(self, values: Tensor) -> Tensor:
        return self.multiply(values, self.weight, self.bias)


def by_item(function: Callable[[Tensor], Tensor], frames: Tensor, lengths: Sequence[int]) -> Tensor:
    """Apply a function of (items, frames, ...) to each run of items that are equally long."""
    runs = [(len(list(run)), length) for length, run in groupby(lengths)]
    if len(runs) == 1:
        return function(frames.unflatten(0, runs[0])).flatten(0, 1)
    parts = frames.split([count * length for count, length in runs])
    return torch.cat(
        [function(p.unflatten(0, run)).flatten(0, 1) for p, run in zip(parts, runs, strict=True)]
    )


def packed(batch: Tensor, lengths: Sequence[int]) -> Tensor:
    """The frames of a padded batch that are not padding."""
    if min(lengths) == batch.shape[1]:
        return batch.flatten(0, 1)
    return torch.cat([item[:length] for item, length in zip(batch, lengths, strict=True)])


def padded(frames: Tensor, lengths: Sequence[int]) -> Tensor:
    if min(lengths) == max(lengths):
        return frames.unflatten(0, (len(lengths), -1))
    return nn.utils.rnn.pad_sequence(list(frames.split(list(lengths))), batch_first=True)


def real_frames(lengths: Sequence[int], batch: Tensor) -> Tensor:
    """The mask (items, frames) that is true where ``batch`` is not padding."""
    ends = torch.tensor(lengths).to(batch.device, non_blocking=True)
    return torch.arange(batch.shape[1], device=batch.device) < ends[:, None]
