"""Hubbub on Ray nodes, each in a network namespace of its own with no route out."""

import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import psutil
import pytest
import soundfile
from _hosts import ADDRESS, Hosts, obstacle

from hubbub import HubbubError, features
from hubbub.asr.demos import corpus as synthetic
from hubbub.runtime.machines import Machines
from support.commands import COMMAND
from support.encoders import save_ctc_model

ON_THE_HEAD = """
import os, time, torch
from hubbub import HubbubError
from hubbub.runtime.faults import Faults
from hubbub.runtime.machines import Machines
from hubbub.runtime.mapping import parallel_map
from hubbub.runtime.pool import WorkPool
from hubbub.training import train_module

torch.nn.init.zeros_((module := torch.nn.Linear(1, 1, bias=False)).weight)
loss = lambda replica, target: (replica.weight - target).square().sum()
optimiser = lambda weights: torch.optim.SGD(weights, 0.25)
train_module(module, loss, [1, 3], optimiser, epochs=2, workers=2, sync="allreduce", cluster="auto")
assert module.weight.item() == 1.5

machines = Machines("auto")
with machines.team(gpus=True) as team:
    assert team.rendezvous().startswith("tcp://")
    seen = lambda *_: os.environ["CUDA_VISIBLE_DEVICES"]
    assert team.size == 1 and list(parallel_map(team, seen, None, [0])) == ["0"]
with machines.team() as team:
    print("ready", team.size, flush=True)
    hasty = Faults(timeout=3)
    for _ in parallel_map(team, lambda *_: time.sleep(0.1), None, range(5000)):
        print("working", len(team.ranks), flush=True)
        if len(team.ranks) == 5:  # not before: nodes that start can keep a worker from its ping
            team.faults = hasty
        elif len(team.ranks) == 3 and team.faults is hasty:
            break

    def address(*_):
        import ray
        return ray.util.get_node_ip_address()

    pool, hosts = WorkPool(team), {}
    for rank in team.ranks:
        pool.add([rank])
        pool.lend(rank, address, lambda _: None)
    while pool:
        hosts |= {lease.rank: found.rpartition(".")[2] for lease, found in pool.answers()}
    pool.add(["harmless"])
    try:
        while not pool.answers():
            if pool.waiting and team.ranks:
                pool.lend(team.ranks[0], lambda *_: time.sleep(600), lambda _: None)
                print("lent to", hosts[team.ranks[0]], flush=True)
        print("set aside")
    except HubbubError as error:
        print(error)
"""


@pytest.fixture(scope="module")
def hidden(tmp_path_factory):
    """Only the head sees this."""
    return tmp_path_factory.mktemp("hidden")


@pytest.fixture(scope="module")
def hosts(hidden):
    if reason := obstacle():
        assert not os.environ.get("HUBBUB_NEED_ALL"), reason
        pytest.skip(reason)
    with Hosts([hidden]) as hosts:
        hosts.environment["RAY_worker_niceness"] = "0"  # or the tests beside these starve them
        hosts.start(0, 2, 1, gpus={2: 1})
        yield hosts


def on_head(hosts, *command, **environment):
    return subprocess.run(
        hosts.command(*command), env=hosts.environment | environment, capture_output=True,
        text=True, timeout=300,
    )  # fmt: skip


def test_the_contract(hosts):
    assert on_head(hosts, "ip", "route", "show", "default").stdout == ""
    contract = Path(__file__).with_name("test_contract.py")
    done = on_head(
        hosts, sys.executable, "-m", "pytest", "-qp", "no:cacheprovider", "--noconftest", contract
    )
    assert done.returncode == 0, done.stdout


def test_workers_need_no_files_and_clients_need_the_token(hosts, hidden):
    for number, samples in enumerate(np.random.default_rng(0).normal(0, 0.1, (3, 8000))):
        soundfile.write(hidden / f"{number}.wav", samples, 16000)
    command = *COMMAND, "features", hidden, "--out", hidden / "far.ark", "--cluster", ADDRESS
    refused = on_head(hosts, *command, RAY_AUTH_TOKEN="wrong")
    assert refused.returncode == 1 and "token is missing or wrong" in refused.stderr
    assert json.loads(on_head(hosts, *command, "--json").stdout)["utterances"] == 3
    features.extract(hidden, hidden / "near.ark")
    assert (hidden / "far.ark").read_bytes() == (hidden / "near.ark").read_bytes()


def test_an_encoder_reaches_workers_that_cannot_see_its_folder(hosts, hidden):
    save_ctc_model(hidden / "encoder", "wav2vec2")
    synthetic.write_corpus(hidden / "speech", ["m1"], 10, np.random.default_rng(0), rate=8000)
    changes = "ce.epochs=3 encoder.copies=1 encoder.tuned=1 network.width=32 sequence.passes=1"
    changes += " lattices.max_active=200 decoding.beam=6 decoding.vocabulary=closed"
    done = on_head(
        hosts, *COMMAND, "asr", "train", hidden / "speech", "--encoder", hidden / "encoder",
        "--out", hidden / "run", "--cluster", ADDRESS, "--workers", "1", "--device", "cpu",
        "--json", *(f"--set={change}" for change in changes.split()),
    )  # fmt: skip
    assert done.returncode == 0, done.stderr
    summary = json.loads(done.stdout)
    (only,) = summary["sequence"]["passes"]
    assert only["frames"] == pytest.approx(summary["train_hours"] * 180_000, rel=0.15)
    assert only["items"] and not only["set_aside"]


def test_all_reduce_gpus_and_nodes_that_come_and_go(hosts):
    def wait_for(words):
        for line in process.stdout:
            if line.startswith(words):
                return line
            assert line.startswith("working"), line
        pytest.fail(f"it ended before it said '{words}'")

    command = hosts.command(sys.executable, "-c", ON_THE_HEAD)
    with subprocess.Popen(
        command, env=hosts.environment, stdout=subprocess.PIPE, text=True
    ) as process:
        try:
            wait_for("ready 3")
            hosts.start(1, 1)
            wait_for("working 5")
            hosts.connect(2, False)
            for _ in range(3):  # as many as an item may kill
                hosts.kill(int(wait_for("lent to").split()[-1]))
            wait_for("no worker is left")
        finally:
            process.kill()


@pytest.mark.parametrize(
    ("address", "mode", "message"),
    [
        ("local", "token", "this is no address"),
        ("ray://127.0.0.1:10001", "token", "this is no address"),
        ("local", "disabled", "turns authentication off"),
    ],
)
def test_no_cluster_is_ever_started(address, mode, message, monkeypatch):
    monkeypatch.setattr(os, "environ", {"RAY_AUTH_MODE": mode})
    with pytest.raises(HubbubError, match=message):
        Machines(address).team()
    assert "ray" not in sys.modules


def test_a_local_team_opens_no_port():
    with Machines().team(1) as team:
        team.submit(0, 0, lambda *_: psutil.Process().net_connections("inet"), None)
        assert team.events()[0].value == []
