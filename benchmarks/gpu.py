"""The CUDA tests, and the speed of each trainer on synthetic inputs. It needs no outside data.

Every part runs in a process of its own, under a time limit, and the results file is written anew
after each, so a fault or a kill costs one part. Ratios are the device's rate over this machine's
CPU's, in the same run. Without a GPU the parts run once, in a small size, and there are no ratios.
"""

import json
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import torch
from _common import parser, report
from _learner import Learner

from hubbub.asr.data.batches import Shuffler
from hubbub.asr.data.distortion import Distorter
from hubbub.asr.data.examples import Example
from hubbub.asr.models.acoustic import AcousticModel
from hubbub.asr.models.front_ends import Fbank
from hubbub.asr.models.kinds import trainable
from hubbub.asr.models.mlp import Mlp
from hubbub.asr.sequence.criterion import Criterion
from hubbub.asr.sequence.lattices import LatticeBatch
from hubbub.asr.sequence.worker import LatticeWorker
from hubbub.asr.settings import CrossEntropy, NetworkSettings, Sequence
from hubbub.asr.stages.cross_entropy import CrossEntropyJob
from hubbub.base.config import load_settings
from hubbub.base.files import write_json
from hubbub.diarization.jobs import SondJob
from hubbub.diarization.network.power_set import classes_of
from hubbub.diarization.network.sond import Sond
from hubbub.diarization.rendering import Batch
from hubbub.diarization.settings import TrainSettings as SondSettings
from hubbub.features.transform import InputTransform
from hubbub.formats.automata import Lattice
from hubbub.formats.graphs.reading import read_graph
from hubbub.gcn.preparation import Prepared, Problem
from hubbub.gcn.settings import TrainSettings as GraphSettings
from hubbub.runtime.local import LocalTeam, default_workers
from hubbub.search.lattice import ordered
from hubbub.training.compute import Compute, prepare_process
from hubbub.training.feed import Feed
from hubbub.training.job import ReplicaSpec
from hubbub.training.replicas.replica import Replica

ROOT = Path(__file__).parents[1]
TEST_SECONDS, PART_SECONDS = 230, 60  # the limits add up to under eight minutes
BINS, SPLICED, UTTERANCE = 40, 11, 1000

Work = Callable[[], float]
"""Does some work, waits for the device, and returns how much it was."""


def _model(small: bool) -> AcousticModel:
    width, pdfs, inputs = *((64, 100) if small else (1024, 4000)), BINS * SPLICED
    sizes = NetworkSettings(width=width, last_width=width)
    network = Mlp.initial(sizes, inputs, pdfs, np.random.default_rng(0)).trained()
    transform = InputTransform(
        np.arange(SPLICED) - 5, np.zeros(inputs, "f4"), np.ones(inputs, "f4")
    )
    return AcousticModel(Fbank(16000, BINS), transform, None, network, np.zeros(pdfs, "f4"))


def _finite(stats: Any) -> None:
    assert not (stats := stats.settled()).refused and np.isfinite(stats.loss), stats


def cross_entropy(device: str, small: bool) -> Work:
    """Frames, distorted and spliced as the recipe does it."""
    rng, model = np.random.default_rng(0), _model(small)
    network, settings = trainable(model.network), CrossEntropy(rate=1e-3)
    batcher, pdfs = network.batcher(model.transform), len(model.log_priors)
    shuffler = Shuffler(batcher, Distorter(settings.augmentation), 512 if small else 8192)
    examples = [Example(str(n), "", (), UTTERANCE) for n in range(2 if small else 32)]
    data = [
        (rng.standard_normal((UTTERANCE, BINS), "f4"), rng.integers(pdfs, size=UTTERANCE))
        for _ in examples
    ]
    (pool,) = shuffler.large_pools(examples, rng)
    job = CrossEntropyJob(network, shuffler, settings, Compute.choose(device))
    replica = Replica(job, ReplicaSpec(0, device, 0))
    return lambda: _finite(replica.train((pool, data), 1.0)) or len(pool.rows)


def feed(device: str, small: bool) -> Work:
    """Frames through sMBR, on lattices of eight rivals for each word of 20 frames."""
    rng, model, settings = np.random.default_rng(0), _model(small), Sequence()
    pdfs, words = len(model.log_priors), UTTERANCE // 20
    source = np.arange(words, dtype=np.int32).repeat(8)
    tids = rng.integers(1, pdfs, (len(source), 4), np.int32).repeat(5, axis=1)
    costs = np.zeros((2, len(source)), "f4")
    arcs = source, source + 1, source + 1, *costs, 20 * np.arange(len(source) + 1)
    lattice = ordered(Lattice(*arcs, tids.ravel(), words + 1))
    feats = rng.standard_normal((UTTERANCE, BINS), "f4")
    batch = LatticeBatch.of([feats], [tids[::8].ravel()], [lattice])
    pdf = np.arange(pdfs, dtype=np.int32)
    worker = LatticeWorker(Criterion.of(settings, 0.1, pdf, pdf, ()))
    learner = Learner(model, settings, Compute.choose(device), 1e-7)
    team = LocalTeam(1 if small else max(min(default_workers() - 2, 8), 1))  # ends with the process

    def work() -> float:
        fed = Feed(
            team, learner.producer(worker), learner, size_of=lambda _: UTTERANCE,
            load=lambda seed: (seed, batch), staleness=settings.staleness,
        )  # fmt: skip
        assert all(stats.kept for stats in fed.run(range(4 * team.size)))
        learner.wait()
        return fed.statistics.size

    return work


def sond(device: str, small: bool) -> Work:
    """Seconds of audio, in training."""
    full = ROOT / "src/hubbub/diarization/full.yaml"
    settings, rng = load_settings(SondSettings, None if small else full), np.random.default_rng(0)
    shape, items, frames = settings.network, *((1, 160) if small else (4, 1600))
    features = rng.standard_normal((items, frames, settings.features.bins), "f4")
    profiles = rng.standard_normal((items, shape.slots, shape.encoder.embedding), "f4")
    labels = np.zeros((items, frames // 8, shape.slots), bool)
    labels[..., :2] = rng.random((items, frames // 8, 2)) < 0.4
    classes = np.stack([classes_of(own, shape.at_once) for own in labels])
    batch = Batch(features, [frames] * items, classes, profiles, labels)
    job = SondJob(Sond(shape, settings.features.bins), settings, settings.tuning, ())
    replica = Replica(job, ReplicaSpec(0, device, 0))
    return lambda: _finite(replica.train([batch], 0.01)) or items * frames / 100


def gcn(device: str, small: bool) -> Work:
    """Nodes, in an epoch of the default network."""
    rng, nodes = np.random.default_rng(0), 2000 if small else 100_000
    sources = rng.integers(nodes, size=7 * nodes)
    arrays = {
        "edge_index": np.stack([sources, (sources + rng.integers(1, 500, len(sources))) % nodes]),
        "features": rng.standard_normal((nodes, 128), "f4"),
        "labels": np.arange(nodes) * 40 // nodes,
    }
    graph = read_graph(arrays, GraphSettings().columns)
    job = Prepared.of(graph, Problem.of(graph, GraphSettings(training={"epochs": 10**6}))).job
    epochs = Replica(job, ReplicaSpec(0, device, 0)).epochs(job.plan())
    return lambda: _finite(next(epochs).work) or nodes


PARTS = {part.__name__: part for part in (cross_entropy, feed, sond, gcn)}


def time_part(name: str, device: str, small: bool) -> None:
    """Print a line with the rate on the device, and then one for the CPU."""
    prepare_process()
    for each in dict.fromkeys([device, "cpu"]):
        (work := PARTS[name](each, small))()  # compiles kernels
        started, done = time.perf_counter(), work()
        while (spent := time.perf_counter() - started) < (0.2 if small else 3):
            done += work()
        print(json.dumps({each: done / spent}), flush=True)


def run(seconds: float, *arguments: object) -> tuple[list[str], str | None]:
    """The lines that Python printed, and what went wrong."""
    with tempfile.TemporaryFile("w+") as output:
        try:
            command = [sys.executable, *map(str, arguments)]
            status = subprocess.run(command, stdout=output, cwd=ROOT, timeout=seconds).returncode
            fault = f"it ended with status {status}" if status else None
        except subprocess.TimeoutExpired:
            fault = f"it took over {seconds} s"
        output.seek(0)
        return output.read().splitlines(), fault


def main() -> None:
    arguments = parser(__doc__)
    arguments.add_argument("--out", type=Path, default=Path("gpu.json"), help="the results file")
    arguments.add_argument("--device", default="cuda" if torch.cuda.is_available() else "cpu")
    arguments.add_argument("--part", choices=PARTS, help="time only this, in this process")
    options = arguments.parse_args()
    device, small = options.device, options.device == "cpu"
    if options.part:
        time_part(options.part, device, small)
        return
    found: dict[str, Any] = {"device": "cpu" if small else torch.cuda.get_device_name(device)}
    found |= {"torch": torch.__version__, "small": small, "rates": {}, "faults": {}}
    for name in (*PARTS, "tests"):
        if name == "tests":
            tests = (
                "-m",
                "pytest",
                "-m",
                "cuda",
                "-v",
                "--tb=short",
                "--continue-on-collection-errors",
            )
            found["tests"], fault = run(TEST_SECONDS, *tests)
        else:  # a CPU alone may be slow to compile the kernels, and is in no hurry
            limit = PART_SECONDS * (5 if small else 1)
            lines, fault = run(limit, __file__, "--part", name, "--device", device)
            found["rates"][name] = {k: v for line in lines for k, v in json.loads(line).items()}
        found["faults"] |= {name: fault} if fault else {}
        write_json(options.out, found)
    ratios = {
        f"{name}_vs_cpu": rates[device] / rates["cpu"]
        for name, rates in found["rates"].items()
        if len(rates) == 2
    }
    write_json(options.out, found | {"ratios": ratios})
    report(ratios, found | {"tests": found["tests"][-1:]}, options.json)
    sys.exit(bool(found["faults"]))


if __name__ == "__main__":
    main()
