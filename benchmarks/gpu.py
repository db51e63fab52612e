"""The CUDA tests, and the speed of each trainer on synthetic inputs. It needs no outside data.

Every part runs in a process of its own, under a time limit, and the results file is written anew
after each, so a fault or a kill costs one part. Ratios are the device's rate over this machine's
CPU's, in the same run. Without a GPU the parts run once, in a small size.
"""

import json
import re
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from dataclasses import replace
from itertools import chain, islice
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
from hubbub.asr.models.tdnnf import Tdnnf
from hubbub.asr.sequence.criterion import Criterion
from hubbub.asr.sequence.lattice_free import LatticeFree
from hubbub.asr.sequence.lattices import LatticeBatch
from hubbub.asr.sequence.worker import LatticeWorker
from hubbub.asr.settings import NetworkSettings, Sequence, TrainSettings
from hubbub.asr.stages.cross_entropy import CrossEntropyJob
from hubbub.asr.stages.defaults import for_corpus, read_settings
from hubbub.base.config import load_settings
from hubbub.base.files import write_json
from hubbub.base.prefetch import prefetched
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
from hubbub.training.job import ReplicaSpec, StepStats
from hubbub.training.replicas.replica import Replica

ROOT = Path(__file__).parents[1]
TEST_SECONDS, PART_SECONDS = 400, 90
BINS, SPLICED, UTTERANCE, HOURS = 40, 11, 1000, 300
CUDA_TEST = re.compile(r"mark\.cuda|def test_\w+\(\s*gpu\b")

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


def _first_stage(
    device: str, small: bool, network: Any, transform: InputTransform, settings: TrainSettings
) -> Work:
    """Frames, distorted on another thread and spliced, as the recipe does it."""
    rng, batcher, pdfs = np.random.default_rng(0), network.batcher(transform), len(network.head[1])
    examples = [Example(str(n), "", (), UTTERANCE) for n in range(4 if small else 500)]
    data = [
        (rng.standard_normal((UTTERANCE, BINS), "f4"), rng.integers(pdfs, size=UTTERANCE))
        for _ in examples
    ]
    step, looped, mmi = network.subsampling, None, None
    if settings.ce.lattice_free:  # phones of 90 ms, each with a hundredth of all as successors
        leaves, batcher = pdfs // 2, replace(batcher, chunk=2 * batcher.chunk)
        phones = rng.integers(leaves // 100 + 2, size=(len(data), UTTERANCE)).cumsum(1) % leaves
        targets = (phones[..., None] + [0, leaves, leaves]).reshape(len(data), -1)
        data = [
            (f, own[: -(-UTTERANCE // step)]) for (f, _), own in zip(data, targets, strict=True)
        ]
        looped = np.tile(np.arange(leaves, pdfs), 2)
        mmi = LatticeFree.of(targets, np.zeros(pdfs, "f4"), 0.3)
    distort = Distorter(settings.ce.augmentation, step, looped)
    shuffler = Shuffler(batcher, distort, batcher.rows_in(512 if small else settings.ce.minibatch))
    (pool,) = shuffler.large_pools(examples, rng)
    job = CrossEntropyJob(network, shuffler, settings.ce, Compute.choose(device), mmi)
    replica = Replica(job, ReplicaSpec(0, device, 0))
    pools = prefetched(job.shuffler.minibatches(pool, data, own) for own in rng.spawn(10_000))
    batches = chain.from_iterable(pools)

    def work() -> float:
        total, frames = StepStats(), 0
        for batch in islice(batches, 4 if device == "cpu" else 240):
            total, frames = total + replica.train(batch, 0.1), frames + len(batch.targets)
        _finite(total)
        return step * frames

    return work


def cross_entropy(device: str, small: bool) -> Work:
    """An MLP of 8 million weights."""
    model, settings = _model(small), for_corpus(TrainSettings(), HOURS * 360_000, HOURS)
    return _first_stage(device, small, trainable(model.network), model.transform, settings)


def tdnnf(device: str, small: bool) -> Work:
    """The default one for as many hours, with lattice-free MMI."""
    tiny = ["network.width=32", "network.layers=1", "hmm.states=50"] if small else []
    settings = read_settings(None, ["network.kind=tdnnf", *tiny])
    settings = for_corpus(settings, HOURS * 360_000, HOURS)
    shape = settings.network, BINS, 2 * settings.hmm.states, np.random.default_rng(0)
    transform = InputTransform(np.zeros(1, int), np.zeros(BINS, "f4"), np.ones(BINS, "f4"))
    return _first_stage(device, small, Tdnnf.initial(*shape), transform, settings)


def _sequence(device: str, small: bool) -> tuple[Learner, LatticeWorker, LatticeBatch]:
    """An utterance whose lattice has eight rivals for each word of 20 frames."""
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
    return Learner(model, settings, Compute.choose(device), 1e-7), worker, batch


def _team(small: bool) -> LocalTeam:
    """It ends with the process."""
    return LocalTeam(1 if small else max(min(default_workers() - 2, 8), 1))


def feed(device: str, small: bool) -> Work:
    """Frames through sMBR."""
    (learner, worker, batch), team = _sequence(device, small), _team(small)

    def work() -> float:
        fed = Feed(
            team, learner.producer(worker), learner, size_of=lambda _: UTTERANCE,
            load=lambda seed: (seed, batch), staleness=Sequence().staleness,
        )  # fmt: skip
        assert all(stats.kept for stats in fed.run(range(4 * team.size)))
        learner.wait()
        return fed.statistics.size

    return work


def fed_vs_preloaded(device: str, small: bool) -> dict[str, float]:
    """Steps a second on the same minibatches: from a list, and from workers that have them made."""
    (learner, worker, batch), team = _sequence(device, small), _team(small)
    buffer = Sequence().buffer_for(team.size) // UTTERANCE
    ready = buffer * worker(learner.scorer, (0, batch))[0]
    items = range(4 if small else 200)

    def preloaded() -> None:
        for minibatch in len(items) * ready:
            learner.learn(minibatch)

    def fed() -> None:
        sized = {"size_of": lambda _: buffer * UTTERANCE, "staleness": Sequence().staleness}
        list(Feed(team, lambda *_: (ready, None), learner, load=int, **sized).run(items))

    def rate(work: Callable[[], None]) -> float:
        started = time.perf_counter()
        work()
        learner.wait()
        return len(items) * len(ready) / (time.perf_counter() - started)

    turns = [[rate(preloaded), rate(fed)] for _ in range(4)][1:]
    return dict(zip(("preloaded", "fed"), np.median(turns, 0).tolist(), strict=True))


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
    job = Prepared.of(
        graph, Problem.of(graph, GraphSettings(training={"epochs": 10**6})).in_form({})
    ).job
    epochs = Replica(job, ReplicaSpec(0, device, 0)).epochs(job.plan())
    return lambda: _finite(next(epochs).work) or nodes


PARTS = {part.__name__: part for part in (cross_entropy, tdnnf, feed, fed_vs_preloaded, sond, gcn)}


def kernel_seconds(work: Work) -> float:
    """What a GPU's kernels take for each unit of work. Copies to and from the host go beside."""
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA]) as profile:
        done = work()
    events = profile.profiler.kineto_results.events()
    on_gpu = (own for own in events if own.device_type() == torch.autograd.DeviceType.CUDA)
    kernels = (own for own in on_gpu if not own.name().startswith(("Memcpy HtoD", "Memcpy DtoH")))
    return sum(own.duration_ns() for own in kernels) / 1e9 / done


def time_part(name: str, device: str, small: bool) -> None:
    """Print lines with the rate on the device, the share of time that it is busy, and the CPU's."""
    prepare_process()
    if name == fed_vs_preloaded.__name__:
        print(json.dumps(fed_vs_preloaded(device, small)))
        return
    for each in dict.fromkeys([device, "cpu"]):
        (work := PARTS[name](each, small))()  # compiles kernels
        started, done = time.perf_counter(), work()
        while (spent := time.perf_counter() - started) < (0.2 if small else 3):
            done += work()
        print(json.dumps({each: done / spent}), flush=True)
        if each != "cpu":  # the profiler slows the host, so the rate is taken without it
            print(json.dumps({"busy": kernel_seconds(work) * done / spent}), flush=True)


def cuda_tests() -> list[object]:
    """Pytest's arguments. Other files are left out, as they import the peers of other tests."""
    files = [path for path in ROOT.glob("tests/*/test_*.py") if CUDA_TEST.search(path.read_text())]
    processes = default_workers() // 3 * torch.cuda.is_available()
    return ["-m", "cuda", "-v", "--tb=short", f"-n={min(processes, 6)}", *sorted(files)]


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
            found["tests"], fault = run(TEST_SECONDS, "-m", "pytest", *cuda_tests())
        else:  # a CPU alone may be slow to compile the kernels, and is in no hurry
            limit = PART_SECONDS * (5 if small else 1)
            lines, fault = run(limit, __file__, "--part", name, "--device", device)
            found["rates"][name] = {k: v for line in lines for k, v in json.loads(line).items()}
        found["faults"] |= {name: fault} if fault else {}
        write_json(options.out, found)
    ratios = {
        f"{name}_vs_cpu": rates[device] / rates["cpu"]
        for name, rates in found["rates"].items()
        if not small and "cpu" in rates
    }
    if rates := found["rates"]["fed_vs_preloaded"]:
        ratios["fed_vs_preloaded"] = rates["fed"] / rates["preloaded"]
    write_json(options.out, found | {"ratios": ratios})
    report(ratios, found | {"tests": found["tests"][-1:]}, options.json)
    sys.exit(bool(found["faults"]))


if __name__ == "__main__":
    main()
