"""The speech encoder: a ResNet with statistics pooling.

Activations are (frames, mel rows, channels), with the items laid end to end. So there is no
padding to compute, or to reach an output or a batch statistic.
"""

from collections.abc import Sequence
from functools import partial

import torch
from torch import Tensor, nn

from hubbub.diarization.network.cpu import batch_norm, winograd
from hubbub.diarization.network.cpu.patches import patches
from hubbub.diarization.network.cpu.threads import compiled_for
from hubbub.diarization.network.layers import ComputeMixin, Dense, by_item
from hubbub.diarization.network.shape import STRIDE, Encoder

_LEAST_VARIANCE = 1e-12


class _Norm(nn.BatchNorm2d):
    def __init__(self, channels: int, shape: Encoder) -> None:
        super().__init__(channels, eps=1e-3, momentum=shape.momentum)

    def forward(self, values: Tensor, relu: bool = False) -> Tensor:
        if compiled_for(values):
            return batch_norm.normalised(values, self, relu)
        result = super().forward(values[None].permute(0, 3, 1, 2))
        return (result.relu_() if relu else result).permute(0, 2, 3, 1).squeeze(0)


class _Convolution(nn.Conv2d, ComputeMixin):
    def __init__(self, inputs: int, outputs: int, stride: int = 1) -> None:
        super().__init__(inputs, outputs, 3, stride, padding=2 - stride, bias=False)

    def forward(self, images: Tensor) -> Tensor:
        stride, (frames, rows) = self.stride[0], images.shape[1:3]
        # As TensorFlow pads: with a stride, before an axis only if its length is odd.
        top, left = (1, 1) if stride == 1 else (frames % 2, rows % 2)
        if not compiled_for(images):
            images = images if stride == 1 else nn.functional.pad(images, (0, 0, left, 1, top, 1))
            weight = self.weight.to(memory_format=torch.channels_last)
            return self._conv_forward(images.permute(0, 3, 1, 2), weight, None).permute(0, 2, 3, 1)
        if stride == 1 and winograd.suits(self.weight):
            return winograd.convolve(images, self.weight)
        return self.multiply(patches(images, stride, (top, left)), self.weight.permute(0, 2, 3, 1))


class _Unit(nn.Module):
    def __init__(self, inputs: int, outputs: int, halves: bool, shape: Encoder) -> None:
        super().__init__()
        self._halves = halves
        self.bn1, self.conv1 = _Norm(inputs, shape), _Convolution(inputs, outputs, 1 + halves)
        self.bn2, self.conv2 = _Norm(outputs, shape), _Convolution(outputs, outputs)
        if halves:
            self.conv_sc, self.bn_sc = Dense(inputs, outputs, 2, bias=False), _Norm(outputs, shape)

    def forward(self, frames: Tensor, lengths: Sequence[int]) -> tuple[Tensor, Sequence[int]]:
        inner = by_item(self.conv1, self.bn1(frames, relu=True), lengths)
        if self._halves:
            thinned = by_item(lambda images: images[:, ::2, ::2], frames, lengths)
            frames, lengths = self.bn_sc(self.conv_sc(thinned)), [(n + 1) // 2 for n in lengths]
        return by_item(self.conv2, self.bn2(inner, relu=True), lengths) + frames, lengths


class ResNet(nn.Module):
    def __init__(self, shape: Encoder, bins: int) -> None:
        super().__init__()
        self._shape, inputs = shape, shape.channels[0]
        self.pre_conv, self.pre_conv_bn = _Convolution(1, inputs), _Norm(inputs, shape)
        self._units: list[_Unit] = []
        for block, (count, outputs) in enumerate(zip(shape.units, shape.channels, strict=True)):
            units = [
                _Unit(outputs if n else inputs, outputs, block > 0 and n == 0, shape)
                for n in range(count)
            ]
            named = {f"layer_{n}": unit for n, unit in enumerate(units)}
            self.add_module(f"block_{block}", nn.ModuleDict(named))
            self._units += units
            inputs = outputs
        if shape.rows == "kept":
            self.resnet0_dense = Dense(inputs * -(-bins // STRIDE), shape.pooled, 1)
        else:
            self.resnet0_dense = Dense(inputs, shape.pooled, 2)
        self.resnet0_bn = _Norm(shape.pooled, shape)
        self.resnet1_dense = Dense(2 * shape.pooled, shape.embedding)
        if shape.unused:
            self.resnet1_bn = _Norm(shape.embedding, shape).requires_grad_(False)
            self.resnet2_dense = Dense(shape.embedding, shape.unused).requires_grad_(False)
            self.resnet2_bn = _Norm(shape.unused, shape).requires_grad_(False)

    def moments(self, features: Tensor, lengths: Sequence[int]) -> Tensor:
        """Each output frame's channel means and then mean squares: (frames, 2 * pooled)."""
        frames = self.pre_conv_bn(by_item(self.pre_conv, features[..., None], lengths), relu=True)
        for unit in self._units:
            frames, lengths = unit(frames, lengths)
        if self._shape.rows == "kept":
            frames = frames.flatten(1)[:, None]
        frames = self.resnet0_bn(self.resnet0_dense(frames).relu()).double()
        return torch.cat([frames.mean(1), frames.square().mean(1)], 1)

    def sliding(
        self, moments: Tensor, lengths: Sequence[int], window: int = 0, mask: Tensor | None = None
    ) -> Tensor:
        """Each frame's embedding, pooled over its window, or over that window's ``mask``."""
        slide = partial(_slid, window=window or self._shape.window, edges=self._shape.edges)
        if mask is None:
            return self._vectors(by_item(slide, moments, lengths))
        shares = by_item(slide, mask[:, None].to(moments), lengths).clamp(min=1e-9)
        return self._vectors(by_item(slide, moments * mask[:, None], lengths) / shares)

    def whole(self, moments: Tensor, lengths: Sequence[int]) -> Tensor:
        """Each item's embedding, pooled over all its frames: (items, embedding)."""
        return self._vectors(by_item(lambda run: run.mean(1, keepdim=True), moments, lengths))

    def _vectors(self, moments: Tensor) -> Tensor:
        means, squares = moments.chunk(2, 1)
        deviations = (squares - means.square()).clamp(min=_LEAST_VARIANCE).sqrt()
        statistics = torch.cat([means, deviations], 1)
        return self.resnet1_dense(statistics.to(self.resnet1_dense.weight.dtype))


def _slid(moments: Tensor, window: int, edges: str) -> Tensor:
    last = moments.shape[1] - 1
    places = torch.arange(-1, last + window, device=moments.device) - window // 2
    if edges == "mirror" and last:
        places = last - (places % (2 * last) - last).abs()
    sums = moments.index_select(1, places.clamp(0, last)).cumsum(1)
    return (sums[:, window:] - sums[:, :-window]) / window
