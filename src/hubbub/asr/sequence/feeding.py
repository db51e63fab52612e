"""Sequence training of a user's own module, on the feed."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import torch

from hubbub.asr import settings as asr_settings
from hubbub.asr.sequence.criterion import checked
from hubbub.asr.sequence.given import GivenLatticeTrainer, ModuleNetwork, Utterance
from hubbub.asr.sequence.loss import SequenceLoss
from hubbub.asr.sequence.trainer import Round
from hubbub.base.config import load_settings
from hubbub.base.errors import HubbubError, UtteranceError
from hubbub.runtime.local import LocalTeam, default_workers
from hubbub.training.compute import Compute
from hubbub.training.devices import take
from hubbub.training.job import Epoch
from hubbub.training.step import NonFiniteStep

_FEED_SETTINGS = {
    "minibatch", "smoothing", "sparse_outputs", "skip_uncontested", "least_gradient",
    "randomization", "buffer", "staleness",
}  # fmt: skip


def feed_module(
    module: torch.nn.Module,
    loss: SequenceLoss,
    utterances: Sequence[tuple[Any, Any, Any]],
    optimiser: Callable[[Any], torch.optim.Optimizer],
    *,
    passes: int,
    log_priors: Any = None,
    settings: Mapping[str, Any] | None = None,
    workers: int | None = None,
    device: str = "cpu",
    seed: int = 0,
) -> list[dict[str, float]]:
    """Sequence-train ``module`` in place, and return each pass's metrics.

    The module maps float32 rows, one for each frame and in any order, to logits. Each of
    ``utterances`` is its rows, its lattice and its alignment. Workers score those with their copy
    of the module, less ``log_priors``, while this process descends on shuffled frames with
    ``optimiser(module.parameters())``. As in Kaldi, gradients are summed over a minibatch and
    lack the acoustic scale. ``settings`` are the feed's, from the ``sequence`` section.
    """
    if unknown := sorted(set(settings or ()) - _FEED_SETTINGS):
        raise HubbubError(
            f"the feed has no '{unknown[0]}': set {', '.join(sorted(_FEED_SETTINGS))}"
        )
    if not len(utterances):
        raise HubbubError("there is nothing to train on: give some utterances")
    criterion, model = loss._criterion, loss._model
    values = {"smoothing": 0, "least_gradient": 0, "skip_uncontested": True} | dict(settings or {})
    chosen = load_settings(asr_settings.Sequence, values, defaults=criterion.settings)

    def load(index: int) -> Utterance:
        rows, lattice, alignment = utterances[index]
        rows = torch.as_tensor(rows).detach().to("cpu", torch.float32).numpy()
        try:
            return rows, *checked(lattice, np.asarray(alignment), model, len(rows))
        except UtteranceError as error:
            raise HubbubError(f"utterance {index}: {error}") from None

    compute = Compute(take(device))
    priors = torch.zeros(loss.pdfs) if log_priors is None else torch.as_tensor(log_priors)
    network = ModuleNetwork(module).use(compute)
    with torch.no_grad():
        shape = module.eval()(compute.tensor(load(0)[0][:1])).shape
    if shape != (1, loss.pdfs) or priors.shape != (loss.pdfs,):
        raise HubbubError(f"the module and the priors must give {loss.pdfs} values for each frame")
    frames = {index: len(utterances[index][2]) for index in range(len(utterances))}
    rng, history = np.random.default_rng(seed), list[dict[str, float]]()

    class ModuleTrainer(GivenLatticeTrainer):
        decays = averages = False

        def round(self, index: int, done: set[Any]) -> Round:
            return self.pass_of(rng, done, f"pass {index + 1} of {passes}")

        def after_epoch(self, epoch: Epoch) -> None:
            if epoch.work.refused:
                raise NonFiniteStep
            latest = self.notes["latest"]
            history.append({"pass": epoch.number, "accuracy": latest["train_accuracy"]} | latest)

    with LocalTeam(workers or max(default_workers() - 1, 1)) as team:
        trainer = ModuleTrainer(
            team, network, optimiser(module.parameters()), priors.float().numpy(force=True),
            replace(criterion, settings=chosen), frames, load,
        )  # fmt: skip
        trainer.rounds = passes
        try:
            trainer.fit()
        except NonFiniteStep:
            raise HubbubError(
                f"in pass {len(history) + 1} a step was not finite: lower the learning rate"
            ) from None
    return history
