"""Lattice-free MMI (Povey and others, 2016) on chunks, for phones of one state.

The denominator is a bigram of the tree's leaves. A leaf knows its neighbours, so this holds as
much as a trigram of phones, and a step of forward-backward is one dense product on any device. The
numerator is the aligned phones, whose boundaries may move a little.

Pdf ``n`` is the first frame of leaf ``n``, and pdf ``leaves + n`` its other frames.
"""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import pad

from hubbub.base.arrays import Array
from hubbub.training.compute import Compute

TOLERANCE = 2  # output frames
_LEAK = 0.05  # to the unigram, so that no sequence of leaves is impossible
_FLOOR = -25.0  # below a frame's best score: products of less would be subnormal, and slow


@dataclass
class LatticeFree:
    bigram: Array
    """The probability of each leaf (column) after each (row)."""
    unigram: Array
    log_priors: Array
    scale: float
    compute: Compute

    @classmethod
    def of(cls, alignments: Iterable[Array], log_priors: Array, scale: float) -> Self:
        """From utterances' pdfs."""
        leaves = len(log_priors) // 2
        counts = np.zeros((leaves, leaves))
        for pdfs in alignments:
            entered = pdfs[pdfs < leaves]
            np.add.at(counts, (entered[:-1], entered[1:]), 1)
        unigram = (counts.sum(axis=0) + 1) / (counts.sum() + leaves)
        counts += (_LEAK * counts.sum(axis=1, keepdims=True) + 1) * unigram
        bigram = counts / counts.sum(axis=1, keepdims=True)
        return cls(bigram.astype("f4"), unigram.astype("f4"), log_priors, scale, Compute())

    def loss(self, logits: Tensor, targets: Array) -> Tensor:
        """A zero whose gradient is the criterion's, negated and over the acoustic scale.

        ``logits`` are (rows, frames, pdfs). ``targets`` are their pdfs, or -1 for padding.
        """
        with torch.no_grad():
            real = self.compute.tensor(targets >= 0)[..., None]
            scores = (logits - self._tensors[0]).mul_(self.scale * real)
            pdfs, posteriors = self._numerator(scores, targets)
            gradient = self._denominator(scores).scatter_add_(2, pdfs, -posteriors).mul_(real)
        value = logits.flatten().dot(gradient.flatten())
        return value - value.detach()

    @cached_property
    def _tensors(self) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        arrays = self.log_priors, self.unigram, self.bigram.T.copy(), self.bigram
        priors, unigram, onward, back = map(self.compute.tensor, arrays)
        return priors, unigram, onward.to(self.compute.dtype), back.to(self.compute.dtype)

    def _denominator(self, scores: Tensor) -> Tensor:
        """Each pdf's posterior. ``scores`` are overwritten."""
        (_, alpha, onward, back), linear = self._tensors, self.compute.linear
        probs = scores.sub_(scores.amax(2, keepdim=True)).clamp_(min=_FLOOR).exp_()
        probs, nothing = probs.unflatten(2, (2, -1)), torch.zeros_like(onward[0])
        found, alpha = torch.empty_like(probs), alpha.expand(len(probs), -1).contiguous()
        for given, own in zip(probs.unbind(1), found.unbind(1), strict=True):
            torch.mul(given[:, 0], linear(alpha, onward, nothing), out=own[:, 0])
            torch.mul(given[:, 1], alpha, out=own[:, 1])
            alpha = own[:, 0] + own[:, 1]
            alpha /= alpha.sum(1, keepdim=True)
        beta = torch.ones_like(alpha)
        for given, own in zip(probs.unbind(1)[::-1], found.unbind(1)[::-1], strict=True):
            own *= beta[:, None]
            own /= own.sum((1, 2), keepdim=True)
            beta = (given[:, 1] * beta).add_(linear(given[:, 0] * beta, back, nothing))
            beta /= beta.amax(1, keepdim=True)
        return found.flatten(2)

    def _numerator(self, scores: Tensor, targets: Array) -> tuple[Tensor, Tensor]:
        """For each frame, the pdfs of its row's phones and their posteriors."""
        pdfs, barred = map(self.compute.tensor, _phones(targets, len(self.unigram)))
        pdfs = pdfs[:, None].expand_as(barred)
        entering, staying = scores.gather(2, pdfs).masked_fill_(barred, -math.inf).chunk(2, 2)
        alpha = torch.full_like(entering[:, 0], -math.inf)
        alpha[:, 0], beta, forward = 0, torch.zeros_like(alpha), []
        for enter, stay in zip(entering.unbind(1), staying.unbind(1), strict=True):
            forward.append((pad(alpha, (1, -1), value=-math.inf) + enter, alpha + stay))
            alpha = torch.logaddexp(*forward[-1])
        found = []
        for frame in reversed(range(len(forward))):
            found.append(torch.cat([own + beta for own in forward[frame]], 1))
            onward = pad(entering[:, frame] + beta, (-1, 1), value=-math.inf)
            beta = torch.logaddexp(onward, staying[:, frame] + beta)
        return pdfs, torch.stack(found[::-1], 1).softmax(2)


def _phones(targets: Array, leaves: int) -> tuple[Array, Array]:
    """Each row's phones, as their first pdfs and then their others, and when each is barred.

    Phone 0 is the one that began before the row. A row's first and last frames stay as aligned.
    """
    (rows, frames), entered = targets.shape, (targets >= 0) & (targets < leaves)
    phone = entered.cumsum(axis=1)
    leaf = np.zeros((rows, phone.max() + 1), np.int64)
    leaf[:, 0] = targets[:, 0] % leaves
    leaf[entered.nonzero()[0], phone[entered]] = targets[entered]
    times = np.arange(frames)
    pinned = (times == 0) | (times >= (targets >= 0).sum(axis=1, keepdims=True) - 1)
    low, high = (
        np.where(pinned, phone, phone[:, (times + by).clip(0, frames - 1)])[..., None]
        for by in (-TOLERANCE, TOLERANCE)
    )
    barred = (np.arange(leaf.shape[1]) < low) | (np.arange(leaf.shape[1]) > high)
    padding = (targets < 0)[..., None]
    return np.hstack([leaf, leaf + leaves]), np.concatenate([barred | padding, barred], axis=2)
