"""From the evidence for a word to the probability that it is right.

The evidence is its posterior in the lattice, and its *misfit*: how far its frames' scores lie below
the best. The first is blind where the graph offers no rival, as under a grammar.
"""

import numpy as np

from hubbub.asr.models.acoustic import AcousticModel
from hubbub.base.arrays import Array
from hubbub.hmm.vocabulary import SPELT

TERMS = 3
_UNCHANGED, _PULL = np.array([0.0, 1.0, 0.0]), 1.0  # where a dev set with few errors leaves it
_SUREST = 0.998


def calibrated(evidence: Array, calibration: tuple[float, ...]) -> Array:
    """``evidence`` has a row for each word."""
    if not calibration:
        return evidence[:, 0]
    return _probabilities(_terms(evidence), np.array(calibration))


def calibration_of(evidence: Array, right: Array) -> tuple[float, ...]:
    """Logistic regression of whether each word was right."""
    from scipy.optimize import minimize

    def loss(weights: Array) -> tuple[float, Array]:
        odds, away = terms @ weights, weights - _UNCHANGED
        value = (np.logaddexp(0, odds) - right * odds).sum() + _PULL * away @ away / 2
        return value, (_probabilities(terms, weights) - right) @ terms + _PULL * away

    terms, bounds = _terms(evidence), [(None, None), (0, None), (0, None)]
    return tuple(minimize(loss, _UNCHANGED, jac=True, bounds=bounds).x.round(4).tolist())


def misfits_of(model: AcousticModel, tids: Array, scores: Array, spans: Array) -> Array:
    own = scores[np.arange(len(tids)), model.system.transitions.pdf[tids]]
    sums = np.append(0, np.cumsum(scores.max(axis=1) - own, dtype=np.float64))
    return np.diff(sums[spans]).ravel() / np.diff(spans).ravel().clip(1)


def of_spelling(model: AcousticModel, labels: list[str], tids: Array, scores: Array) -> Array:
    """A lattice cannot tell CTC's spelt words apart. One is only as sure as its weakest letter."""
    system, at, logits = model.system, 0, scores + model.log_priors
    own = logits[np.arange(len(logits)), system.transitions.pdf[tids]]
    probs = np.exp(own - np.logaddexp.reduce(logits, axis=1))
    starts = np.flatnonzero(system.phone_starts(tids))
    peaks = np.maximum.reduceat(probs * (system.transitions.state[tids] == 0), starts)
    spans, found = np.searchsorted(starts, system.word_spans(tids)), np.ones(len(labels))
    for number, label in enumerate(labels):
        if label == SPELT and at < len(spans):
            found[number] = peaks[slice(*spans[at])].min(initial=1)
        at += len(label.split(" "))
    return found


def _terms(evidence: Array) -> Array:
    posteriors, misfits = evidence[:, 0].clip(1 - _SUREST, _SUREST), evidence[:, 1]
    odds = np.log(posteriors / (1 - posteriors))
    return np.column_stack([np.ones(len(odds)), odds, -misfits])


def _probabilities(terms: Array, weights: Array) -> Array:
    return np.exp(-np.logaddexp(0, -(terms @ weights)))
