"""A convolution's 3x3 patches as rows, which makes it one matrix product.

That suits the strided and the narrow ones, whose gradients torch computes at a third of the speed.
"""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from hubbub.base.arrays import Array
from hubbub.base.kernel import kernel
from hubbub.diarization.network.cpu.threads import on_threads


def patches(images: Tensor, stride: int, before: tuple[int, int]) -> Tensor:
    """3x3 patches of (items, frames, rows, channels), padded by ``before`` ahead and 1 behind."""
    return _Patches.apply(images.contiguous(), stride, *before)  # type: ignore[no-untyped-call]


class _Patches(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, images: Tensor, stride: int, top: int, left: int) -> Tensor:
        items, frames, rows, channels = context.shape = images.shape
        context.geometry = stride, top, left
        result = images.new_empty(items, -(-frames // stride), -(-rows // stride), 9 * channels)
        on_threads(_cut, items * result.shape[1], images.flatten(2), result, *context.geometry)
        return result

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        images = gradient.new_empty(context.shape)
        lines = context.shape[0] * context.shape[1]
        on_threads(_paste, lines, images.flatten(2), gradient.contiguous(), *context.geometry)
        return images, None, None, None


@kernel
def _cut(images: Array, cut: Array, stride: int, top: int, left: int, start: int, end: int) -> None:
    channels, width, u = cut.shape[3] // 9, images.shape[2], np.uint64
    for line in range(start, end):
        item, down = divmod(line, cut.shape[1])
        for i in range(3):
            frame = down * stride - top + i
            outside = not 0 <= frame < images.shape[1]
            source, to = images[item, 0 if outside else frame], cut[item, down]
            for across in range(cut.shape[2]):
                first = (across * stride - left) * channels
                if outside or first < 0 or first + 3 * channels > width:
                    for n in range(3 * channels):
                        inside = not outside and 0 <= first + n < width
                        to[across, 3 * i * channels + n] = source[first + n] if inside else 0
                else:
                    for n in range(3 * channels):
                        to[across, u(3 * i * channels + n)] = source[u(first + n)]


@kernel
def _paste(
    images: Array, cut: Array, stride: int, top: int, left: int, start: int, end: int
) -> None:
    channels, width, u = cut.shape[3] // 9, images.shape[2], np.uint64
    for line in range(start, end):
        item, frame = divmod(line, images.shape[1])
        to = images[item, frame]
        to[:] = 0
        for i in range(3):
            down, between = divmod(frame + top - i, stride)
            if between == 0 and 0 <= down < cut.shape[1]:
                source = cut[item, down]
                for across in range(cut.shape[2]):
                    first = (across * stride - left) * channels
                    for n in range(max(-first, 0), min(3 * channels, width - first)):
                        to[u(first + n)] += source[across, u(3 * i * channels + n)]
