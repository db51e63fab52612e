"""SOND's losses, and the statistics of its most likely classes."""

import math
from collections import Counter
from typing import Literal

import torch
from pydantic import Field
from torch import Tensor
from torch.nn.functional import binary_cross_entropy_with_logits, normalize

from hubbub.base.config import Settings
from hubbub.diarization.network.sond import Output


class Objective(Settings):
    smoothing: float = Field(default=0.02, ge=0, lt=1)
    """The share of the target that is spread over the other classes."""
    per_frame: bool = True
    """Whether losses are means over frames. If not, they are sums for an average chunk."""
    distinct_speakers: float = Field(default=0.0, ge=0)
    """The weight of the loss on encoded profiles that resemble each other."""
    scores: float = Field(default=0.1, ge=0)
    """The weight of the loss on each scorer's own decisions."""
    crowded: Literal["nearest", "silence"] = "nearest"
    """The target of a frame with too many speakers: the `nearest` class, or FunASR's `silence`."""


def losses(
    output: Output, classes: Tensor, labels: Tensor, settings: Objective
) -> dict[str, Tensor]:
    """SOND's losses under FunASR's names. ``loss`` is the total."""
    real = output.real
    share = real / (real.sum() if settings.per_frame else len(real))
    parts = {
        "loss_diar": (
            _smoothed_divergence(output.logits, classes, settings.smoothing) * share
        ).sum(),
        "loss_spk_dis": _resemblance(output.speakers),
    }
    for name, scores in (("ci", output.plain_scores), ("cd", output.context_scores)):
        each = binary_cross_entropy_with_logits(scores, labels.to(scores), reduction="none")
        parts[f"loss_inter_{name}"] = (each.sum(2) * share).sum()
    total = parts["loss_diar"] + settings.distinct_speakers * parts["loss_spk_dis"]
    total = total + settings.scores * (parts["loss_inter_ci"] + parts["loss_inter_cd"])
    return {"loss": total} | parts


def _smoothed_divergence(logits: Tensor, classes: Tensor, smoothing: float) -> Tensor:
    """KL divergence, with ``smoothing`` spread over the wrong classes only, unlike PyTorch's."""
    right, other = 1 - smoothing, smoothing / (logits.shape[2] - 1)
    entropy = -right * math.log(right) - (smoothing * math.log(other) if smoothing else 0)
    chosen = logits.gather(2, classes[..., None])[..., 0]
    return logits.logsumexp(2) - (right - other) * chosen - other * logits.sum(2) - entropy


def _resemblance(speakers: Tensor) -> Tensor:
    used = speakers.any(2)
    pairs = used[:, :, None] & used[:, None] & ~torch.eye(used.shape[1], device=used.device).bool()
    along = speakers @ normalize(speakers, dim=2).mT
    return (along.relu() * pairs).sum() / pairs.sum().clamp(min=1)


def frame_counts(guessed: Tensor, labels: Tensor) -> Counter[str]:
    """Error counts from two bool (frames, slots) tables. Slots are not matched anew."""
    true, found, common = labels.sum(1), guessed.sum(1), (labels & guessed).sum(1)
    counts = {
        "cells": torch.ones_like(labels),
        "right": guessed == labels,
        "speech": true > 0,
        "sad_mr": (true > 0) & (found == 0),
        "sad_fr": (true == 0) & (found > 0),
        "spoken": true,
        "mi": (true - found).clamp(min=0),
        "fa": (found - true).clamp(min=0),
        "cf": true.minimum(found) - common,
        "overlap": true > 1,
        "overlap_guessed": found > 1,
        "overlap_found": (true > 1) & (found > 1),
    }
    return Counter({name: int(cells.sum()) for name, cells in counts.items()})


def frame_rates(counts: Counter[str]) -> dict[str, float]:
    """The rates of ``frame_counts`` from 0 to 1, under FunASR's names where it has them."""

    def share(part: str, whole: str) -> float:
        return counts[part] / max(counts[whole], 1)

    rates = {name: share(name, "spoken") for name in ("mi", "fa", "cf")}
    return {"der": sum(rates.values())} | rates | {
        "sad_mr": share("sad_mr", "speech"),
        "sad_fr": share("sad_fr", "speech"),
        "acc": share("right", "cells"),
        "overlap_precision": share("overlap_found", "overlap_guessed"),
        "overlap_recall": share("overlap_found", "overlap"),
    }  # fmt: skip
