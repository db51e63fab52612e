"""Lattice-free MMI (Povey and others, 2016) on chunks, for phones of one state.

The denominator is a bigram of the tree's leaves. A leaf knows its neighbours, so this holds as
much as a trigram of phones, and a step of forward-backward is one product. The
numerator is the aligned phones, whose boundaries may move a little.

Pdf ``n`` is the first frame of leaf ``n``, and pdf ``leaves + n`` its other frames.
"""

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
_ALIGNED = 8  # a GPU multiplies matrices faster whose sizes are multiples of this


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
    def add_gradient(self, logits: Tensor, targets: Tensor, weight: float, out: Tensor) -> None:
        """Add ``weight`` times the criterion's gradient, negated and over the acoustic scale.

        ``logits`` are (rows, frames, pdfs). ``targets`` are their pdfs, or -1 for padding.
        """
        scores = torch.add(self._offsets, logits, alpha=self.scale)
        probs = scores.softmax(2).clamp_(min=_FLOOR)
        add = self._add_compiled if self.compute.device == "cpu" else self._add_in_torch
        add(probs, targets, weight, out)

    def _add_compiled(self, probs: Tensor, targets: Tensor, weight: float, out: Tensor) -> None:
        first, low, high = (own.numpy() for own in _phones(targets, len(self.unigram)))
        given, first = (probs.numpy(), (targets >= 0).sum(1).numpy()), first[:, : high.max() + 1]
        add_denominator(*given, *self._sparse, self.leak, self.unigram, weight, out.numpy())
        add_numerator(*given, first.copy(), low, high, -weight, out.numpy())

    def _add_in_torch(self, probs: Tensor, targets: Tensor, weight: float, out: Tensor) -> None:
        padding = targets[..., None] < 0
        pdfs, posteriors = self._numerator(probs.masked_fill_(padding, 1), targets)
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
    def _dense(self) -> list[Tensor]:
        spare = 0, -len(self.unigram) % _ALIGNED
        return [self.compute.tensor(np.pad(own, spare)) for own in (self.unigram, self.bigram)]

    def _denominator(self, probs: Tensor) -> Tensor:
        """Each pdf's posterior."""
        (unigram, bigram), leaves = self._dense, len(self.unigram)
        probs = pad(probs.unflatten(2, (2, -1)), (0, len(unigram) - leaves))
        return _posteriors(probs, unigram, bigram, 2)[..., :leaves].flatten(2)

    def _numerator(self, probs: Tensor, targets: Tensor) -> tuple[Tensor, Tensor]:
        """For each frame, the pdfs of its row's phones and their posteriors."""
        first, low, high = _phones(targets, len(self.unigram))
        numbers = torch.arange(first.shape[1], device=first.device)
        barred = (numbers < low[..., None]) | (numbers > high[..., None])
        barred = torch.cat([barred | (targets[..., None] < 0), barred], 2)
        pdfs = torch.cat([first, first + len(self.unigram)], 1)[:, None].expand_as(barred)
        # With no leak, a path that falls far behind may be the only one that is left.
        own = probs.gather(2, pdfs).masked_fill_(barred, 0).double().unflatten(2, (2, -1))
        onward = (numbers[:, None] + 1 == numbers).double()
        return pdfs, _posteriors(own, (numbers == 0).double(), onward, 8).flatten(2).float()


def _posteriors(probs: Tensor, start: Tensor, onward: Tensor, period: int) -> Tensor:
    """Forward-backward, where ``probs`` (rows, frames, 2, states) are of entering and of staying.

    A GPU's time goes by the number of calls, so both directions share theirs, and the sums are
    rescaled only once in a ``period`` of frames.
    """
    entering, staying = probs.permute(2, 1, 0, 3)
    ones, moves = torch.ones_like(entering), torch.stack([onward, onward.T])
    before, after = torch.stack([ones, entering.flip(0)], 1), torch.stack([entering, ones], 1)
    kept = torch.stack([staying, staying.flip(0)], 1)
    sums = [torch.stack([start.expand_as(ones[0]), ones[0]])]
    for frame in range(len(kept) - 1):
        moved = torch.bmm(before[frame] * sums[-1], moves)
        sums.append(moved.mul_(after[frame]).addcmul_(kept[frame], sums[-1]))
        if not frame % period:
            sums[-1] /= sums[-1].sum(2, keepdim=True)
    whole = torch.stack(sums, 1)
    alpha, beta = whole / whole.sum(3, keepdim=True)
    found = torch.stack([entering * (alpha @ onward), staying * alpha], 2)
    found *= beta.flip(0)[:, :, None]
    return found.div_(found.sum((2, 3), keepdim=True)).transpose(0, 1)


def _phones(targets: Tensor, leaves: int) -> tuple[Tensor, Tensor, Tensor]:
    """Each row's phones, as their first pdfs, and the first and last that each frame may be in.

    Phone 0 is the one that began before the row. A row's first and last frames stay as aligned.
    """
    (rows, frames), entered = targets.shape, (targets >= 0) & (targets < leaves)
    phone = entered.cumsum(1)
    leaf = targets.new_zeros(rows, frames + 1).scatter_add_(1, phone, targets * entered)
    leaf[:, 0] = targets[:, 0] % leaves
    times = torch.arange(frames, device=targets.device)
    pinned = (times == 0) | (times >= (targets >= 0).sum(1, keepdim=True) - 1)
    low, high = (
        phone.where(pinned, phone[:, (times + by).clamp(0, frames - 1)])
        for by in (-TOLERANCE, TOLERANCE)
    )
    return leaf, low, high
