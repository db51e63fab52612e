"""An nnet1 network's passes over its lattices, under the guard."""

from collections.abc import Callable
from contextlib import closing
from dataclasses import astuple, replace
from pathlib import Path
from typing import Any

import numpy as np
import torch

from hubbub.asr.kaldi.network import Nnet
from hubbub.asr.kaldi.settings import SequenceTrainSettings
from hubbub.asr.kaldi.system import System
from hubbub.asr.sequence.any_module import FrameNetwork, ModuleFeed, Utterance
from hubbub.asr.sequence.criterion import Criterion
from hubbub.asr.sequence.worker import SequenceStats
from hubbub.base.errors import HubbubError
from hubbub.base.files import write_bytes
from hubbub.base.progress import log, progress
from hubbub.formats.kaldi.nnet import nnet_bytes
from hubbub.runtime.team import Team
from hubbub.training.checkpoints import Saved
from hubbub.training.compute import Compute
from hubbub.training.guard import Collapse, Guard
from hubbub.training.run import Run
from hubbub.training.step import Stepper

_NOISE = 1e-2  # expected errors a frame: a few held-out utterances must not cry collapse
_MOST_WATCHED = 200  # training utterances, when none are held out


class Passes:
    def __init__(
        self,
        team: Team,
        system: System,
        settings: SequenceTrainSettings,
        device: str,
        frames: dict[str, int],
        load: Callable[[str], Utterance],
    ) -> None:
        self._settings, self._seed, self._frames = settings.sequence, settings.seed, frames
        self._seconds = settings.faults.checkpoint_seconds
        terms, hmm = settings.sequence, system.transitions
        body = len(system.network) - (system.network[-1].kind == "Softmax")
        self._nnet, self._softmax = (
            Nnet(system.network[:body], terms.dropout),
            system.network[body:],
        )
        network = FrameNetwork(self._nnet.module.to(device), system.log_priors, Compute(device))
        if not (groups := self._nnet.groups(terms.rate)):
            raise HubbubError("every <LearnRateCoef> of the network is 0: raise some")
        kind = torch.optim.Adam if terms.optimiser == "adam" else torch.optim.SGD
        optimiser = kind(groups, fused=True)
        optimiser.register_step_post_hook(lambda *_: self._nnet.limit_norms())
        self._stepper = Stepper(network, optimiser)
        criterion = Criterion.of(terms, terms.acoustic_scale, hmm.pdf, hmm.phone, system.silence)
        criterion, front = (
            replace(criterion, lm_scale=terms.lm_scale),
            Nnet(system.transform).module,
        )
        data = frames.__getitem__, load
        self._feed = ModuleFeed(team, network, self._stepper, criterion, data, front)
        self._latest: dict[str, float] = {}

    def run(self, run: Run, folder: Path, train: list[str], dev: list[str]) -> dict[str, Any]:
        """Leaves ``N.nnet`` in ``folder`` for each good pass."""
        watched = dev or train[:: -(-len(train) // _MOST_WATCHED)]
        before = self._feed.accuracy(self._feed.flat.read(), watched)
        guard = Guard(self._stepper, folder, self._seconds, self._settings.tolerance)
        history: list[dict[str, float]] = guard.notes.setdefault("passes", [])

        def one(index: int) -> float:
            self._pass(guard, index, train, watched, folder)
            return 1 + _NOISE - self._latest["dev_accuracy"]

        try:
            for index, _ in guard.rounds(self._settings.passes, one, 1 + _NOISE - before):
                history.append(latest := {"pass": index + 1} | self._latest)
                run.record(**latest)
                log.info(
                    f"  pass {index + 1}: expected accuracy {latest['train_accuracy']:.2%}, on dev "
                    f"{latest['dev_accuracy']:.2%}; {latest['rate']:,.0f} frames a second"
                )
        except Collapse as collapse:
            if not history:
                raise HubbubError(
                    f"{collapse}: check that the network made these lattices"
                ) from None
            log.warning("sequence training stops early: %s", collapse)
        result = {"dev_accuracy_before": before, "dev_accuracy": history[-1]["dev_accuracy"]}
        return result | {"held_out": len(dev), "setbacks": guard.setbacks, "passes": history}

    def _pass(
        self, guard: Guard, index: int, keys: list[str], watched: list[str], folder: Path
    ) -> None:
        settings, feed = self._settings, self._feed
        rng, frames = np.random.default_rng([self._seed, index]), sum(self._frames[k] for k in keys)
        torch.manual_seed(rng.integers(2**31))
        total, mean, done = SequenceStats(), feed.flat.read(), set[str]()
        if guard.place:
            arrays, place = guard.place
            total, mean, done = SequenceStats(*place["tally"]), arrays["mean"], set(place["done"])
            torch.set_rng_state(torch.from_numpy(arrays["rng"]))

        def now() -> Saved:
            place = {"tally": astuple(total), "done": [*done, *feed.applied]}
            return {"mean": mean, "rng": torch.get_rng_state().numpy()}, place

        def schedule() -> float:
            return 1 - settings.decay * (index + total.frames / frames) / settings.passes

        feed.schedule, left = schedule(), [key for key in keys if key not in done]
        with (
            progress(f"pass {index + 1} of {settings.passes}", frames - total.frames) as advance,
            guard.stepping(now) as pause,
            closing(feed.train(left, rng, settings.shuffle, pause)) as reports,
        ):
            for stats in reports:
                total += stats
                if settings.average:
                    mean += stats.frames / total.frames * (feed.flat.read() - mean)
                feed.schedule = schedule()
                advance(stats.frames)
        last = feed.flat.read()
        feed.flat.write(result := mean if settings.average else last)
        write_bytes(
            folder / f"{index + 1}.nnet", nnet_bytes(self._nnet.components() + self._softmax)
        )
        feed.flat.write(last)
        accuracies = {
            "train_accuracy": total.accuracy,
            "dev_accuracy": feed.accuracy(result, watched),
        }
        self._latest = accuracies | feed.statistics | {"kept": total.kept / total.frames}
