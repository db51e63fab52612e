"""The factored TDNN in torch. ``tdnnf_layers.py`` describes it."""

from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import rms_norm

from hubbub.asr.models.mlp import Mlp
from hubbub.asr.models.tdnnf_layers import BYPASS, EPSILON, STEP, WINDOW, TdnnfLayers, blocks_of
from hubbub.asr.settings import NetworkSettings
from hubbub.hmm.topology import ONE_STATE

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
        width = 256 if hours < 0.4 else 384 if hours < 2 else 512 if hours < 20 else 768
        return {
            "hmm.states": min(round(300 * hours**0.7) + 1 + whole_word_phones, 2000),
            "network.width": width,
            "network.last_width": min(width // 2, 256),
            "ce.epochs": round(min(max(40 * hours**-0.4, 4), 60)),
            "ce.minibatch": min(4500 if hours < 2 else 9000, max(frames // 16, 600)),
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
        windows = feats.unfold(1, WINDOW, STEP).permute(1, 0, 3, 2).flatten(2)
        values = self.drop(self._affine(windows, *layers[0]).relu())
        for (weight, bias), up, ahead in blocks_of(layers):
            # Each frame gives both halves of the product, so only narrow values are spliced.
            halves = torch.cat(weight.chunk(2, 1)), bias.repeat(2) / 2
            earlier, later = self._affine(values, *halves).chunk(2, 2)
            narrow = _normalised(earlier[:-1] + later[1:])
            new = self.drop(self._affine(torch.cat([narrow[:-1], narrow[1:]], 2), *up).relu())
            values = new.add(values[1:-1] if ahead else values[2:], alpha=BYPASS)
        return _normalised(self._affine(values, *layers[-2])).transpose(0, 1)

    def _affine(self, values: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
        flat = values.flatten(0, 1).contiguous()
        return self.compute.linear(flat, weight, bias).unflatten(0, values.shape[:2])


def _normalised(values: Tensor) -> Tensor:
    return rms_norm(values, values.shape[-1:], eps=EPSILON).to(values.dtype)
