"""The recipe's sequence training, on lattices that it makes. The best model on dev is kept."""

import math
import time
from collections.abc import Callable, Iterable
from dataclasses import replace
from functools import partial
from operator import attrgetter
from pathlib import Path
from typing import Any

import numpy as np
import torch

from hubbub.asr.data.batches import of_like_length
from hubbub.asr.data.distortion import Distorter
from hubbub.asr.data.examples import Example, named, sentences, total_frames
from hubbub.asr.decoding.recognizer import Decoder
from hubbub.asr.decoding.stored import DecodeOptions
from hubbub.asr.models.acoustic import AcousticModel
from hubbub.asr.models.kinds import trainable
from hubbub.asr.models.scorer import DeviceScorer, Scorer
from hubbub.asr.sequence.criterion import Criterion
from hubbub.asr.sequence.lattices import Aligned, LatticeBatch, LatticeMaker
from hubbub.asr.sequence.trainer import Buffer, Round, SequenceTrainer
from hubbub.asr.sequence.worker import LatticeWorker
from hubbub.asr.stages.alignments import Alignments
from hubbub.asr.stages.context import StageContext, Stream
from hubbub.asr.stages.tuning import assessed, tuned
from hubbub.base.arrays import Array
from hubbub.base.progress import log, progress
from hubbub.base.stopping import stop_if_requested
from hubbub.formats.automata import Fst
from hubbub.formats.store import Record, Store, store_writer
from hubbub.hmm.aligner import Aligner
from hubbub.runtime.mapping import batches, parallel_map
from hubbub.runtime.wire import Cached
from hubbub.search.graph import SearchGraph
from hubbub.training.fit import Collapse
from hubbub.training.job import Epoch
from hubbub.training.step import Stepper

DEV_LATTICES = "dev-lattices.store"

# A collapse costs a round. The feed runs dry between rounds, so a large corpus has long ones.
_ROUND_HOURS, _MOST_ROUNDS = 10, 10
_DEV_BUFFER = 4096  # frames
_WORKERS_WEIGHTS = 5_000_000


class RecipeSequenceTrainer(SequenceTrainer):
    def __init__(
        self,
        ctx: StageContext,
        start: Decoder,
        references: Alignments,
        denominator: Fst,
        folder: Path,
    ) -> None:
        self._ctx, self._start, self._references, self._folder = ctx, start, references, folder
        settings, lattices, model = ctx.settings.sequence, ctx.settings.lattices, start.model
        hmm, silence = model.system.transitions, model.system.silence_phones
        aligner = None
        if model.system.topology.blank:
            vocabulary = ctx.language.vocabulary(sentences(ctx.train + ctx.held_out))
            aligner = Aligner(model.system, vocabulary)
        graph = SearchGraph.build(denominator, hmm.pdf)
        self._criterion = Criterion.of(
            settings, lattices.acoustic_scale, hmm.pdf, hmm.phone, silence
        )
        network = trainable(model.network).use(ctx.compute, settings.dropout)
        looped = hmm.loop_tid if model.system.topology.self_loop_pdfs else None
        distort = Distorter(lattices.augmentation, network.subsampling, looped, ctx.surroundings)
        self._maker = LatticeMaker(graph, distort, lattices, aligner, network.bears_masks)
        trained = [parameter for parameter in network.parameters() if parameter.requires_grad]
        stepper = Stepper(network, torch.optim.Adam(trained, settings.rate, fused=True))
        batcher = network.batcher(model.transform, model.usual_frames)
        scorer = Scorer.of(network, batcher, model.log_priors, ctx.worker_compute)
        seconds = ctx.settings.faults.checkpoint_seconds
        super().__init__(ctx.team, network, stepper, scorer, settings, folder, seconds)
        self._on_device = None
        large = ctx.compute.device != "cpu" and sum(map(torch.numel, trained)) > _WORKERS_WEIGHTS
        if settings.scoring == "device" or (
            settings.scoring == "auto" and large and settings.lattices == "fresh"
        ):
            self._on_device = DeviceScorer(network, batcher, model.log_priors)
        hours = total_frames(ctx.train) / model.front_end.frames_an_hour
        self._rounds_a_pass = min(math.ceil(hours / _ROUND_HOURS), _MOST_ROUNDS)
        self.rounds, self.loss_divisor = settings.passes * self._rounds_a_pass, settings.minibatch
        if ctx.team.size == 1 and not ctx.team.remote:
            self.staleness = 0  # in step with a lone worker, a run repeats exactly and loses little

    def train(self, start_result: dict[str, Any]) -> tuple[Decoder, dict[str, Any]]:
        """Return whichever model decodes dev best, the first included, and the summary."""
        before = self.accuracy(self.scorer)
        train = self._ctx.train
        self._start_result = start_result
        log.info("  expected frame accuracy on dev: %.2f%%", 100 * before)
        if advice := self.settings.advice_for(self.team.size, total_frames(train) / len(train)):
            log.warning("%s", advice)
        try:
            self.fit(1 + self.noise - before)
        except Collapse as collapse:
            log.warning("sequence training stops early: %s", collapse)
        history, results = self.notes.get("passes", []), self._results()
        numbers = range(len(history), 0, -1)
        if best := min(numbers, key=lambda number: self._badness(results[number]), default=0):
            model = AcousticModel.load(self._folder / f"pass-{best}.safetensors")
            decoder = self._start.changed(DecodeOptions.of(results[best]), model)
            chosen, result = assessed(self._ctx, decoder)
            log.info("  pass %d with the whole search: dev WER %.2f%%", best, result["wer"])
        if not best or self._badness(result) > self._badness(start_result):
            log.warning("no pass did as well on dev as the first stage's model, so that is kept")
            best, chosen, result = 0, self._start, start_result
        return chosen, {
            "best": result,
            "best_pass": best,
            "dev_accuracy_before": before,
            "dev_accuracy": history[best - 1]["dev_accuracy"] if best else before,
            "setbacks": self.setbacks,
            "passes": history,
        }

    def round(self, index: int, done: set[Any]) -> Round:
        ctx, when, place = self._ctx, self.settings.lattices, self.notes.get("place", {})
        number, part = divmod(index, self._rounds_a_pass)
        if "layout" in place:  # as checkpoints of version 1 have it
            self.notes["layout"] = place["layout"]
        elif not (part or place):  # a pass keeps its buffers, whatever workers it is resumed with
            self.notes["layout"] = self.settings.buffer_for(self.team.size), self.team.remote
        size, lasting = self.notes["layout"]
        # On a cluster the buffers are the same in every pass, so that workers can keep them.
        lasting = lasting and not ctx.feats.copies
        generation = 0 if when == "once" or (when == "fresh" and lasting) else number
        rng, figures = ctx.rng(Stream.BUFFERS, generation), {}
        if self.scorer.batcher.context is None:
            parts = of_like_length(ctx.train, size, rng)
        else:
            parts = _buffers([ctx.train[n] for n in rng.permutation(len(ctx.train))], size)
        copy = ctx.feats.copies and 1 + generation % ctx.feats.copies
        if when != "fresh":
            path = self._folder / f"lattices-{generation}-{size}.store"
            started = time.perf_counter()
            if not path.exists():
                for old in self._folder.glob("lattices-*.store"):
                    old.unlink()
                self._store_lattices(parts, self.scorer.following(self.network), path, rng, copy)
            store, figures = Store(path), {"lattice_seconds": time.perf_counter() - started}

        def load(n: int) -> Aligned | LatticeBatch:
            fresh = when == "fresh"
            return (
                self._aligned(parts[n], copy) if fresh else LatticeBatch.from_arrays(store[str(n)])
            )

        order, noise = ctx.rng(Stream.ROUNDS, number), ctx.rng(Stream.SEQUENCE_NOISE, index)
        buffers = [
            Buffer(
                (n,), int(noise.integers(2**32)), total_frames(parts[n]), named(parts[n]),
                Cached((self._folder.name, generation, size), n, partial(load, n)),
            )
            for n in order.permutation(len(parts))[part :: self._rounds_a_pass].tolist()
        ]  # fmt: skip
        make = self._maker.searched if self._on_device else self._maker
        return Round(
            LatticeWorker(self._criterion, make if when == "fresh" else None),
            [buffer for buffer in buffers if buffer.ids[0] not in done],
            sum(buffer.frames for buffer in buffers),
            noise,
            ctx.rng(Stream.MIXING, index),
            f"pass {number + 1} of {self.settings.passes}",
            figures,
        )

    def snapshot(self) -> Callable[[], list[Array]]:
        return (self._on_device or self.scorer).snapshot(self.network)

    def load(self, buffer: Buffer) -> tuple[int, Any]:
        if not self._on_device:
            return super().load(buffer)
        return buffer.seed, self._maker.scored(self._on_device, buffer.seed, buffer.data.load())

    def held_out(self) -> tuple[LatticeWorker, Iterable[Any]]:
        if not (path := self._folder / DEV_LATTICES).exists():
            self._store_lattices(_buffers(self._ctx.held_out, _DEV_BUFFER), self.scorer, path)
        return LatticeWorker(self._criterion), map(LatticeBatch.from_arrays, Store(path).values())

    def after_epoch(self, epoch: Epoch) -> None:
        run, latest = self._ctx.run, self.notes["latest"]
        run.record(round=epoch.number, **latest)
        number, part = divmod(epoch.number, self._rounds_a_pass)
        if part:
            return
        model = replace(self._start.model, network=self.average.trained())
        model.save(self._folder / f"pass-{number}.safetensors")
        options = DecodeOptions.of(self._results()[-1])
        result = self.dev_errors(self._start.changed(options, model))
        self.notes.setdefault("passes", []).append(latest | {"dev": result})
        run.record(**{"pass": number, "dev_wer": result["wer"]})
        log.info(
            f"  pass {number}: expected accuracy {latest['train_accuracy']:.2%}, on dev "
            f"{latest['dev_accuracy']:.2%}; dev WER {result['wer']:.2f}%; "
            f"{latest['rate']:,.0f} frames a second; waiting: trainer "
            f"{latest['trainer_waiting']:.0%}, workers {latest['workers_waiting']:.0%}"
        )

    def dev_errors(self, decoder: Decoder) -> dict[str, Any]:
        return tuned(self._ctx, decoder)

    def _badness(self, result: dict[str, Any]) -> float:
        """A CTC model's spelt words are often nearly right, so its letters count too."""
        spelling = self._start.graph.letters and self._maker.aligner
        return result["wer"] + result["cer"] if spelling else result["errors"]

    def _results(self) -> list[dict[str, Any]]:
        return [self._start_result, *(entry["dev"] for entry in self.notes.get("passes", []))]

    def _aligned(self, examples: list[Example], copy: int) -> Aligned:
        reference = attrgetter("words") if self._maker.aligner else self._references
        return [(self._ctx.feats.copy(example, copy), reference(example)) for example in examples]

    def _store_lattices(
        self,
        parts: list[list[Example]],
        scorer: Scorer,
        path: Path,
        rng: np.random.Generator | None = None,
        copy: int = 0,
    ) -> None:
        """Store each buffer's lattices under its number, of distorted audio if there is an rng."""
        items = ((int(rng.integers(2**32)) if rng else None, self._aligned(p, copy)) for p in parts)
        records = parallel_map(self.team, _record, (self._maker, scorer), items)
        with store_writer(path) as add, progress("lattices", len(parts)) as advance:
            for number, record in enumerate(records):
                add(str(number), record)
                advance(1)
                stop_if_requested()  # nothing has been learnt since the last checkpoint


def _record(context: tuple[LatticeMaker, Scorer], item: tuple[int | None, Aligned]) -> Record:
    maker, scorer = context
    return maker(scorer, *item).to_arrays()


def _buffers(examples: list[Example], frames: int) -> list[list[Example]]:
    return list(batches(examples, lambda example: example.frames, frames))
