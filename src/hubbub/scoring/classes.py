"""Scores of a classifier, in percent, from its logits; and of a regression."""

import numpy as np

from hubbub.base.arrays import Array


def accuracy(logits: Array, truth: Array) -> float:
    return 100 * float(np.mean(logits.argmax(axis=1) == truth))


def roc_auc(scores: Array, positive: Array) -> float:
    """The probability that a positive outscores a negative, in percent. A tie counts half."""
    negatives, positives = np.sort(scores[~positive]), scores[positive]
    below = sum(np.searchsorted(negatives, positives, side).sum() for side in ("left", "right"))
    pairs = len(negatives) * len(positives)
    return 50 * float(below) / pairs if pairs else 50.0


def average_precision(scores: Array, positive: Array) -> float:
    """The mean, over the positives, of the precision among all that score as much or more."""
    everything, positives = np.sort(scores), np.sort(scores[positive])
    hits, chosen = _at_least(positives, positives), _at_least(everything, positives)
    return 100 * float(np.mean(hits / chosen)) if len(positives) else 0.0


def by_class(found: Array, truth: Array, classes: int) -> tuple[Array, Array, Array]:
    """Each class's precision, recall and F1. What would divide by zero is 0."""
    hits, chosen, true = (
        np.bincount(own, minlength=classes) for own in (truth[found == truth], found, truth)
    )
    precision, recall, f1 = 100 * hits / np.maximum([chosen, true, (chosen + true) / 2], 0.5)
    return precision, recall, f1


def r_squared(found: Array, truth: Array) -> float:
    """Not in percent. If the truth does not vary, it is 0."""
    spread = float(np.var(truth))
    return 1 - float(np.mean(np.square(found - truth))) / spread if spread else 0.0


def micro_f1(logits: Array, truth: Array, threshold: float) -> float:
    chosen = logits > threshold
    hits = np.count_nonzero(chosen & (truth > 0))
    return 200 * int(hits) / max(int(np.count_nonzero(chosen) + np.count_nonzero(truth)), 1)


def best_threshold(logits: Array, truth: Array) -> float:
    """The single logit threshold for all labels that gives the highest micro-F1."""
    everything, positives = np.sort(logits, axis=None), np.sort(logits[truth > 0])
    if not len(positives):
        return 0.0
    # The best choice ends with a positive, so only those are tried.
    hits, chosen = _at_least(positives, positives), _at_least(everything, positives)
    best = np.argmax(hits / (chosen + len(positives)))
    lowest, below = float(positives[best]), len(everything) - chosen[best]
    return (lowest + float(everything[below - 1])) / 2 if below else lowest - 1


def _at_least(ordered: Array, bounds: Array) -> Array:
    """How many of some sorted scores reach each bound."""
    return len(ordered) - np.searchsorted(ordered, bounds)
