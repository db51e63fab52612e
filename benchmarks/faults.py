"""Seeded faults in the three tasks' commands. It fails if anything hangs, is lost or is left.

Also: lone processes that are killed and resumed, and the steps that a killed gossiper takes along.
"""

import os
import signal
import tempfile
import time
from collections import Counter
from itertools import cycle, islice
from pathlib import Path

import numpy as np
import torch
from _common import parser, report, set_up
from _faults import ON_TRAINER, ON_WORKERS, Ordeal, same_weights
from _graphs import path_of

from hubbub.asr.demos import corpus as synthetic
from hubbub.runtime.local import LocalTeam
from hubbub.training.adam import CompiledAdam
from hubbub.training.job import ReplicaSpec, TrainState
from hubbub.training.replicas.driver import Replicas
from hubbub.training.replicas.replica import GossipingReplica
from hubbub.training.replicas.sync import Sync
from hubbub.training.step import Stepper

MODELS = {"asr": "stages/sequence/pass-3.safetensors", "gcn": "model.safetensors"}
MODELS["diar"] = MODELS["gcn"]
SCORES = {
    "asr": lambda s: s["wer"],
    "gcn": lambda s: s["val"]["accuracy"],
    "diar": lambda s: s["der"],
}


def tasks(data: Path, home: Path, length: int) -> dict[str, list[object]]:
    """Small runs, whose epochs are in proportion to ``length``."""
    if not (corpus := home / "corpus").exists():
        voices = ["m1", "m2", "m3", "m4", "f1", "f2", "f3", "f4"]
        synthetic.write_corpus(corpus, voices, 14, np.random.default_rng(0), rate=8000)
        synthetic.write_pronunciations(home / "lexicon.txt")
    settings = {
        "asr": f"network.layers=2 network.width=128 ce.minibatch=1024 ce.epochs={6 * length} "
        f"ce.realignments=1 sequence.passes={3 * length} sequence.buffer=2048",
        "gcn": f"training.epochs={60 * length} training.patience=9999 clusters.parts=48 "
        "clusters.per_batch=4 network.kind=plain",
        "diar": "network.encoder.channels=[4,16,16,16] features.bins=24 data.chunk_seconds=3 "
        "simulation.speeds=[1] speakers.epochs=1 speakers.batches=10 speakers.batch_size=12 "
        f"frozen.epochs=0 joint.epochs={3 * length} joint.batches=12 joint.batch_size=4 "
        "speakers.warmup=2 joint.warmup=2",
    }
    inputs = {
        "asr": [corpus, "--lexicon", home / "lexicon.txt"],
        "gcn": [path_of(data, "amazon_photo")],
        "diar": [data / "data/an4/dev", "--dev", corpus],
    }
    return {
        name: [name, "train", *inputs[name], *(f"--set={each}" for each in own.split())]
        for name, own in settings.items()
    }


def storm(name: str, arguments: list[object], home: Path, count: int, seed: int) -> dict:
    rng, struck, scores = np.random.default_rng(seed), Counter[str](), []
    kinds = 2 * ON_WORKERS + ON_TRAINER
    faults = (kind for _ in range(10**6) for kind in rng.permutation(kinds).tolist())
    while struck.total() < count:
        given = [*arguments, "--workers=3", "--sync=gossip"]
        ordeal = Ordeal(given, home / f"{name}-{len(scores)}", seed + len(scores))
        scores.append(SCORES[name](ordeal.endure(islice(faults, count - struck.total()))))
        struck += ordeal.struck
    return {"struck": struck, "scores": scores}


def repeats(name: str, arguments: list[object], home: Path, seed: int) -> int:
    """How often the run was stopped, on its way to the weights of one that never was."""
    runs = [home / f"{name}-{kind}" for kind in ("whole", "broken")]
    given = [*arguments, "--workers=1"]
    Ordeal(given, runs[0], seed).endure(iter(()))
    (ordeal := Ordeal(given, runs[1], seed)).endure(islice(cycle(ON_TRAINER), 9))
    assert same_weights(*(run / MODELS[name] for run in runs)), name
    return ordeal.struck.total()


class Diarist:
    """A job whose replicas note each step, and each time that they hand out their weights."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder

    def start(self, spec: ReplicaSpec) -> Stepper:
        self._diary = (self._folder / str(os.getpid())).open("wb", buffering=0)
        GossipingReplica.parameters = lambda own: (self._diary.write(b"|"), own.flat.read())[1]
        self._module = torch.nn.Linear(9, 9)
        groups = [{"params": list(self._module.parameters())}]
        return Stepper(self._module, CompiledAdam(groups, 0.01, (0.9, 0.99)))

    def batches(self, _: object) -> range:
        return range(8)

    def loss(self, _: int) -> torch.Tensor:
        time.sleep(0.01)
        self._diary.write(b".")
        return self._module(torch.ones(9)).square().sum()


def unshared_steps(folder: Path, kills: int, seed: int) -> list[int]:
    """For each killed gossiper, the steps since it last sent its weights."""
    folder.mkdir()
    rng, dead = np.random.default_rng(seed), []
    with LocalTeam(4) as team:
        start = TrainState(np.ones(90, "f4"))
        replicas = Replicas(team, Diarist(folder), start, Sync(), ["cpu"] * 4, seed)
        for _ in replicas.epochs(iter(lambda: range(16), None)):
            busy = [f for f in folder.iterdir() if f not in dead and f.stat().st_size > 40]
            if len(busy) == 4:
                time.sleep(0.1 * rng.random())
                dead.append(busy[rng.integers(4)])
                os.kill(int(dead[-1].name), signal.SIGKILL)
            if len(dead) == kills:
                break
    return [len(diary.read_bytes().rpartition(b"|")[2]) for diary in dead]


def main() -> None:
    options = parser(__doc__)
    options.add_argument("--faults", type=int, default=34, help="for each task")
    options.add_argument("--seed", type=int, default=0)
    given, data = options.parse_args(), set_up(kaldi=False)
    with tempfile.TemporaryDirectory() as folder:
        home, seed = Path(folder), given.seed
        unshared = unshared_steps(home / "diaries", 10, seed)
        assert max(unshared) <= Sync().period, unshared
        stops = {n: repeats(n, each, home, seed) for n, each in tasks(data, home, 1).items()}
        storms = {
            n: storm(n, each, home, given.faults, seed) for n, each in tasks(data, home, 4).items()
        }
    struck = sum((each["struck"] for each in storms.values()), Counter())
    details = {"faults": struck, "tasks": storms, "stops_on_the_way_to_the_same_weights": stops}
    report({}, details | {"steps_lost_with_a_gossiper": unshared}, given.json)


if __name__ == "__main__":
    main()
