"""The factored TDNN in torch. ``tdnnf_layers.py`` describes it."""

from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import pad, rms_norm

from hubbub.asr.models.mlp import Mlp
from hubbub.asr.models.tdnnf_layers import BYPASS, EPSILON, STEP, WINDOW, TdnnfLayers, blocks_of
from hubbub.asr.settings import NetworkSettings
from hubbub.hmm.topology import ONE_STATE
from hubbub.training.compute import Compute
from hubbub.training.layers import Dropout, rectify, rectify_back

_NARROWING = 4


class Tdnnf(Mlp):
    kind, subsampling, topology, in_numpy = TdnnfLayers.kind, STEP, ONE_STATE, TdnnfLayers

    @classmethod
    def defaults(cls) -> dict[str, Any]:
        """With no running mean, silence moves nothing, and distortion has to cover microphones."""
        distortion = {"warp": 0.05, "gain": 2.0, "colour": 0.6, "flutter": 0.3, "noise": 0.0}
        return {
            "inputs.context": 0,
            "inputs.normalisation": "global",
            "network.layers": 10,
            "acoustics.room_chance": 0.3,
            "acoustics.noise_chance": 0.4,
            "acoustics.voice_chance": 0.1,
            "acoustics.telephone_chance": 0.15,
            "acoustics.silence": 0.02,
            "ce.dropout": 0.0,
            "ce.lattice_free": 4.0,
            "ce.weight_decay": 0.1,
            "lattices.acoustic_scale": cls.topology.acoustic_scale,
            "sequence.minibatch": 3000,
            "sequence.smoothing": 0.0,
        } | {
            f"{stage}.augmentation.{name}": value
            for stage in ("ce", "lattices")
            for name, value in distortion.items()
        }

    @classmethod
    def sizes(cls, hours: float, frames: int, whole_word_phones: int) -> dict[str, Any]:
        width = 256 if hours < 0.4 else 384 if hours < 10 else 512 if hours < 40 else 768
        return {
            "hmm.states": min(round(300 * hours**0.7) + 1 + whole_word_phones, 2000),
            "network.width": width,
            "network.last_width": min(width // 2, 256),
            "ce.epochs": round(min(max(40 * hours**-0.3, 4), 60)),
            "ce.minibatch": min(
                4500 if hours < 2 else 6000 if hours < 20 else 9000, max(frames // 16, 600)
            ),
            "ce.rate": 6e-3 * max(hours, 1) ** -0.3,
            "sequence.passes": 2,
            "sequence.rate": 5e-5 * max(hours, 1) ** -0.5,
        }

    @classmethod
    def shapes(cls, settings: NetworkSettings, inputs: int, pdfs: int) -> list[tuple[int, int]]:
        wide, narrow, last = settings.width, settings.width // _NARROWING, settings.last_width
        blocks = settings.layers * [(narrow, 2 * wide), (wide, 2 * narrow)]
        return [(wide, WINDOW * inputs), *blocks, (last, wide), (pdfs, last)]

    def hidden(self, feats: Tensor, lengths: Tensor) -> Tensor:
        """Time is the first axis within, so that a shift in time copies nothing."""
        layers = list(zip(self.weights, self.biases, strict=True))
        windows, rows = feats.unfold(1, WINDOW, STEP).permute(1, 0, 3, 2), len(feats)
        values = self.rectified(windows.flatten(2).flatten(0, 1).contiguous(), *layers[0])
        for down, up, ahead in blocks_of(layers):
            dropout = self.dropout_for((len(values) - 2 * rows, values.shape[1]), values)
            values = _Block.apply(values, *down, *up, rows, ahead, self.compute, dropout)  # type: ignore[no-untyped-call]
        last = self.compute.linear(values, *layers[-2])
        last = rms_norm(last, last.shape[-1:], eps=EPSILON).to(last.dtype)
        return last.unflatten(0, (-1, rows)).transpose(0, 1)


class _Block(torch.autograd.Function):
    """On (frames * rows, width). Autograd would pass over the wide values twice as often."""

    @staticmethod
    def forward(
        context: Any, values: Tensor, down: Tensor, down_bias: Tensor, up: Tensor, up_bias: Tensor,
        rows: int, ahead: bool, compute: Compute, dropout: Dropout,
    ) -> Tensor:  # fmt: skip
        # Each frame gives both halves of the product, so only narrow values are spliced.
        down, up = torch.cat(down.chunk(2, 1)).to(values.dtype), up.to(values.dtype)
        earlier, later = compute.product(values, down).chunk(2, 1)
        narrow = (earlier[:-rows].float() + later[rows:]).add_(down_bias)
        scale = narrow.square().mean(1, keepdim=True).add_(EPSILON).rsqrt_()
        narrow *= scale
        pairs = torch.cat([narrow[:-rows], narrow[rows:]], 1).to(values.dtype)
        new = rectify(compute, pairs, up, up_bias, dropout)
        bypassed = slice(rows, -rows) if ahead else slice(2 * rows, None)
        context.save_for_backward(values, down, narrow, scale, pairs, up, new)
        context.rest = rows, bypassed, compute, dropout[1] if dropout else 1.0
        return new.add(values[bypassed], alpha=BYPASS)

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        values, down, narrow, scale, pairs, up, new = context.saved_tensors
        (rows, bypassed, compute, kept), width = context.rest, narrow.shape[1]
        by_pairs, by_up, by_up_bias = rectify_back(compute, gradient, pairs, up, new, kept)
        assert by_pairs is not None
        by_narrow = pad(by_pairs[:, :width].float(), (0, 0, 0, rows))
        by_narrow[rows:] += by_pairs[:, width:]
        along = (by_narrow * narrow).mean(1, keepdim=True)
        by_narrow.addcmul_(narrow, along, value=-1).mul_(scale)
        by_halves = values.new_zeros(len(values), 2 * width)
        by_halves[:-rows, :width] = by_halves[rows:, width:] = by_narrow
        by_values = compute.product(by_halves, down.T)
        by_values[bypassed].add_(gradient, alpha=BYPASS)
        by_down = torch.cat(compute.product(by_halves.T, values.T).chunk(2), 1)
        return by_values, by_down, by_narrow.sum(0), by_up, by_up_bias, *4 * [None]
