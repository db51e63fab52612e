"""Gossip and all-reduce on real workers, against one process."""

import os
import runpy
import signal
import time
from collections import Counter
from pathlib import Path

import numpy as np
import psutil
import pytest
import torch

from hubbub import HubbubError
from hubbub.runtime.faults import Faults
from hubbub.runtime.local import LocalTeam
from hubbub.training import train_module
from hubbub.training.adam import CompiledAdam
from hubbub.training.job import CheckpointHook, TrainState
from hubbub.training.replicas.driver import Replicas
from hubbub.training.replicas.sync import Sync
from hubbub.training.step import Stepper


@pytest.fixture(scope="module")
def team():
    with LocalTeam(3, Faults(timeout=3)) as team:
        yield team


def job_of(diary=None, trouble=lambda spec, item: None):
    """An item is a list of points, and each pulls the weights a tenth of the way toward itself."""

    class Pull:
        def start(self, spec):
            self.spec, self.module = spec, torch.nn.Linear(2, 1, bias=False, device=spec.device)
            return Stepper(self.module, Descent(self.module.weight))

        def batches(self, item):
            trouble(self.spec.index, item)
            if diary:
                with diary.open("a") as file:
                    file.write(f"{self.spec.index} {item[0][0]}\n")
            return item

        def loss(self, point):
            weight = self.module.weight
            return (weight - weight.new_tensor(point)).square().sum() / 2

    class Descent:
        def __init__(self, weight):
            self.weight, self.param_groups = weight, [{"lr": 0.1}]
            self.state = {0: {"steps": 0}}

        def step(self):
            self.weight.data -= self.param_groups[0]["lr"] * self.weight.grad
            self.state[0]["steps"] += 1

        def state_dict(self):
            return {"state": self.state}

        def load_state_dict(self, given):
            self.state = given["state"]

    return Pull()


def train(team, job, plan, devices=("cpu",) * 3, **sync):
    replicas = Replicas(team, job, TrainState(np.zeros(2, "f4")), Sync(**sync), list(devices), 0)
    return list(replicas.epochs(plan))


def numbered(epochs, items):
    return [[[(epoch * items + item, 1.0)] for item in range(items)] for epoch in range(epochs)]


def diary_of(path):
    return [tuple(map(int, line.split())) for line in path.read_text().splitlines()]


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda:0", marks=pytest.mark.cuda)])
def test_all_reduce_is_descent_on_mean_gradients_whatever_each_rank_holds(team, device):
    rng = np.random.default_rng(0)
    items = [rng.normal(size=(count, 2)).tolist() for count in (3, 0, 1, 2, 2, 5, 0, 0, 0, 4)]
    expected = np.zeros(2)
    for start in range(0, len(items), 3):
        together = items[start : start + 3]
        for step in range(max(map(len, together))):
            points = [item[step] for item in together if step < len(item)]
            expected += 0.1 * (np.mean(points, axis=0) - expected)
    *_, last = train(team, job_of(), [items[:4], items[4:]], [device] * 3, method="allreduce")
    np.testing.assert_allclose(last.weights, expected, atol=1e-6)
    assert last.distance == 0


def test_all_reduce_listens_on_loopback_only(team):
    train(team, job_of(), numbered(1, 3), method="allreduce")
    sockets = [c for child in psutil.Process().children() for c in child.net_connections("inet")]
    assert sockets and {c.laddr.ip for c in sockets} <= {"127.0.0.1", "::1"}


@pytest.mark.parametrize("exchange", ["parameters", "gradients", "both"])
def test_gossip_pulls_replicas_together_that_their_data_pulls_apart(team, exchange):
    def by_seat(spec, item):
        item[0] = (10.0 * spec, 10.0)
        time.sleep(0.003)

    def distance(**sync):
        epochs = train(team, job_of(trouble=by_seat), numbered(10, 30), exchange=exchange, **sync)
        return np.median([e.distance for e in epochs[3:] if e.distance is not None])

    assert distance(period=1) < (0.9 if exchange == "gradients" else 0.6) * distance(period=10**6)


def test_each_item_is_done_once_and_a_slow_worker_does_fewer(team, tmp_path):
    job = job_of(tmp_path / "diary", lambda spec, _: time.sleep(0.002 if spec else 0.1))
    epochs = train(team, job, numbered(4, 25))
    seats, items = zip(*diary_of(tmp_path / "diary"), strict=True)
    assert sorted(items) == list(range(100))
    assert [epoch.number for epoch in epochs] == [1, 2, 3, 4]
    assert sum(epoch.work.steps for epoch in epochs) == 100
    assert Counter(seats)[0] < min(Counter(seats)[1], Counter(seats)[2])


@pytest.mark.parametrize("method", ["gossip", "allreduce"])
def test_more_workers_than_items(team, method):
    epochs = train(team, job_of(), 90 * [[[(3.0, 4.0)]]], method=method)
    assert len(epochs) == 90
    np.testing.assert_allclose(epochs[-1].weights, [3, 4], rtol=0.3)


@pytest.mark.parametrize("method", ["gossip", "allreduce"])
def test_a_step_that_is_not_finite_is_reported_and_not_taken(team, method):
    (epoch,) = train(team, job_of(), [[[(1.0, 1.0)], [(np.nan, 1.0)], [(1.0, 1.0)]]], method=method)
    assert np.isnan(epoch.loss) and np.isfinite(epoch.weights).all()


def once(path, fate):
    def trouble(_, item):
        if item[0][0] == 30 and not path.exists():
            path.touch()
            os.kill(os.getpid(), fate)

    return trouble


@pytest.mark.parametrize("fate", [signal.SIGKILL, signal.SIGSTOP])
def test_gossip_goes_on_past_a_dead_or_frozen_worker_and_redoes_what_it_held(team, tmp_path, fate):
    job = job_of(tmp_path / "diary", once(tmp_path / "struck", fate))
    epochs = train(team, job, numbered(10, 20))
    items = [item for _, item in diary_of(tmp_path / "diary")]
    assert sorted(items) == list(range(200))
    assert sum(epoch.work.steps for epoch in epochs) == 200
    if fate == signal.SIGSTOP:  # all that it did not hold was done before it was given up
        assert 30 in items[-2:]


def test_a_newcomer_begins_from_anothers_state(team, tmp_path):
    strike, job = once(tmp_path / "struck", signal.SIGKILL), job_of()

    class Watched(type(job)):
        def batches(self, item):
            strike(None, item)
            time.sleep(0.02)
            if self.module.weight[0, 1] == 0:
                with (tmp_path / "beginners").open("a") as file:
                    file.write(f"{os.getpid()} ")
            (tmp_path / "pids" / str(os.getpid())).touch()
            return item

    def plan():
        while len(list((tmp_path / "pids").iterdir())) < 4:
            yield numbered(1, 100)[0]

    (tmp_path / "pids").mkdir()
    founders = {str(child.pid) for child in psutil.Process().children()}
    train(team, Watched(), plan())
    # A founder that is slow to start counts as a newcomer too, so not all of them need be here.
    assert set((tmp_path / "beginners").read_text().split()) <= founders


@pytest.mark.parametrize("method", ["gossip", "allreduce"])
def test_replicas_go_on_from_where_they_stood(team, tmp_path, method):
    def run(start, name):
        job, kept = job_of(tmp_path / name), []
        replicas = Replicas(team, job, start, Sync(method=method), ["cpu"] * 3, 0)
        hook = CheckpointHook(lambda: True, kept.append, each_epoch=True)
        *_, last = replicas.epochs(numbered(2, 30)[start.epochs :], hook=hook)
        return last, kept, sorted(item for _, item in diary_of(tmp_path / name))

    whole, kept, _ = run(TrainState(np.zeros(2, "f4")), "whole")
    midway = next(each for each in kept if each.epochs == 1 and each.items)
    resumed, _, items = run(TrainState.of(*midway.saved()), "resumed")
    assert items == list(range(30 + midway.items, 60))
    assert (resumed.number, resumed.work.steps) == (2, midway.work.steps + len(items))
    if method == "allreduce":
        np.testing.assert_array_equal(resumed.weights, whole.weights)
        assert resumed.optimiser == whole.optimiser == {"0.0.steps": 20}


def test_all_reduce_fails_with_the_cure_when_a_worker_dies(tmp_path):
    job = job_of(trouble=once(tmp_path / "struck", signal.SIGKILL))
    with LocalTeam(2) as team, pytest.raises(HubbubError, match="--sync gossip"):
        train(team, job, numbered(2, 20), ["cpu"] * 2, method="allreduce")


def test_the_example_learns(capsys):
    runpy.run_path(str(Path(__file__).parents[2] / "examples/gossip.py"), run_name="__main__")
    assert float(capsys.readouterr().out.split()[-1]) > 0.95


def test_a_module_with_buffers_and_frozen_weights_can_stop_early():
    torch.manual_seed(0)
    module = torch.nn.Sequential(torch.nn.BatchNorm1d(2), torch.nn.Linear(2, 1)).double()
    frozen = module[0].weight.requires_grad_(False).clone()
    inputs = 5 + torch.randn(40, 64, 2, dtype=torch.float64)
    history = train_module(
        module,
        lambda replica, batch: (replica(batch["x"])[:, 0] - batch["y"]).square().mean(),
        [{"x": x, "y": x.sum(dim=1)} for x in inputs],
        lambda parameters: torch.optim.SGD(parameters, 0.05),
        epochs=10**6,
        after_epoch=lambda metrics: metrics["epoch"] == 5,
        workers=2,
        sync="allreduce",
    )
    assert len(history) == 5 and history[-1]["loss"] < history[0]["loss"] / 10
    assert torch.equal(module[0].weight, frozen)
    np.testing.assert_allclose(module[0].running_mean, 5, atol=0.2)


def test_compiled_adam_is_torchs():
    torch.manual_seed(0)
    ours, theirs = (torch.nn.Parameter(torch.ones(5, 7)) for _ in range(2))
    compiled = CompiledAdam([{"params": [ours], "weight_decay": 0.1}], 0.02, (0.8, 0.99))
    reference = torch.optim.Adam([theirs], 0.02, (0.8, 0.99), weight_decay=0.1)
    for step in range(30):
        ours.grad = theirs.grad = torch.randn(5, 7)
        compiled.step()
        reference.step()
        if step == 10:
            state = compiled.state_dict()
            compiled = CompiledAdam(compiled.param_groups, 0.02, (0.8, 0.99))
            compiled.load_state_dict(state)
    torch.testing.assert_close(ours, theirs)
