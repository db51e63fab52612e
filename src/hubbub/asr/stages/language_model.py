"""A run's language model and decoding graph, which are tuned and scored without dev's words."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache, cached_property
from math import log10
from pathlib import Path
from typing import Any

from hubbub.asr.data.corpus import Sources
from hubbub.asr.data.dev import DevNovelty
from hubbub.asr.data.examples import sentences
from hubbub.asr.decoding.recognizer import Decoder
from hubbub.asr.decoding.stored import DecodeOptions
from hubbub.asr.lang.dictionary import Dictionary
from hubbub.asr.lang.word_graph import WordGraph
from hubbub.asr.models.acoustic import AcousticModel
from hubbub.asr.stages.context import StageContext
from hubbub.asr.stages.tuning import assessed, tuned
from hubbub.base.fingerprint import Fingerprint, digest, whole
from hubbub.base.progress import log
from hubbub.formats.arpa import arpa_entries
from hubbub.formats.ngrams import BEGIN, END, IMPOSSIBLE, NgramModel
from hubbub.lm.mixing import best_weights, mixed

_WORTH_TRYING = 0.01  # of dev's words unseen
_LEAST_UNSEEN, _MOST_UNSEEN = 0.002, 0.5
_LEAST_INHERITED = 0.2  # the old language model's weight, whatever a narrow dev set says


@dataclass(frozen=True)
class GraphMaker:
    ctx: StageContext
    sources: Sources
    model: AcousticModel
    dictionary: Dictionary
    inherited: WordGraph | None = None
    """The graph of the model that training goes on from. What it could write can still be."""

    def tuned(self) -> tuple[Decoder, dict[str, Any]]:
        """The decoder that does best on dev, with an open vocabulary or a closed one."""
        ctx, wanted, g2p = self.ctx, self.ctx.settings.decoding, self.sources.g2p
        options = DecodeOptions(self.model.usual_weight, 0.0, wanted.beam, wanted.max_active)
        letters = not (g2p.language or g2p.own_phones or g2p.characters)
        kinds, found = [wanted.vocabulary == "open"], list[tuple[Decoder, dict[str, Any]]]()
        if wanted.vocabulary == "auto" and self.inherited and self.inherited.letters:
            kinds = [True]
        elif wanted.vocabulary == "auto" and letters and self._unseen > _WORTH_TRYING:
            kinds.append(True)
        model, weights = self._language_model()
        for is_open in kinds:
            graph = self._graph(model, is_open)
            decoder = Decoder(self.model, graph, options)
            options = DecodeOptions.of(tuned(ctx, decoder, scout=True))
            decoder, result = assessed(ctx, decoder.changed(options))
            found.append((decoder, result | {"open_vocabulary": is_open, "lm_weights": weights}))
            told = "  dev WER %.2f%%, CER %.2f%%" + is_open * ", with an open vocabulary"
            log.info(told, result["wer"], result["cer"])
        return min(found, key=lambda each: each[1]["wer"] + each[1]["cer"])

    def with_dev_words(self, decoder: Decoder) -> Decoder:
        """Once dev has been scored, its words join a model that is of the transcripts alone."""
        ctx, lm, known = self.ctx, self.sources.lm, set(decoder.graph.words)
        new = sorted({w for e in ctx.dev for w in e.words if w in ctx.language.lexicon} - known)
        if lm.texts or lm.models or not new:
            return decoder
        log.info("  adding dev's %d new words to the final model", len(new))
        graph = self._graph(self._language_model(new)[0], bool(decoder.graph.letters))
        return Decoder(decoder.model, graph, decoder.options)

    @cached_property
    def _unseen(self) -> float:
        return novelty(self.ctx, self.sources).unseen_words

    def _language_model(self, more: Sequence[str] = ()) -> tuple[NgramModel, dict[str, float]]:
        ctx, lm = self.ctx, self.sources.lm
        extra = [] if lm.as_given else ctx.language.unspoken([*self.sources.listed, *more])
        order, dev = ctx.settings.decoding.order, sentences(ctx.dev)
        model, weights = lm.model(order, dev, sentences(ctx.train), extra)
        if (
            lm.as_given
            or self.sources.repeated
            or not (old := self.inherited and self.inherited.lm)
        ):
            return model, weights
        share = max(float(best_weights([model, old], dev)[1]), _LEAST_INHERITED)
        weights = {name: round(weight * (1 - share), 4) for name, weight in weights.items()}
        return mixed([model, old], [1 - share, share]), weights | {"--init": round(share, 4)}

    def _graph(self, model: NgramModel, is_open: bool) -> WordGraph:
        freely = bool(self.inherited and self.inherited.spells_freely)
        unseen = min(max(self._unseen, _LEAST_INHERITED if freely else _LEAST_UNSEEN), _MOST_UNSEEN)
        return self.ctx.language.decoding_graph(
            self.model.system, model, self.dictionary, unseen * is_open, freely=freely
        )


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
        key = (*words[:-1], spelt(words[-1]))
        own = (max(prob, IMPOSSIBLE), max(backoff, IMPOSSIBLE))
        if other := summed[-1].get(key):
            own = min(log10(10 ** other[0] + 10 ** own[0]), 0), max(other, own)[1]
        summed[-1][key] = own
    merged: list[dict[tuple[str, ...], tuple[float, float]]] = [{} for _ in summed]
    for entries, level in zip(summed, merged, strict=True):
        for ngram, own in entries.items():
            level[key] = max(own, level.get(key := tuple(map(spelt, ngram)), own))
    return digest([merged])
