"""The rule that SOND must beat: where anyone really speaks, take the one nearest profile."""

from collections import Counter
from collections.abc import Iterable

import torch
from torch import Tensor
from torch.nn.functional import normalize, one_hot

from hubbub.diarization import objective
from hubbub.diarization.network.layers import padded, real_frames
from hubbub.diarization.network.sond import Embedder, output_lengths
from hubbub.diarization.rendering import Batch

WINDOWS = (4, 8, 12, 16, 24)
"""Pooling windows in frames of 80 ms. The baseline is given whichever serves it best."""


@torch.no_grad()
def nearest_profiles(
    embedder: Embedder, features: Tensor, lengths: list[int], profiles: Tensor, speech: Tensor
) -> dict[int, Tensor]:
    """By window, who speaks: bool (items, frames, slots). Only ``speech`` frames are pooled."""
    ends = output_lengths(lengths)
    moments, mask = embedder.eval().moments(features, lengths), speech[real_frames(ends, speech)]
    found = {}
    for window in WINDOWS:
        vectors = padded(embedder.encoder.sliding(moments, ends, window, mask), ends)
        cosines = (vectors @ normalize(profiles, dim=2).mT).where(
            profiles.any(2)[:, None], -torch.inf
        )
        found[window] = one_hot(cosines.argmax(2), profiles.shape[1]).bool() & speech[..., None]
    return found


def nearest_profile_der(embedder: Embedder, batches: Iterable[Batch]) -> float:
    counts = {window: Counter[str]() for window in WINDOWS}
    for batch in batches:
        arrays = batch.features, batch.profiles, batch.labels
        features, profiles, labels = map(embedder.compute.tensor, arrays)
        found = nearest_profiles(embedder, features, batch.lengths, profiles, labels.any(2))
        for window, guessed in found.items():
            counts[window].update(
                objective.frame_counts(guessed.flatten(0, 1), labels.flatten(0, 1))
            )
    return min(objective.frame_rates(each)["der"] for each in counts.values())
