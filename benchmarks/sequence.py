"""Sequence training beside our own cross-entropy and beside Kaldi's nnet1, on Kaldi's lattices.

Ratios that end in ``_defaults`` are of ``hubbub asr sequence-train`` with no setting changed. Its
time is the whole command's, from Kaldi's archives to the last network, and Kaldi's is that of as
many passes. The others are of a special setting: plain SGD on 256 frames, without smoothing or
dropout, thinned at 4, from a warm store. There Kaldi's start and its files are not counted.

Rates are frames of audio a second, whether or not a frame was skipped. Kaldi trains on one core,
and so do we for ``ce_vs_kaldi``. For the other ratios to Kaldi we use all cores, and divide by
their number.
"""

import json
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

import _systems
import numpy as np
import torch
from _common import measure, parser, report, set_up
from _kaldi import kaldi, logged, read_model
from _learner import Learner
from _systems import System

from hubbub.asr.models.kinds import trainable
from hubbub.asr.sequence.criterion import Criterion
from hubbub.asr.sequence.lattices import LatticeBatch
from hubbub.asr.sequence.worker import LatticeWorker, SequenceStats
from hubbub.asr.settings import Sequence
from hubbub.base.arrays import Array
from hubbub.formats.automata import Lattice
from hubbub.formats.kaldi.lattice import read_lattice
from hubbub.formats.kaldi.table import read_table
from hubbub.formats.kaldi.transitions import read_transition_model
from hubbub.formats.kaldi.values import read_alignment
from hubbub.formats.store import Store, store_writer
from hubbub.runtime.local import LocalTeam, usable_cores
from hubbub.runtime.mapping import batches
from hubbub.runtime.team import Team
from hubbub.search.lattice import ordered
from hubbub.training.compute import Compute, prepare_process
from hubbub.training.feed import Feed
from hubbub.training.flat import FlatParameters

MINIBATCH, SCALE, RATE = 256, 0.1, 1e-6
PAPER_RATE = 10_000
ARCHIVE_BATCH = 1 << 15  # frames: with no weights to go stale, many lattices go in one call
REPLAYED = 4  # buffers, over and over
PLAIN = Sequence(minibatch=MINIBATCH, dropout=0, smoothing=0)
NOTHING_SKIPPED = PLAIN.model_copy(
    update={"sparse_outputs": False, "skip_uncontested": False, "least_gradient": 0}
)


class Ours:
    def __init__(self, system: System, team: Team) -> None:
        self.system, self.team = system, team
        self.transitions = read_transition_model(system / "final.mdl")
        self.buffer = PLAIN.buffer_for(len(team.ranks))
        self.lengths: dict[str, int] = {}
        with store_writer(system / "cases.store") as add:
            for number, case in enumerate(_systems.read_batches(system, self.buffer)):
                add(str(number), case.to_arrays())
                self.lengths[str(number)] = len(case.reference)
        self.cases, self.frames = Store(system / "cases.store"), sum(self.lengths.values())

    def load(self, key: str) -> tuple[int, LatticeBatch]:
        return int(key), LatticeBatch.from_arrays(self.cases[key])

    def criterion(self, settings: Sequence) -> Criterion:
        return Criterion.of(settings, SCALE, self.transitions.pdf, self.transitions.phone, (1,))

    def learner(self, settings: Sequence, compute: Compute) -> Learner:
        return Learner(self.system.model, settings, compute, RATE)

    def feed(self, produce: Callable[..., Any], learner: Any, load: Any = None) -> Feed:
        load, bound = load or self.load, PLAIN.staleness
        return Feed(
            self.team, produce, learner, size_of=self.lengths.get, load=load, staleness=bound
        )

    def smbr(self, settings: Sequence, compute: Compute, kaldis: Array) -> dict[str, float]:
        """One pass, from the disk to the last step, after a little that compiles the kernels.

        ``kaldis`` is how Kaldi's pass changed the weights.
        """
        worker = LatticeWorker(self.criterion(settings))
        warm, learner = self.learner(settings, compute), self.learner(settings, compute)
        list(self.feed(warm.producer(worker), warm).run(list(self.cases)[: len(self.team.ranks)]))
        feed = self.feed(learner.producer(worker), learner)
        total = sum(feed.run(self.cases), SequenceStats())
        change = FlatParameters(learner.network).read() - weights_of(self.system.model)
        return feed.statistics.summary(len(self.team.ranks)) | {
            "change_vs_kaldis": float(np.linalg.norm(change - kaldis) / np.linalg.norm(kaldis)),
            "accuracy": total.accuracy,
            "depth": total.arc_frames / total.frames,
            "scored": total.scored / total.frames,
            "kept": total.kept / total.frames,
        }

    def cross_entropy(self, compute: Compute, seconds: float = 6) -> float:
        """On frames already in memory, with no distortion: our fastest."""
        cases = [self.load(key)[1] for key in self.cases]
        cmvn_feats = np.concatenate([case.cmvn_feats for case in cases])
        targets = self.transitions.pdf[np.concatenate([case.reference for case in cases])]
        rng, model = np.random.default_rng(0), self.system.model
        learner, ones = self.learner(PLAIN, compute), torch.ones(MINIBATCH)

        def step() -> int:
            frames = rng.integers(len(cmvn_feats), size=MINIBATCH)
            inputs = compute.tensor(model.transform.of_cmvn(cmvn_feats, frames))
            logits = learner.network(inputs[:, None], ones)[:, 0]
            wanted = compute.tensor(targets[frames].astype(np.int64))
            learner.stepper.step(torch.nn.functional.cross_entropy(logits, wanted, reduction="sum"))
            return MINIBATCH

        return repeated(step, seconds)

    def stored_lattices(self) -> Iterator[tuple[Lattice, Array]]:
        """As a pass loads them, which is with their features."""
        for key in Store(self.system / "cases.store"):
            _, case = self.load(key)
            yield case.lattice, case.reference

    def archived_lattices(self) -> Iterator[tuple[Lattice, Array]]:
        references = dict(read_table(self.system / "ali.ark", read_alignment))
        read = read_table(self.system / "lat.ark", read_lattice)
        pairs = ((lattice, references[key]) for key, lattice in read if key in references)
        for buffer in batches(pairs, lambda pair: len(pair[1]), ARCHIVE_BATCH):
            lattices, alignments = zip(*buffer, strict=True)
            yield ordered(Lattice.in_series(lattices)), np.concatenate(alignments)

    def lattice_pass(self, lattices: Iterator[tuple[Lattice, Array]]) -> tuple[float, float]:
        """From the disk to occupancies: the seconds, and the expected accuracy."""
        started, criterion, correct = time.perf_counter(), self.criterion(PLAIN), 0.0
        for lattice, reference in lattices:
            costs = lattice.graph_cost + SCALE * lattice.acoustic_cost
            cells = criterion.cells(replace(lattice, graph_cost=costs))
            correct += criterion(cells, np.zeros(len(cells.labels), np.float32), reference).correct
        return time.perf_counter() - started, correct / self.frames

    def replay(self, compute: Compute, making: Sequence, *trainers: str) -> dict[str, float]:
        """Frames of minibatch a second on one thread: preloaded, fed, or fed but discarded."""
        learner, worker = self.learner(PLAIN, compute), LatticeWorker(self.criterion(making))
        keys = list(self.cases)[:REPLAYED]
        ready = {key: worker(learner.scorer, self.load(key))[0] for key in keys}
        frames = sum(int((each.targets >= 0).sum()) for made in ready.values() for each in made)

        def settled(rounds: int) -> int:
            learner.wait()
            return rounds * frames

        def preloaded(rounds: int) -> int:
            for minibatch in rounds * [each for made in ready.values() for each in made]:
                learner.learn(minibatch)
            return settled(rounds)

        def fed(trainer: Any, rounds: int) -> int:
            feed = self.feed(lambda _, key: (ready[key], None), trainer, lambda key: key)
            list(feed.run(rounds * keys))
            return settled(rounds)

        class Discarder:
            snapshot, learn = learner.snapshot, staticmethod(lambda _: None)

        work = {
            "preloaded": lambda: preloaded(8),
            "fed": lambda: fed(learner, 8),
            "discarded": lambda: fed(Discarder, 16),
        }
        with one_thread():  # in turns, so that a change in the machine's speed falls on all alike
            turns = [[repeated(work[name], 0) for name in trainers] for _ in range(5)]
        return dict(zip(trainers, np.median(turns, axis=0).tolist(), strict=True))


@contextmanager
def one_thread() -> Iterator[None]:
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    yield
    torch.set_num_threads(threads)


def weights_of(model: Any) -> Array:
    return FlatParameters(trainable(model.network)).read()


def repeated(work: Callable[[], int], seconds: float) -> float:
    """The rate of ``work``, which returns its frames, after one call that is not timed."""
    work()
    started, frames = time.perf_counter(), work()
    while (spent := time.perf_counter() - started) < seconds:
        frames += work()
    return frames / spent


def kaldi_smbr(system: System, frames: int) -> tuple[dict[str, float], Array]:
    """One pass's rates and expected accuracy, and how it changed the weights."""

    def train(feats: str, out: Path) -> tuple[str, float]:
        return kaldi(
            "nnet-train-mpe-sequential", f"--feature-transform={system / 'input.nnet'}",
            f"--class-frame-counts={system / 'pdf.counts'}", "--do-smbr=true",
            f"--acoustic-scale={SCALE}", f"--learn-rate={RATE}", "--one-silence-class=true",
            "--silence-phones=1", system / "final.nnet", system / "final.mdl", feats,
            f"scp:{system / 'lat.scp'}", f"ark:{system / 'ali.ark'}", out,
        )  # fmt: skip

    with tempfile.TemporaryDirectory() as folder:
        _, overhead = train("ark:/dev/null", out := Path(folder, "nnet"))
        output, seconds = train(f"ark:{system / 'feats.ark'}", out)
        after = read_model(out, system / "input.nnet", system / "pdf.counts")
    figures = {"rate": frames / (seconds - overhead), "whole_rate": frames / seconds}
    figures["accuracy"] = logged(r"average frame-accuracy is (\S+)", output)
    return figures, weights_of(after) - weights_of(system.model)


def default_command(system: System) -> dict[str, float]:
    """``sequence-train`` as a user runs it."""
    files = {
        "model": "final.nnet", "transitions": "final.mdl", "feats": "feats.ark",
        "alignments": "ali.ark", "lattices": "lat.ark", "feature-transform": "input.nnet",
        "class-frame-counts": "pdf.counts",
    }  # fmt: skip
    with tempfile.TemporaryDirectory() as folder:
        done = measure(
            sys.executable, "-m", "hubbub", "asr", "sequence-train", "--silence-phones=1", "--json",
            "--device=cpu", f"--out={folder}", *(f"--{k}={system / v}" for k, v in files.items()),
        )  # fmt: skip
    passes = (summary := json.loads(done.output))["passes"]
    assert passes[-1]["train_accuracy"] > passes[0]["train_accuracy"], passes
    return {
        "rate": sum(each["frames"] for each in passes) / done.wall_seconds,
        "rate_in_passes": float(np.mean([each["rate"] for each in passes])),
        "dev_accuracy_before": summary["dev_accuracy_before"],
        "dev_accuracy": summary["dev_accuracy"],
    }


def kaldi_cross_entropy(system: System, frames: int) -> float:
    pdfs, posteriors = f"ark:{system / 'pdfs.ark'}", f"ark:{system / 'posteriors.ark'}"
    kaldi("ali-to-pdf", system / "final.mdl", f"ark:{system / 'ali.ark'}", pdfs)
    kaldi("ali-to-post", pdfs, posteriors)
    _, seconds = kaldi(
        "nnet-train-frmshuff", f"--feature-transform={system / 'input.nnet'}",
        f"--learn-rate={RATE}", f"--minibatch-size={MINIBATCH}", f"ark:{system / 'feats.ark'}",
        posteriors, system / "final.nnet", "/dev/null",
    )  # fmt: skip
    return frames / seconds


def lattice_ratios(system: System, ours: Ours) -> list[float]:
    """With our side reading Kaldi's archives, and reading its own store."""
    turns = []
    for _ in range(7):
        output, spent = kaldi(
            "lattice-to-smbr-post", f"--acoustic-scale={SCALE}", "--silence-phones=1",
            "--one-silence-class=true", system / "final.mdl", f"ark:{system / 'ali.ark'}",
            f"ark:{system / 'lat.ark'}", "ark:/dev/null",
        )  # fmt: skip
        theirs = logged(r"frame-accuracy is (\S+)", output)
        passes = [
            ours.lattice_pass(each) for each in (ours.archived_lattices(), ours.stored_lattices())
        ]
        assert all(abs(accuracy - theirs) < 1e-4 for _, accuracy in passes), (passes, theirs)
        turns.append([spent / seconds for seconds, _ in passes])
    return np.median(turns, axis=0).tolist()


Results = tuple[dict[str, float], dict[str, Any]]


def training(system: System, team: Team, suffix: str) -> Results:
    ours, cores, fastest = Ours(system, team), usable_cores(), Compute.choose()
    theirs, change = kaldi_smbr(system, ours.frames)
    ratios, rates = {}, {"kaldi_smbr": theirs}
    if not suffix:
        rates["kaldi_ce"] = kaldi_cross_entropy(system, ours.frames)
    exact = {"_float32": Compute.choose(precision="float32")} if fastest.bf16 else {}
    for name, compute in ({"": fastest} | exact).items():
        smbr = rates[f"smbr{name}"] = ours.smbr(PLAIN, compute, change)
        assert abs(smbr["accuracy"] - theirs["accuracy"]) < 3e-3, (smbr, theirs)
        ce = rates[f"ce{name}"] = ours.cross_entropy(compute)
        ratios[f"smbr_vs_ce{suffix}{name}"] = smbr["rate"] / ce
        ratios[f"smbr_vs_kaldi{suffix}{name}"] = smbr["rate"] / cores / theirs["rate"]
        if not suffix:
            with one_thread():
                ratios[f"ce_vs_kaldi{name}"] = ours.cross_entropy(compute) / rates["kaldi_ce"]
            ratios[f"ce_vs_kaldi{name}_all_cores"] = ce / cores / rates["kaldi_ce"]
    dense = rates["smbr_nothing_skipped"] = ours.smbr(NOTHING_SKIPPED, fastest, change)
    # A zero gradient would be at 1. The steps differ from Kaldi's, and thinning adds noise.
    most = (0.6, 0.6) if suffix else (0.3, 0.9)
    assert dense["change_vs_kaldis"] < most[0] and rates["smbr"]["change_vs_kaldis"] < most[1], (
        rates
    )
    usual = rates["smbr_defaults"] = default_command(system)
    ratios[f"smbr_vs_ce{suffix}_defaults"] = usual["rate"] / rates["ce"]
    ratios[f"smbr_vs_kaldi{suffix}_defaults"] = usual["rate"] / cores / theirs["whole_rate"]
    ratios[f"smbr_vs_ce{suffix}_nothing_skipped"] = dense["rate"] / rates["ce"]
    ratios[f"smbr_vs_kaldi{suffix}_nothing_skipped"] = dense["rate"] / cores / theirs["rate"]
    names = f"lattice_vs_kaldi{suffix}", f"lattice_vs_kaldi{suffix}_own_store"
    return ratios | dict(zip(names, lattice_ratios(system, ours), strict=True)), rates


def an4(data: Path, team: Team) -> Results:
    return training(_systems.an4(data), team, "")


def large(data: Path, team: Team) -> Results:
    return training(_systems.large(data), team, "_large")


def feed(data: Path, team: Team) -> Results:
    ours, ratios = Ours(_systems.an4(data), team), {}
    # The paper's minibatches hold every frame. Thinned ones are fewer for the same weights.
    for name, making in (("", NOTHING_SKIPPED), ("_thinned", PLAIN)):
        delivered = ours.replay(Compute.choose(), making, "discarded")["discarded"]
        ratios[f"feed_headroom{name}"] = delivered / PAPER_RATE
    found, rates = fed_vs_preloaded(ours.system)
    return ratios | found, rates


def fed_vs_preloaded(system: System) -> Results:
    ratios, rates = {}, {}
    with LocalTeam(1) as alone:
        ours = Ours(system, alone)
        for device in ["cpu", *["cuda"] * torch.cuda.is_available()]:
            rates[device] = ours.replay(Compute.choose(device), PLAIN, "preloaded", "fed")
            name = "fed_vs_preloaded" if device == "cpu" else "fed_vs_preloaded_cuda"
            ratios[name] = rates[device]["fed"] / rates[device]["preloaded"]
    return ratios, rates


def main() -> None:
    parts = {part.__name__: part for part in (an4, large, feed)}
    arguments = parser(__doc__)
    arguments.add_argument("--only", nargs="+", choices=parts, default=parts, help="these parts")
    options, data = arguments.parse_args(), set_up()
    prepare_process()
    ratios, rates = {}, {}
    with LocalTeam(usable_cores()) as team:
        for name in options.only:
            found, rates[name] = parts[name](data, team)
            ratios |= found
    report(ratios, {"arithmetic": str(Compute.choose()), "rates": rates}, options.json)


if __name__ == "__main__":
    main()
