"""3x3 convolutions on a CPU with a quarter of the multiplications (Lavin and Gray, 2016).

Each 4x4 tile of the output comes from 36 matrix products, between transforms of the 6x6 inputs
around it and of the filters. Tiles go through in blocks that stay in the cache.
"""

from functools import cache
from typing import Any

import numpy as np
import torch
from torch import Tensor

from hubbub.base.arrays import Array
from hubbub.base.kernel import inlined, kernel, leaf
from hubbub.base.simd import add_scaled, load, store, zeros
from hubbub.diarization.network.cpu.threads import on_threads

_LANES = 16
# Polynomials are sampled at 0, ±A, ±B and infinity. These lose less precision than ±1 and ±2.
_A, _B = 0.625, 1.5


def suits(weight: Tensor) -> bool:
    return weight.shape[0] % _LANES == weight.shape[1] % _LANES == 0


def convolve(images: Tensor, weight: Tensor) -> Tensor:
    """``conv2d`` with a padding of 1, on (items, frames, bins, channels)."""
    return _Convolution.apply(images.contiguous(), weight)  # type: ignore[no-untyped-call]


class _Convolution(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, images: Tensor, weight: Tensor) -> Tensor:
        context.save_for_backward(images, weight)
        return _forward(images, weight)

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor | None, Tensor | None]:
        (images, weight), gradient = context.saved_tensors, gradient.contiguous()
        by_images, by_weight = context.needs_input_grad
        return (
            _forward(gradient, weight.flip(2, 3).transpose(0, 1)) if by_images else None,
            _weight_gradient(images, gradient) if by_weight else None,
        )


def _forward(images: Tensor, weight: Tensor) -> Tensor:
    outputs, inputs = weight.shape[:2]
    panels = weight.reshape(-1, _LANES, inputs, 9).permute(3, 0, 2, 1).reshape(9, -1)
    filters = (_filter_transform() @ panels).view(-1, _LANES)
    result = images.new_empty((*images.shape[:3], outputs))
    _over_tiles(_apply, images, filters, result.flatten(0, 2))
    return result


def _weight_gradient(images: Tensor, gradient: Tensor) -> Tensor:
    inputs, outputs = images.shape[-1], gradient.shape[-1]
    parts = _over_tiles(_correlate, images, gradient.flatten(0, 2))
    panels = _filter_transform().T @ torch.from_numpy(sum(parts[1:], parts[0])).view(36, -1)
    return panels.view(9, -1, inputs, _LANES).permute(1, 3, 2, 0).reshape(outputs, inputs, 3, 3)


def _over_tiles(work: Any, images: Tensor, *others: Tensor) -> list[Any]:
    items, frames, bins, _ = images.shape
    tiles = items * -(-frames // 4) * -(-bins // 4)
    return on_threads(work, tiles, images.flatten(0, 2), *others, frames, bins)


@cache
def _filter_transform() -> Tensor:
    points = np.array([0, _A, -_A, _B, -_B])
    spans = (points[:, None] - points + np.eye(5)).prod(axis=1, keepdims=True)
    one_axis = np.vstack([points[:, None] ** np.arange(3) / spans, [0, 0, 1]])
    with torch.inference_mode(False):
        return torch.from_numpy(np.kron(one_axis, one_axis)).float()


@kernel
def _apply(
    image: Array, filters: Array, result: Array, frames: int, bins: int, start: int, end: int
) -> None:
    inputs, outputs = image.shape[1], result.shape[1]
    block = _block(inputs)
    spread, mixed = _buffer(block, inputs), _buffer(block, outputs)
    for first in range(start, end, block):
        count = min(block, end - first)
        _spread_inputs(image, frames, bins, first, count, spread)
        for point in range(36):
            for column in range(0, outputs, _LANES):
                panel = (point * outputs + column) // _LANES * inputs
                for row in range(point * (block + 1), point * (block + 1) + count, 4):
                    a = b = c = d = zeros(_LANES)
                    for k in range(inputs):
                        at, weights = np.uint64(k), load(filters, panel + k, 0, _LANES)
                        a = add_scaled(a, spread[np.uint64(row), at], weights)
                        b = add_scaled(b, spread[np.uint64(row + 1), at], weights)
                        c = add_scaled(c, spread[np.uint64(row + 2), at], weights)
                        d = add_scaled(d, spread[np.uint64(row + 3), at], weights)
                    _store_four(mixed, row, column, a, b, c, d)
        _gather_outputs(mixed, frames, bins, first, count, result)


@kernel
def _correlate(
    image: Array, gradient: Array, frames: int, bins: int, start: int, end: int
) -> Array:
    """The gradient of the transformed filters."""
    inputs, outputs = image.shape[1], gradient.shape[1]
    block = _block(inputs)
    spread, mixed = _buffer(block, inputs), _buffer(block, outputs)
    sums = np.zeros((36 * outputs // _LANES * inputs, _LANES), np.float32)
    for first in range(start, end, block):
        count = min(block, end - first)
        _spread_inputs(image, frames, bins, first, count, spread)
        _spread_outputs(gradient, frames, bins, first, count, mixed)
        for point in range(36):
            for column in range(0, outputs, _LANES):
                panel = (point * outputs + column) // _LANES * inputs
                for k in range(0, inputs, 4):
                    a, b = load(sums, panel + k, 0, _LANES), load(sums, panel + k + 1, 0, _LANES)
                    c = load(sums, panel + k + 2, 0, _LANES)
                    d = load(sums, panel + k + 3, 0, _LANES)
                    for row in range(point * (block + 1), point * (block + 1) + count):
                        at, slopes = np.uint64(row), load(mixed, row, column, _LANES)
                        a = add_scaled(a, spread[at, np.uint64(k)], slopes)
                        b = add_scaled(b, spread[at, np.uint64(k + 1)], slopes)
                        c = add_scaled(c, spread[at, np.uint64(k + 2)], slopes)
                        d = add_scaled(d, spread[at, np.uint64(k + 3)], slopes)
                    _store_four(sums, panel + k, 0, a, b, c, d)
    return sums


@inlined
def _block(channels: int) -> int:
    """The tiles in a block. Wide filters outgrow the cache, and so are to be read less often."""
    return max(channels // 4, 16)


@inlined
def _buffer(block: int, channels: int) -> Array:
    """Zeros with a row for each point and tile. A spare row spreads points over cache sets."""
    return np.zeros((36 * (block + 1), channels), np.float32)


@inlined
def _store_four(matrix: Array, row: int, column: int, a: Any, b: Any, c: Any, d: Any) -> None:
    store(matrix, row, column, a)
    store(matrix, row + 1, column, b)
    store(matrix, row + 2, column, c)
    store(matrix, row + 3, column, d)


@inlined
def _corner(tile: int, frames: int, bins: int) -> tuple[int, int, int]:
    """A tile's first frame and bin, and its row in the images."""
    strip, across = divmod(tile, (bins + 3) // 4)
    item, down = divmod(strip, (frames + 3) // 4)
    return 4 * down, 4 * across, (item * frames + 4 * down) * bins + 4 * across


@kernel
def _spread_inputs(image: Array, frames: int, bins: int, first: int, count: int, to: Array) -> None:
    pitch, scratch = len(to) // 36, np.empty((36, _LANES), np.float32)
    for tile in range(count):
        frame, bin_, row = _corner(first + tile, frames, bins)
        inside = 0 < frame < frames - 4 and 0 < bin_ < bins - 4
        for column in range(0, image.shape[1], _LANES):
            if inside:
                for j in range(6):
                    _input_rule(image, row - bins - 1 + j, bins, column, scratch, j, 6, 0)
            else:
                _copy_tile(
                    image, row - bins - 1, column, frame - 1, bin_ - 1, frames, bins, scratch
                )
                for j in range(6):
                    _input_rule(scratch, j, 6, 0, scratch, j, 6, 0)
            for i in range(6):
                _input_rule(scratch, 6 * i, 1, 0, to, 6 * i * pitch + tile, pitch, column)


@kernel
def _spread_outputs(
    image: Array, frames: int, bins: int, first: int, count: int, to: Array
) -> None:
    """The transpose of ``_gather_outputs``."""
    pitch, scratch = len(to) // 36, np.empty((36, _LANES), np.float32)
    for tile in range(count):
        frame, bin_, row = _corner(first + tile, frames, bins)
        inside = frame + 4 <= frames and bin_ + 4 <= bins
        for column in range(0, image.shape[1], _LANES):
            if inside:
                for j in range(4):
                    _sampling_rule(image, row + j, bins, column, scratch, j, 6, 0)
            else:
                _copy_tile(image, row, column, frame, bin_, frames, bins, scratch)
                for j in range(4):
                    _sampling_rule(scratch, j, 6, 0, scratch, j, 6, 0)
            for i in range(6):
                _sampling_rule(scratch, 6 * i, 1, 0, to, 6 * i * pitch + tile, pitch, column)


@kernel
def _gather_outputs(
    mixed: Array, frames: int, bins: int, first: int, count: int, image: Array
) -> None:
    pitch, scratch = len(mixed) // 36, np.empty((36, _LANES), np.float32)
    for tile in range(count):
        frame, bin_, row = _corner(first + tile, frames, bins)
        for column in range(0, image.shape[1], _LANES):
            for j in range(6):
                _output_rule(mixed, j * pitch + tile, 6 * pitch, column, scratch, j, 6, 0)
            for i in range(min(4, frames - frame)):
                if bin_ + 4 <= bins:
                    _output_rule(scratch, 6 * i, 1, 0, image, row + i * bins, 1, column)
                else:
                    _output_rule(scratch, 6 * i, 1, 0, scratch, 6 * i, 1, 0)
                    for j in range(bins - bin_):
                        value = load(scratch, 6 * i + j, 0, _LANES)
                        store(image, row + i * bins + j, column, value)


@inlined
def _copy_tile(
    image: Array, row: int, column: int, frame: int, bin_: int, frames: int, bins: int, to: Array
) -> None:
    """Copy a 6x6 tile into ``to``, with zeros outside the image."""
    for i in range(6):
        for j in range(6):
            inside = 0 <= frame + i < frames and 0 <= bin_ + j < bins
            value = load(image, row + i * bins + j, column, _LANES) if inside else zeros(_LANES)
            store(to, 6 * i + j, 0, value)


# Each rule transforms one axis: from rows ``row, row + step, ...`` to rows ``at, at + pitch, ...``


@leaf
def _input_rule(
    source: Array, row: int, step: int, column: int, to: Array, at: int, pitch: int, place: int
) -> None:
    d0 = load(source, row, column, _LANES)
    d1 = load(source, row + step, column, _LANES)
    d2 = load(source, row + 2 * step, column, _LANES)
    d3 = load(source, row + 3 * step, column, _LANES)
    d4 = load(source, row + 4 * step, column, _LANES)
    d5 = load(source, row + 5 * step, column, _LANES)
    product, total = (_A * _B) ** 2, -(_A**2 + _B**2)
    store(to, at, place, add_scaled(add_scaled(d4, total, d2), product, d0))
    store(to, at + 5 * pitch, place, add_scaled(add_scaled(d5, total, d3), product, d1))
    even, odd = add_scaled(d4, -(_B**2), d2), add_scaled(d3, -(_B**2), d1)
    store(to, at + pitch, place, add_scaled(even, _A, odd))
    store(to, at + 2 * pitch, place, add_scaled(even, -_A, odd))
    even, odd = add_scaled(d4, -(_A**2), d2), add_scaled(d3, -(_A**2), d1)
    store(to, at + 3 * pitch, place, add_scaled(even, _B, odd))
    store(to, at + 4 * pitch, place, add_scaled(even, -_B, odd))


@leaf
def _sampling_rule(
    source: Array, row: int, step: int, column: int, to: Array, at: int, pitch: int, place: int
) -> None:
    y0 = load(source, row, column, _LANES)
    y1 = load(source, row + step, column, _LANES)
    y2 = load(source, row + 2 * step, column, _LANES)
    y3 = load(source, row + 3 * step, column, _LANES)
    store(to, at, place, y0)
    store(to, at + 5 * pitch, place, y3)
    even, odd = add_scaled(y0, _A**2, y2), add_scaled(y1, _A**2, y3)
    store(to, at + pitch, place, add_scaled(even, _A, odd))
    store(to, at + 2 * pitch, place, add_scaled(even, -_A, odd))
    even, odd = add_scaled(y0, _B**2, y2), add_scaled(y1, _B**2, y3)
    store(to, at + 3 * pitch, place, add_scaled(even, _B, odd))
    store(to, at + 4 * pitch, place, add_scaled(even, -_B, odd))


@leaf
def _output_rule(
    source: Array, row: int, step: int, column: int, to: Array, at: int, pitch: int, place: int
) -> None:
    m0 = load(source, row, column, _LANES)
    m1 = load(source, row + step, column, _LANES)
    m2 = load(source, row + 2 * step, column, _LANES)
    m3 = load(source, row + 3 * step, column, _LANES)
    m4 = load(source, row + 4 * step, column, _LANES)
    m5 = load(source, row + 5 * step, column, _LANES)
    even_a, odd_a = add_scaled(m1, 1, m2), add_scaled(m1, -1, m2)
    even_b, odd_b = add_scaled(m3, 1, m4), add_scaled(m3, -1, m4)
    store(to, at, place, add_scaled(add_scaled(m0, 1, even_a), 1, even_b))
    store(to, at + pitch, place, add_scaled(add_scaled(zeros(_LANES), _A, odd_a), _B, odd_b))
    second = add_scaled(add_scaled(zeros(_LANES), _A**2, even_a), _B**2, even_b)
    store(to, at + 2 * pitch, place, second)
    store(to, at + 3 * pitch, place, add_scaled(add_scaled(m5, _A**3, odd_a), _B**3, odd_b))
