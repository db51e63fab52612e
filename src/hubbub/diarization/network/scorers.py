"""The speaker encoder, and the scorer that compares frames with a profile in their context."""

import math

import torch
from torch import Tensor, nn

from hubbub.diarization.network import shape
from hubbub.diarization.network.layers import Dense

_EPSILON = 1e-12


class SpeakerEncoder(nn.Module):
    def __init__(self, sizes: shape.SpeakerEncoder, embedding: int) -> None:
        super().__init__()
        self._dropout = nn.Dropout(sizes.dropout)
        self._layers = [
            Dense(sizes.width if n else embedding, sizes.width, 1) for n in range(sizes.layers)
        ]
        self.cnn_a = nn.ModuleList(nn.ModuleDict({"conv1d": layer}) for layer in self._layers)
        self.conv_out = Dense(sizes.width, embedding, 1)

    def forward(self, profiles: Tensor) -> Tensor:
        hidden = self._layers[0](self._dropout(profiles)).tanh()
        for layer in self._layers[1:]:
            hidden = (layer(hidden) + hidden).tanh()
        return self.conv_out(hidden)


class _Block(nn.Module):
    def __init__(self, sizes: shape.Scorer, width: int) -> None:
        super().__init__()
        self._sizes, self._dropout = sizes, nn.Dropout(sizes.dropout)
        self.self_attn = nn.ModuleDict(
            {"linear_out": Dense(width, width), "linear_q_k_v": Dense(width, 3 * width)}
        )
        self.feed_forward = nn.ModuleDict(
            {"w_1": Dense(width, sizes.inner), "w_2": Dense(sizes.inner, width)}
        )
        self.norm1, self.norm2 = nn.LayerNorm(width, _EPSILON), nn.LayerNorm(width, _EPSILON)

    def forward(self, frames: Tensor, visible: Tensor | None) -> Tensor:
        fused = self.self_attn["linear_q_k_v"](self.norm1(frames))
        query, key, value = (
            part.transpose(1, 2)
            for part in fused.unflatten(2, (3, self._sizes.heads, -1)).unbind(2)
        )
        dropout = self._sizes.attention_dropout * self.training
        attended = nn.functional.scaled_dot_product_attention(query, key, value, visible, dropout)
        frames = frames + self._dropout(
            self.self_attn["linear_out"](attended.transpose(1, 2).flatten(2))
        )
        inner = self._dropout(self.feed_forward["w_1"](self.norm2(frames)).relu())
        return frames + self._dropout(self.feed_forward["w_2"](inner))


class ContextScorer(nn.Module):
    def __init__(self, sizes: shape.Scorer, embedding: int) -> None:
        super().__init__()
        width, self._dropout = 2 * embedding, nn.Dropout(sizes.dropout)
        self._random = sizes.dropout > 0 or sizes.attention_dropout > 0
        self.encoders = nn.ModuleList(_Block(sizes, width) for _ in range(sizes.blocks))
        self.after_norm, self.output_linear = nn.LayerNorm(width, _EPSILON), Dense(width, 1)

    def forward(
        self, speech: Tensor, speakers: Tensor, used: Tensor, real: Tensor | None
    ) -> Tensor:
        """Scores (items, frames, slots). An item's empty slots score the same, so a CPU runs one.

        In training a GPU runs all, since counting them would wait for it.
        """
        slots = torch.arange(used.shape[1], device=used.device).expand_as(used)
        first_empty = used.byte().argmin(1, keepdim=True)
        every = self.training and (self._random or not used.is_cpu)
        stand_in = slots if every else slots.where(used, first_empty)
        computed, places = stand_in == slots, torch.arange(used.numel(), device=used.device)
        places = places if every else places[computed.flatten()]
        items, chosen = places // used.shape[1], places % used.shape[1]
        speech = speech.index_select(0, items)
        pairs = torch.cat([speech, speakers[items, chosen, None].expand_as(speech)], 2)
        frames = self._dropout(pairs * math.sqrt(pairs.shape[2]))
        for block in self.encoders:
            frames = block(frames, None if real is None else real[items, None, None])
        scores = self.output_linear(self.after_norm(frames))[..., 0]
        rows = computed.flatten().cumsum(0).view_as(computed) - 1
        return scores[rows.gather(1, stand_in)].transpose(1, 2)
