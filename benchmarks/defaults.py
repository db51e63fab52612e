"""The default recipe's speed: beside the last release, Kaldi, and bare matrix products.

Two more parts time the host's own work: supplying a GPU, and feeding from many workers. Whole runs
are made once and kept, by their number of cores. Delete ``.cache/defaults`` to measure anew.
"""

import time
from argparse import Namespace
from functools import partial
from itertools import pairwise
from pathlib import Path
from statistics import mean, median
from types import SimpleNamespace
from typing import Any

import _systems
import numpy as np
import recipe
import sequence
import torch
from _common import kept, parser, run_parts
from _emulation import EmulatedTeam, KnownShapes, NoDevice
from _kaldi_smbr import kaldi_smbr
from _release import HOMES, WORK, corpus_arguments, default_run, folder_of, run_of
from _runs import Results, errors, heard

from hubbub.asr.data.batches import Shuffler
from hubbub.asr.data.corpus import read_sources
from hubbub.asr.data.distortion import Distorter
from hubbub.asr.data.examples import Example, FeatureStore
from hubbub.asr.models.batcher import Batcher
from hubbub.asr.sequence.minibatch import FrameBatch
from hubbub.asr.settings import TrainSettings
from hubbub.asr.stages.defaults import for_corpus
from hubbub.base.config import load_settings
from hubbub.base.files import read_json_lines
from hubbub.features.transform import InputTransform
from hubbub.formats.store import store_writer
from hubbub.runtime.local import usable_cores
from hubbub.runtime.wire import Cached
from hubbub.training.compute import Compute, prepare_process
from hubbub.training.feed import Feed

BINS, UTTERANCE, HOURS = 40, 1200, 300
WORKERS, ITEMS, KEPT_FRAMES = 500, 4000, 300
QUICK = "network.layers=3 network.width=192 ce.epochs=4 ce.realignments=1 sequence.passes=3"
"""As in docs/recognition.md."""


def figures(data: Path, corpus: str, run: Path, summary: dict[str, Any]) -> dict[str, Any]:
    test = data / HOMES[corpus] / "test"
    return {
        "wall_seconds": summary["wall_seconds"],
        "cpu_seconds": summary["cpu_seconds"],
        "stage_seconds": summary["stage_seconds"],
        "first_dev_wer": summary["ce"]["wer"],
        "dev_wer": summary["wer"],
        "test_wer": kept(run / "test.json", lambda: errors(test, heard(run, test)))["wer"],
    }


def release(data: Path, options: Namespace) -> Results:
    """The whole default command of each side. Today's decoder gives both their WER on test."""
    ratios, details = {}, {}
    for corpus in options.corpora:
        means = {}
        for side in ("release", "ours"):
            runs = [
                figures(
                    data, corpus, folder_of(side, f"{corpus}-{seed}"),
                    default_run(data, side, corpus, seed),
                )
                for seed in range(1, options.seeds + 1)
            ]  # fmt: skip
            names = (name for name in runs[0] if name != "stage_seconds")
            means[side] = {name: mean(run[name] for run in runs) for name in names}
            details[f"{corpus}_{side}"] = means[side] | {"runs": runs}
        theirs, ours = (means[side]["wall_seconds"] for side in ("release", "ours"))
        ratios[f"recipe_vs_release_{corpus}"] = theirs / ours
    return ratios, details


def rates_of(data: Path, corpus: str) -> dict[str, Any]:
    """Frames of audio a second while epochs and passes run. The passes make every lattice."""
    summary = default_run(data, "ours", corpus, 1)
    lines = read_json_lines(folder_of("ours", f"{corpus}-1") / "metrics.jsonl")
    passes = summary["sequence"]["passes"]
    seconds = sum(each["frames"] / each["rate"] for each in passes)
    return {
        "ce": median(line["rate"] for line in lines if "epoch" in line),
        "smbr": sum(each["frames"] for each in passes) / seconds,
        "smbr_seconds": seconds,
        "passes": len(passes),
        "wer": {"ce": summary["ce"]["wer"], "smbr": summary["wer"]},
    }


def smbr(data: Path, _: Namespace) -> Results:
    found = {corpus: rates_of(data, corpus) for corpus in HOMES}
    suffixes = {"quarter": "", "mboshi": "_mboshi", "an4": "_an4"}
    return {
        f"default_smbr_vs_ce{suffixes[corpus]}": own["smbr"] / own["ce"]
        for corpus, own in found.items()
    }, found


def smbr_vs_kaldi(data: Path, _: Namespace) -> Results:
    """Kaldi makes its lattices once, from plain audio, and has our network and our narrow beams."""
    ours, run, home = rates_of(data, "quarter"), folder_of("ours", "quarter-1"), HOMES["quarter"]
    files = WORK / "quarter.jsonl", data / home / "dev", data / home / "lexicon.txt", None
    theirs = kept(run / "kaldi.json", lambda: kaldi_smbr(run, read_sources(*files)))
    own = [each["seconds"] for each in theirs["passes"]]
    passes = mean(own) * ours["passes"]  # as many as ours
    seconds = ours["smbr_seconds"] * usable_cores()
    return {
        "default_smbr_vs_kaldi": (theirs["lattice_seconds"] + passes) / seconds,
        "default_smbr_vs_kaldi_at_its_beams": (theirs["usual_lattice_seconds"] + passes) / seconds,
        "default_smbr_vs_kaldis_four_passes": (theirs["lattice_seconds"] + sum(own)) / seconds,
    }, {"ours": ours, "kaldi": theirs}


def time_to_wer(data: Path, options: Namespace) -> Results:
    """CPU seconds from AN4's audio to a model, by the guide's quick settings and by Kaldi."""
    cost, stages = recipe.kaldi(data / HOMES["an4"])
    default_run(data, "ours", "an4", 1)  # the kernels are compiled
    runs, arguments = [], [*corpus_arguments(data, "an4"), *(f"--set={s}" for s in QUICK.split())]
    for seed in range(1, options.seeds + 1):
        summary = run_of("ours", name := f"quick-{seed}", *arguments, f"--seed={seed}")
        runs.append(figures(data, "an4", folder_of("ours", name), summary))
    theirs = {f"{n}_wer": stages["smbr"]["wer"]["bigram"][n]["wer"] for n in ("dev", "test")}
    ours = {name: mean(run[name] for run in runs) for name in ("cpu_seconds", *theirs)}
    ratios = {"time_to_wer_vs_kaldi": cost["cpu_seconds"] / ours["cpu_seconds"]}
    return ratios, {"ours": ours | {"runs": runs}, "kaldi": cost | theirs}


def gemm(data: Path, _: Namespace) -> Results:
    """An epoch on AN4 beside its network's products alone. Muon's count as the epoch's overhead."""
    rate, states = rates_of(data, "an4")["ce"], default_run(data, "ours", "an4", 1)["states"]
    settings = load_settings(TrainSettings, folder_of("ours", "an4-1") / "config.yaml")
    sizes = BINS * len(settings.inputs.context), *settings.network.widths, states
    compute, rows = Compute.choose("cpu"), settings.ce.minibatch
    values = [torch.randn(rows, size).to(compute.dtype) for size in sizes]
    weights = [torch.randn(out, ins).to(compute.dtype) for ins, out in pairwise(sizes)]

    def step() -> int:
        for (inputs, gradient), weight in zip(pairwise(values), weights, strict=True):
            compute.product(inputs, weight)
            compute.product(gradient.T, inputs.T)
            if inputs is not values[0]:
                compute.product(gradient, weight.T)
        return rows

    bare = max(sequence.repeated(step, 1) for _ in range(5))
    flops = 6 * sum(map(torch.numel, weights)) - 2 * weights[0].numel()
    found = {"epoch_gflops": rate * flops / 1e9, "products_gflops": bare * flops / 1e9}
    return {"ce_vs_gemm": rate / bare}, found | {"arithmetic": str(compute)}


def fed(data: Path, _: Namespace) -> Results:
    return sequence.fed_vs_preloaded(_systems.an4(data))


def supply(_: Path, __: Namespace) -> Results:
    """Frames from the feature store to spliced minibatches in a CPU second."""
    rng, settings = np.random.default_rng(0), for_corpus(TrainSettings(), HOURS * 360_000, HOURS)
    offsets, examples = np.array(settings.inputs.context), []
    with store_writer(WORK / "banks.store") as add:
        for number in range(1600):
            add(str(number), {"banks": rng.standard_normal((UTTERANCE, BINS), "f4")})
            examples.append(Example(str(number), "", ("word",), UTTERANCE))
    feats, pdfs = FeatureStore(WORK / "banks.store"), rng.integers(9000, size=UTTERANCE)
    ones = np.ones(len(offsets) * BINS, "f4")
    batcher = Batcher(InputTransform(offsets, ones, ones, np.zeros(BINS)))
    plain = Shuffler(batcher, Distorter(settings.ce.augmentation), settings.ce.minibatch)

    def rate(compute: Compute) -> float:
        shuffler, started = plain.on(compute), time.process_time()
        for pool in shuffler.large_pools(examples, rng):
            for batch in shuffler.minibatches(pool, ((feats(e), pdfs) for e in pool.examples), rng):
                compute.tensor(batch.targets)
        return len(examples) * UTTERANCE / (time.process_time() - started)

    rates = {"on_the_host": max(rate(Compute()) for _ in range(2))}
    with KnownShapes():
        rates["for_a_device"] = max(rate(NoDevice()) for _ in range(3))
    return {"device_supply_vs_host": rates["for_a_device"] / rates["on_the_host"]}, rates


def exchange(_: Path, __: Namespace) -> Results:
    """Items of one utterance through the feed in a CPU second, with steps that take no time."""
    rng, cells = np.random.default_rng(0), 8 * KEPT_FRAMES
    targets = rng.integers(9000, size=(KEPT_FRAMES, 1))
    minibatch = FrameBatch(
        rng.standard_normal((KEPT_FRAMES, 1, 19 * BINS), "f4"), np.ones(KEPT_FRAMES, int), targets,
        np.arange(0, cells + 1, 8), targets.repeat(8), np.ones(cells, "f4"),
    )  # fmt: skip
    weights, feats = [np.ones(8_000_000, np.uint16)], np.ones((UTTERANCE, BINS), "f4")
    learner = SimpleNamespace(snapshot=lambda: lambda: weights, learn=lambda _: None)
    team, holders, rates = EmulatedTeam(WORKERS, 0.1, [minibatch]), {}, {}
    for name in ("first_pass", "later_pass"):
        feed = Feed(
            team, None, learner, size_of=lambda _: UTTERANCE, data_of=int, holders=holders,
            load=lambda item: Cached(0, item, partial(np.copy, feats)),
            staleness=(2 * WORKERS + 2) * UTTERANCE,
        )  # fmt: skip
        started = time.process_time()
        count = sum(1 for _ in feed.run(rng.permutation(ITEMS).tolist()))
        rates[name] = count / (time.process_time() - started)
    return {}, rates


def main() -> None:
    prepare_process()
    parts = release, smbr, smbr_vs_kaldi, time_to_wer, gemm, fed, supply, exchange
    arguments, both = parser(__doc__), ["an4", "quarter"]
    arguments.add_argument("--seeds", type=int, default=3, help="seeds 1 to this")
    arguments.add_argument("--corpora", nargs="+", choices=HOMES, default=both, help="for release")
    run_parts({part.__name__: part for part in parts}, arguments, WORK, kaldi=True)


if __name__ == "__main__":
    main()
