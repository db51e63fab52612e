"""The last stage's network: from all that is known of each speaker in a frame to who speaks.

It treats the speakers alike, so any number of them can be given. A set's logit is the sum of its
members' and of one for its size, which makes a power set as in SOND.
"""

import torch
from pydantic import Field
from torch import Tensor, nn

from hubbub.base.config import Settings
from hubbub.diarization.network import power_set
from hubbub.diarization.network.layers import Dense, Placed

OF_A_FRAME, OF_A_SPEAKER = 259, 13
"""The widths of ``pipeline.evidence``'s rows."""

_STATES, _SHARE = 256, 4  # in those rows: the segmenter's states, and the first pass's verdict

SLOTS = 8
"""The most speakers in a chunk. The classes grow quickly with their number."""

_TAPS, _BARRED, _HEAD_START = 9, -1e4, 4
_DROPPED, _WITHHELD = 0.3, 0.25  # of the states, and of the items: it learns voices by heart


class RefinerShape(Settings):
    width: int = Field(default=64, ge=1, le=1024)
    """The size of a speaker's vector in each frame."""
    layers: int = Field(default=4, ge=1, le=8)
    """Its layers, of which each hears twice as far as the last."""
    at_once: int = Field(default=4, ge=1, le=5)
    """The most speakers in one frame."""


class _Layer(nn.Module):
    def __init__(self, width: int, dilation: int) -> None:
        super().__init__()
        self.norm = nn.LayerNorm(width)
        self.memory = nn.Conv2d(
            width, width, (1, _TAPS), padding="same", dilation=dilation, groups=width
        )
        self.own, self.others = Dense(width, 2 * width), Dense(2 * width, 2 * width)
        self.out = Dense(2 * width, width)

    def forward(self, hidden: Tensor, used: Tensor) -> Tensor:
        values = self.norm(hidden) * used
        values = values + self.memory(values.permute(0, 3, 1, 2)).permute(0, 2, 3, 1)
        return hidden + self.out((self.own(values) + self.others(_pooled(values, used))).relu())


class Refiner(Placed):
    def __init__(self, shape: RefinerShape) -> None:
        super().__init__()
        self.shape, width = shape, shape.width
        self.frame_input, self.speaker_input = Dense(OF_A_FRAME, width), Dense(OF_A_SPEAKER, width)
        self.layers = nn.ModuleList(_Layer(width, 2**n) for n in range(shape.layers))
        self.norm = nn.LayerNorm(width)
        self.speaker_output, self.count_output = (
            Dense(width, 1),
            Dense(2 * width, shape.at_once + 1),
        )

    def members(self, speakers: int) -> Tensor:
        """Who speaks in each class: (classes, speakers)."""
        return self.compute.tensor(power_set.members(speakers, self.shape.at_once)).float()

    def forward(self, frames: Tensor, speakers: Tensor) -> Tensor:
        """Logits (items, frames, classes) from rows (items, frames) and (items, speakers, frames).

        A speaker's row of zeros is padding.
        """
        used, members = speakers.any(3, keepdim=True), self.members(speakers.shape[1])
        frames, speakers = frames.float(), speakers.float()
        if self.training:
            states = nn.functional.dropout(frames[..., :_STATES], _DROPPED)
            states = states * (torch.rand_like(states[:, :1, :1]) > _WITHHELD)
            frames = torch.cat([states, frames[..., _STATES:]], 2)
        hidden = self.speaker_input(speakers) + self.frame_input(frames)[:, None]
        for layer in self.layers:
            hidden = layer(hidden, used)
        hidden = self.norm(hidden)
        own = self.speaker_output(hidden) + _HEAD_START * (speakers[..., _SHARE, None] - 0.5)
        own = own.masked_fill(~used, _BARRED)[..., 0]
        sizes = self.count_output(_pooled(hidden, used))[:, 0]
        return own.mT @ members.T + sizes[..., members.sum(1).long()]


def _pooled(values: Tensor, used: Tensor) -> Tensor:
    """Over the speakers. Those who are silent can stay at zero, so their number does not matter."""
    positive = values.relu() * used
    return torch.cat([positive.sum(1, keepdim=True), positive.amax(1, keepdim=True)], 3)
