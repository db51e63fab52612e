"""From one set of phones, or letters, to another, as learnt from words that are known in both."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

Sounds = tuple[str, ...]
_Probs = dict[tuple[str, Sounds], float]

_MOST_PAIRS, _ROUNDS, _LONGEST_WORD = 1500, 5, 30
_BY_LENGTH = 0.05, 1.0, 0.05  # the first belief that a phone stands for none, one or two


def phone_mapping(pairs: Sequence[tuple[Sounds, Sounds]]) -> dict[str, Sounds]:
    """What each phone of the first kind most often stands for, by EM over all alignments."""
    pairs = [pair for pair in pairs if max(map(len, pair)) <= _LONGEST_WORD]
    by_phone = {phone: pair for pair in pairs for phone in pair[0]}  # so that none is left out
    pairs = [*pairs[:: len(pairs) // _MOST_PAIRS + 1], *by_phone.values()]
    probs: _Probs = {}
    for _ in range(_ROUNDS):
        counts: _Probs = defaultdict(float)
        totals: dict[str, float] = defaultdict(float)
        for pair in pairs:
            for link, share in _links(*pair, probs):
                counts[link] += share
                totals[link[0]] += share
        probs = {link: count / totals[link[0]] for link, count in counts.items() if count}
    return dict(sorted(probs, key=probs.__getitem__))


def _links(
    source: Sounds, target: Sounds, probs: _Probs
) -> Iterator[tuple[tuple[str, Sounds], float]]:
    """Each way that a phone may stand for a run of the others, with its posterior."""
    arcs = [
        ((at, start), (at + 1, start + length), link, probs.get(link, 0) if probs else belief)
        for at, phone in enumerate(source)
        for start in range(min(len(target), 2 * at) + 1)
        for length, belief in enumerate(_BY_LENGTH[: len(target) - start + 1])
        for link in [(phone, target[start : start + length])]
    ]
    forward = defaultdict(float, {(0, 0): 1.0})
    backward = defaultdict(float, {(len(source), len(target)): 1.0})
    for before, after, _, prob in arcs:
        forward[after] += forward[before] * prob
    for before, after, _, prob in reversed(arcs):
        backward[before] += prob * backward[after]
    for before, after, link, prob in arcs if backward[0, 0] else ():
        yield link, forward[before] * prob * backward[after] / backward[0, 0]
