"""Layers whose gradients are written out, to pass over large tensors less often than autograd."""

from typing import Any

import torch
from torch import Tensor
from torch.autograd.function import Function

from hubbub.training.compute import Compute

Dropout = tuple[Tensor, float] | None
"""A mask of zeros and of a scale, and that scale."""


def with_gradient(value: Tensor, source: Tensor, gradient: Tensor, scale: float) -> Tensor:
    """``scale * value``, as a function of ``source``. ``gradient`` is used up."""
    return _Given.apply(source, value, gradient, scale)  # type: ignore[no-untyped-call]


def rectified(
    compute: Compute, inputs: Tensor, weight: Tensor, bias: Tensor, dropout: Dropout
) -> Tensor:
    """An affine layer, ReLU and dropout."""
    return _Rectified.apply(inputs, weight, bias, compute, dropout)  # type: ignore[no-untyped-call]


def rectify(
    compute: Compute, inputs: Tensor, weight: Tensor, bias: Tensor, dropout: Dropout
) -> Tensor:
    """``rectified`` without autograd."""
    outputs = compute.product(inputs, weight, bias, relu=True)
    return outputs.mul_(dropout[0]) if dropout else outputs


def rectify_back(
    compute: Compute, gradient: Tensor, inputs: Tensor, weight: Tensor | None, outputs: Tensor,
    scale: float,
) -> tuple[Tensor | None, Tensor, Tensor]:  # fmt: skip
    """The gradients of the inputs, if a weight is given, and of the weight and the bias.

    A unit that was dropped is zero, so no mask is kept, and the small tensors take its scale.
    """
    gradient = torch.ops.aten.threshold_backward(gradient, outputs, 0)
    return (
        None if weight is None else compute.product(gradient, (weight * scale).T),
        compute.product(gradient.T, inputs.T).float().mul_(scale),
        gradient.sum(0).float().mul_(scale),
    )


class _Given(Function):
    @staticmethod
    def forward(context: Any, _: Tensor, value: Tensor, gradient: Tensor, scale: float) -> Tensor:
        context.gradient, context.scale = gradient, scale
        return value * scale

    @staticmethod
    def backward(context: Any, outer: Tensor) -> tuple[Tensor | None, ...]:
        return vars(context).pop("gradient").mul_(outer * context.scale), None, None, None


class _Rectified(Function):
    @staticmethod
    def forward(
        context: Any, inputs: Tensor, weight: Tensor, bias: Tensor, compute: Compute,
        dropout: Dropout,
    ) -> Tensor:  # fmt: skip
        weight = weight.to(compute.dtype)
        outputs = rectify(compute, inputs, weight, bias, dropout)
        context.save_for_backward(inputs, weight if context.needs_input_grad[0] else None, outputs)
        context.compute, context.scale = compute, dropout[1] if dropout else 1.0
        return outputs

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        inputs, weight, outputs = context.saved_tensors
        found = rectify_back(context.compute, gradient, inputs, weight, outputs, context.scale)
        return *found, None, None
