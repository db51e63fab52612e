"""The sparse output layer: only the outputs that a lattice names are ever computed.

The softmax normaliser is common to all paths through a frame, so it cancels in a lattice, and a
frame's occupancies add up to nothing, so it has no gradient either.
"""

import numpy as np
import torch
from torch import Tensor

from hubbub.asr.models.scorer import Scorer
from hubbub.base.arrays import Array
from hubbub.base.kernel import vector_kernel


def cell_scores(scorer: Scorer, hidden: Tensor, offsets: Array, labels: Array) -> Array:
    """The scores of ``labels[offsets[i] : offsets[i + 1]]`` for each row ``i`` of ``hidden``."""
    weight, bias = scorer.head
    scores = bias[labels]
    add_products = _add_bf16_products if scorer.compute.bf16 else _add_products
    add_products(scorer.compute.array(hidden), weight, offsets, labels, scores)
    return scores


def weighted_logits(
    hidden: Tensor, weight: Tensor, bias: Tensor, offsets: Tensor, labels: Tensor, values: Tensor
) -> Tensor:
    """A sum whose gradient by each named logit is its value. It needs no output-layer product."""
    pull = torch.nn.functional.embedding_bag(
        labels, weight, offsets, mode="sum", per_sample_weights=values, include_last_offset=True
    )
    return (hidden * pull).sum() + bias[labels].dot(values)


@vector_kernel
def _add_products(hidden: Array, weight: Array, offsets: Array, labels: Array, out: Array) -> None:
    for row in range(len(offsets) - 1):
        units = hidden[row]
        for cell in range(offsets[row], offsets[row + 1]):
            column, total = weight[labels[cell]], np.float32(0)
            for unit in range(len(units)):
                total += units[unit] * column[unit]
            out[cell] += total


@vector_kernel
def _add_bf16_products(
    hidden: Array, weight: Array, offsets: Array, labels: Array, out: Array
) -> None:
    for row in range(len(offsets) - 1):
        units = hidden[row]
        for cell in range(offsets[row], offsets[row + 1]):
            column, total = weight[labels[cell]], np.float32(0)
            for unit in range(len(units)):  # a bf16 is the upper half of a float32
                left = np.int32(units[unit] << 16).view(np.float32)
                total += left * np.int32(column[unit] << 16).view(np.float32)
            out[cell] += total
