"""The sentences that a grammar or a list of phrases allows, as a deterministic acceptor."""

import heapq
import math
import re
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from os import PathLike
from pathlib import Path

from hubbub.base.errors import HubbubError
from hubbub.base.files import StrPath
from hubbub.base.foreign import check_readable
from hubbub.base.text import raw_lines
from hubbub.formats.jsgf import Expansion, Grammar, is_jsgf, parse_jsgf

Phrases = StrPath | Sequence[str]
REJECTED = "[unk]"
"""Vosk's word for speech outside a grammar."""

_MOST_ARCS, _MOST_STEPS = 300_000, 1_500_000
_FURTHEST = 15.0  # behind the best reading of the same words; with rounding, it keeps states finite
_NOTATION = re.compile(r"[|*=#\t(){}\[\]<>]")
_Subset = tuple[tuple[int, float], ...]


@dataclass(frozen=True)
class Sentences:
    """State 0 is the start. The probabilities of a state's arcs and of its end add up to one."""

    arcs: list[tuple[int, int, str, float]]
    """Source, target, word and cost."""
    finals: dict[int, float]


def read_sentences(given: Phrases, words_of: Callable[[list[str]], Sequence[str]]) -> Sentences:
    name = str(given) if isinstance(given, str | PathLike) else "the grammar"
    if isinstance(given, str | PathLike):
        path = Path(given)
        lines = [line for _, line in raw_lines(path)]
        if is_jsgf(path, text := "\n".join(lines)):
            grammar = parse_jsgf(path, text)
        else:
            check_readable(path, "give JSGF, or a phrase on each line", text.lstrip()[:200])
            grammar = _listed(name, lines)
    else:
        grammar = _listed(name, list(given))
    try:
        return _determinised(name, _Expander(name, grammar, words_of).arcs)
    except RecursionError:
        raise HubbubError(f"{name}: its rules nest too deeply: join some of them") from None


def _listed(name: str, lines: list[str]) -> Grammar:
    phrases = []
    for number, line in enumerate(map(str.strip, lines), 1):
        if line == REJECTED:  # Vosk's lists need it to reject anything
            continue
        if mark := _NOTATION.search(line):
            raise HubbubError(
                f"{name}:{number}: a list of phrases has words alone, and this has {mark[0]!r}: "
                "remove it, or write JSGF and begin with '#JSGF V1.0;'"
            )
        phrases += [Expansion("words", line, line=number)] if line else []
    if len(phrases) == 1 and sum(map(phrases[0].text.count, ",;")) > 1:
        raise HubbubError(f"{name} has all its phrases on one line: give each a line of its own")
    return Grammar(Expansion("choice", parts=tuple(phrases)), {})


class _Expander:
    """Arcs from node 0 to node 1. No arc leads into a part's source, or out of its target."""

    def __init__(
        self, name: str, grammar: Grammar, words_of: Callable[[list[str]], Sequence[str]]
    ) -> None:
        self._name, self._rules, self._words_of, self._count = name, grammar.rules, words_of, 0
        self._open: dict[str, tuple[int, int]] = {}
        self.arcs: list[list[tuple[str, int, float]]] = [[], []]
        """By node: a word or nothing, a target, and a cost."""
        self._add(grammar.start, 0, 1)

    def _add(self, part: Expansion, source: int, target: int) -> None:
        if (count := self._count + 1) > _MOST_ARCS:
            raise _too_large(self._name)
        self._count = count
        if part.kind == "choice":
            weights = part.weights or [1.0] * len(part.parts)
            for each, weight in zip(part.parts, weights, strict=True):
                if weight:
                    cost = math.log(max(part.weights, default=1.0) / weight)
                    self._add(each, self._after(source, cost=cost) if cost else source, target)
        elif part.kind == "sequence" and part.parts:
            for each in part.parts[:-1]:
                self._add(each, source, source := self._after(None))
            self._add(part.parts[-1], source, target)
        elif part.kind == "repeat":
            self._add(part.parts[0], first := self._after(source), last := self._after(None))
            self.arcs[last] += [("", first, 0.0), ("", target, 0.0)]
        elif part.kind == "rule":
            self._add_rule(part, source, target)
        else:
            for word in self._words_of([part.text]):
                source = self._after(source, word)
            self.arcs[source].append(("", target, 0.0))

    def _add_rule(self, use: Expansion, source: int, target: int) -> None:
        if use.text not in self._open:
            self._open[use.text] = (entry := self._after(source)), target
            self._add(self._rules[use.text], entry, target)
            del self._open[use.text]
        elif self._open[use.text][1] == target:
            self.arcs[source].append(("", self._open[use.text][0], 0.0))
        else:
            raise HubbubError(
                f"{self._name}:{use.line}: <{use.text}> is used within itself before its end: "
                "move it to the end, or repeat with + or *"
            )

    def _after(self, source: int | None, word: str = "", cost: float = 0.0) -> int:
        """A new node, with an arc from the source if there is one."""
        if source is not None:
            self.arcs[source].append((word, len(self.arcs), cost))
        self.arcs.append([])
        return len(self.arcs) - 1


def _determinised(name: str, arcs: list[list[tuple[str, int, float]]]) -> Sentences:
    """A state is the nodes that some words lead to, each with how far it lags behind the best."""
    useful, steps, found = _reaching_the_end(arcs), 0, Sentences([], {})
    subsets: list[_Subset] = [((0, 0.0),)]
    numbers = {subsets[0]: 0}
    for source, subset in enumerate(subsets):  # the list grows as it is read
        onward: defaultdict[str, dict[int, float]] = defaultdict(dict)
        heap, seen = sorted((cost, node) for node, cost in subset), dict[int, float]()
        while heap:
            cost, node = heapq.heappop(heap)
            for word, target, more in () if node in seen else arcs[node]:
                steps += 1
                if word and target in useful:
                    onward[word].setdefault(target, cost)
                elif not word:
                    heapq.heappush(heap, (cost + more, target))
            seen.setdefault(node, cost)
        if steps > _MOST_STEPS or len(found.arcs) > _MOST_ARCS:
            raise _too_large(name)
        costs = {word: min(own.values()) for word, own in onward.items()}
        total = sum(math.exp(-cost) for cost in (*costs.values(), seen.get(1, math.inf)))
        if 1 in seen:
            found.finals[source] = seen[1] + math.log(total)
        for word, own in onward.items():
            lags = (
                (node, round(min(cost - costs[word], _FURTHEST), 1)) for node, cost in own.items()
            )
            target = numbers.setdefault(key := tuple(sorted(lags)), len(subsets))
            if target == len(subsets):
                subsets.append(key)
            found.arcs.append((source, target, word, costs[word] + math.log(total)))
    if not found.arcs:
        raise HubbubError(f"{name} allows no words: write a phrase on each line, or JSGF")
    return found


def _reaching_the_end(arcs: list[list[tuple[str, int, float]]]) -> set[int]:
    sources: list[list[int]] = [[] for _ in arcs]
    for source, own in enumerate(arcs):
        for _, target, _ in own:
            sources[target].append(source)
    found, waiting = {1}, [1]
    while waiting:
        waiting += (new := set(sources[waiting.pop()]) - found)
        found |= new
    return found


def _too_large(name: str) -> HubbubError:
    return HubbubError(
        f"{name} is too large: with its rules written out, it may have {_MOST_ARCS:,} parts. For "
        "so much freedom, give --lm a text"
    )
