"""The one epoch loop: it resumes, checkpoints, and takes back an epoch that went wrong."""

import copy
import math
from abc import ABC, abstractmethod
from collections.abc import Generator
from contextlib import closing, nullcontext
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import torch

from hubbub.base.errors import HubbubError
from hubbub.base.progress import log
from hubbub.base.stopping import signals_delayed
from hubbub.formats.store import Record, part, prefixed
from hubbub.training.checkpoints import Checkpoints, Saved
from hubbub.training.flat import FlatParameters
from hubbub.training.job import CheckpointHook, Epoch, TrainState
from hubbub.training.step import NonFiniteStep

_RATE_CUT, _MOST_SETBACKS = 4, 6
_SOONER_AT_THE_END = 10  # a guarded epoch's evaluation may be long, and a signal does not wait


class Collapse(HubbubError):
    """Training goes wrong however far its learning rate is lowered."""


class Trainer(ABC):
    """A task says how its epochs run and what follows each. ``fit`` does the rest.

    With a ``tolerance``, training is *guarded*. An epoch is then bad if a step is not finite, or
    if the held-out loss ends more than that share above its lowest. A bad epoch is taken back,
    and run again with a lower ``lr_scale``.
    """

    saves_each_epoch = True
    """Else there is a checkpoint only every so many seconds, which suits very short epochs."""

    def __init__(
        self,
        module: torch.nn.Module,
        folder: Path | None = None,
        seconds: float = math.inf,
        tolerance: float | None = None,
    ) -> None:
        """Resume from ``folder`` if it has a checkpoint. One is written there every ``seconds``."""
        self.flat, self._tolerance = FlatParameters(module), tolerance
        self.state = TrainState(self.flat.read())
        self.notes: dict[str, Any] = {}
        """The task's own state, which every checkpoint holds and a setback restores."""
        self.arrays: Record = {}
        """The task's own arrays, kept like its ``notes``."""
        self._guard: dict[str, Any] = {"setbacks": 0, "lowest": None}
        self._good: Saved | None = None
        self._unevaluated: Epoch | None = None
        self._whole = self._midway = folder and Checkpoints(folder, seconds)
        if folder and tolerance is not None:  # the last good epoch must outlast what follows it
            self._midway = Checkpoints(folder, seconds, "midway-")
        if self._whole and (found := self._whole.load()):
            self._restore(good := _upgraded(found, module, {}))
            self._good = good
            log.info("  resuming after epoch %d", self.state.epochs)
        found = self._midway.load() if self._midway and self._midway is not self._whole else None
        if found and found[1]["attempt"] == self._attempt():
            self._good = self._good or copy.deepcopy(self._saved(self.state))
            self._restore(_upgraded(found, module, self._saved(self.state)[1]))
            log.info("  resuming where the steps stopped")

    @abstractmethod
    def epochs(self, start: TrainState, hook: CheckpointHook) -> Generator[Epoch, None, None]:
        """Run the epochs that are left after ``start``, at learning rates times ``lr_scale``."""

    def held_out_loss(self, epoch: Epoch) -> float:
        """A positive loss, by which a guarded epoch is judged."""
        raise NotImplementedError

    @abstractmethod
    def after_epoch(self, epoch: Epoch) -> bool | None:
        """Evaluate and record a good epoch, before its checkpoint. True stops training."""

    def before_checkpoint(self, state: TrainState) -> None:  # noqa: B027
        """Bring ``notes`` and ``arrays`` up to date."""

    @property
    def finished(self) -> int:
        """The epochs that have been trained and dealt with."""
        return self.state.epochs - bool(self._unevaluated)

    @property
    def setbacks(self) -> int:
        return self._guard["setbacks"]

    @property
    def lr_scale(self) -> float:
        return _RATE_CUT**-self.setbacks

    def fit(self, loss_before: float | None = None) -> None:
        """Train to the end. ``loss_before`` is the held-out loss that the first epoch must keep."""
        if self._tolerance is None:
            with signals_delayed() if self._whole else nullcontext():
                self._run()
        else:
            self._good = self._good or copy.deepcopy(self._saved(self.state))
            if not self._good[1]["epochs"]:
                self._guard["lowest"] = self._good[1]["guard"]["lowest"] = loss_before
            while cause := self._run():
                self._go_back(cause)
        if self._whole:
            self._whole.clear(keep_newest=True)

    def _run(self) -> str | None:
        """Train until the end, or until an epoch is bad. Returns what was wrong with that."""
        with closing(self._interruptible_epochs()) as epochs:
            try:
                for epoch in epochs:
                    if self._tolerance is not None and (cause := self._fault(epoch)):
                        return cause
                    stop, self.state = self.after_epoch(epoch), epoch.state
                    if self.saves_each_epoch:
                        self._keep_whole()
                    if stop is True:
                        break
            except NonFiniteStep:
                if self._tolerance is None:
                    raise
                return "a step was not finite"
        return None

    def _interruptible_epochs(self) -> Generator[Epoch, None, None]:
        """The task's epochs. During their steps, a signal waits for a checkpoint."""
        if epoch := self._unevaluated:
            self._unevaluated = None
            yield epoch
        if not (midway := self._midway):
            yield from self.epochs(self.state, CheckpointHook())
            return
        hook = CheckpointHook(midway.due, self._keep_midway, self.saves_each_epoch)
        with closing(self.epochs(self.state, hook)) as epochs:
            while True:
                with signals_delayed():
                    if (epoch := next(epochs, None)) is None:
                        return
                    if midway is not self._whole and midway.due(_SOONER_AT_THE_END):
                        ending = {"distance": epoch.distance, "seconds": epoch.seconds}
                        self._keep_midway(replace(epoch.state, work=epoch.work), ending)
                yield epoch

    def _fault(self, epoch: Epoch) -> str | None:
        assert self._tolerance is not None
        loss = self.held_out_loss(epoch) if math.isfinite(epoch.loss) else math.nan
        lowest = loss if self._guard["lowest"] is None else self._guard["lowest"]
        if not math.isfinite(loss):
            return "a step was not finite"
        if loss - lowest > self._tolerance * lowest:
            return f"the held-out loss rose from {lowest:.4g} to {loss:.4g}"
        self._guard["lowest"] = min(lowest, loss)
        return None

    def _go_back(self, cause: str) -> None:
        assert self._good
        self._restore(self._good)
        if self.setbacks == _MOST_SETBACKS:
            raise Collapse(f"{cause}, even at 1/{1 / self.lr_scale:.0f} of the learning rate")
        self._guard["setbacks"] += 1
        told = "%s: going back to the last checkpoint, at 1/%d of the learning rate"
        log.warning(told, cause, _RATE_CUT**self.setbacks)
        self._keep_whole()

    def _keep_whole(self) -> None:
        if self._whole and np.isfinite(self.state.weights).all():
            self.before_checkpoint(self.state)
            self._whole.save(*(saved := self._saved(self.state)))
            if self._midway and self._midway is not self._whole:
                self._good = copy.deepcopy(saved)
                self._midway.clear()

    def _keep_midway(self, state: TrainState, ending: dict[str, Any] | None = None) -> None:
        """With an ``ending``, the epoch's steps are done and its evaluation is still to come."""
        assert self._midway
        if not np.isfinite(state.weights).all():  # the epoch's end deals with that
            return
        self.before_checkpoint(state)
        arrays, notes = self._saved(state)
        self._midway.save(arrays, notes | {"attempt": self._attempt(), "ending": ending})

    def _attempt(self) -> list[int]:
        return [self._good[1]["epochs"] if self._good else 0, self.setbacks]

    def _saved(self, state: TrainState) -> Saved:
        arrays, notes = state.saved()
        notes |= {"own": self.notes, "guard": self._guard}
        return arrays | prefixed("own.", self.arrays), notes

    def _restore(self, saved: Saved) -> None:
        arrays, notes = copy.deepcopy(saved)
        self.state, self._guard = TrainState.of(arrays, notes), notes["guard"]
        self.notes, self.arrays = notes["own"], part(arrays, "own.")
        self.flat.write(self.state.weights)
        if ending := notes.get("ending"):
            state, distance, seconds = self.state, ending["distance"], ending["seconds"]
            self._unevaluated = Epoch(
                state.epochs, state.weights, distance, state.work, seconds, state.optimiser
            )


def _upgraded(saved: Saved, module: torch.nn.Module, before: dict[str, Any]) -> Saved:
    """A checkpoint of version 1 as version 2. ``before`` has the notes of the last whole one."""
    arrays, notes = saved
    if "guard" in notes:
        return saved
    if "weights" in arrays:  # of diarization or of a graph
        own = notes.get("own") or {key: notes[key] for key in ("history", "counters")}
        arrays |= {f"own.{key}": arrays[key] for key in ("average", "best") if key in arrays}
        return arrays, notes | {"own": own, "guard": {"setbacks": 0, "lowest": None}}
    module.load_state_dict({k: torch.tensor(v) for k, v in part(arrays, "module.").items()})
    state = TrainState(FlatParameters(module).read(), part(arrays, "optimiser."))
    if "rounds" in notes:
        guard = {"setbacks": notes["setbacks"], "lowest": notes["lowest"]}
        more = {"epochs": notes["rounds"], "own": notes["notes"], "guard": guard}
    else:
        own, work = before["own"] | {"place": notes["place"]}, notes["place"].get("work")
        more = before | {"own": own} | ({"work": work} if work else {})
    own_arrays = {k.replace("mean", "average"): v for k, v in part(arrays, "place.").items()}
    arrays, notes = state.saved()
    return arrays | prefixed("own.", own_arrays), notes | more
