"""CTC training on whole utterances. It needs no first alignments, and takes distorted copies."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import groupby

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import ctc_loss

from hubbub.asr.data.batches import of_like_length
from hubbub.asr.data.examples import Example, named, sentences
from hubbub.asr.lang.graphs import Language
from hubbub.asr.models.batcher import Batcher
from hubbub.asr.models.network import Network
from hubbub.asr.models.scorer import DeviceScorer, Scorer
from hubbub.asr.settings import TrainSettings
from hubbub.asr.stages.alignments import align_by_network
from hubbub.asr.stages.first_stage import ALIGNMENTS, FirstStageTrainer, Plan, stepper_of
from hubbub.base.arrays import Array, offsets_of
from hubbub.base.skips import Skip
from hubbub.hmm.aligner import Aligner
from hubbub.hmm.topology import BLANK, DELIMITER
from hubbub.scoring.wer import edits
from hubbub.training.compute import Compute
from hubbub.training.job import ReplicaSpec
from hubbub.training.step import Stepper

_CLIP = 1.0
_BLANK_PRIOR = 1.0  # taken off its score, since a language model's costs favour leaving sounds out
_MOST_ALIGNED = 500

_Batch = list[tuple[Array, Array]]
"""Each utterance's features and labels."""


def labels_of(words: Sequence[str], language: Language) -> Array:
    """The pdfs of each word's likeliest pronunciation, with a delimiter after it."""
    phones, labels = language.phones, list[int]()
    for variants in map(language.lexicon.__getitem__, words):
        labels += [*phones.base[list(phones.spell(max(variants, key=variants.__getitem__)))] + 1]
        labels.append(DELIMITER)
    return np.array(labels, np.int64)


def crowded(examples: list[Example], language: Language) -> list[Skip]:
    """Those with too few frames for their labels. A blank must part two that are the same."""
    failures = []
    for example in examples:
        labels = labels_of(example.words, language)
        if len(labels) + np.count_nonzero(np.diff(labels) == 0) > example.frames:
            detail = f"its {len(example.words)} words do not fit its {example.frames} frames"
            failures.append((example.key, "will not align", f"{detail}: check the transcript"))
    return failures


@dataclass
class CtcJob:
    """An item is one minibatch."""

    network: Network
    batcher: Batcher
    settings: TrainSettings
    compute: Compute
    frames: int

    def start(self, spec: ReplicaSpec) -> Stepper:
        ce, rate = self.settings.ce, self.settings.encoder.rate
        return stepper_of(self.network, spec, ce, self.compute, _CLIP, rate)

    def batches(self, data: _Batch) -> Iterable[_Batch]:
        return [data]

    def loss(self, batch: _Batch) -> Tensor:
        feats, labels = zip(*batch, strict=True)
        bounds = offsets_of(np.array([len(own) for own in feats]))
        rows = self.batcher.rows(np.concatenate(feats), bounds, self.batcher.starts(bounds))
        logits = self.network(self.network.compute.tensor(rows.inputs), torch.tensor(rows.lengths))
        return _summed_loss(logits, (rows.frames >= 0).sum(1).tolist(), labels) / self.frames


class CtcTrainer(FirstStageTrainer):
    def _job(self, network: Network) -> CtcJob:
        ctx = self._ctx
        return CtcJob(network, self._batcher, ctx.settings, ctx.compute, self._frames)

    @property
    def _frames(self) -> int:
        """Replicas share out a minibatch, so each makes as many steps as one would."""
        return self._ctx.settings.ce.minibatch // max(len(self._ctx.replicas), 1)

    def _plan(self, rng: np.random.Generator) -> Plan:
        """An utterance is heard in each of its copies in turn."""
        ctx, turns = self._ctx, self._ctx.feats.copies + 1
        examples = ctx.train + ctx.feats.silences
        copy = {e.key: (n + self.state.epochs) % turns for n, e in enumerate(examples)}
        parts = of_like_length(examples, self._frames, rng)

        def data(first: int) -> Iterator[_Batch]:
            for part in parts[first:]:
                yield [(ctx.feats.copy(e, copy[e.key]), self._labels(e)) for e in part]

        return Plan(
            offsets_of(np.array([len(part) for part in parts])),
            (np.arange(len(parts)) + 0.5) / len(parts),
            data,
            lambda item: named(parts[item]),
        )

    def _dev_figures(self) -> dict[str, float]:
        """The accuracy is of the phones and delimiters that greedy decoding gives."""
        items = (
            [(feats, self._labels(example)) for example, feats in batch]
            for batch in self._ctx.feats.batches(_by_length(self._ctx.held_out), "dev")
        )
        loss, frames, errors, labels = self._dev_sums(_sums, items)
        return {"dev_loss": loss / frames, "dev_accuracy": 1 - errors / labels}

    def _finish(self) -> Array:
        """Alignments serve only to count which of a word's pronunciations are said."""
        ctx, lexicon = self._ctx, self._ctx.language.lexicon
        examples = [e for e in _by_length(ctx.train) if any(len(lexicon[w]) > 1 for w in e.words)]
        aligner = Aligner(self._model.system, ctx.language.vocabulary(sentences(examples)))
        scorer, path = self._scorer(), self._folder / ALIGNMENTS
        align_by_network(
            ctx.team,
            examples[:: len(examples) // _MOST_ALIGNED + 1],
            ctx.feats,
            aligner,
            scorer,
            path,
        )
        return _BLANK_PRIOR * (np.arange(self._model.system.pdfs) == BLANK).astype(np.float32)

    def _labels(self, example: Example) -> Array:
        return labels_of(example.words, self._ctx.language)


def _by_length(examples: list[Example]) -> list[Example]:
    return sorted(examples, key=lambda example: example.frames)


def _summed_loss(logits: Tensor, frames: list[int], labels: Sequence[Array]) -> Tensor:
    """A copy that was sped up may be too short for its labels, and then counts for nothing."""
    return ctc_loss(
        logits.log_softmax(2).transpose(0, 1),
        torch.from_numpy(np.concatenate(labels)).to(logits.device, non_blocking=True),
        frames,  # type: ignore[arg-type]
        [len(own) for own in labels],  # type: ignore[arg-type]
        BLANK,
        "sum",
        zero_infinity=True,
    )


def _sums(scorer: Scorer | DeviceScorer, batch: _Batch) -> Array:
    """The loss, the frames, the errors of greedy decoding, and the labels."""
    total = np.zeros(4)
    all_scores = scorer.scores_of_each([feats for feats, _ in batch])
    for scores, (_, labels) in zip(all_scores, batch, strict=True):
        loss = float(_summed_loss(torch.from_numpy(scores)[None], [len(scores)], [labels]))
        found = [str(pdf) for pdf, _ in groupby(scores.argmax(1).tolist()) if pdf != BLANK]
        total += loss, len(scores), sum(edits(list(map(str, labels.tolist())), found)), len(labels)
    return total
