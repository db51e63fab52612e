"""The language-model weight and word penalty, chosen on dev and confirmed by a fresh decode."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import cache
from typing import Any

import kaldialign
import numpy as np
from scipy.ndimage import gaussian_filter

from hubbub.asr.data.examples import Example
from hubbub.asr.decoding.confidence import calibration_of
from hubbub.asr.decoding.recognizer import Decoder
from hubbub.asr.models.acoustic import AcousticModel
from hubbub.asr.models.front_ends import Pieces
from hubbub.asr.models.kinds import trainable
from hubbub.asr.stages.context import StageContext
from hubbub.base.arrays import Array
from hubbub.runtime.mapping import parallel_map
from hubbub.scoring.wer import commonest_errors, edits, word_errors
from hubbub.search.lattice import arc_costs, cheapest_from_start, path_of

_WEIGHTS = np.geomspace(3, 24, 19).round(1)  # where the usual one is 10
_PENALTIES = np.arange(-4, 6.1, 0.5)
_SMOOTHING = 1.5  # grid steps: a small dev set's lowest point is luck, its lowest valley is not
# In errors. A small dev set's valley is long and flat, and its far end suits no other speaker.
_OUTLANDISHNESS = 3 * np.add.outer(np.log(_WEIGHTS / 10) ** 2, (_PENALTIES / 4) ** 2)
_TRUSTED_RATIO = 1.5  # lattices made at one weight say little about a weight further off

_Judge = Callable[[Decoder, Example, Any], Any]
"""Takes an utterance's scores, whole or in pieces."""


def tune(ctx: StageContext, decoder: Decoder) -> tuple[Decoder, dict[str, Any]]:
    """The decoder with its best options, and the errors that ``transcribe`` would make so."""
    for _ in range(3):
        grids = _on_dev(ctx, decoder, _errors, "tuning on dev")
        errors = gaussian_filter(sum(grids, np.zeros(1)), _SMOOTHING, mode="nearest")
        row, column = np.unravel_index((errors + _OUTLANDISHNESS).argmin(), errors.shape)
        old = decoder.options
        new = replace(old, lm_weight=_weights(decoder)[row], word_penalty=float(_PENALTIES[column]))
        decoder = Decoder(decoder.model, decoder.graph, new)
        if 1 / _TRUSTED_RATIO < new.lm_weight / old.lm_weight < _TRUSTED_RATIO:
            break
    return decoder, assess(ctx, decoder)


def assess(ctx: StageContext, decoder: Decoder) -> dict[str, Any]:
    """The errors of a fresh decode, and the options that it had."""
    dev, hypotheses = ctx.dev, dict(_on_dev(ctx, decoder, _words, "decoding dev", cut=True))
    references = {example.key: example.words for example in dev}
    result = word_errors(references, hypotheses)
    cer = word_errors(references, hypotheses, characters=True).wer
    commonest = commonest_errors((example.words, hypotheses[example.key]) for example in dev)
    return (
        result.to_dict() | decoder.options.to_json() | {"cer": cer, "commonest_errors": commonest}
    )


def with_calibration(ctx: StageContext, decoder: Decoder) -> Decoder:
    """The decoder with confidences that are true to dev."""
    rows = np.vstack(list(_on_dev(ctx, decoder, _judged, "calibrating on dev")))
    options = replace(decoder.options, calibration=calibration_of(rows[:, :2], rows[:, 2]))
    return Decoder(decoder.model, decoder.graph, options)


def _on_dev(
    ctx: StageContext, decoder: Decoder, judge: _Judge, label: str, cut: bool = False
) -> Iterator[Any]:
    """Each utterance's result. Workers search, and score too unless there is a GPU."""
    items: Iterator[Any] = ctx.feats.batches(ctx.dev, label)
    if here := ctx.compute.device != "cpu":
        network = trainable(decoder.model.network).eval().on(ctx.compute.device)
        model = replace(decoder.model, network=network)
        items = ([(e, _scored(model, feats, cut)) for e, feats in batch] for batch in items)
    for found in parallel_map(ctx.team, _each, (decoder, judge, cut, here), items):
        yield from found


def _scored(model: AcousticModel, feats: Array, cut: bool) -> Array | Pieces:
    if not cut:
        return model.scores(feats)
    pieces = model.scored_feats(feats)
    return Pieces(pieces.spans, list(pieces.arrays))


def _each(
    context: tuple[Decoder, _Judge, bool, bool], batch: list[tuple[Example, Any]]
) -> list[Any]:
    decoder, judge, cut, scored = context
    return [
        judge(decoder, example, own if scored else _scored(decoder.model, own, cut))
        for example, own in batch
    ]


def _judged(decoder: Decoder, example: Example, scores: Array) -> Array:
    """For each word that is recognized, its evidence and whether it is right."""
    if not (lattice := decoder.word_lattice(scores)):
        return np.zeros((0, 3))
    words, _, evidence = decoder.best_words(lattice, scores)
    pairs = kaldialign.align(words, list(example.words), "")
    return np.column_stack([evidence, [ours == said for ours, said in pairs if ours]])


def _weights(decoder: Decoder) -> list[float]:
    return (_WEIGHTS * (decoder.model.usual_weight / 10)).round(2).tolist()


def _words(decoder: Decoder, example: Example, scored: Pieces) -> tuple[str, list[str]]:
    return example.key, decoder.words(scored)


def _errors(decoder: Decoder, example: Example, scores: Array) -> Array:
    reference = example.words
    if (lattice := decoder.word_lattice(scores)) is None:
        return np.full((len(_WEIGHTS), len(_PENALTIES)), len(reference))

    @cache
    def errors(arcs: bytes) -> float:
        """Wrong words. Spelt ones are seldom right, so there wrong letters count for half."""
        said = decoder.said(path_of(lattice, np.frombuffer(arcs, np.int32)))
        wrong = sum(edits(reference, words := [word for own in said for word in own]))
        if not decoder.graph.letters:
            return wrong
        true, found = list("".join(reference)), list("".join(words))
        return (wrong + sum(edits(true, found)) * len(reference) / len(true)) / 2

    def errors_at(weight: float, penalty: float) -> float:
        return errors(
            cheapest_from_start(lattice, arc_costs(lattice, 1 / weight, penalty))[1].tobytes()
        )

    return np.array([[errors_at(weight, p) for p in _PENALTIES] for weight in _weights(decoder)])
