"""Training in rounds that resume, and that are taken back if the model collapses."""

import copy
import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from hubbub.base.errors import HubbubError
from hubbub.base.progress import log
from hubbub.base.stopping import signals_delayed
from hubbub.runtime.faults import WorkersLost
from hubbub.training.checkpoints import Checkpoints, Saved, part, prefixed
from hubbub.training.step import NonFiniteStep, Stepper

_RATE_CUT, _MOST_SETBACKS = 4, 6
_SOONER_AT_THE_END = 10  # what follows a round's steps may be long, and a signal does not wait


class Collapse(HubbubError):
    """Training goes wrong however far its rate is lowered. The last good weights are restored."""


class Guard:
    """Checkpoints each good round. After a bad one it goes back, lowers the rate, and says so.

    A round is bad if a step is not finite, or if the held-out loss, which must be positive, ends
    more than ``tolerance`` (relative) above its lowest. Within a round there is a checkpoint every
    so many ``seconds``.
    """

    def __init__(
        self, stepper: Stepper, folder: Path, seconds: float, tolerance: float = math.inf
    ) -> None:
        self._stepper, self._tolerance = stepper, tolerance
        self._whole, self._midway = Checkpoints(folder), Checkpoints(folder, seconds, "midway-")
        self._state: dict[str, Any] = {"rounds": 0, "setbacks": 0, "lowest": None, "notes": {}}
        self.place: Saved | None = None
        """What was last given to ``stepping``, if the round at hand is a resumed one."""
        if found := self._whole.load():
            stepper.restore(found[0])
            self._state = found[1]
            log.info("  resuming from the last checkpoint")

    @property
    def notes(self) -> dict[str, Any]:
        """The caller's own state, which is saved with each round."""
        return self._state["notes"]

    @property
    def setbacks(self) -> int:
        return self._state["setbacks"]

    @property
    def done(self) -> int:
        return self._state["rounds"]

    def rounds(
        self, count: int, train: Callable[[int], float], loss_before: float | None = None
    ) -> Iterator[tuple[int, float]]:
        """Call ``train(round)`` for its held-out loss, and yield both for each good round.

        The checkpoint is written once the caller has dealt with the round.
        """
        state, good = self._state, copy.deepcopy(self._stepper.arrays())
        if not self.done:
            state["lowest"] = loss_before
        self._resume_midway()
        while (index := self.done) < count:
            self._stepper.lr_scale = _RATE_CUT**-self.setbacks
            try:
                loss = train(index)
            except NonFiniteStep:
                loss = math.nan
            self.place, lowest = None, loss if state["lowest"] is None else state["lowest"]
            if math.isfinite(loss) and not loss - lowest > self._tolerance * lowest:
                yield index, loss
                state |= {"rounds": index + 1, "lowest": min(lowest, loss)}
                good = copy.deepcopy(self._stepper.arrays())
            else:
                self._stepper.restore(good)
                risen = f"the held-out loss rose from {lowest:.4g} to {loss:.4g}"
                self._slow_down(risen if math.isfinite(loss) else "a step was not finite")
            self._whole.save(good, state)
            self._midway.clear()
        self._whole.clear(keep_newest=True)

    def due(self) -> bool:
        return self._midway.due()

    def keep(self, place: Saved) -> None:
        """Checkpoint the stepper as it is now, at this place in the round."""
        arrays = self._stepper.arrays() | prefixed("place.", place[0])
        self._midway.save(arrays, {"attempt": [self.done, self.setbacks], "place": place[1]})

    @contextmanager
    def stepping(self, place: Callable[[], Saved]) -> Iterator[Callable[[], None]]:
        """Around a round's steps. Call what it yields wherever they could be taken up again."""

        def pause(sooner: float = 1) -> None:
            if self._midway.due(sooner):
                self.keep(place())

        with signals_delayed():
            try:
                yield pause
            except WorkersLost:
                self.keep(place())
                raise
            pause(_SOONER_AT_THE_END)

    def _resume_midway(self) -> None:
        if (found := self._midway.load()) and found[1]["attempt"] == [self.done, self.setbacks]:
            self._stepper.restore(found[0])
            self.place = part(found[0], "place."), found[1]["place"]
            log.info("  resuming where the steps stopped")

    def _slow_down(self, cause: str) -> None:
        if self.setbacks == _MOST_SETBACKS:
            raise Collapse(f"{cause}, even at 1/{_RATE_CUT**self.setbacks} of the learning rate")
        self._state["setbacks"] += 1
        log.warning(
            "%s: going back to the last checkpoint, at 1/%d of the learning rate",
            cause,
            _RATE_CUT**self.setbacks,
        )
