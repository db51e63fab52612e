"""Splicing and the global transform on a GPU, so that only unspliced frames go up to it."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import torch
from torch import Tensor

from hubbub.asr.models.batcher import Batcher
from hubbub.base.arrays import Array
from hubbub.features.transform import InputTransform
from hubbub.training.compute import Compute


@dataclass(frozen=True)
class _DeviceTransform(InputTransform):
    compute: Compute = field(default_factory=Compute)

    @cached_property
    def _tensors(self) -> list[Tensor]:
        return list(map(self.compute.tensor, (self.offsets, self.shift * self.scale, self.scale)))

    def of_cmvn(self, cmvn_feats: Any, frames: Any = None, bounds: Array | None = None) -> Any:
        assert bounds is not None
        (offsets, shift, scale), tensor = self._tensors, self.compute.tensor
        places, edges = tensor(frames)[:, None], tensor(bounds)
        end = torch.bucketize(places, edges, right=True)
        wanted = (places + offsets).clamp(edges[end - 1], edges[end] - 1)
        return torch.addcmul(shift, tensor(cmvn_feats)[wanted].flatten(1), scale)


def splicing_on(compute: Compute, batcher: Batcher) -> Batcher:
    """The same batcher, whose rows' inputs are tensors on that device, as its features may be."""
    if not (own := batcher.transform):
        return batcher
    parts = own.offsets, own.shift, own.scale, own.global_mean
    return replace(batcher, transform=_DeviceTransform(*parts, compute))
