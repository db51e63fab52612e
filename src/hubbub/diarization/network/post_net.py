"""FSMN layers that turn each slot's scores into logits of who speaks together."""

from torch import Tensor, nn

from hubbub.diarization.network import shape
from hubbub.diarization.network.layers import Dense


class _FeedForward(nn.Module):
    def __init__(self, inputs: int, sizes: shape.PostNet) -> None:
        super().__init__()
        self.w_1 = Dense(inputs, sizes.inner, 1)
        self.w_2 = Dense(sizes.inner, sizes.width, 1, bias=False)
        self.norm, self._dropout = nn.LayerNorm(sizes.inner), nn.Dropout(sizes.dropout)

    def forward(self, frames: Tensor) -> Tensor:
        return self.w_2(self.norm(self._dropout(self.w_1(frames).relu())))


class _Layer(nn.Module):
    def __init__(self, inputs: int, sizes: shape.PostNet) -> None:
        super().__init__()
        self._taps, self._residual = sizes.taps, inputs == sizes.width
        self._dropout = nn.Dropout(sizes.dropout)
        self.ffn = _FeedForward(inputs, sizes)
        depthwise = nn.Conv1d(sizes.width, sizes.width, sizes.taps, groups=sizes.width, bias=False)
        self.memory = nn.ModuleDict({"fsmn_block": depthwise})

    def forward(self, frames: Tensor, real: Tensor) -> Tensor:
        hidden = self.ffn(frames) * real
        extended = nn.functional.pad(hidden, (0, 0, (self._taps - 1) // 2, self._taps // 2))
        remembered = hidden + self.memory["fsmn_block"](extended.mT).mT
        remembered = self._dropout(self._dropout(remembered)) * real  # twice, as in FunASR
        return frames + remembered if self._residual else remembered


class PostNet(nn.Module):
    def __init__(self, sizes: shape.PostNet, inputs: int, classes: int) -> None:
        super().__init__()
        self._dropout = nn.Dropout(sizes.dropout)
        self.fsmn_layers = nn.ModuleList(
            _Layer(sizes.width if n else inputs, sizes) for n in range(sizes.layers)
        )
        self.dnn_layers = nn.Sequential(
            *(_FeedForward(sizes.width, sizes) for _ in range(sizes.dense_layers))
        )
        self.conv1d = Dense(sizes.width, classes, 1)

    def forward(self, scores: Tensor, real: Tensor) -> Tensor:
        frames = self._dropout(scores)
        for layer in self.fsmn_layers:
            frames = layer(frames, real[..., None])
        return self.conv1d(self.dnn_layers(frames))
