"""Alignments of a whole corpus: first from a flat start, later from the network."""

from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np

from hubbub.asr.data.examples import Example, FeatureStore
from hubbub.asr.models.mlp import Scorer
from hubbub.base.arrays import Array
from hubbub.base.errors import UtteranceError
from hubbub.base.skips import Skip
from hubbub.features.transform import Moments
from hubbub.formats.store import Store, store_writer
from hubbub.hmm.aligner import Aligner
from hubbub.hmm.flat_start import flat_start
from hubbub.hmm.phones import PhoneSet
from hubbub.hmm.pronunciation_stats import PronunciationStats
from hubbub.hmm.system import HmmSystem
from hubbub.hmm.vocabulary import Vocabulary
from hubbub.runtime.mapping import parallel_map
from hubbub.runtime.team import Team

_Batch = list[tuple[Example, Array]]
_Aligned = list[tuple[str, Array | UtteranceError]]


class Alignments:
    """Transition-ids by example, on disk."""

    def __init__(self, path: Path) -> None:
        self._store = Store(path)

    def __call__(self, example: Example) -> Array:
        return self._store[example.key]["tids"]

    def __contains__(self, example: Example) -> bool:
        return example.key in self._store

    def tid_counts(self, examples: list[Example], system: HmmSystem) -> Array:
        counts = np.zeros(len(system.transitions.pdf), np.int64)
        for example in filter(self.__contains__, examples):
            np.add.at(counts, self(example), 1)
        return counts

    def pronunciation_stats(self, examples: list[Example], system: HmmSystem) -> PronunciationStats:
        return PronunciationStats.of(
            system, ((example.words, self(example)) for example in examples)
        )


def align_from_nothing(
    team: Team,
    train: list[Example],
    dev: list[Example],
    feats: FeatureStore,
    phones: PhoneSet,
    vocabulary: Vocabulary,
    states: int,
    rng: np.random.Generator,
    path: Path,
) -> tuple[HmmSystem, list[Skip]]:
    """Tie states, and store alignments at ``path``. Returns also what would not align."""
    speaker_cmn = _speaker_cmn(train + dev, feats)
    model = flat_start(
        team, train, lambda e: speaker_cmn(e, feats(e)), phones, vocabulary, states, rng
    )
    items = (
        [(example, speaker_cmn(example, rows)) for example, rows in batch]
        for batch in feats.batches(train + dev, "aligning")
    )
    failures = _store(parallel_map(team, _each, model, items), path)
    counts = Alignments(path).tid_counts(train, model.system)
    return model.system.with_counted_transitions(counts), failures


def realign(
    team: Team,
    examples: list[Example],
    feats: FeatureStore,
    aligner: Aligner,
    scorer: Scorer,
    old: Alignments,
    path: Path,
) -> Alignments:
    """Store the network's alignments at ``path``. Where it finds none, the old one stays."""
    by_key = {example.key: example for example in examples}
    found = parallel_map(
        team, _by_network, (aligner, scorer), feats.batches(examples, "realigning")
    )
    mended: Iterator[_Aligned] = (
        [(key, old(by_key[key]) if isinstance(tids, Exception) else tids) for key, tids in batch]
        for batch in found
    )
    _store(mended, path)
    return Alignments(path)


def _speaker_cmn(examples: list[Example], feats: FeatureStore) -> Callable[[Example, Array], Array]:
    speakers: dict[str, Moments] = {}
    for example in examples:
        moments = Moments.of(feats(example))
        speakers.setdefault(example.speaker, Moments(len(moments.mean))).merge(moments)
    return lambda example, rows: rows - speakers[example.speaker].mean.astype(np.float32)


def _store(results: Iterator[_Aligned], path: Path) -> list[Skip]:
    failures = []
    with store_writer(path) as add:
        for key, tids in (entry for batch in results for entry in batch):
            if isinstance(tids, UtteranceError):
                failures.append((key, tids.kind, tids.detail))
            else:
                add(key, {"tids": tids})
    return failures


def _each(align: Callable[[tuple[str, ...], Array], Array], batch: _Batch) -> _Aligned:
    aligned: _Aligned = []
    for example, rows in batch:
        try:
            aligned.append((example.key, align(example.words, rows)))
        except UtteranceError as error:
            aligned.append((example.key, error))
    return aligned


def _by_network(context: tuple[Aligner, Scorer], batch: _Batch) -> _Aligned:
    aligner, scorer = context
    all_scores = scorer.scores_of_each([scorer.transform.cmvn(feats) for _, feats in batch])
    scored = [(example, scores) for (example, _), scores in zip(batch, all_scores, strict=True)]
    return _each(lambda words, scores: aligner.align(words, lambda pdfs: scores[:, pdfs]), scored)
