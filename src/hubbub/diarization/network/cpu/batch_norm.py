"""Batch normalisation and the ReLU after it, in half of torch's passes through memory."""

import math
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from hubbub.base.arrays import Array
from hubbub.base.kernel import vector_kernel
from hubbub.diarization.network.cpu.threads import on_threads

_WIDTH = 256  # few channels make short loops, so several places are taken as one row
_RUN = 64  # rows that are summed in float32


def normalised(values: Tensor, norm: nn.BatchNorm2d, relu: bool) -> Tensor:
    """Batch-normalise over the last axis, and apply ReLU if asked."""
    floor = np.float32(0 if relu else -np.inf)
    return _Norm.apply(values.contiguous(), norm.weight, norm.bias, norm, floor)  # type: ignore[no-untyped-call]


class _Norm(torch.autograd.Function):
    @staticmethod
    def forward(
        context: Any, values: Tensor, weight: Tensor, bias: Tensor, norm: Any, floor: float
    ) -> Tensor:
        channels = len(weight)
        count = values.numel() // channels
        fold = math.gcd(count, 1 << max(_WIDTH // channels, 1).bit_length() - 1)
        rows = values.view(-1, fold * channels)
        mean, variance = norm.running_mean.clone(), norm.running_var
        if norm.training:
            near = rows[:: max(len(rows) // 16, 1)].reshape(-1, channels).mean(0)
            sums = on_threads(_moments, len(rows), rows, near.repeat(fold))
            offset, squares = _by_channel(sums, channels) / count
            mean, variance = near + offset.float(), (squares - offset**2).clamp(min=0).float()
            norm.running_mean.lerp_(mean, norm.momentum)
            norm.running_var.lerp_(variance * count / max(count - 1, 1), norm.momentum)
            norm.num_batches_tracked += 1
        inverse_std = (variance + norm.eps).rsqrt()
        affine = torch.stack([mean, weight * inverse_std, bias]).repeat(1, fold)
        result = torch.empty_like(values)
        on_threads(_apply, len(rows), rows, affine, floor, result.view_as(rows))
        context.save_for_backward(values, affine, inverse_std)
        context.floor, context.of_batch = floor, norm.training
        return result

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        values, affine, inverse_std = context.saved_tensors
        rows, channels = values.view(-1, affine.shape[1]), len(inverse_std)
        shared = rows, affine, context.floor, gradient.contiguous().view_as(rows)
        by_bias, by_scale = _by_channel(on_threads(_slopes, len(rows), *shared), channels).float()
        means = torch.stack([by_bias, by_scale * inverse_std**2]) * channels / values.numel()
        means = means.repeat(1, affine.shape[1] // channels) * context.of_batch
        by_values = torch.empty_like(values)
        on_threads(_pass_back, len(rows), *shared, means, by_values.view_as(rows))
        return by_values, by_scale * inverse_std, by_bias, None, None


def _by_channel(sums: list[Array], channels: int) -> Tensor:
    return torch.from_numpy(np.reshape(sums, (len(sums), 2, -1, channels)).sum((0, 2)))


@vector_kernel
def _moments(rows: Array, near: Array, start: int, end: int) -> Array:
    """Sums and squares (2, width) about ``near``, close to the mean so that nothing cancels."""
    sums, run = np.zeros((2, len(near))), np.zeros((2, len(near)), np.float32)
    for row in range(start, end):
        for c in range(len(near)):
            value = rows[row, c] - near[c]
            run[0, c] += value
            run[1, c] += value * value
        if row % _RUN == 0 or row == end - 1:
            _empty_into(sums, run)
    return sums


@vector_kernel
def _apply(rows: Array, affine: Array, floor: float, result: Array, start: int, end: int) -> None:
    for row in range(start, end):
        for c in range(rows.shape[1]):
            value = (rows[row, c] - affine[0, c]) * affine[1, c] + affine[2, c]
            result[row, c] = floor if value < floor else value


@vector_kernel
def _slopes(
    rows: Array, affine: Array, floor: float, gradient: Array, start: int, end: int
) -> Array:
    sums, run = np.zeros((2, rows.shape[1])), np.zeros((2, rows.shape[1]), np.float32)
    for row in range(start, end):
        for c in range(rows.shape[1]):
            centred = rows[row, c] - affine[0, c]
            slope = gradient[row, c] * np.float32(centred * affine[1, c] + affine[2, c] > floor)
            run[0, c] += slope
            run[1, c] += slope * centred
        if row % _RUN == 0 or row == end - 1:
            _empty_into(sums, run)
    return sums


@vector_kernel
def _pass_back(
    rows: Array, affine: Array, floor: float, gradient: Array, means: Array, result: Array,
    start: int, end: int,
) -> None:  # fmt: skip
    for row in range(start, end):
        for c in range(rows.shape[1]):
            centred = rows[row, c] - affine[0, c]
            slope = gradient[row, c] * np.float32(centred * affine[1, c] + affine[2, c] > floor)
            result[row, c] = affine[1, c] * (slope - means[0, c] - centred * means[1, c])


@vector_kernel
def _empty_into(sums: Array, run: Array) -> None:
    for kind in range(2):
        for c in range(run.shape[1]):
            sums[kind, c] += run[kind, c]
            run[kind, c] = 0
