"""A first alignment of long recordings, from no model at all.

An even split, which begins the flat start, is seconds wrong within a minute. But vowels are louder
than consonants, sibilants are shrill, nasals are dull, and speakers pause at punctuation. Over a
long stretch even so little holds text and audio together, and Baum-Welch with one Gaussian a phone
does the rest. A trial that finds no hold drifts at the speaking rate that it was given, so only
what two trials agree on is believed.
"""

import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import combinations
from typing import Self

import numpy as np

from hubbub.base.arrays import Array
from hubbub.base.kernel import vector_kernel
from hubbub.features.fbank import cepstra

STEP = 3
"""Frames of filter banks in each of these frames."""

_HASTES, _SCALE = (0.85, 1.15, 0.7, 1.35), 0.6
_BAND, _ROUNDS, _ENOUGH = 1024, 6, 0.8
_PAUSE_LOOP, _PAUSING_AT_MARK, _PAUSE_ODDS = 0.92, 0.7, 2.0
# How loud and how dull letters sound in most languages, in standard deviations.
_SOUNDS = {
    "aeo": (0.7, 0.2), "iu": (0.3, 0.3), "lrwy": (0.1, 0.4), "mn": (-0.3, 0.7),
    "bdgjv": (-0.8, 0.0), "fhkpqt": (-0.9, -0.5), "csxz": (-0.4, -1.6),
}  # fmt: skip
_AROUND, _NEAR, _SHORTEST_PAUSE, _PRIOR_FRAMES = 101, 15, 5, 50  # frames
_QUIET, _FLOOR = 0.3, np.float32(1e-15)


@dataclass(frozen=True)
class Chain:
    """A recording's frames, and its states: each word's phones, with a pause on either side."""

    rows: Array
    quiet: Array
    classes: Array
    """By state, 0 for a pause and else its phone."""
    pausing: Array
    """The chance of each pause."""
    leaving: float
    """The chance that a phone ends with a frame."""

    @classmethod
    def of(cls, feats: Array, words: Sequence[Sequence[int]], marks: Array, most: int) -> Self:
        """Of the first ``most`` filter banks. ``marks`` are the words that punctuation follows."""
        (rows, quiet), most = _rows(feats), most // STEP
        classes = np.array([0, *(phone for own in words for phone in (*own, 0))])
        pauses = np.count_nonzero(np.diff(quiet)) / 2
        at_marks = _PAUSING_AT_MARK * min(pauses / max(marks.sum(), 1), 1)
        others = np.clip((pauses - at_marks * marks.sum()) / len(words), 0.01, 0.5)
        pausing = np.where(np.append(True, marks), max(at_marks, others), others)
        leaving = np.clip(np.count_nonzero(classes) / max((~quiet).sum(), 1), 0.1, 0.6)
        return cls(rows[:most], quiet[:most], classes, pausing, leaving)

    def posteriors(self, odds: Array, haste: float) -> tuple[Array, Array]:
        """By frame, those of the classes, and the number of the likeliest word or -1."""
        leaving, pauses = haste * self.leaving, np.flatnonzero(self.classes == 0)
        moves = np.zeros((3, len(self.classes) + 2), np.float32)
        moves[0], moves[1] = 1 - leaving, leaving
        moves[0, pauses], moves[1, pauses] = _PAUSE_LOOP, leaving * self.pausing
        moves[1, pauses + 1], moves[2, pauses + 1] = 1 - _PAUSE_LOOP, leaving * (1 - self.pausing)
        odds = odds.clip(-6, 6) * ~self.quiet[:, None]
        odds[:, 0] = np.where(self.quiet, _PAUSE_ODDS, -_PAUSE_ODDS)
        shares, states = _forward_backward(np.exp(odds, dtype=np.float32), self.classes, moves)
        return shares, np.where(self.classes, np.cumsum(self.classes == 0) - 1, -1)[states]


def rough_words(chains: Sequence[Chain], names: Sequence[str]) -> list[Array]:
    """For each frame, the number of its word, or -1 in a pause and where that is not sure.

    ``names`` are those of the classes.
    """
    rows, quiet = (np.concatenate([getattr(c, name) for c in chains]) for name in ("rows", "quiet"))
    bounds = np.cumsum([len(chain.rows) for chain in chains])[:-1]
    phones = np.concatenate([chain.classes[chain.classes > 0] for chain in chains])
    spread = np.sqrt(np.average(rows[:, :2] ** 2, 0, ~quiet + 1e-6)) + 1e-6
    first = _first_odds(rows[:, :2] / spread, phones, names)
    trials, agreed = list[Array](), np.full(len(rows), -1)
    for haste in _HASTES:
        odds = first
        for _ in range(_ROUNDS):
            parts = zip(chains, np.split(odds, bounds), strict=True)
            found = zip(*(chain.posteriors(own, haste) for chain, own in parts), strict=True)
            shares, words = map(np.concatenate, found)
            odds = _log_odds(rows, shares * ~quiet[:, None])
        trials.append(words)
        pairs = (np.where(a == b, a, -1) for a, b in combinations(trials, 2))
        agreed = max(pairs, key=lambda own: (own >= 0).sum(), default=agreed)
        if (agreed >= 0).sum() > _ENOUGH * (~quiet).sum():
            break
    return np.split(agreed, bounds)


def _rows(feats: Array) -> tuple[Array, Array]:
    """Cepstra less those of the speech nearby, with their slopes, and which frames are pauses."""
    from scipy import ndimage

    whole = feats[: len(feats) // STEP * STEP].reshape(-1, STEP, feats.shape[1]).mean(axis=1)
    level = ndimage.median_filter(whole.mean(axis=1), _SHORTEST_PAUSE)
    floor = ndimage.grey_opening(level, _AROUND)
    reach = ndimage.maximum_filter1d(level, _AROUND) - floor
    low = level < floor + _QUIET * np.maximum(reach, np.quantile(reach, 0.8) / 2)
    quiet, rows = ndimage.binary_opening(low, np.ones(_SHORTEST_PAUSE)), cepstra(whole).astype("f8")
    weights = ~quiet[:, None] + 1e-3
    sums = ndimage.uniform_filter1d(np.hstack([weights, rows * weights]), _NEAR, axis=0)
    return np.hstack([rows - sums[:, 1:] / sums[:, :1], np.gradient(rows, axis=0)]), quiet


def _first_odds(rows: Array, phones: Array, names: Sequence[str]) -> Array:
    means = np.array(list(map(_sound_of, names, _vowels(phones, len(names)))))
    scores = rows.clip(-2.5, 2.5) @ means.T - np.square(means).sum(axis=1) / 2
    shares = np.bincount(phones, minlength=len(names)) / len(phones)
    return scores - np.log(np.exp(scores) @ shares)[:, None]


def _sound_of(phone: str, vowel: bool) -> tuple[float, float]:
    """Another alphabet's letter goes by its name in Unicode, such as SIGMA or EM."""
    letter = unicodedata.normalize("NFD", phone.lower())[0]
    if not "a" <= letter <= "z":
        name = unicodedata.name(letter, "?").split()[-1].lower()
        letter = "e" if vowel else name.lstrip("aeiou")[:1] or "e"
    return next((sound for letters, sound in _SOUNDS.items() if letter in letters), (0, 0))


def _vowels(phones: Array, classes: int) -> Array:
    """The two kinds of phones that most often alternate. Vowels are the fewer and the commoner."""
    pairs = np.zeros((classes, classes))
    np.add.at(pairs, (phones[:-1], phones[1:]), phones[:-1] != phones[1:])
    totals = (pairs := pairs + pairs.T).sum(axis=1) + 1e-9
    sides = np.linalg.eigh(pairs / np.sqrt(np.outer(totals, totals)))[1][:, 0] > 0
    first, second = (np.square(totals[own] / totals[own].sum()).sum() for own in (sides, ~sides))
    return sides if first > second else ~sides


def _log_odds(rows: Array, shares: Array) -> Array:
    """Of each class against all. They are Gaussians with these shares, and one covariance."""
    total, counts = shares.sum(axis=1) + 1e-6, shares.sum(axis=0) + _PRIOR_FRAMES
    rows = rows - total @ rows / total.sum()
    means = shares.T @ rows / counts[:, None]
    spread = (rows.T * total @ rows - means.T * counts @ means) / total.sum()
    weights = np.linalg.solve(spread + 1e-3 * np.eye(len(spread)), means.T)
    scores = _SCALE * (rows @ weights - (weights * means.T).sum(axis=0) / 2)
    scores -= scores.max(axis=1, keepdims=True)
    return scores - np.log(np.exp(scores) @ counts / counts.sum())[:, None]


@vector_kernel
def _forward_backward(chances: Array, classes: Array, moves: Array) -> tuple[Array, Array]:
    """Within a band that follows the likely states. The text need not be used up.

    ``moves`` has the chances of coming to a state from itself, and from each of the two before.
    """
    frames, width = len(chances), min(_BAND, len(classes))
    alphas, firsts = np.empty((frames, width), np.float32), np.zeros(frames, np.int64)
    held = np.zeros(len(classes) + 4, np.float32)  # state s is at s + 2
    held[2], first = 1, 0
    for frame in range(frames):
        row, own, old, kinds = alphas[frame], chances[frame], held[first:], classes[first:]
        stay, one, two = moves[0, first:], moves[1, first:], moves[2, first:]
        total, moment = np.float32(0), np.float32(0)
        for n in range(width):
            row[n] = stay[n] * old[n + 2] + one[n] * old[n + 1] + two[n] * old[n]
        for n in range(width):
            row[n] *= own[np.uint64(kinds[n])]
        for n in range(width):
            total += row[n]
            moment += row[n] * np.float32(n)
        for n in range(width):
            old[n + 2] = row[n] = max(row[n] / total, _FLOOR)
        old[0] = old[1] = 0
        firsts[frame] = first
        first += min(max(int(moment / total) - width // 2, 0), 2, len(classes) - width - first)

    shares, states = np.zeros(chances.shape, np.float32), np.zeros(frames, np.int64)
    beta, held = np.ones(width, np.float32), np.zeros(len(classes) + 4, np.float32)
    for frame in range(frames - 1, -1, -1):
        first, row, own = firsts[frame], alphas[frame], chances[frame]
        kinds, new = classes[first:], held[first:]
        stay, one, two = moves[0, first:], moves[1, first + 1 :], moves[2, first + 2 :]
        size, total, top = np.float32(0), np.float32(0), np.float32(0)
        for n in range(width if frame < frames - 1 else 0):
            beta[n] = stay[n] * new[n] + one[n] * new[n + 1] + two[n] * new[n + 2]
        for n in range(width):
            size += beta[n]
        for n in range(width):
            beta[n] = max(beta[n] / size, _FLOOR)
            row[n] *= beta[n]
            total += row[n]
        for n in range(width):
            new[n] = beta[n] * own[np.uint64(kinds[n])]
            if row[n] > 1e-4 * total:
                shares[frame, kinds[n]] += row[n] / total
                if row[n] > top:
                    top, states[frame] = row[n], first + n
        new[width] = new[width + 1] = 0
    return shares, states
