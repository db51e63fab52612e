"""Modified Kneser-Ney over dictionaries, as the textbook gives it: the truth for the arrays."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence

from hubbub.formats.ngrams import BEGIN, END, IMPOSSIBLE

Ngram = tuple[str, ...]


def entries_of(model):
    """A model's n-grams with their log10 probabilities and back-off weights."""
    ngrams = [()]
    for parent, word in zip(*model.split(slice(1, None)), strict=True):
        ngrams.append((*ngrams[parent], model.vocabulary[word]))
    values = zip(model.probs.tolist(), model.backoffs.tolist(), strict=True)
    return dict(list(zip(ngrams, values, strict=True))[1:])


def log10_probability(entries, history, word):
    if (ngram := (*history, word)) in entries or not history:
        return entries.get(ngram, [IMPOSSIBLE])[0]
    return entries.get(history, (0, 0))[1] + log10_probability(entries, history[1:], word)


def sentence_log10(entries, words):
    padded = BEGIN, *words, END
    return sum(log10_probability(entries, padded[:n], padded[n]) for n in range(1, len(padded)))


def kneser_ney(sentences: Iterable[Sequence[str]], order: int, extra_words: Iterable[str] = ()):
    """Chen and Goodman's modified form. ``extra_words`` share what smoothing sets aside."""
    counts = _adjusted_counts(sentences, order)
    for word in extra_words:
        counts[0].setdefault((word,), 0)
    probabilities: list[dict[Ngram, float]] = [{(): 1 / len(counts[0])}]
    backoffs: dict[Ngram, float] = {}
    for level in counts:
        discounts = _discounts(level)
        totals: dict[Ngram, int] = defaultdict(int)
        spared: dict[Ngram, float] = defaultdict(float)
        for ngram, count in level.items():
            totals[ngram[:-1]] += count
            spared[ngram[:-1]] += discounts[min(count, 3)]
        backoffs |= {history: spared[history] / total for history, total in totals.items()}
        shorter = probabilities[-1]
        probabilities.append(
            {
                ngram: (count - discounts[min(count, 3)]) / totals[ngram[:-1]]
                + backoffs[ngram[:-1]] * shorter[ngram[1:]]
                for ngram, count in sorted(level.items())
            }
        )
    orders = [
        {ngram: (math.log10(p), math.log10(backoffs.get(ngram, 1))) for ngram, p in level.items()}
        for level in probabilities[1:]
        if level
    ]
    orders[0] = {(BEGIN,): (IMPOSSIBLE, math.log10(backoffs.get((BEGIN,), 1)))} | orders[0]
    return {ngram: values for level in orders for ngram, values in level.items()}


def _adjusted_counts(sentences: Iterable[Sequence[str]], order: int) -> list[Counter[Ngram]]:
    """Below the top order, an n-gram counts the distinct words that come before it."""
    counts: list[Counter[Ngram]] = [Counter() for _ in range(order)]
    for sentence in sentences:
        words = BEGIN, *sentence, END
        for end in range(2, len(words) + 1):
            ngram = words[max(0, end - order) : end]
            counts[len(ngram) - 1][ngram] += 1
    for length in range(order - 1, 0, -1):
        counts[length - 1].update(ngram[1:] for ngram in counts[length])
    return counts


def _discounts(counts: Counter[Ngram]) -> list[float]:
    """For counts of 0, 1, 2 and more. A text too small to estimate them gets half of each."""
    times = Counter(counts.values())
    if all(times[count] for count in (1, 2, 3, 4)):
        ratio = times[1] / (times[1] + 2 * times[2])
        found = [k - (k + 1) * ratio * times[k + 1] / times[k] for k in (1, 2, 3)]
        if all(0 < discount < k for k, discount in enumerate(found, 1)):
            return [0.0, *found]
    return [0.0, 0.5, 1.0, 1.5]
