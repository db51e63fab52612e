"""The settings that define a network. The defaults are the small preset's."""

from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from hubbub.base.config import Settings

STRIDE = 8
"""Frames of features, of 10 ms, in one frame of output."""

Width = Annotated[int, Field(ge=1, le=8192)]
Count = Annotated[int, Field(ge=0, le=64)]
Dropout = Annotated[float, Field(ge=0, lt=1)]


class Normalisation(Settings):
    over: Literal["none", "chunk", "corpus"] = "corpus"
    """Whose means and variances are taken off the features: `none`, `chunk` or `corpus`."""
    means: bool = True
    """Whether the means are subtracted."""
    variances: bool | Literal["root"] = True
    """Whether variances are normalised. `root` divides by the deviation's root, as FunASR may."""


class Encoder(Settings):
    units: tuple[Count, Count, Count, Count] = (0, 1, 1, 1)
    """Residual units in each block. The last three blocks halve both axes, and need one or more."""
    channels: tuple[Width, Width, Width, Width] = (8, 16, 48, 96)
    """The channels of each block. Multiples of 16 are much faster on a CPU."""
    rows: Literal["pooled", "kept"] = "kept"
    """Whether the mel rows are `pooled` together with time, or `kept` as channels."""
    pooled: Width = 192
    """Channels whose mean and standard deviation are pooled."""
    window: int = Field(default=4, ge=2, le=1000)
    """The window of the sliding pooling, in frames of 80 ms."""
    edges: Literal["repeat", "mirror"] = "repeat"
    """How pooling extends a chunk: `repeat`, or `mirror` as FunASR did before May 2023."""
    embedding: Width = 64
    """The size of a frame's vector, and of a profile."""
    momentum: float = Field(default=0.05, gt=0, le=1)
    """The momentum of batch normalisation."""
    unused: int = Field(default=0, ge=0, le=8192)
    """The width of a last layer that FunASR's checkpoints hold and never use, or 0 for none."""

    @model_validator(mode="after")
    def _strides(self) -> Self:
        if 0 in self.units[1:]:
            raise ValueError("the last three blocks need at least one unit each")
        return self


class SpeakerEncoder(Settings):
    layers: Count = 0
    """Layers of the speaker encoder. With 0, profiles are used as they are."""
    width: Width = 256
    """The width of each layer."""
    dropout: Dropout = 0.0
    """Dropout on the profiles."""


class Scorer(Settings):
    blocks: Count = 1
    """Self-attention blocks, over a frame's vector and a profile side by side."""
    heads: Width = 4
    """Attention heads."""
    inner: Width = 128
    """The width within each feed-forward part."""
    dropout: Dropout = 0.0
    """Dropout on the input, and within and after each part."""
    attention_dropout: Dropout = 0.0
    """Dropout on the attention weights."""


class PostNet(Settings):
    layers: int = Field(default=3, ge=1, le=64)
    """FSMN layers."""
    taps: int = Field(default=15, ge=1, le=1001)
    """The frames that each one's memory spans."""
    dense_layers: Count = 1
    """Layers without memory, after the FSMN layers."""
    width: Width = 96
    """The width of the memory."""
    inner: Width = 96
    """The width within each layer."""
    dropout: Dropout = 0.0
    """Dropout on the input, and within and after each layer."""


class Shape(Settings):
    slots: int = Field(default=8, ge=1, le=20)
    """The most speakers in a chunk."""
    at_once: int = Field(default=3, ge=1, le=5)
    """The most speakers in one frame."""
    unit_vectors: bool = True
    """Whether frames and profiles are scaled to length 1 before both scorers."""
    similarity: Literal["dot", "cosine"] = "dot"
    """The scorer without context: `dot` or `cosine`."""
    padding: Literal["unseen", "seen"] = "unseen"
    """With `seen` a batch's padding goes through the encoder and moves outputs, as in FunASR."""
    normalisation: Normalisation = Normalisation()
    encoder: Encoder = Encoder()
    speaker_encoder: SpeakerEncoder = SpeakerEncoder()
    scorer: Scorer = Scorer()
    post_net: PostNet = PostNet()

    @model_validator(mode="after")
    def _heads(self) -> Self:
        if 2 * self.encoder.embedding % self.scorer.heads:
            raise ValueError("scorer.heads must divide twice encoder.embedding")
        return self
