"""The sequence trainer: rounds of the feed, whatever the network and wherever its lattices are."""

import copy
from abc import abstractmethod
from collections.abc import Callable, Generator, Hashable, Iterable
from contextlib import closing
from dataclasses import dataclass, field, replace
from functools import partial
from operator import attrgetter
from pathlib import Path
from typing import Any

import numpy as np
import torch

from hubbub.asr.models.network import Network
from hubbub.asr.models.scorer import Scorer
from hubbub.asr.sequence.minibatch import FrameBatch, remixed
from hubbub.asr.sequence.worker import LatticeWorker, SequenceStats
from hubbub.asr.settings import Sequence
from hubbub.base.arrays import Array
from hubbub.base.progress import progress
from hubbub.runtime.faults import WorkersLost
from hubbub.runtime.mapping import parallel_map
from hubbub.runtime.team import Team
from hubbub.runtime.wire import Cached
from hubbub.training.devices import gpus
from hubbub.training.feed import Feed
from hubbub.training.fit import Trainer
from hubbub.training.flat import FlatParameters
from hubbub.training.job import CheckpointHook, Epoch, StepStats, TrainState
from hubbub.training.step import NonFiniteStep, Stepper


@dataclass(frozen=True)
class Buffer:
    """A work item: some utterances, which one worker takes together."""

    ids: tuple[Any, ...]
    """What a checkpoint lists once the buffer has been learnt from."""
    seed: int
    frames: int
    """Input frames, in which staleness is counted."""
    name: str
    data: Cached


@dataclass(frozen=True)
class Round:
    worker: LatticeWorker
    buffers: list[Buffer]
    """Those that are still to be learnt from, in order."""
    frames: int
    """The input frames of the whole round."""
    dropout_rng: np.random.Generator
    mixing_rng: np.random.Generator
    label: str = ""
    """Of the progress bar."""
    figures: dict[str, float] = field(default_factory=dict)


class SequenceTrainer(Trainer):
    """A subclass supplies the lattices. Its epochs are *rounds*: passes, or parts of one.

    After a round, ``average`` is the mean of the weights through it, since single steps are noisy,
    and ``notes["latest"]`` has its figures.
    """

    noise = 1e-3
    """Expected errors a frame, added to the held-out loss lest a near-perfect one cry collapse."""
    loss_divisor, decays, averages = 1, True, True

    def __init__(
        self,
        team: Team,
        network: Network,
        stepper: Stepper,
        scorer: Scorer,
        settings: Sequence,
        folder: Path | None = None,
        seconds: float = 0.0,
    ) -> None:
        """With a ``folder``, training resumes and is guarded. ``scorer`` has the first weights."""
        self.team, self.network, self.stepper = team, network, stepper
        self.scorer, self.settings, self.rounds = scorer, settings, settings.passes
        self.average, self.staleness = copy.deepcopy(network), settings.staleness
        self._holders: dict[Hashable, int] = {}
        self._schedule, self._work = 1.0, StepStats()
        super().__init__(network, folder, seconds, settings.tolerance if folder else None)

    @abstractmethod
    def round(self, index: int, done: set[Any]) -> Round:
        """The work of a round, less the buffers whose ``ids`` are ``done``."""

    @abstractmethod
    def held_out(self) -> tuple[LatticeWorker, Iterable[Any]]:
        """A worker, and the data of the held-out buffers."""

    def accuracy(self, scorer: Scorer) -> float:
        """The expected share of correct frames in the held-out lattices."""
        worker, data = self.held_out()
        return sum(parallel_map(self.team, worker.measure, scorer, data), SequenceStats()).accuracy

    def held_out_loss(self, epoch: Epoch) -> float:
        FlatParameters(self.average).write(self.arrays.pop("average"))
        self.notes["latest"]["dev_accuracy"] = found = self.accuracy(
            self.scorer.following(self.average)
        )
        return 1 + self.noise - found

    def epochs(self, start: TrainState, hook: CheckpointHook) -> Generator[Epoch, None, None]:
        self.stepper.restore_optimisers(start.optimiser)
        self.network.train()
        for index in range(start.epochs, self.rounds):
            self._work = StepStats()
            self._train_round(index, hook)
            state = self._state(index + 1)
            yield Epoch(index + 1, state.weights, None, self._work.settled(), 0, state.optimiser)

    def snapshot(self) -> Callable[[], list[Array]]:
        return self.scorer.snapshot(self.network)

    def load(self, buffer: Buffer) -> tuple[int, Any]:
        """A worker's task. The exchange thread makes it, after it has collected a snapshot."""
        return buffer.seed, buffer.data

    def learn(self, minibatch: FrameBatch) -> None:
        self.stepper.begin()
        loss = minibatch.loss(self.network, self.settings) / self.loss_divisor
        if (refused := self.stepper.step(loss, self._schedule * self.lr_scale)) is True:
            raise NonFiniteStep
        self._work += StepStats(1, refused=refused + 0)

    def _train_round(self, index: int, hook: CheckpointHook) -> None:
        place, average = self.notes.get("place", {}), FlatParameters(self.average)
        work = self.round(index, set(done := place.get("done", [])))
        total, rng = SequenceStats(*place.get("tally", ())), work.dropout_rng
        self.network.rng, rng.bit_generator.state = rng, place.get("rng", rng.bit_generator.state)
        if place:
            average.write(self.arrays["average"])
        if "rng" in self.arrays:
            torch.set_rng_state(torch.from_numpy(self.arrays["rng"]))
        if (device := self.network.compute.device) != "cpu" and "gpu_rng" in self.arrays:
            gpus().set_rng_state(torch.from_numpy(self.arrays["gpu_rng"]), device)
        feed, seen = self._feed(work), work.frames - sum(buffer.frames for buffer in work.buffers)

        def pause(forced: bool = False) -> None:
            if forced or hook.due():
                ids = [*done, *(each for buffer in feed.applied for each in buffer.ids)]
                self.notes["place"] = {"done": ids, "tally": total.values()}
                self.notes["place"]["rng"] = rng.bit_generator.state
                self.arrays = {"average": average.read(), "rng": torch.get_rng_state().numpy()}
                if device != "cpu":
                    self.arrays["gpu_rng"] = gpus().get_rng_state(device).numpy()
                hook.keep(self._state(index))

        self._schedule = 1 - self.decays * (index + seen / work.frames) / self.rounds
        with (
            progress(work.label, work.frames - seen) as advance,
            closing(feed.run(work.buffers, pause)) as reports,
        ):
            try:
                for number, stats in enumerate(reports):
                    total, seen = total + stats, seen + (frames := feed.applied[number].frames)
                    if self.averages:
                        average.move_toward(self.flat, stats.frames / total.frames)
                    self._schedule = 1 - self.decays * (index + seen / work.frames) / self.rounds
                    advance(frames)
            except WorkersLost:
                pause(forced=True)
                raise
        self.arrays = {"average": (average if self.averages else self.flat).read()}
        self.notes.pop("place", None)
        self.notes["latest"] = work.figures | feed.statistics.summary(len(self.team.ranks))
        self.notes["latest"] |= {
            "frames": total.frames,
            "train_accuracy": total.accuracy,
            "kept": total.kept / max(total.frames, 1),
            "lattice_depth": total.arc_frames / max(total.frames, 1),
        }

    def _feed(self, work: Round) -> Feed[Buffer]:
        size = self.scorer.batcher.rows_in(self.settings.minibatch)
        mix = partial(remixed, size=size, rng=work.mixing_rng)
        return Feed(
            self.team,
            partial(produce, work.worker, replace(self.scorer, weights=[])),
            self,
            size_of=attrgetter("frames"),
            load=self.load,
            staleness=self.staleness,
            mix=mix if self.settings.randomization == "trainer" else None,
            name_of=attrgetter("name"),
            data_of=attrgetter("ids") if self.team.remote else None,
            holders=self._holders,
        )

    def _state(self, epochs: int) -> TrainState:
        return TrainState(self.flat.read(), self.stepper.optimiser_arrays(), epochs)


def produce(
    worker: LatticeWorker, scorer: Scorer, weights: list[Array], work: tuple[int, Any]
) -> tuple[list[FrameBatch], SequenceStats]:
    """What a worker does with the newest weights and an item."""
    return worker(replace(scorer, weights=weights), work)
