"""A run's language model and decoding graph, which are tuned and scored without dev's words."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from math import log10
from pathlib import Path
from typing import Any

from hubbub.asr.data.corpus import Sources
from hubbub.asr.data.dev import DevNovelty
from hubbub.asr.data.examples import sentences
from hubbub.asr.decoding.recognizer import DecodeOptions, Decoder
from hubbub.asr.lang.dictionary import Dictionary
from hubbub.asr.lang.word_graph import WordGraph
from hubbub.asr.models.acoustic import AcousticModel
from hubbub.asr.stages.context import StageContext
from hubbub.asr.stages.tuning import tune
from hubbub.base.fingerprint import Fingerprint, digest, whole
from hubbub.base.progress import log
from hubbub.formats.arpa import arpa_entries
from hubbub.formats.ngrams import BEGIN, END, IMPOSSIBLE

_WORTH_TRYING = 0.01  # of dev's words unseen
_LEAST_UNSEEN, _MOST_UNSEEN = 0.002, 0.5


@dataclass(frozen=True)
class GraphMaker:
    ctx: StageContext
    sources: Sources
    model: AcousticModel
    dictionary: Dictionary

    def tuned(self) -> tuple[Decoder, dict[str, Any]]:
        """The decoder that does best on dev, with an open vocabulary or a closed one."""
        ctx, wanted, g2p = self.ctx, self.ctx.settings.decoding, self.sources.g2p
        options = DecodeOptions(self.model.usual_weight, 0.0, wanted.beam, wanted.max_active)
        letters = not (g2p.language or g2p.own_phones or g2p.characters)
        kinds, found = [wanted.vocabulary == "open"], list[tuple[Decoder, dict[str, Any]]]()
        if (
            wanted.vocabulary == "auto"
            and letters
            and novelty(ctx, self.sources).unseen_words > _WORTH_TRYING
        ):
            kinds.append(True)
        for is_open in kinds:
            graph, weights = self._graph(is_open)
            decoder, result = tune(
                ctx.team, Decoder(self.model, graph, options), ctx.dev, ctx.feats
            )
            found.append((decoder, result | {"open_vocabulary": is_open, "lm_weights": weights}))
            told = "  dev WER %.2f%%, CER %.2f%%" + is_open * ", with an open vocabulary"
            log.info(told, result["wer"], result["cer"])
            options = decoder.options
        return min(found, key=lambda each: each[1]["wer"] + each[1]["cer"])

    def with_dev_words(self, decoder: Decoder) -> Decoder:
        """Once dev has been scored, its words join a model that is of the transcripts alone."""
        ctx, lm, known = self.ctx, self.sources.lm, set(decoder.graph.words)
        new = sorted({w for e in ctx.dev for w in e.words if w in ctx.language.lexicon} - known)
        if lm.texts or lm.models or not new:
            return decoder
        log.info("  adding dev's %d new words to the final model", len(new))
        return Decoder(
            decoder.model, self._graph(bool(decoder.graph.letters), new)[0], decoder.options
        )

    def _graph(self, is_open: bool, more: Sequence[str] = ()) -> tuple[WordGraph, dict[str, float]]:
        ctx, lm, language = self.ctx, self.sources.lm, self.ctx.language
        extra = (
            [] if lm.models and not lm.texts else language.unspoken([*self.sources.listed, *more])
        )
        order, dev = ctx.settings.decoding.order, sentences(ctx.dev)
        model, weights = lm.model(order, dev, sentences(ctx.train), extra)
        unseen = min(max(novelty(ctx, self.sources).unseen_words, _LEAST_UNSEEN), _MOST_UNSEEN)
        graph = language.decoding_graph(self.model.system, model, self.dictionary, unseen * is_open)
        return graph, weights


def novelty(ctx: StageContext, sources: Sources) -> DevNovelty:
    return DevNovelty.of(ctx.train, ctx.dev, sources.other_words)


def fingerprint(sources: Sources) -> Fingerprint | None:
    if not (files := [*sources.lm.texts, *sources.lm.models]):
        return None
    return Fingerprint(map(whole, files), lambda: _version_1(files[0], sources))


def _version_1(path: Path, sources: Sources) -> str:
    """The first release hashed an ARPA model's entries, after it had merged their spellings."""
    if path not in sources.lm.models:
        return ""
    spelt = cache(lambda word: word if word in (BEGIN, END) else sources.g2p.headword(word))
    summed: list[dict[tuple[str, ...], tuple[float, float]]] = []
    for _, words, prob, backoff in arpa_entries(path):
        summed += [{} for _ in range(len(words) - len(summed))]
        key, own = (
            (*words[:-1], spelt(words[-1])),
            (max(prob, IMPOSSIBLE), max(backoff, IMPOSSIBLE)),
        )
        if other := summed[-1].get(key):
            own = min(log10(10 ** other[0] + 10 ** own[0]), 0), max(other, own)[1]
        summed[-1][key] = own
    merged: list[dict[tuple[str, ...], tuple[float, float]]] = [{} for _ in summed]
    for entries, level in zip(summed, merged, strict=True):
        for ngram, own in entries.items():
            level[key] = max(own, level.get(key := tuple(map(spelt, ngram)), own))
    return digest([merged])
