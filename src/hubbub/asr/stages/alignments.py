"""Alignments of a whole corpus: first from a flat start, later from the network."""

from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np

from hubbub.asr.data.examples import Example, FeatureStore
from hubbub.asr.models.scorer import DeviceScorer, Scorer
from hubbub.base.arrays import Array
from hubbub.base.errors import UtteranceError
from hubbub.base.skips import Skip
from hubbub.features.transform import Moments
from hubbub.formats.store import Store, store_writer
from hubbub.hmm.aligner import Aligner
from hubbub.hmm.flat_start import GmmAligner
from hubbub.hmm.pronunciation_stats import PronunciationStats
from hubbub.hmm.system import HmmSystem
from hubbub.runtime.mapping import batches, parallel_map
from hubbub.runtime.team import Team

_TRANSCRIPTS = 32  # in an item

_Batch = list[tuple[Example, Array]]
_Loader = Callable[[Example], Array]
_Aligned = list[tuple[str, Array | UtteranceError]]


class Alignments:
    """A tid for each output frame, by example, on disk."""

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
        aligned = ((example.words, self(example)) for example in examples if example in self)
        return PronunciationStats.of(system, aligned)


def align_from_nothing(
    team: Team,
    gmms: Callable[[_Loader], GmmAligner],
    examples: list[Example],
    feats: FeatureStore,
    path: Path,
) -> tuple[HmmSystem, list[Skip]]:
    """Store at ``path`` the alignments of what ``gmms`` trains. Returns its HMMs, and failures."""
    speaker_cmn = _speaker_cmn(examples, feats)
    model = gmms(lambda example: speaker_cmn(example, feats(example)))
    items = (
        [(example, speaker_cmn(example, rows)) for example, rows in batch]
        for batch in feats.batches(examples, "aligning")
    )
    return model.system, _store(parallel_map(team, _each, model, items), path)


def align_by_network(
    team: Team,
    examples: list[Example],
    feats: FeatureStore,
    aligner: Aligner,
    scorer: Scorer | DeviceScorer,
    path: Path,
    old: Alignments | None = None,
) -> list[Skip]:
    """Store the network's alignments at ``path``. Where it finds none, an ``old`` one stays."""
    by_key = {example.key: example for example in examples}
    items = feats.batches(examples, "aligning")
    if isinstance(scorer, Scorer):
        found = parallel_map(team, _by_network, (aligner, scorer), items)
    else:  # the workers only search, and are sent just the scores that they will ask for
        parts = batches(examples, lambda _: 1, _TRANSCRIPTS)
        wanted = {k: own for part in parallel_map(team, _pdfs, aligner, parts) for k, own in part}
        found = parallel_map(team, _by_scores, aligner, (_scored(scorer, b, wanted) for b in items))
    mended: Iterator[_Aligned] = (
        [
            (key, old(by_key[key]) if old and isinstance(tids, Exception) else tids)
            for key, tids in batch
        ]
        for batch in found
    )
    return _store(mended, path)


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
    all_scores = scorer.scores_of_each([scorer.batcher.cmvn(feats) for _, feats in batch])
    scored = [(example, scores) for (example, _), scores in zip(batch, all_scores, strict=True)]
    return _each(lambda words, scores: aligner.align(words, lambda pdfs: scores[:, pdfs]), scored)


def _pdfs(aligner: Aligner, examples: list[Example]) -> list[tuple[str, Array]]:
    return [(example.key, aligner.pdfs(example.words)) for example in examples]


def _scored(scorer: DeviceScorer, batch: _Batch, pdfs: dict[str, Array]) -> _Batch:
    examples, feats = [e for e, _ in batch], [scorer.batcher.cmvn(own) for _, own in batch]
    scores = scorer.scores_of_each(feats, pdfs=[pdfs[example.key] for example in examples])
    return list(zip(examples, scores, strict=True))


def _by_scores(aligner: Aligner, batch: _Batch) -> _Aligned:
    return _each(lambda words, scores: aligner.align(words, lambda _: scores), batch)
