"""What is trained above a frozen encoder: its upper layers, if any, and a convolutional head."""

from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import conv2d, layer_norm, relu

from hubbub.asr.models import transformer
from hubbub.asr.models.network import Network
from hubbub.asr.models.pretrained import width_of
from hubbub.base.arrays import Array
from hubbub.base.heap import release_holes
from hubbub.features.masking import unmasked_frames
from hubbub.hmm.topology import CTC
from hubbub.training.compute import Compute

_KERNEL = 9
_LEAST_SPREAD = 0.2  # of its layer's mean: a channel that is nearly constant must not be blown up
_PRIOR_FRAMES = 25  # of the corpus's mean, which steady that of a short utterance
_CHANNELS_MASKED, _FRAMES_MASKED = 2 / 3, 1 / 3  # of the dropout


class EncoderHead(Network):
    """Its config has the encoder's ``architecture``, and these.

    ``cached``: how many layers' outputs are its input. ``tuned``: how many layers go on from the
    last of those. ``taps``: which of these the head reads too, counted from 1. ``remembered``: see
    ``Layers``. ``layers`` and ``width``: the head's blocks. ``direct``: whether the output layer
    also reads the encoder's top, as that of a CTC model from the hub does.
    """

    kind, context, topology = "encoder", None, CTC

    def __init__(self, **config: Any) -> None:
        super().__init__(**config)
        architecture, width = config["architecture"], config["width"]
        size, tuned = width_of(architecture), config["tuned"]
        self.upper = (
            transformer.Layers(architecture, tuned, config["remembered"]) if tuned else None
        )
        inputs = size * (config["cached"] + len(config["taps"]))
        self.mean, self.scale = transformer.frozen(inputs), transformer.frozen(inputs)
        self.mixing = _linear(inputs, width) if width else None
        self.blocks = nn.ModuleList(_Block(width) for _ in range(config["layers"] if width else 0))
        self.norm: nn.Module = nn.Identity()
        if config["direct"] and architecture["do_stable_layer_norm"]:
            self.norm = nn.LayerNorm(size, architecture["layer_norm_eps"])
        self.output = nn.Linear(size * config["direct"] + width, config["pdfs"])

    @classmethod
    def defaults(cls) -> dict[str, Any]:
        return super().defaults() | {
            "inputs.normalisation": "global",
            "network.layers": 3,
            "ce.weight_decay": 0.1,
            "ce.dropout": 0.2,
            "lattices.beam": 12,
            "lattices.lattice_beam": 7,
            "lattices.acoustic_scale": 0.6,
            "sequence.silence": "plain",
            "sequence.minibatch": 2000,
            "sequence.buffer": 2000,
            "sequence.dropout": 0.0,
            "sequence.smoothing": 0.0,
            "sequence.least_gradient": 0.2,
            "decoding.beam": 16,
        }

    @property
    def head(self) -> tuple[Tensor, Tensor]:
        return self.output.weight, self.output.bias

    @property
    def bears_masks(self) -> bool:
        """Pretrained layers have never met a mask in their inputs."""
        return not (self.upper or self.config["direct"])

    def hidden(self, feats: Tensor, lengths: Tensor) -> Tensor:
        release_holes()  # every batch has a shape of its own
        lengths = lengths.to(feats.device, non_blocking=True)
        values, top = self._tapped(feats, lengths)
        parts = [self.norm(top)] if self.config["direct"] else []
        if self.mixing:
            real = (torch.arange(feats.shape[1], device=feats.device) < lengths[:, None])[..., None]
            total = (values * real).sum(1, keepdim=True) + _PRIOR_FRAMES * self.mean
            values = values - total / (lengths[:, None, None] + _PRIOR_FRAMES)
            values = self.drop(self.mixing(self._masked(values)))
            for block in self.blocks:
                values = values + self.drop(block(values * real, self.drop))
            parts.append(layer_norm(values, (self.config["width"],)))
        return torch.cat(parts, 2)

    @torch.no_grad()
    def calibrate(self, utterances: list[Array]) -> None:
        """Measure the mean of what the head reads, and its spread within an utterance."""
        tapped = [
            self._tapped(torch.from_numpy(feats[None]).float(), torch.tensor([len(feats)]))[0][0]
            for feats in utterances
        ]
        self.mean.copy_(torch.cat(tapped).mean(0))
        spread = torch.cat([each - each.mean(0) for each in tapped]).std(0)
        by_layer = spread.view(-1, width_of(self.config["architecture"]))
        floor = _LEAST_SPREAD * by_layer.mean(1, keepdim=True) + 1e-4
        self.scale.copy_(1 / by_layer.maximum(floor).flatten())

    def pretrained_parameters(self) -> list[Tensor]:
        upper = self.upper.parameters() if self.upper else ()
        return [p for p in (*upper, *self.norm.parameters()) if p.requires_grad]

    def parameter_groups(self) -> tuple[list[Tensor], list[Tensor], list[Tensor]]:
        """A depthwise convolution is no matrix, and a pretrained output layer must not decay."""
        hidden, output, others = super().parameter_groups()
        others += [p for p in hidden if p.ndim > 2]
        hidden = [p for p in hidden if p.ndim == 2]
        return (hidden, [], others + output) if self.config["direct"] else (hidden, output, others)

    def use(self, compute: Compute, dropout: float = 0.0) -> "EncoderHead":
        return transformer.computing(super().use(compute, dropout), compute)

    def _tapped(self, feats: Tensor, lengths: Tensor) -> tuple[Tensor, Tensor]:
        """All that the head reads, and the top layer's output."""
        top = feats[..., -width_of(self.config["architecture"]) :]
        if not self.upper:
            return feats, top
        outputs = list(self.upper(top, lengths))
        return torch.cat([feats, *(outputs[n - 1] for n in self.config["taps"])], 2), outputs[-1]

    def _masked(self, values: Tensor) -> Tensor:
        """Scaled; and in training, less some channels and some short runs of frames."""
        if not (self.training and self.dropout):
            return values * self.scale
        (rows, frames, width), share = values.shape, _CHANNELS_MASKED * self.dropout
        channels = (self.rng.random((rows, 1, width), "f4") >= share) / np.float32(1 - share)
        kept = unmasked_frames(rows, frames, _FRAMES_MASKED * self.dropout, self.rng)
        return values * (self.scale * self.compute.tensor(channels)) * self.compute.tensor(kept)


class _Block(nn.Module):
    """As in ConvNeXt: each channel alone over time, and then a small MLP on each frame."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.time = nn.Conv1d(width, width, _KERNEL, groups=width)
        self.up, self.down = _linear(width, 2 * width), _linear(2 * width, width)

    def forward(self, values: Tensor, drop: Any) -> Tensor:
        width = self.time.groups
        # As an image with its channels last, which needs no copy and has a quick kernel.
        image, kernels = values.transpose(1, 2)[:, :, None], self.time.weight[:, :, None]
        image = conv2d(image, kernels, self.time.bias, 1, (0, _KERNEL // 2), 1, width)
        values = layer_norm(image[:, :, 0].transpose(1, 2), (width,))
        return self.down(drop(relu(self.up(values))))


def _linear(inputs: int, outputs: int) -> transformer.Linear:
    return transformer.Linear(nn.Linear(inputs, outputs))
