"""The sMBR feed on Ray beside local workers, and its scaling with emulated workers.

The nodes are network namespaces of this machine, which takes root. ``--quality`` instead trains AN4
and a graph on three nodes, with a node killed, a link cut, and delay.
"""

import json
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import _systems
import numpy as np
import psutil
from _common import CACHE, parser, report, set_up
from _graphs import path_of
from _hosts import ADDRESS, Hosts, obstacle
from sequence import PLAIN, Ours

from hubbub.asr.data.distortion import Distorter
from hubbub.asr.sequence.lattices import LatticeMaker
from hubbub.asr.sequence.worker import LatticeWorker, SequenceStats
from hubbub.asr.settings import TrainSettings
from hubbub.asr.stages.defaults import for_corpus
from hubbub.base.files import read_json_lines
from hubbub.features.augment import Augmentation
from hubbub.formats.kaldi.fst import read_fst
from hubbub.runtime.local import LocalTeam, usable_cores
from hubbub.runtime.machines import Machines
from hubbub.runtime.wire import Bf16, Cached
from hubbub.search.graph import SearchGraph
from hubbub.training.compute import Compute, prepare_process
from hubbub.training.feed import Feed

EMULATED, SLEEP, ITEMS_A_WORKER = (1, 2, 4, 8, 16), 1.0, 8
PASSES, CUT_SECONDS, DELAY_MS = 2, 30, 20


def traffic() -> np.ndarray:
    """The bytes that the head has sent and received; none outside its namespace."""
    files = (Path(f"/sys/class/net/bridge/statistics/{way}_bytes") for way in ("tx", "rx"))
    return np.array([int(file.read_text()) if file.exists() else 0 for file in files])


def feed_rates(data: Path, cluster: str | None) -> dict:
    """Passes over the large system's lattices, after one that loads kernels and touches memory."""
    prepare_process()
    with Machines(cluster).team(usable_cores()) as team:
        ours, passes, holders = Ours(_systems.large(data), team), [], {}
        worker = LatticeWorker(ours.criterion(PLAIN))
        learner = ours.learner(PLAIN, Compute.choose())
        for _ in range(1 + PASSES):
            feed = ours.feed(
                learner.producer(worker),
                learner,
                lambda key: Cached(0, key, partial(ours.load, key)),
            )
            feed.affinity = (str, holders) if cluster else (None, None)
            before = traffic()
            total = sum(feed.run(ours.cases), SequenceStats())
            sent, received = ((traffic() - before) / total.frames).tolist()
            passes.append(feed.statistics.summary(team.size) | {
                "accuracy": total.accuracy, "kept": total.kept / total.frames,
                "bytes_sent_a_frame": sent, "bytes_received_a_frame": received,
                "worker_frames_a_second": total.frames / feed.statistics.workers_worked,
            })  # fmt: skip
        weights, started = learner.snapshot()(), time.perf_counter()
        for _ in range(PASSES):
            team.publish("weights", Bf16(weights))
        publishing = (time.perf_counter() - started) / PASSES
    return {
        "first": passes[0],
        "later": {name: np.mean([each[name] for each in passes[1:]]) for name in passes[0]},
        "seconds_to_publish": publishing,
        "weights": sum(parameter.numel() for parameter in learner.network.parameters()),
        "data_bytes_a_frame": (ours.system / "cases.store").stat().st_size / ours.frames,
    }


def fresh_rate(data: Path) -> dict[str, float]:
    """Of one worker that makes its lattices, on the system's trigram graph."""

    def aligned(key: str) -> tuple[int, list]:
        seed, case = ours.load(key)
        parts = (np.split(each, case.bounds[1:-1]) for each in (case.cmvn_feats, case.reference))
        return seed, list(zip(*parts, strict=True))

    with LocalTeam(1) as team:
        ours = Ours(_systems.large(data), team)
        fst = read_fst(data / "kaldi/librispeech/HCLG.fst.gz")
        maker = LatticeMaker(
            SearchGraph.build(fst, ours.transitions.pdf),
            Distorter(Augmentation()),
            for_corpus(TrainSettings(), 360_000, 1).lattices,
        )
        worker = LatticeWorker(ours.criterion(PLAIN), maker)
        learner = ours.learner(PLAIN, Compute.choose())
        for keys in (list(ours.cases)[:1], list(ours.cases)[::2]):
            total = sum(
                (feed := ours.feed(learner.producer(worker), learner, aligned)).run(keys),
                SequenceStats(),
            )
    rate = total.frames / feed.statistics.workers_worked
    return {"worker_frames_a_second": rate, "kept": total.kept / total.frames}


def emulated_rates() -> dict[int, float]:
    """Items a second. Workers sleep, and the trainer learns nothing; the messages are real."""
    weights, rates = np.ones((1024, 1024), "f4"), {}

    class Idler:
        snapshot, learn = staticmethod(lambda: lambda: weights), staticmethod(lambda _: None)

    def produce(_: object, seconds: float) -> tuple[list[np.ndarray], None]:
        time.sleep(seconds)
        return [np.ones((512, 440), "f4")], None

    with Machines(ADDRESS).team(EMULATED[-1]) as team:
        for count in reversed(EMULATED):
            for rank in team.ranks[count:]:
                team.end(rank, "it is not needed")
            while len(team.ranks) != count:
                team.events(0.1)
            for rounds in (1, ITEMS_A_WORKER)[count < EMULATED[-1] :]:
                terms = {"size_of": lambda _: 1, "load": float, "staleness": 2 * count + 2}
                list((feed := Feed(team, produce, Idler, **terms)).run([SLEEP] * rounds * count))
            rates[count] = feed.statistics.size / feed.statistics.seconds
    return rates


def inside(hosts: Hosts, part: str) -> dict:
    command = hosts.command(sys.executable, __file__, "--inside", part)
    return json.loads(subprocess.check_output(command, env=hosts.environment))


def speed(data: Path) -> tuple[dict[str, float], dict]:
    local = feed_rates(data, None)
    with Hosts(store_mib=1024) as hosts:
        hosts.start(0, usable_cores())
        ray = inside(hosts, "feed")
        hosts.start(*[EMULATED[-1] // 2] * 2)
        emulated = inside(hosts, "emulated")
    assert abs(ray["first"]["accuracy"] - local["first"]["accuracy"]) < 3e-3, (ray, local)
    ratios = {"ray_vs_local": ray["later"]["rate"] / local["later"]["rate"]}
    for count in EMULATED[1:]:
        ratios[f"emulated_{count}_vs_linear"] = emulated[str(count)] / emulated["1"] / count
    details = {"ray": ray, "local": local, "fresh": fresh_rate(data)}
    return ratios, details | {"emulated_items_a_second": emulated}


def cut(hosts: Hosts, host: int) -> None:
    hosts.connect(host, False)
    time.sleep(CUT_SECONDS)
    hosts.connect(host, True)


def trained(
    command: list[str],
    run: Path,
    hosts: Hosts | None = None,
    fault: Callable[[Hosts, int], None] | None = None,
) -> dict:
    """The fault strikes a node of its own, soon after the command first adds to its metrics."""
    victim = hosts.start(1)[0] if fault else None
    command = [sys.executable, "-m", "hubbub", *map(str, command), "--out", str(run), "--json"]
    if hosts:
        command = hosts.command(*command, "--cluster", ADDRESS)
    started, environment = time.time(), hosts and hosts.environment
    with subprocess.Popen(command, stdout=subprocess.PIPE, env=environment) as process:
        while fault and process.poll() is None:
            time.sleep(1)
            if any(line["time"] > started for line in read_json_lines(run / "metrics.jsonl")):
                time.sleep(3)
                assert process.poll() is None, "the run was over before the fault"
                names = (psutil.Process(pid).name() for pid in hosts.pids(victim))
                assert any(name.startswith("ray::Actor") for name in names), "it has no worker"
                fault, _ = None, fault(hosts, victim)
                assert process.poll() is None, "the run was over before the fault was"
        output, _ = process.communicate()
    if victim:
        hosts.kill(victim)
    assert process.returncode == 0 and not fault
    return json.loads(output)


def quality(data: Path, home: Path) -> tuple[dict[str, float], dict]:
    an4, start = data / "data/an4", CACHE / "an4-ce"
    speech = ["asr", "train", an4 / "train", "--dev", an4 / "dev", "--redo", "--workers=3"]
    speech += ["--lexicon", an4 / "lexicon.txt"]
    graph = ["gcn", "train", path_of(data, "amazon_computers"), "--workers=3", "--sync=gossip"]
    graph += [
        "--set=training.epochs=500",
        "--set=training.patience=500",
        "--set=network.kind=plain",
    ]
    results = {"cross_entropy_wer": trained([*speech, "--set=sequence.passes=0"], start)["wer"]}

    def both(name: str, hosts: Hosts | None = None, fault: Callable | None = None) -> None:
        found = trained(speech, shutil.copytree(start, home / f"asr-{name}"), hosts, fault)
        classes = trained(graph, home / f"gcn-{name}", hosts, fault)
        results[name] = {
            "dev_wer": found["sequence"]["passes"][-1]["dev"]["wer"],
            "dev_wer_interval": found["sequence"]["passes"][-1]["dev"]["interval"],
            "dev_expected_accuracy": found["sequence"]["passes"][-1]["dev_accuracy"],
            "graph_val_accuracy": classes["val"]["accuracy"],
            "seconds": [found["seconds"], classes["seconds"]],
        }
        print(name, results[name], file=sys.stderr)

    both("local")
    with Hosts([home, data], store_mib=300) as hosts:
        _, second = hosts.start(1, 1)
        both("link_cut", hosts, cut)
        both("node_killed", hosts, Hosts.kill)
        (third,) = hosts.start(1)
        both("ray", hosts)
        for host in (second, third):
            hosts.delay(host, DELAY_MS)
        both("delay", hosts)
    return {}, results


def main() -> None:
    options = parser(__doc__)
    options.add_argument("--quality", action="store_true", help="train under faults instead")
    options.add_argument("--inside", choices=("feed", "emulated"), help="what the head runs")
    given, data = options.parse_args(), set_up()
    if given.inside:
        print(json.dumps(feed_rates(data, ADDRESS) if given.inside == "feed" else emulated_rates()))
    elif reason := obstacle():
        sys.exit(f"error: {reason}")
    else:
        with tempfile.TemporaryDirectory() as home:
            report(*quality(data, Path(home)) if given.quality else speed(data), given.json)


if __name__ == "__main__":
    main()
