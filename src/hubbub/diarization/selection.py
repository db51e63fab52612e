"""Keeping a stage's best epochs, averaging them, and knowing when to stop."""

import math
from pathlib import Path

from hubbub.base.progress import log
from hubbub.diarization.model import Model, averaged
from hubbub.diarization.settings import Selection

History = list[dict[str, float]]
"""Each epoch's dev statistics, and its ``train_loss``."""


def ranked(history: History, by: str) -> list[int]:
    """Epochs, counted from 1, with the best first. Without dev data the newest are the best."""

    def badness(epoch: int) -> float:
        value = history[epoch - 1].get(by)
        if value is None:
            return -epoch
        return math.inf if math.isnan(value) else -value if by == "acc" else value

    return sorted(range(1, len(history) + 1), key=badness)


class Selector:
    def __init__(self, model: Model, settings: Selection, folder: Path, part: str = "sond") -> None:
        """``part`` names the model's network that is being trained."""
        self._model, self._settings, self._folder, self.part = model, settings, folder, part

    def best(self, history: History) -> list[int]:
        return ranked(history, self._settings.by)[: self._settings.keep]

    def file(self, epoch: int) -> Path:
        return self._folder / f"epoch-{epoch}.safetensors"

    def keep(self, history: History) -> None:
        """Save the latest epoch if it is among the best. Files that two checkpoints need stay."""
        if (epoch := len(history)) in self.best(history):
            self._model.save(self.file(epoch))
        self._remove_all_but(self.best(history) + self.best(history[:-1]) + self.best(history[:-2]))
        if (every := self._settings.average_every) and epoch % every == 0:
            self.average(history).save(self._folder / f"average-{epoch}.safetensors")

    def enough(self, history: History) -> bool:
        patience = self._settings.patience
        if not patience or not history:
            return False
        if stop := len(history) - ranked(history, self._settings.patience_by)[0] >= patience:
            log.info(
                "  no gain in %s for %d epochs: stopping", self._settings.patience_by, patience
            )
        return stop

    def average(self, history: History) -> Model:
        first, *others = map(self.file, self.best(history))
        model = Model.load(first)
        parts = [getattr(each, self.part) for each in (model, *map(Model.load, others))]
        parts[0].load_state_dict(averaged([part.state_dict() for part in parts]))
        return model

    def compare(self, history: History, scores: dict[str, float]) -> None:
        """Say how the average, which has these scores, stands beside the best epoch."""
        by, best = self._settings.by, self.best(history)
        if by in scores:
            log.info(
                "  the average of epochs %s has a dev %s of %.4g, and %s alone %.4g",
                sorted(best), by, scores[by], self.file(best[0]), history[best[0] - 1][by],
            )  # fmt: skip

    def tidy(self, history: History) -> None:
        self._remove_all_but(self.best(history))

    def _remove_all_but(self, epochs: list[int]) -> None:
        for file in set(self._folder.glob("epoch-*.safetensors")) - set(map(self.file, epochs)):
            file.unlink()
