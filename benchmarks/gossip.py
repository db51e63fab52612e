"""Gossip against all-reduce, with and without a straggler, and two workers against one.

Workers have one thread each, and train the default GCN on a synthetic graph of ogbn-arxiv's size.
Accuracy is measured on validation nodes after each run, from weights that were timed during it.

Before each step the straggler sleeps three times a lone worker's step. That choice alone makes
all-reduce half as fast as one worker and gossip 1.25 times, so a ratio of 2.5 between them is the
sleep's doing. What the straggler is worth shows against one worker alone.

The plot of 4 and 8 workers is emulated: sleeps stand in for the devices' work and their stalls.
"""

import time
from bisect import bisect_left
from functools import cache
from itertools import accumulate, chain, islice, product
from pathlib import Path
from statistics import mean

import numpy as np
from _common import CACHE, parser, report, set_up
from _graphs import load, path_of, prepare, synthetic

from hubbub.formats.graphs.graph import VALIDATION
from hubbub.gcn.evaluation import Evaluator
from hubbub.gcn.trainer import averaged
from hubbub.runtime.local import LocalTeam
from hubbub.training.flat import FlatParameters
from hubbub.training.job import TrainState
from hubbub.training.replicas.driver import Replicas
from hubbub.training.replicas.sync import Sync

TARGET, EPOCHS, SLOWDOWN = 78.0, 6, 4
MARK = 40  # batches between timed weights: half an epoch
RATES = {"one": 0.01, "gossip": 0.02, "allreduce": 0.014}
"""The defaults. --tune tries others."""
STEP_SECONDS, STALL_SECONDS, STALL_PROBABILITIES = 0.1, 0.5, (0, 0.03, 0.1)


class Hindered:
    """A job whose workers sleep before each step, for as long as ``delay`` says."""

    def __init__(self, job, delay):
        self._job, self._delay = job, delay

    def start(self, spec):
        self._index, self._rng = spec.index, np.random.default_rng(spec.seed)
        return self._job.start(spec)

    def batches(self, data):
        return self._job.batches(data)

    def loss(self, batch):
        if seconds := self._delay(self._index, self._rng):
            time.sleep(seconds)
        return self._job.loss(batch)


def main() -> None:
    arguments = parser(__doc__)
    arguments.add_argument("--seeds", type=int, default=2)
    arguments.add_argument("--tune", action="store_true", help="try other rates instead")
    arguments.add_argument("--exchanges", action="store_true", help="compare them instead")
    arguments.add_argument("--plot", type=Path, default=CACHE / "stalls.svg")
    options, data = arguments.parse_args(), set_up(kaldi=False)
    trials = {
        "one": ("one", False),
        "gossip": ("gossip", False),
        "allreduce": ("allreduce", False),
        "gossip_straggler": ("gossip", True),
        "allreduce_straggler": ("allreduce", True),
    }
    if options.tune:
        trials = {f"{n} {r}": (n, False, r) for n in RATES for r in (0.01, 0.014, 0.02, 0.028)}
    elif options.exchanges:
        kinds = [(kind, 4) for kind in ("gradients", "both")] + [
            ("parameters", n) for n in (2, 4, 8, 16)
        ]
        trials = {
            f"{kind} every {n}": ("gossip", False, None, {"exchange": kind, "period": n})
            for kind, n in kinds
        }
    runs = _compare(trials, options.seeds)
    rate = {name: mean(run["batches_a_second"] for run in found) for name, found in runs.items()}
    seconds = {
        name: mean(run["seconds_to_target"] for run in found) for name, found in runs.items()
    }
    details = {"batches_a_second": rate, "seconds_to_target": seconds, "runs": runs}
    if options.tune or options.exchanges:
        report({}, details, options.json)
        return
    ratios = {
        "throughput_vs_allreduce": rate["gossip_straggler"] / rate["allreduce_straggler"],
        "time_to_accuracy_vs_allreduce": seconds["allreduce_straggler"]
        / seconds["gossip_straggler"],
        "even_vs_allreduce": rate["gossip"] / rate["allreduce"],
        "two_vs_one": seconds["one"] / seconds["gossip"],
        "straggler_throughput_vs_one": rate["gossip_straggler"] / rate["one"],
        "straggler_vs_alone": seconds["one"] / seconds["gossip_straggler"],
    }
    # Gossip adds the two workers' speeds; all-reduce runs both at the straggler's.
    details["ratio_that_the_sleep_implies"] = (1 + 1 / SLOWDOWN) / (2 / SLOWDOWN)
    stalls = _emulated_stalls(data)
    _plot(stalls, options.plot)
    details |= {"target": TARGET, "emulated_stalls": stalls, "plot": str(options.plot)}
    report(ratios, details, options.json)


def _compare(trials: dict[str, tuple], seeds: int) -> dict[str, list[dict]]:
    graph, runs = load(synthetic()), {name: [] for name in trials}
    with LocalTeam(2) as team:
        for seed in range(seeds):
            prepared = prepare(graph, {"seed": seed, "training": {"rate": 1}})
            if not seed:  # loads the kernels in both workers
                _train(team, prepared.job, Sync(), 2, [next(prepared.job.plan())[:8]], 0.01, seed)
            accuracy_of = _scorer(prepared)
            for name, (kind, straggler, *more) in trials.items():
                sleep = (SLOWDOWN - 1) / runs["one"][-1]["batches_a_second"] if straggler else 0
                runs[name].append(_trial(team, prepared, accuracy_of, seed, kind, sleep, *more))
    return runs


def _train(team, job, sync, workers, plan, rate, seed, delay=lambda *_: 0):
    start = TrainState(FlatParameters(job.network("cpu")).read())
    replicas = Replicas(team, Hindered(job, delay), start, sync, workers * ["cpu"], seed)
    return list(replicas.epochs(plan, lambda _: rate))


def _scorer(prepared):
    """All-reduce makes the same weights with a straggler as without, which are scored once."""
    evaluator = Evaluator(prepared, "cpu")
    score = cache(lambda data: evaluator.scores(np.frombuffer(data, "f4").copy(), VALIDATION))
    return lambda weights: score(weights.tobytes())["accuracy"]


def _trial(team, prepared, accuracy_of, seed, kind, sleep, rate=None, gossip=None) -> dict:
    job = prepared.job
    changes = {"method": "allreduce"} if kind == "allreduce" else gossip
    sync = prepared.problem.settings.sync.model_copy(update=changes)
    items = list(chain.from_iterable(islice(job.plan(), EPOCHS)))
    plan = [items[at : at + MARK] for at in range(0, len(items) - MARK + 1, MARK)]

    workers = 1 if kind == "one" else 2
    marks = _train(
        team, job, sync, workers, plan, rate or RATES[kind], seed, lambda index, _: index * sleep
    )
    models = list(accumulate(marks, averaged, initial=marks[0].weights))[1:]
    # The averaged model improves steadily, so bisection finds where it crosses.
    at = bisect_left(models, TARGET, lo=1, key=accuracy_of)
    seconds = batches = float("inf")
    if at < len(marks):
        share = np.interp(TARGET, [accuracy_of(models[at - 1]), accuracy_of(models[at])], [0, 1])
        seconds = (1 - share) * marks[at - 1].seconds + share * marks[at].seconds
        batches = (at + share) * MARK
    distances = [mark.distance for mark in marks if mark.distance is not None]
    return {
        "batches_a_second": sum(mark.work.steps for mark in marks) / marks[-1].seconds,
        "seconds_to_target": float(seconds),
        "batches_to_target": float(batches),
        "replica_distance": distances[-1] if distances else None,
    }


def _emulated_stalls(data: Path) -> list[dict]:
    """Steps a second, with Cora's small batches to keep the cores free."""
    job, found = prepare(load(path_of(data, "cora")), {"network": {"width": 16}}).job, []
    with LocalTeam(8) as team:
        _train(team, job, Sync(), 8, list(islice(job.plan(), 16)), 1, 0)
        for workers, share, method in product((4, 8), STALL_PROBABILITIES, ("gossip", "allreduce")):

            def delay(_index, rng, share=share):
                return STEP_SECONDS + STALL_SECONDS * (rng.random() < share)

            plan = [list(chain.from_iterable(islice(job.plan(), 10 * workers)))]
            (mark,) = _train(team, job, Sync(method=method), workers, plan, 1, 0, delay)
            setting = {"workers": workers, "stall_chance": share, "method": method}
            found.append(setting | {"steps_a_second": mark.work.steps / mark.seconds})
    return found


def _plot(stalls: list[dict], path: Path) -> None:
    import matplotlib.pyplot as plt

    plt.rcParams |= {"svg.fonttype": "none", "svg.hashsalt": "hubbub"}
    figure, panels = plt.subplots(1, 2, figsize=(8, 3.2), sharey=True, layout="constrained")
    percent = 100 * np.array(STALL_PROBABILITIES)
    for panel, workers in zip(panels, (4, 8), strict=True):
        ideal = workers / (STEP_SECONDS + STALL_SECONDS * percent / 100)
        panel.plot(percent, ideal, ":", color="grey", label="no waiting, no overhead")
        for method in ("gossip", "allreduce"):
            own = [s for s in stalls if (s["workers"], s["method"]) == (workers, method)]
            panel.plot(percent, [s["steps_a_second"] for s in own], "o-", label=method)
        panel.set(title=f"{workers} workers, emulated", xlabel="steps that stall (%)")
    panels[0].set(ylabel="steps a second, all workers", ylim=0)
    panels[0].legend(frameon=False)
    figure.suptitle(
        f"Sleeps stand in for devices: {STEP_SECONDS * 1000:.0f} ms a step, "
        f"{STALL_SECONDS * 1000:.0f} ms a stall",
        fontsize=10,
    )
    figure.savefig(path, metadata={"Date": None})


if __name__ == "__main__":
    main()
