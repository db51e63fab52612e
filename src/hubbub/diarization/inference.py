"""SOND over a recording of any length, given its speakers' profiles."""

import numpy as np
import torch

from hubbub.base.arrays import Array
from hubbub.diarization.data.example import SECONDS_A_FRAME
from hubbub.diarization.model import Model
from hubbub.diarization.network.shape import STRIDE

_HEARINGS, _BATCH = 4, 4


@torch.no_grad()
def activity(model: Model, features: Array, profiles: Array) -> Array:
    """(frames of 80 ms, profiles): the chance that each speaks, from overlapping chunks."""
    sond, frames = model.sond.eval(), -(-len(features) // STRIDE)
    length = min(round(model.chunk_seconds / SECONDS_A_FRAME), frames)
    starts = [*range(0, frames - length, max(length // _HEARINGS, 1)), frames - length]
    features = np.pad(features, ((0, frames * STRIDE - len(features)), (0, 0)), "edge")
    possible = ~sond.members[:, len(profiles) :].any(1)
    members = sond.members[possible, : len(profiles)].float()
    sums, counts = np.zeros((frames, len(profiles))), np.zeros((frames, 1))
    for first in range(0, len(starts), _BATCH):
        own = starts[first : first + _BATCH]
        chunks = np.stack([features[start * STRIDE : (start + length) * STRIDE] for start in own])
        speakers = sond.arithmetic.tensor(profiles).expand(len(own), -1, -1)
        logits = sond(sond.arithmetic.tensor(chunks), [length * STRIDE] * len(own), speakers).logits
        chances = logits[..., possible].softmax(2) @ members
        for start, found in zip(own, chances.cpu().numpy(), strict=True):
            sums[start : start + length] += found
            counts[start : start + length] += 1
    return sums / counts
