"""The language-model weight and word penalty, chosen on dev and confirmed by a fresh decode."""

from dataclasses import replace
from functools import cache
from typing import Any

import kaldialign
import numpy as np
from scipy.ndimage import gaussian_filter

from hubbub.asr.data.examples import Example, FeatureStore
from hubbub.asr.decoding.confidence import calibration_of
from hubbub.asr.decoding.recognizer import Decoder
from hubbub.base.arrays import Array
from hubbub.runtime.mapping import parallel_map
from hubbub.runtime.team import Team
from hubbub.scoring.wer import commonest_errors, edits, word_errors
from hubbub.search.lattice import arc_costs, cheapest_from_start, path_of

_WEIGHTS = np.geomspace(3, 24, 19).round(1)  # where the usual one is 10
_PENALTIES = np.arange(-4, 6.1, 0.5)
_SMOOTHING = 1.5  # grid steps: a small dev set's lowest point is luck, its lowest valley is not
# In errors. A small dev set's valley is long and flat, and its far end suits no other speaker.
_OUTLANDISHNESS = 3 * np.add.outer(np.log(_WEIGHTS / 10) ** 2, (_PENALTIES / 4) ** 2)
_TRUSTED_RATIO = 1.5  # lattices made at one weight say little about a weight further off

_Batch = list[tuple[Example, Array]]


def tune(
    team: Team, decoder: Decoder, dev: list[Example], feats: FeatureStore
) -> tuple[Decoder, dict[str, Any]]:
    """The decoder with its best options, and the errors that ``transcribe`` would make so."""
    for _ in range(3):
        grids = parallel_map(team, _error_grid, decoder, feats.batches(dev, "tuning on dev"))
        errors = gaussian_filter(sum(grids, np.zeros(1)), _SMOOTHING, mode="nearest")
        row, column = np.unravel_index((errors + _OUTLANDISHNESS).argmin(), errors.shape)
        old = decoder.options
        new = replace(old, lm_weight=_weights(decoder)[row], word_penalty=float(_PENALTIES[column]))
        decoder = Decoder(decoder.model, decoder.graph, new)
        if 1 / _TRUSTED_RATIO < new.lm_weight / old.lm_weight < _TRUSTED_RATIO:
            break
    return decoder, assess(team, decoder, dev, feats)


def assess(team: Team, decoder: Decoder, dev: list[Example], feats: FeatureStore) -> dict[str, Any]:
    """The errors of a fresh decode, and the options that it had."""
    found = parallel_map(team, _words, decoder, feats.batches(dev, "decoding dev"))
    hypotheses = {key: words for batch in found for key, words in batch}
    references = {example.key: example.words for example in dev}
    result = word_errors(references, hypotheses)
    cer = word_errors(references, hypotheses, characters=True).wer
    commonest = commonest_errors((example.words, hypotheses[example.key]) for example in dev)
    return (
        result.to_dict() | decoder.options.to_json() | {"cer": cer, "commonest_errors": commonest}
    )


def with_calibration(
    team: Team, decoder: Decoder, dev: list[Example], feats: FeatureStore
) -> Decoder:
    """The decoder with confidences that are true to dev."""
    found = parallel_map(team, _judged, decoder, feats.batches(dev, "calibrating on dev"))
    rows = np.vstack([np.zeros((0, 3)), *(rows for batch in found for rows in batch)])
    options = replace(decoder.options, calibration=calibration_of(rows[:, :2], rows[:, 2]))
    return Decoder(decoder.model, decoder.graph, options)


def _judged(decoder: Decoder, batch: _Batch) -> list[Array]:
    """For each word that is recognized, its evidence and whether it is right."""
    found = []
    for example, feats in batch:
        if lattice := decoder.word_lattice(scores := decoder.model.scores(feats)):
            words, _, evidence = decoder.best_words(lattice, scores)
            pairs = kaldialign.align(words, list(example.words), "")
            found.append(
                np.column_stack([evidence, [ours == said for ours, said in pairs if ours]])
            )
    return found


def _weights(decoder: Decoder) -> list[float]:
    return (_WEIGHTS * (decoder.model.usual_weight / 10)).round(2).tolist()


def _words(decoder: Decoder, batch: _Batch) -> list[tuple[str, list[str]]]:
    return [
        (example.key, decoder.words(decoder.model.scored_feats(feats))) for example, feats in batch
    ]


def _error_grid(decoder: Decoder, batch: _Batch) -> Array:
    return sum((_errors(decoder, example.words, feats) for example, feats in batch), np.zeros(1))


def _errors(decoder: Decoder, reference: tuple[str, ...], feats: Array) -> Array:
    if (lattice := decoder.word_lattice(decoder.model.scores(feats))) is None:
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
