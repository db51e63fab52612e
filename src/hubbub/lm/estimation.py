"""N-gram models from sentences: Chen and Goodman's modified Kneser-Ney, and a plain unigram."""

from collections.abc import Iterable, Sequence

import numpy as np

from hubbub.base.arrays import Array
from hubbub.formats.ngrams import BEGIN_ID, IMPOSSIBLE, NgramModel, WordIds
from hubbub.lm.text import tokens_of


def unigram(sentences: Iterable[Sequence[str]]) -> NgramModel:
    """Relative frequencies, unsmoothed."""
    tokens = tokens_of(sentences, ids := WordIds())
    model, counts = NgramModel.of(list(ids), []), np.bincount(tokens)[1:]
    model.probs[1:] = [IMPOSSIBLE, *np.log10(counts / counts.sum())]
    return model


def kneser_ney(
    sentences: Iterable[Sequence[str]], order: int, extra_words: Iterable[str] = ()
) -> NgramModel:
    """``extra_words`` share what smoothing sets aside."""
    tokens = tokens_of(sentences, ids := WordIds())
    return estimate(tokens, list(ids | dict.fromkeys(extra_words)), order)


def estimate(tokens: Array, vocabulary: list[str], order: int) -> NgramModel:
    """An interpolated model of sentences' word ids, in which every word has some probability."""
    model, counts = _counted(tokens, vocabulary, order)
    shorter, start = np.full(1, 1 / (len(vocabulary) - 1)), 0
    for nodes, own in zip(model.levels, counts, strict=True):
        parents, discount = model.split(nodes)[0] - start, _discounts(own)[np.minimum(own, 3)]
        totals = np.bincount(parents, own, len(shorter))
        spared = np.divide(
            np.bincount(parents, discount, len(shorter)),
            totals,
            np.ones_like(totals),
            where=totals > 0,
        )
        model.backoffs[start : start + len(shorter)] = np.log10(spared)
        shorter = (own - discount) / totals[parents] + spared[parents] * shorter[
            model.suffix[nodes] - start
        ]
        model.probs[nodes], start = np.log10(shorter), nodes.start
    model.probs[BEGIN_ID + 1], model.backoffs[0] = IMPOSSIBLE, 0
    return model


def _counted(tokens: Array, vocabulary: list[str], order: int) -> tuple[NgramModel, list[Array]]:
    """The n-grams and their counts. Below the top order, that is of the distinct words before."""
    words, nodes, start = len(vocabulary), tokens + 1, len(vocabulary) + 1
    keys, counts = [], [np.bincount(tokens, minlength=words)]
    for _ in range(1, order):  # nodes has the n-gram that ends at each token, or else 0
        ends = np.flatnonzero((nodes[:-1] > 0) & (tokens[1:] != BEGIN_ID)) + 1
        found, which, times = np.unique(
            nodes[ends - 1].astype(np.int64) * words + tokens[ends],
            return_inverse=True,
            return_counts=True,
        )
        nodes = np.zeros_like(tokens)
        nodes[ends], start = start + which, start + len(found)
        keys.append(found)
        counts.append(times.astype(np.int32))
        del ends, which, times
    model = NgramModel.of(vocabulary, keys)
    for index, (own, longer) in enumerate(zip(model.levels, model.levels[1:], strict=False)):
        before = np.bincount(model.suffix[longer] - own.start, minlength=len(counts[index]))
        counts[index] = np.where(before > 0, before, counts[index])  # none is before a beginning
    counts[0][BEGIN_ID] = 0
    return model, counts[: len(model.levels)]


def _discounts(counts: Array) -> Array:
    """For counts of 0, 1, 2 and more. A text too small to estimate them gets half of each."""
    times = np.bincount(np.minimum(counts, 5), minlength=6)
    if times[1:5].all():
        k, ratio = np.arange(1, 4), times[1] / (times[1] + 2 * times[2])
        found = k - (k + 1) * ratio * times[k + 1] / times[k]
        if ((found > 0) & (found < k)).all():
            return np.append(0.0, found)
    return np.array([0.0, 0.5, 1.0, 1.5])
