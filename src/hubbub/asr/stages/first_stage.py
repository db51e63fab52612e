"""What cross-entropy and CTC share: optimisers, and epochs in this process or on replicas."""

import copy
import itertools
import math
import time
from abc import abstractmethod
from collections.abc import Callable, Generator, Iterable, Iterator
from contextlib import nullcontext
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any, Protocol

import numpy as np
import torch

from hubbub.asr.data.examples import total_frames
from hubbub.asr.models.acoustic import AcousticModel
from hubbub.asr.models.network import Network
from hubbub.asr.models.scorer import DeviceScorer, Scorer
from hubbub.asr.settings import CrossEntropy
from hubbub.asr.stages.context import StageContext, Stream
from hubbub.asr.stages.schedule import Schedule
from hubbub.base.arrays import Array
from hubbub.base.progress import log, progress
from hubbub.runtime.mapping import parallel_map
from hubbub.runtime.team import Team
from hubbub.training.compute import Compute
from hubbub.training.devices import gpus
from hubbub.training.fit import Trainer
from hubbub.training.flat import FlatParameters
from hubbub.training.job import CheckpointHook, Epoch, Job, ReplicaSpec, StepStats, TrainState
from hubbub.training.muon import Muon
from hubbub.training.replicas.driver import Replicas
from hubbub.training.replicas.replica import Replica
from hubbub.training.step import Optimiser, Stepper

MODEL, ALIGNMENTS = "acoustic.safetensors", "alignments.store"

_SHARES_OF_THE_WAY, _GAIN_FORGONE = (0.4, 0.6, 0.8), 0.1
_SMALL_LOSS = 0.2  # a gain counts up to the loss that is left, or this: new phones' is vast


class FirstStageJob(Job, Protocol):
    network: Network

    @property
    def frames(self) -> int:
        """The output frames of a full minibatch, by which its summed loss is divided."""


@dataclass(frozen=True)
class Plan:
    """An epoch's work items."""

    bounds: Array
    """The rows before each item, and the total."""
    middles: Array
    """The share of the epoch that is done at each item's middle."""
    data: Callable[[int], Iterator[Any]]
    """Each item's data, from a given item on."""
    name: Callable[[int], str] = str


def stepper_of(
    network: Network,
    spec: ReplicaSpec,
    settings: CrossEntropy,
    compute: Compute,
    clip: float,
    pretrained_rate: float = 0.0,
) -> Stepper:
    """Muon for the hidden matrices, and AdamW for the rest."""
    compute = replace(compute, device=spec.device)
    rate, decay = settings.rate, settings.weight_decay
    network.use(compute, settings.dropout).rng = np.random.default_rng(spec.seed)
    if spec.device != "cpu":
        gpus().manual_seed_all(spec.seed)
    hidden, decayed, others = network.parameter_groups()
    groups: list[dict[str, Any]] = [{"params": decayed}, {"params": others, "weight_decay": 0}]
    if pretrained := network.pretrained_parameters():
        groups.append({"params": pretrained, "lr": pretrained_rate, "weight_decay": 0})
    adam = torch.optim.AdamW(groups, rate, (0.9, 0.98), weight_decay=decay, fused=True)
    blocks = settings.muon_blocks
    muon: list[Optimiser] = [Muon(hidden, rate, decay, compute, blocks)] if hidden else []
    return Stepper(network, adam, *muon, clip=clip)


class FirstStageTrainer(Trainer):
    """Epochs do not overlap, because the same workers evaluate between them."""

    def __init__(
        self, ctx: StageContext, model: AcousticModel, network: Network, folder: Path
    ) -> None:
        self._ctx, self._model, self._network, self._folder = ctx, model, network, folder
        self._batcher = network.batcher(model.transform, model.usual_frames)
        self._first_weights = FlatParameters(network).read()
        super().__init__(network, folder, ctx.settings.faults.checkpoint_seconds, math.inf)

    @property
    def schedule(self) -> Schedule:
        settings = self._ctx.settings.ce
        kept = self.notes.get("schedule")
        return Schedule(**kept) if kept else Schedule(settings.epochs, settings.patience)

    @property
    def _figures(self) -> dict[str, Any]:
        return {name: value for name, value in self.notes.items() if name != "schedule"}

    @abstractmethod
    def _job(self, network: Network) -> FirstStageJob: ...

    @abstractmethod
    def _plan(self, rng: np.random.Generator) -> Plan: ...

    @abstractmethod
    def _dev_figures(self) -> dict[str, float]:
        """``dev_loss`` and ``dev_accuracy``."""

    @abstractmethod
    def _finish(self) -> Array:
        """Leave the last alignments in the folder, and return the log priors."""

    def train(self, adapting: bool = False) -> dict[str, Any]:
        """Leave the model and its own alignments in the folder, and return the summary."""
        ctx, count = self._ctx, len(self._first_weights)
        told = f"{self._network.kind} of {count:,} weights, {ctx.settings.ce.epochs} epochs"
        shared = f", {len(ctx.replicas)} replicas by {ctx.settings.sync.method}"
        log.info("  %s, %s%s", told, ctx.compute, shared if ctx.replicas else "")
        self.fit()
        if adapting:
            self.notes |= self._stay_near_the_start()
        priors = self._finish()
        trained = replace(self._model, network=self._network.trained(), log_priors=priors)
        trained.save(self._folder / MODEL)
        return self._figures | {"epochs": self.schedule.last, "setbacks": self.setbacks}

    def epochs(self, start: TrainState, hook: CheckpointHook) -> Generator[Epoch, None, None]:
        ctx = self._ctx
        # Replicas on GPUs are a team of their own, and the CPUs' workers go on aligning.
        apart = ctx.replicas and ctx.compute.device != "cpu" and start.epochs < self.schedule.last
        with ctx.machines.team(len(ctx.replicas), gpus=True) if apart else nullcontext() as team:
            yield from self._epochs(team or ctx.team, start, hook)

    def _epochs(self, team: Team, start: TrainState, hook: CheckpointHook) -> Iterator[Epoch]:
        ctx, job = self._ctx, self._job(copy.deepcopy(self._network))
        driver: Replica | Replicas | None = None

        def keep(state: TrainState) -> None:
            if state.epochs == number:  # in rows, as other workers cut an epoch into other items
                self.notes["place"] = {"seen": int(plan.bounds[state.items])}
                if not ctx.replicas:
                    self.notes["place"]["rng"] = job.network.rng.bit_generator.state
                hook.keep(state)

        def share(done: float) -> float:
            done = number + float(plan.middles[int((done - number) * len(plan.middles))])
            return self.lr_scale * schedule.share(done)

        def data_of(item: int) -> Any:
            advance(int(plan.bounds[item + 1] - plan.bounds[item]))
            return next(data) if isinstance(driver, Replica) else next(plan.data(item))

        for number in itertools.count(start.epochs):
            if number >= (epochs := (schedule := self.schedule).last):
                break
            started, place = time.perf_counter(), self.notes.get("place", {})
            plan = self._plan(ctx.rng(Stream.CE_ORDER, number))
            seen = place.get("seen", plan.bounds[-1] * place.get("items", 0) // place.get("of", 1))
            first = int(np.searchsorted(plan.bounds, seen, "right")) - 1
            if driver is None:
                work = StepStats(loss=place["loss"] / job.frames) if "loss" in place else start.work
                driver = self._driver(
                    team, job, replace(start, items=first, work=work), len(plan.middles)
                )
            if not ctx.replicas:
                job.network.rng = rng = ctx.rng(Stream.CE_DROPOUT, number)
                rng.bit_generator.state = place.get("rng", rng.bit_generator.state)
            data, items = plan.data(first), [range(len(plan.middles))]
            with progress(f"epoch {number + 1} of {epochs}", plan.bounds[-1] - seen) as advance:
                (epoch,) = driver.epochs(items, share, data_of, replace(hook, keep=keep), plan.name)
            frames = total_frames(ctx.train)
            self.notes = {"loss": epoch.work.loss * job.frames * self._network.subsampling / frames}
            self.notes["schedule"] = asdict(schedule)
            self.notes |= {"replica_distance": epoch.distance} if ctx.replicas else {}
            self.notes["rate"] = frames / (time.perf_counter() - started)
            yield epoch
        if isinstance(driver, Replicas):
            driver.release()

    def held_out_loss(self, epoch: Epoch) -> float:
        self.notes |= self._measured(epoch.weights)
        return self.notes["dev_loss"]

    def after_epoch(self, epoch: Epoch) -> None:
        self._ctx.run.record(epoch=epoch.number, **self._figures)
        told = "loss {loss:.3f}, dev loss {dev_loss:.3f}, dev accuracy {dev_accuracy:.1%}"
        told += ", {rate:,.0f} frames a second"
        if self.notes.get("replica_distance"):
            told += ", replicas {replica_distance:.2%} apart"
        log.info("  epoch %d: %s", epoch.number, told.format(**self.notes))
        found = self.schedule.after(
            epoch.number, self.notes["dev_loss"], self.notes["dev_accuracy"]
        )
        if found.last < self.schedule.last:
            log.info("  dev has not gained for %d epochs, so the next is the last", found.stale)
        self.notes["schedule"] = asdict(found)

    def _measured(self, weights: Array) -> dict[str, float]:
        self.flat.write(weights)
        return self._dev_figures()

    def _scorer(self, log_priors: Array | None = None) -> Scorer | DeviceScorer:
        priors = 0 * self._model.log_priors if log_priors is None else log_priors
        return self._ctx.scorer(self._network, self._batcher, priors)

    def _dev_sums(self, sums: Callable[[Any, Any], Any], items: Iterable[Any]) -> list[float]:
        """The total of ``sums(scorer, item)``, from the workers or else from a GPU."""
        team = self._ctx.team if isinstance(scorer := self._scorer(), Scorer) else None
        return np.sum(list(parallel_map(team, sums, scorer, items)), 0).tolist()

    def _stay_near_the_start(self) -> dict[str, float]:
        """Against forgetting: go only as far from the first weights as dev's gain needs."""
        first, last, end = self._first_weights, self.state.weights, self.notes["dev_loss"]
        gain = self._measured(first)["dev_loss"] - end
        for share in (*_SHARES_OF_THE_WAY, 1.0):
            found = self._measured(first + np.float32(share) * (last - first))
            if found["dev_loss"] <= end + _GAIN_FORGONE * min(max(gain, 0), max(end, _SMALL_LOSS)):
                break
        log.info("  keeping %.0f%% of the change in the weights", 100 * share)
        return found | {"share_of_change": share}

    def _driver(
        self, team: Team, job: FirstStageJob, start: TrainState, items: int
    ) -> Replica | Replicas:
        ctx = self._ctx
        if not ctx.replicas:
            return Replica(job, ReplicaSpec(0, ctx.compute.device, 0)).take_up(start)
        seed = int(ctx.rng(Stream.REPLICAS, start.epochs).integers(2**31))
        start = replace(start, items=min(start.items, items - 1))  # the last brings the weights
        return Replicas(team, job, start, ctx.settings.sync, ctx.replicas, seed)
