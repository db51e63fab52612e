"""SOND (Du and others, 2022): from features and speaker profiles to who speaks in each frame."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.nn.functional import normalize

from hubbub.diarization.network import power_set
from hubbub.diarization.network.layers import Placed, by_item, packed, padded, real_frames
from hubbub.diarization.network.post_net import PostNet
from hubbub.diarization.network.resnet import ResNet
from hubbub.diarization.network.scorers import ContextScorer, SpeakerEncoder
from hubbub.diarization.network.shape import STRIDE, Normalisation, Shape

_LEAST_DEVIATION = 1e-5


def output_lengths(lengths: Sequence[int]) -> list[int]:
    return [-(-length // STRIDE) for length in lengths]


class _Normaliser(nn.Module):
    mean: Tensor
    std: Tensor

    def __init__(self, settings: Normalisation, bins: int) -> None:
        super().__init__()
        self._settings = settings
        if settings.over == "corpus":
            self.register_buffer("mean", torch.zeros(bins))
            self.register_buffer("std", torch.ones(bins))

    def forward(self, features: Tensor) -> Tensor:
        if self._settings.over == "none":
            return features
        if self._settings.over == "chunk":
            deviation, mean = torch.std_mean(features, 1, correction=0, keepdim=True)
        else:
            deviation, mean = self.std, self.mean
        deviation = deviation.sqrt() if self._settings.variances == "root" else deviation
        features = features - mean if self._settings.means else features
        return (
            features / deviation.clamp(_LEAST_DEVIATION) if self._settings.variances else features
        )


class Embedder(Placed):
    """The speech encoder alone, which makes profiles."""

    def __init__(self, shape: Shape, bins: int) -> None:
        super().__init__()
        self.shape = shape
        self.normalize = _Normaliser(shape.normalisation, bins)
        self.encoder = ResNet(shape.encoder, bins)

    def autocast(self) -> torch.autocast:
        kind = self.compute.device.partition(":")[0]
        return torch.autocast(kind, torch.bfloat16, self.compute.bf16)

    def moments(self, features: Tensor, lengths: Sequence[int]) -> Tensor:
        """What the encoder pools, for a padded batch's real frames."""
        with self.autocast():
            return self.encoder.moments(self._normalised(features, lengths), lengths)

    def embed(self, features: Tensor, lengths: Sequence[int]) -> Tensor:
        """Unit-length embeddings (items, embedding) of padded features (items, frames, bins)."""
        moments = self.moments(features, lengths)
        return normalize(self.encoder.whole(moments, output_lengths(lengths)))

    def _normalised(self, features: Tensor, lengths: Sequence[int]) -> Tensor:
        return by_item(self.normalize, packed(features, lengths), lengths)


@dataclass(frozen=True)
class Output:
    speech: Tensor
    """(items, frames, embedding)"""
    speakers: Tensor
    """(items, slots, embedding)"""
    plain_scores: Tensor
    """(items, frames, slots), like ``context_scores``. FunASR calls them ci and cd."""
    context_scores: Tensor
    logits: Tensor
    real: Tensor
    """(items, frames): false for padding."""


class Sond(Embedder):
    members: Tensor

    def __init__(self, shape: Shape, bins: int) -> None:
        super().__init__(shape, bins)
        members = torch.from_numpy(power_set.members(shape.slots, shape.at_once))
        self.register_buffer("members", members, persistent=False)
        embedding, layers = shape.encoder.embedding, shape.speaker_encoder.layers
        self.speaker_encoder = (
            SpeakerEncoder(shape.speaker_encoder, embedding) if layers else nn.Identity()
        )
        self.cd_scorer = ContextScorer(shape.scorer, embedding)
        self.decoder = PostNet(shape.post_net, 2 * shape.slots, len(members))

    def forward(self, features: Tensor, lengths: Sequence[int], profiles: Tensor) -> Output:
        """Run padded (items, frames, bins). In (items, slots, embedding), zeros mean no one."""
        return self.decide(self.speech(features, lengths), output_lengths(lengths), profiles)

    def decide(self, speech: Tensor, ends: Sequence[int], profiles: Tensor) -> Output:
        """Run the scorers and the post-net on ``speech``: (items, frames, embedding)."""
        real = real_frames(ends, speech)
        profiles = nn.functional.pad(profiles, (0, 0, 0, self.shape.slots - profiles.shape[1]))
        used = profiles.any(2)
        speakers = self.speaker_encoder(normalize(profiles, dim=2)) * used[..., None]
        speech = speech * real[..., None]
        pair = units = normalize(speech, dim=2), normalize(speakers, dim=2)
        if not self.shape.unit_vectors:
            pair = speech, speakers
        left, right = units if self.shape.similarity == "cosine" else pair
        plain = left @ right.mT
        with self.autocast():
            context = self.cd_scorer(*pair, used, None if min(ends) == speech.shape[1] else real)
            logits = self.decoder(torch.cat([context, plain], 2), real)
        return Output(speech, speakers, plain, context.to(plain), logits.to(plain), real)

    def speech(self, features: Tensor, lengths: Sequence[int]) -> Tensor:
        frames = self._normalised(features, lengths)
        if self.shape.padding == "seen":
            frames, lengths = padded(frames, lengths).flatten(0, 1), [max(lengths)] * len(lengths)
        with self.autocast():
            moments = self.encoder.moments(frames, lengths)
        ends = output_lengths(lengths)
        return padded(self.encoder.sliding(moments, ends), ends)
