"""Training in rounds that resume, and that are taken back if the model collapses."""

import math
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from hubbub.base.errors import HubbubError
from hubbub.base.progress import log
from hubbub.training.step import NonFiniteStep, Stepper

_RATE_CUT, _MOST_SETBACKS = 4, 6


class Collapse(HubbubError):
    """Training goes wrong however far its rate is lowered. The last good weights are restored."""


class Guard:
    """Checkpoints each good round. After a bad one it goes back, lowers the rate, and says so.

    A round is bad if a step is not finite, or if the held-out loss, which must be positive, ends
    more than ``tolerance`` (relative) above its lowest.
    """

    def __init__(self, stepper: Stepper, checkpoint: Path, tolerance: float = math.inf) -> None:
        self._stepper, self._checkpoint, self._tolerance = stepper, checkpoint, tolerance
        self._state: dict[str, Any] = {"rounds": 0, "setbacks": 0, "lowest": None, "notes": {}}
        if checkpoint.exists():
            self._state = stepper.load(checkpoint)
            log.info("  resuming from the last checkpoint")

    @property
    def notes(self) -> dict[str, Any]:
        """The caller's own state, which is saved with each checkpoint."""
        return self._state["notes"]

    @property
    def setbacks(self) -> int:
        return self._state["setbacks"]

    def rounds(
        self, count: int, train: Callable[[int], float], loss_before: float | None = None
    ) -> Iterator[tuple[int, float]]:
        """Call ``train(round)`` for its held-out loss, and yield both for each good round.

        The checkpoint is written once the caller has dealt with the round.
        """
        state = self._state
        if not self._checkpoint.exists():
            state["lowest"] = loss_before
            self._stepper.save(self._checkpoint, state)
        while (index := state["rounds"]) < count:
            self._stepper.caution = _RATE_CUT**-self.setbacks
            try:
                loss = train(index)
            except NonFiniteStep:
                loss = math.nan
            lowest = loss if state["lowest"] is None else state["lowest"]
            if not math.isfinite(loss):
                self._go_back("a step was not finite")
            elif loss - lowest > self._tolerance * lowest:
                self._go_back(f"the held-out loss rose from {lowest:.4g} to {loss:.4g}")
            else:
                yield index, loss
                state |= {"rounds": index + 1, "lowest": min(lowest, loss)}
            self._stepper.save(self._checkpoint, state)

    def _go_back(self, cause: str) -> None:
        self._stepper.load(self._checkpoint)
        if self.setbacks == _MOST_SETBACKS:
            raise Collapse(f"{cause}, even at 1/{_RATE_CUT**self.setbacks} of the learning rate")
        self._state["setbacks"] += 1
        log.warning(
            "%s: going back to the last checkpoint, at 1/%d of the learning rate",
            cause,
            _RATE_CUT**self.setbacks,
        )
