"""Sequence training, pass by pass, under a guard. The result is the best model on dev."""

import math
import time
from collections.abc import Callable, Hashable
from contextlib import closing
from dataclasses import astuple, replace
from functools import partial
from operator import itemgetter
from pathlib import Path
from typing import Any

from hubbub.asr.data.examples import HOUR, Example, named, total_frames
from hubbub.asr.decoding.recognizer import DecodeOptions, Decoder
from hubbub.asr.models.acoustic import AcousticModel
from hubbub.asr.models.mlp import Scorer
from hubbub.asr.sequence.criterion import Criterion
from hubbub.asr.sequence.lattices import Aligned, LatticeBatch, LatticeMaker, store_lattices
from hubbub.asr.sequence.learner import SequenceLearner
from hubbub.asr.sequence.minibatch import remixed
from hubbub.asr.sequence.worker import FreshLatticeWorker, LatticeWorker, SequenceStats
from hubbub.asr.stages.alignments import Alignments
from hubbub.asr.stages.context import StageContext
from hubbub.asr.stages.tuning import tune
from hubbub.base.progress import log, progress
from hubbub.formats.automata import Fst
from hubbub.formats.store import Store
from hubbub.runtime.mapping import batches, parallel_map
from hubbub.runtime.wire import Cached
from hubbub.search.graph import SearchGraph
from hubbub.training.checkpoints import Saved
from hubbub.training.feed import Feed, Producer
from hubbub.training.flat import FlatParameters
from hubbub.training.guard import Collapse, Guard

DEV_LATTICES = "dev-lattices.store"

# A collapse costs a round. The feed runs dry between rounds, so a large corpus has long ones.
_ROUND_FRAMES, _MOST_ROUNDS = 10 * HOUR, 10
_DEV_BUFFER = 4096  # frames
_NOISE = 1e-3  # expected errors a frame: keeps a near-perfect dev set from crying collapse


class SequenceTraining:
    def __init__(
        self,
        ctx: StageContext,
        start: Decoder,
        references: Alignments,
        denominator: Fst,
        folder: Path,
    ) -> None:
        self._ctx, self._start, self._references, self._folder = ctx, start, references, folder
        self._settings = settings = ctx.settings.sequence
        system = start.model.system
        pdf = system.transitions.pdf
        self._maker = LatticeMaker(SearchGraph.build(denominator, pdf), ctx.settings.lattices)
        scale, phone = ctx.settings.lattices.acoustic_scale, system.transitions.phone
        criterion = Criterion.of(settings, scale, pdf, phone, system.silence_phones)
        self._worker = LatticeWorker(criterion)
        self._learner = SequenceLearner(
            start.model,
            settings,
            ctx.sizes.sequence_rate,
            ctx.compute,
            ctx.worker_compute,
            ctx.rng(3),
        )
        seconds = ctx.settings.faults.checkpoint_seconds
        self._guard = Guard(self._learner.stepper, folder, seconds, settings.tolerance)
        self._holders: dict[Hashable, int] = {}
        self._rounds_a_pass = min(math.ceil(total_frames(ctx.train) / _ROUND_FRAMES), _MOST_ROUNDS)
        self._passes = ctx.sizes.passes
        self._latest: dict[str, float] = {}

    def run(self, start_result: dict[str, Any], out: Path) -> dict[str, Any]:
        """Save at ``out`` whichever model decodes dev best. The first is one of them."""
        guard, before = self._guard, self._dev_accuracy()
        log.info("  expected frame accuracy on dev: %.2f%%", 100 * before)
        train, workers = self._ctx.train, self._ctx.team.size
        if advice := self._settings.advice_for(workers, total_frames(train) / len(train)):
            log.warning("%s", advice)
        history: list[dict[str, Any]] = guard.notes.setdefault("passes", [])
        results = [start_result, *(entry["dev"] for entry in history)]
        rounds = self._passes * self._rounds_a_pass
        try:
            for index, _ in guard.rounds(rounds, self._train_round, 1 + _NOISE - before):
                self._ctx.run.record(round=index + 1, **self._latest)
                if (index + 1) % self._rounds_a_pass == 0:
                    results.append(self._judge(len(results), DecodeOptions.of(results[-1])))
                    history.append(self._latest | {"dev": results[-1]})
        except Collapse as collapse:
            log.warning("sequence training stops early: %s", collapse)

        best = min(reversed(range(len(results))), key=lambda number: results[number]["errors"])
        if best:
            model = AcousticModel.load(self._folder / f"pass-{best}.safetensors")
            Decoder(model, self._start.graph, DecodeOptions.of(results[best])).save(out)
        else:
            log.warning("no pass did as well on dev as the cross-entropy model, so that is kept")
            self._start.save(out)
        return {
            "best": results[best],
            "best_pass": best,
            "dev_accuracy_before": before,
            "dev_accuracy": history[best - 1]["dev_accuracy"] if best else before,
            "setbacks": guard.setbacks,
            "passes": history,
        }

    def _train_round(self, index: int) -> float:
        ctx, settings, learner, guard = self._ctx, self._settings, self._learner, self._guard
        number, part = divmod(index, self._rounds_a_pass)
        if guard.place:
            guard.notes["layout"] = guard.place[1]["layout"]
        elif not part:  # a pass keeps its buffers, whatever workers it is resumed with
            guard.notes["layout"] = settings.buffer_for(ctx.team.size), ctx.team.remote
        produce, buffers, load = self._work(number, *guard.notes["layout"])
        chosen = ctx.rng(4, number).permutation(len(buffers))[part :: self._rounds_a_pass].tolist()
        learner.module.rng = rng = ctx.rng(5, index)
        items = [(int(rng.integers(2**32)), each) for each in chosen]
        total, done, average = SequenceStats(), [], FlatParameters(learner.average)
        if guard.place:
            arrays, place = guard.place
            total, done, rng.bit_generator.state = (
                SequenceStats(*place["tally"]),
                place["done"],
                place["rng"],
            )
            average.write(arrays["average"])
        feed: Feed[tuple[int, int]] = Feed(
            ctx.team,
            produce,
            learner,
            size_of=lambda item: total_frames(buffers[item[1]]),
            load=lambda item: (item[0], load(item[1])),
            # In step with a lone worker the run can be repeated exactly, and loses little.
            staleness=settings.staleness if ctx.team.size > 1 or ctx.team.remote else 0,
            mix=partial(remixed, size=settings.minibatch, rng=ctx.rng(7, index))
            if settings.randomization == "trainer"
            else None,
            name_of=lambda item: named(buffers[item[1]]),
            data_of=itemgetter(1) if ctx.team.remote else None,
            holders=self._holders,
        )

        def now() -> Saved:
            place = {"layout": guard.notes["layout"], "rng": rng.bit_generator.state}
            place |= {"tally": astuple(total), "done": done + [each for _, each in feed.applied]}
            return {"average": average.read()}, place

        frames, skipped = sum(total_frames(buffers[each]) for each in chosen), set(done)
        rounds = self._passes * self._rounds_a_pass
        learner.schedule = 1 - (index + total.frames / frames) / rounds
        with (
            progress(f"pass {number + 1} of {self._passes}", frames - total.frames) as advance,
            guard.stepping(now) as pause,
            closing(feed.run((i for i in items if i[1] not in skipped), pause)) as reports,
        ):
            for stats in reports:
                total += stats
                learner.average_in(stats.frames / total.frames)
                learner.schedule = 1 - (index + total.frames / frames) / rounds
                advance(stats.frames)
        self._latest |= feed.statistics.summary(len(ctx.team.ranks)) | {
            "frames": total.frames,
            "train_accuracy": total.accuracy,
            "kept": total.kept / max(total.frames, 1),
            "lattice_depth": total.arc_frames / max(total.frames, 1),
            "dev_accuracy": self._dev_accuracy(),
        }
        return 1 + _NOISE - self._latest["dev_accuracy"]

    def _work(
        self, number: int, size: int, lasting: bool
    ) -> tuple[Producer, list[list[Example]], Callable[[int], Cached]]:
        """What workers do in this pass, its buffers, and what is sent for a buffer's number.

        Buffers that are ``lasting`` are the same in every pass, so that workers can keep them.
        """
        ctx, references, when = self._ctx, self._references, self._settings.lattices
        generation = 0 if when == "once" or (when == "fresh" and lasting) else number
        rng, collection = ctx.rng(6, generation), (self._folder.name, generation, size)
        buffers = _buffers([ctx.train[n] for n in rng.permutation(len(ctx.train))], size)
        if when == "fresh":

            def aligned(n: int) -> Aligned:
                return [(ctx.feats(example), references(example)) for example in buffers[n]]

            worker = FreshLatticeWorker(self._maker, self._worker)
            return worker, buffers, lambda n: Cached(collection, n, partial(aligned, n))
        path, started = self._folder / f"lattices-{generation}-{size}.store", time.perf_counter()
        if not path.exists():
            for old in self._folder.glob("lattices-*.store"):
                old.unlink()
            scorer = self._learner.snapshot()()
            store_lattices(ctx, buffers, references, self._maker, scorer, rng, path)
        self._latest["lattice_seconds"] = time.perf_counter() - started
        store = Store(path)

        def stored(n: int) -> Cached:
            return Cached(collection, n, lambda: LatticeBatch.from_arrays(store[str(n)]))

        return self._worker, buffers, stored

    def _dev_accuracy(self) -> float:
        ctx = self._ctx
        scorer = Scorer.of(self._learner.average, self._start.model, ctx.worker_compute)
        if not (path := self._folder / DEV_LATTICES).exists():
            buffers = _buffers(ctx.held_out, _DEV_BUFFER)
            store_lattices(ctx, buffers, self._references, self._maker, scorer, None, path)
        cases = map(LatticeBatch.from_arrays, Store(path).values())
        return sum(
            parallel_map(ctx.team, self._worker.measure, scorer, cases), SequenceStats()
        ).accuracy

    def _dev_errors(self, decoder: Decoder) -> dict[str, Any]:
        return tune(self._ctx.team, decoder, self._ctx.dev, self._ctx.feats)[1]

    def _judge(self, number: int, options: DecodeOptions) -> dict[str, Any]:
        ctx, latest = self._ctx, self._latest
        model = replace(self._start.model, layers=self._learner.average.layers())
        model.save(self._folder / f"pass-{number}.safetensors")
        result = self._dev_errors(Decoder(model, self._start.graph, options))
        ctx.run.record(**{"pass": number, "dev_wer": result["wer"]})
        log.info(
            f"  pass {number}: expected accuracy {latest['train_accuracy']:.2%}, on dev "
            f"{latest['dev_accuracy']:.2%}; dev WER {result['wer']:.2f}%; "
            f"{latest['rate']:,.0f} frames a second; waiting: trainer "
            f"{latest['trainer_waiting']:.0%}, workers {latest['workers_waiting']:.0%}"
        )
        return result


def _buffers(examples: list[Example], frames: int) -> list[list[Example]]:
    return list(batches(examples, lambda example: example.frames, frames))
