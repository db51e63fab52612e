"""Several n-gram models as one, and one model with its words spelt anew."""

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from hubbub.base.arrays import Array
from hubbub.formats.ngrams import BEGIN, BEGIN_ID, END, END_ID, IMPOSSIBLE, NgramModel, WordIds
from hubbub.search.rescoring import UNKNOWN, log10_probs

_ROUNDS, _LEAST_WEIGHT = 50, 0.01


def word_probs(model: NgramModel, sentences: Sequence[Sequence[str]]) -> Array:
    """Log10 probabilities of each sentence's words and its end; NaN for unknown words."""
    ids = (
        number
        for words in sentences
        for number in (BEGIN_ID, *(model.ids.get(word, UNKNOWN) for word in words), END_ID)
    )
    tokens = np.fromiter(ids, np.int32)
    return log10_probs(model, tokens)[tokens != BEGIN_ID]


def best_weights(models: Sequence[NgramModel], dev: Sequence[Sequence[str]]) -> Array:
    """The weights under which the mixture best predicts ``dev``, by EM. Equal without any."""
    weights = np.full(len(models), 1 / len(models))
    probs = np.nan_to_num(10 ** np.array([word_probs(model, dev) for model in models]))
    probs = probs[:, probs.any(axis=0)]
    for _ in range(_ROUNDS if probs.size else 0):
        shares = weights[:, None] * probs
        weights = (shares / shares.sum(axis=0)).mean(axis=1)
    weights = np.maximum(weights, _LEAST_WEIGHT)  # a small dev set must not silence a text
    return weights / weights.sum()


def mixed(models: Sequence[NgramModel], weights: Sequence[float] | Array) -> NgramModel:
    """Every n-gram of any of the models, with its weighted mean probability over all of them."""
    if len(models) == 1:
        return models[0]
    ids = WordIds()
    words = [np.array([ids[word] for word in model.vocabulary]) for model in models]
    union, places = _union(models, words, list(ids))
    total = np.zeros(len(union.keys), np.float32)
    for model, place, weight in zip(models, places, weights, strict=True):
        probs, backoffs = np.full_like(total, IMPOSSIBLE), np.zeros_like(total)
        backoffs[place] = model.backoffs
        for nodes, own in zip(
            union.levels, [*model.levels, *len(union.levels) * [slice(0)]], strict=False
        ):
            if nodes.start > 1:
                probs[nodes] = backoffs[union.split(nodes)[0]] + probs[union.suffix[nodes]]
            probs[place[own]] = model.probs[own]
        total += np.float32(weight) * 10**probs
    with np.errstate(divide="ignore"):
        union.probs[1:] = np.log10(total[1:]).clip(IMPOSSIBLE, 0)
    union.renormalise()
    return union


def respelt(model: NgramModel, spell: Callable[[str], str]) -> NgramModel:
    """A word's spellings add up. Of a history's spellings, the likelier counts."""
    ids = WordIds()
    words = np.array([ids[w if w in (BEGIN, END) else spell(w)] for w in model.vocabulary])
    if len(ids) == len(words):
        return replace(model, vocabulary=list(ids))
    merged, (place,) = _union([model], [words], list(ids))
    merged.probs[1:] = IMPOSSIBLE
    for nodes in model.levels:
        parents, last = model.split(nodes)
        _, group = np.unique(parents * len(ids) + words[last], return_inverse=True)
        sums = np.log10(np.bincount(group, 10 ** model.probs[nodes].astype(np.float64)))[group]
        np.maximum.at(merged.probs, place[nodes], sums.clip(max=0))
        order = np.lexsort((model.probs[nodes], sums))  # of equal places, the last is assigned
        merged.backoffs[place[nodes][order]] = model.backoffs[nodes][order]
    return merged


def _union(
    models: Sequence[NgramModel], words: list[Array], vocabulary: list[str]
) -> tuple[NgramModel, list[Array]]:
    """All the models' n-grams, given their words' new ids, and where each one's nodes went."""
    places = [np.zeros(len(model.keys), np.int32) for model in models]
    keys, start = [], 1
    for order in range(max(len(model.levels) for model in models)):
        levels = [(model.levels[order:] or [slice(0)])[0] for model in models]
        parts = []
        for model, nodes, ids, place in zip(models, levels, words, places, strict=True):
            parents, last = model.split(nodes)
            parts.append(place[parents].astype(np.int64) * len(vocabulary) + ids[last])
        keys.append(np.sort(np.concatenate(parts), kind="stable"))
        keys[-1] = keys[-1][np.append(True, np.diff(keys[-1]) > 0)]
        for nodes, part, place in zip(levels, parts, places, strict=True):
            place[nodes] = start + keys[-1].searchsorted(part)
        start += len(keys[-1])
    return NgramModel.of(vocabulary, keys[1:]), places
