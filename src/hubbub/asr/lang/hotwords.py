"""Phrases that a recognizer should favour, added to its graph without building that again.

A word of the graph simply costs less. Every phrase, known or not, also gets a *detour*: a small
graph that is entered wherever a sentence could end, and that leads back to where one begins.
"""

import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import islice, product
from os import PathLike
from pathlib import Path

import numpy as np

from hubbub.asr.lang.dictionary import Dictionary
from hubbub.asr.lang.word_graph import WordGraph
from hubbub.base.errors import HubbubError
from hubbub.base.files import StrPath
from hubbub.base.text import own_lines, some
from hubbub.formats.automata import Fst
from hubbub.hmm.decoding_graph import build_decoding_graph
from hubbub.hmm.phones import SILENCE
from hubbub.hmm.system import HmmSystem
from hubbub.hmm.vocabulary import Vocabulary

Hotwords = StrPath | Sequence[str] | Mapping[str, float]

BOOST = 5.0
_RARE_WORD = 11.0  # what a detour costs before its boost
_MOST_BOOST, _MOST_PHRASES, _MOST_WORDS, _MOST_VARIANTS = 20, 10_000, 20, 8
_BOOSTED = re.compile(r"(.*?)(?:\s+:|\t)\s*([-+]?[\d.,]+)")


def with_hotwords(
    graph: WordGraph,
    given: Hotwords,
    dictionary: Dictionary,
    lexicon: StrPath | None,
    system: HmmSystem,
) -> WordGraph:
    boosts = _boosts(given, dictionary)
    words, phones = {word for phrase in boosts for word in phrase}, system.phones
    known = dictionary.at_any_cost(words, phones, lexicon)
    if mute := sorted(words.difference(known)):
        raise HubbubError(
            f"the hot words {some(mute)} cannot be pronounced: add them to a --lexicon"
        )
    between = [SILENCE] if system.topology.blank else []

    def variants(phrase: tuple[str, ...]) -> list[tuple[tuple[int, ...], float]]:
        ways = islice(product(*(known[word] for word in phrase)), _MOST_VARIANTS)
        joined = ([p for sounds in way for p in (*between, *phones.spell(sounds))] for way in ways)
        return [(tuple(way[len(between) :]), 0.0) for way in joined]

    names = ["<eps>", *map(" ".join, boosts)]
    vocabulary = Vocabulary(names, {}, [[], *map(variants, boosts)], [0.2] * len(names))
    cost = 0.0 if graph.spells_freely else _RARE_WORD
    arcs = [(0, 1, n, n, cost - boost) for n, boost in enumerate(boosts.values(), 1)]
    detours = build_decoding_graph(system, vocabulary, Fst.from_arcs(arcs, {1: 0.0}))
    bonus = np.array([boosts.get((word,), 0) for word in graph.words], np.float32)
    boosted = replace(graph.fst, cost=graph.fst.cost - bonus[graph.fst.word])
    fst = _spliced(boosted, detours, len(graph.words) - 1)
    return replace(graph, fst=fst, words=graph.words + names[1:], detours=len(boosts))


def _boosts(given: Hotwords, dictionary: Dictionary) -> dict[tuple[str, ...], float]:
    if isinstance(given, str | PathLike):
        rows = own_lines(Path(given), "write a phrase on each line")
        entries = [(f"{given}:{number}", line.strip()) for number, line in rows if line.strip()]
    elif isinstance(given, Mapping):
        entries = [("hotwords", f"{phrase}\t{boost:f}") for phrase, boost in given.items()]
    else:
        entries = [("hotwords", phrase) for phrase in given]
    if not 0 < len(entries) <= _MOST_PHRASES:
        raise HubbubError(
            f"there are {len(entries)} hot words: give 1 to {_MOST_PHRASES:,}, one a line"
        )
    boosts: dict[tuple[str, ...], float] = {}
    for where, line in entries:
        match = _BOOSTED.fullmatch(line)
        try:
            boost = float(match[2].replace(",", ".")) if match else BOOST
        except ValueError:
            boost = math.nan
        phrase = dictionary.g2p.words([match[1] if match else line])
        if not (abs(boost) <= _MOST_BOOST and 0 < len(phrase) <= _MOST_WORDS):
            raise HubbubError(
                f"{where}: found '{line[:60]}': write up to {_MOST_WORDS} words, and maybe ' :' "
                f"and a boost within ±{_MOST_BOOST}"
            )
        boosts[phrase] = max(boost, boosts.get(phrase, boost))
    return boosts


def _spliced(main: Fst, detours: Fst, labels_before: int) -> Fst:
    """A detour may begin and end an utterance, too."""
    shift, leaving = main.states, main.final.copy()
    leaving[main.start] = 0
    ends, returns = (np.flatnonzero(np.isfinite(own)) for own in (leaving, detours.final))
    nothing = np.zeros(len(ends) + len(returns), np.int32)
    onward = np.append(np.full(len(ends), detours.start + shift), np.full(len(returns), main.start))
    words = np.where(detours.word > 0, detours.word + labels_before, 0)
    return replace(
        main,
        source=np.concatenate(
            [main.source, detours.source + shift, ends, returns + shift], dtype="i4"
        ),
        target=np.concatenate([main.target, detours.target + shift, onward], dtype="i4"),
        label=np.concatenate([main.label, detours.label, nothing]),
        word=np.concatenate([main.word, words, nothing], dtype="i4"),
        cost=np.concatenate([main.cost, detours.cost, leaving[ends], detours.final[returns]]),
        final=np.append(main.final, detours.final),
    )
