"""The language-model weight and word penalty, chosen on dev and confirmed by a fresh decode."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from itertools import chain
from typing import Any

import kaldialign
import numpy as np
from scipy.ndimage import gaussian_filter

from hubbub.asr.data.examples import Example, total_frames
from hubbub.asr.decoding.confidence import calibration_of
from hubbub.asr.decoding.recognizer import Decoder
from hubbub.asr.decoding.stored import DecodeOptions
from hubbub.asr.models.acoustic import AcousticModel
from hubbub.asr.models.front_ends import Pieces
from hubbub.asr.models.kinds import trainable
from hubbub.asr.stages.context import StageContext
from hubbub.asr.stages.dev_errors import dev_errors
from hubbub.base.arrays import Array
from hubbub.runtime.mapping import parallel_map
from hubbub.scoring.wer import commonest_errors, edits, word_errors
from hubbub.search.lattice import best_paths_by_weights, path_of

_WEIGHTS = np.geomspace(3, 24, 19).round(1)  # where the usual one is 10
_PENALTIES = np.arange(-4, 6.1, 0.5)
_SMOOTHING = 1.5  # grid steps: a small dev set's lowest point is luck, its lowest valley is not
# In errors. A small dev set's valley is long and flat, and its far end suits no other speaker.
_OUTLANDISHNESS = 3 * np.add.outer(np.log(_WEIGHTS / 10) ** 2, (_PENALTIES / 4) ** 2)
_TRUSTED_RATIO = 1.5  # lattices made at one weight say little about a weight further off
# Settings and models are compared by a narrow search, which costs a fifth of the usual one.
_TRIAL_ACTIVE, _SCOUTED_FRAMES = 1500, 20_000

_Judge = Callable[[Decoder, Example, Pieces], Any]
_Words = tuple[str, ...]


def tuned(ctx: StageContext, decoder: Decoder, scout: bool = False) -> dict[str, Any]:
    """The best options, and the errors that they give in the lattices of a narrow search.

    To ``scout`` is to try a part of dev first, as the weight may be far from the decoder's.
    """
    options, every = decoder.options, total_frames(ctx.dev) // _SCOUTED_FRAMES
    scouted = [ctx.dev[::every]] if scout and every > 1 else []
    for examples in scouted + 3 * [ctx.dev]:
        trial = decoder.changed(replace(options, max_active=min(options.max_active, _TRIAL_ACTIVE)))
        grids, choices, texts = zip(
            *_on_dev(ctx, examples, trial, _errors, "tuning on dev"), strict=True
        )
        errors = gaussian_filter(sum(grids, np.zeros(1)), _SMOOTHING, mode="nearest")
        row, column = np.unravel_index((errors + _OUTLANDISHNESS).argmin(), errors.shape)
        weight, penalty = _weights(decoder)[row], float(_PENALTIES[column])
        options = replace(options, lm_weight=weight, word_penalty=penalty)
        moved = weight / trial.options.lm_weight
        if examples is ctx.dev and 1 / _TRUSTED_RATIO < moved < _TRUSTED_RATIO:
            break
    found = [own[choice[row, column]] for own, choice in zip(texts, choices, strict=True)]
    return _result(ctx.dev, found, options)


def assessed(ctx: StageContext, decoder: Decoder) -> tuple[Decoder, dict[str, Any]]:
    """The decoder with confidences that are true to dev, and the errors of ``transcribe``."""
    found, parts = zip(*_on_dev(ctx, ctx.dev, decoder, _judged, "decoding dev"), strict=True)
    rows = np.vstack(parts)
    options = replace(decoder.options, calibration=calibration_of(rows[:, :2], rows[:, 2]))
    result = _result(ctx.dev, found, options) | dev_errors(ctx.dev, found, ctx.language.counts)
    return decoder.changed(options), result


def _result(dev: list[Example], found: Sequence[_Words], options: DecodeOptions) -> dict[str, Any]:
    references = {example.key: example.words for example in dev}
    hypotheses = dict(zip(references, found, strict=True))
    result = word_errors(references, hypotheses)
    cer = word_errors(references, hypotheses, characters=True).wer
    commonest = commonest_errors(zip(references.values(), found, strict=True))
    return result.to_dict() | options.to_json() | {"cer": cer, "commonest_errors": commonest}


def _on_dev(
    ctx: StageContext, examples: list[Example], decoder: Decoder, judge: _Judge, label: str
) -> Iterator[Any]:
    """Each utterance's result, in order. Workers search, and score too unless there is a GPU."""
    items: Iterator[Any] = ctx.feats.batches(examples, label)
    cut = judge is _judged
    if here := ctx.compute.device != "cpu":
        network = trainable(decoder.model.network).eval().on(ctx.compute.device)
        model = replace(decoder.model, network=network)
        items = ([(e, _scored(model, feats, cut)) for e, feats in batch] for batch in items)
    for found in parallel_map(ctx.team, _each, (decoder, judge, cut, here), items):
        yield from found


def _scored(model: AcousticModel, feats: Array, cut: bool) -> Pieces:
    if not cut:
        return Pieces([slice(0, len(feats))], [model.scores(feats)])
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


def _judged(decoder: Decoder, example: Example, scored: Pieces) -> tuple[_Words, Array]:
    """The words that are recognized, and for each its evidence and whether it is right."""
    words, evidence = list[str](), [np.zeros((0, 2))]
    for scores in scored.arrays:
        if lattice := decoder.word_lattice(scores):
            own, _, rows = decoder.best_words(lattice, scores)
            words, evidence = words + own, [*evidence, rows]
    right = [ours == said for ours, said in kaldialign.align(words, example.words, "") if ours]
    return tuple(words), np.column_stack([np.vstack(evidence), right])


def _weights(decoder: Decoder) -> list[float]:
    return (_WEIGHTS * (decoder.model.usual_weight / 10)).round(2).tolist()


def _errors(
    decoder: Decoder, example: Example, scored: Pieces
) -> tuple[Array, Array, list[_Words]]:
    """By weight and penalty, the errors and which text is best, and those texts."""
    (scores,), reference = scored.arrays, example.words
    choices, texts = np.zeros((len(_WEIGHTS), len(_PENALTIES)), np.int16), list[_Words]([()])
    if (lattice := decoder.word_lattice(scores)) is not None:
        scales = 1 / np.array(_weights(decoder))
        choices, paths = best_paths_by_weights(lattice, scales, _PENALTIES)
        said = (decoder.said(path_of(lattice, arcs)) for arcs in paths)
        texts = [tuple(chain.from_iterable(own)) for own in said]

    def errors(words: _Words) -> float:
        """Wrong words. Spelt ones are seldom right, so there wrong letters count for half."""
        wrong = sum(edits(reference, words))
        if not decoder.graph.letters:
            return wrong
        true, found = list("".join(reference)), list("".join(words))
        return (wrong + sum(edits(true, found)) * len(reference) / len(true)) / 2

    return np.array(list(map(errors, texts)), np.float32)[choices], choices, texts
