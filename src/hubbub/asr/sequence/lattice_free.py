"""Lattice-free MMI (Povey and others, 2016) on chunks, for phones of one state.

The denominator is a bigram of the tree's leaves. A leaf knows its neighbours, so this holds as
much as a trigram of phones, and a step of forward-backward is one product. The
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
from scipy.sparse import csr_array
from torch import Tensor
from torch.nn.functional import pad

from hubbub.asr.sequence.lattice_free_kernels import Csr, add_denominator, add_numerator
from hubbub.base.arrays import Array
from hubbub.training.compute import Compute

TOLERANCE = 2  # output frames
_LEAK = 0.05  # to the unigram, so that no sequence of leaves is impossible
_FLOOR = 1e-11  # of a frame's likelihoods: products of less would be subnormal, and slow

_Phones = tuple[Array, Array, Array]


@dataclass
class LatticeFree:
    seen: csr_array
    """The probability of each leaf (column) after each (row), without the leak."""
    leak: Array
    """What each leaf leaves to the unigram."""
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
        totals = (1 + _LEAK) * counts.sum(axis=1) + 1
        seen, leak = csr_array((counts / totals[:, None]).astype("f4")), 1 - counts.sum(1) / totals
        return cls(seen, leak.astype("f4"), unigram.astype("f4"), log_priors, scale, Compute())

    @property
    def bigram(self) -> Array:
        return self.seen.toarray() + np.outer(self.leak, self.unigram)

    @torch.no_grad()
    def add_gradient(self, logits: Tensor, targets: Array, weight: float, out: Tensor) -> None:
        """Add ``weight`` times the criterion's gradient, negated and over the acoustic scale.

        ``logits`` are (rows, frames, pdfs). ``targets`` are their pdfs, or -1 for padding.
        """
        scores = torch.add(self._offsets, logits, alpha=self.scale)
        probs = scores.softmax(2).clamp_(min=_FLOOR)
        phones = _phones(targets, len(self.unigram))
        if self.compute.device == "cpu":
            self._add_compiled(probs.numpy(), (targets >= 0).sum(1), phones, weight, out.numpy())
        else:
            self._add_in_torch(probs, targets >= 0, phones, weight, out)

    def _add_compiled(
        self, probs: Array, counts: Array, phones: _Phones, weight: float, out: Array
    ) -> None:
        add_denominator(probs, counts, *self._sparse, self.leak, self.unigram, weight, out)
        add_numerator(probs, counts, *phones, -weight, out)

    def _add_in_torch(
        self, probs: Tensor, real: Array, phones: _Phones, weight: float, out: Tensor
    ) -> None:
        padding = self.compute.tensor(~real)[..., None]
        pdfs, posteriors = self._numerator(probs.masked_fill_(padding, 1), padding, phones)
        gradient = self._denominator(probs).scatter_add_(2, pdfs, -posteriors)
        out.add_(gradient.masked_fill_(padding, 0), alpha=weight)

    @cached_property
    def _offsets(self) -> Tensor:
        return self.compute.tensor(-self.scale * self.log_priors)

    @cached_property
    def _sparse(self) -> tuple[Csr, Csr]:
        onward, back = (
            (own.indptr, own.indices.astype(np.uint32), own.data)
            for own in (self.seen.T.tocsr(), self.seen)
        )
        return onward, back

    @cached_property
    def _dense(self) -> tuple[Tensor, Tensor]:
        return self.compute.tensor(self.unigram), self.compute.tensor(self.bigram)

    def _denominator(self, probs: Tensor) -> Tensor:
        """Each pdf's posterior."""
        (alpha, bigram), probs = self._dense, probs.unflatten(2, (2, -1))
        found, alpha = torch.empty_like(probs), alpha.expand(len(probs), -1).contiguous()
        for given, own in zip(probs.unbind(1), found.unbind(1), strict=True):
            torch.mul(given[:, 0], alpha @ bigram, out=own[:, 0])
            torch.mul(given[:, 1], alpha, out=own[:, 1])
            alpha = own[:, 0] + own[:, 1]
            alpha /= alpha.sum(1, keepdim=True)
        beta = torch.ones_like(alpha)
        for given, own in zip(probs.unbind(1)[::-1], found.unbind(1)[::-1], strict=True):
            own *= beta[:, None]
            own /= own.sum((1, 2), keepdim=True)
            beta = (given[:, 1] * beta).addmm_(given[:, 0] * beta, bigram.T)
            beta /= beta.amax(1, keepdim=True)
        return found.flatten(2)

    def _numerator(self, probs: Tensor, padding: Tensor, phones: _Phones) -> tuple[Tensor, Tensor]:
        """For each frame, the pdfs of its row's phones and their posteriors."""
        first, low, high = map(self.compute.tensor, phones)
        numbers = torch.arange(first.shape[1], device=first.device)
        barred = (numbers < low[..., None]) | (numbers > high[..., None])
        barred = torch.cat([barred | padding, barred], 2)
        pdfs = torch.cat([first, first + len(self.unigram)], 1)[:, None].expand_as(barred)
        scores = probs.gather(2, pdfs).log_().masked_fill_(barred, -math.inf)
        entering, staying = scores.chunk(2, 2)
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


def _phones(targets: Array, leaves: int) -> _Phones:
    """Each row's phones, as their first pdfs, and the first and last that each frame may be in.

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
        np.where(pinned, phone, phone[:, (times + by).clip(0, frames - 1)])
        for by in (-TOLERANCE, TOLERANCE)
    )
    return leaf, low, high
