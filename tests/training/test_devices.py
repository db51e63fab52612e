"""Choosing GPUs, and what holds on any, on the simulated one."""

from types import SimpleNamespace

import numpy as np
import pytest

from hubbub.runtime.machines import Machines
from hubbub.training import devices
from support.commands import hubbub
from support.graphs import planted


def test_the_simulated_gpu_refuses_mixing_and_sees_waits_and_bytes(simulated):
    simulated.python("""
import pytest, torch
from hubbub.training.compute import Compute
from hubbub.training.step import Stepper
compute = Compute.choose("auto")
module = torch.nn.Sequential(torch.nn.Linear(3, 3), torch.nn.BatchNorm1d(3)).to(compute.device)
stepper = Stepper(module, torch.optim.Adam(module.parameters(), fused=True))
with pytest.raises(RuntimeError, match="and on the CPU"):
    module(torch.ones(2, 3))
inputs = torch.randn(5, 3).numpy()
for number in range(4):
    before = [each.clone() for each in module.state_dict().values() if each.is_floating_point()]
    stepper.begin()
    loss = module(compute.tensor(inputs * (torch.nan if number == 3 else 1))).exp().sum()
    if number == 2:
        loss.item()
    stepper.step(loss)
after = [each for each in module.state_dict().values() if each.is_floating_point()]
assert len(after) == 6 and all(map(torch.equal, before, after))
""")
    _, plain, looked, refused = simulated.steps()
    assert (plain["waits"], plain["up"], plain["down"]) == ([], 60, 0)
    assert len(looked["waits"]) == 1 and not refused["waits"]


def test_replayed_steps_are_the_plain_ones(gpu):
    """With a changing rate, a batch of another size, one that is not finite, and a restart."""
    gpu.python("""
import numpy as np, torch
from hubbub.training.compute import Compute
from hubbub.training.job import ReplicaSpec
from hubbub.training.muon import Muon
from hubbub.training.replay import Replayable
from hubbub.training.replicas.replica import Replica
from hubbub.training.step import Stepper

class Job:
    calls = 0
    def start(self, spec):
        torch.manual_seed(0)
        self.compute = Compute(spec.device)
        self.net = torch.nn.Sequential(*(torch.nn.Linear(8, 8) for _ in range(3))).to(spec.device)
        muon = Muon([own.weight for own in self.net], 0.02, 0.1, self.compute)
        adam = torch.optim.AdamW([own.bias for own in self.net], 0.02, fused=True)
        return Stepper(self.net, adam, muon, clip=1)
    def batches(self, data):
        return [Replayable([self.compute.tensor(data)])]
    def loss(self, batch):
        self.calls += 1
        return (self.net(batch[0]) - batch[0]).square().sum()

def trained(device):
    rng, losses = np.random.default_rng(0), []
    replica = Replica(job := Job(), ReplicaSpec(0, device, 0))
    for step in range(24):
        data = rng.standard_normal((11 if step == 6 else 16, 8), "f4")
        losses.append(replica.train(data * (np.nan if step == 9 else 1), 1 - step / 30))
        if step == 15:
            replica.take_up(replica.state())
    losses = [own.settled() for own in losses]
    assert [n for n, own in enumerate(losses) if own.refused] == [9]
    return [own.loss for own in losses], replica.flat.read(), job.calls

from hubbub.training.devices import take
(*ours, calls), (*theirs, _) = trained(take("auto")), trained("cpu")
assert calls == 9, calls
for found, wanted in zip(ours, theirs):
    np.testing.assert_allclose(found, wanted, rtol=1e-3, atol=1e-3)
""")


def test_gossip_passes_a_large_networks_weights_through_the_host_seldom(simulated):
    simulated.python("""
import torch
from hubbub.training import train_module
module = torch.nn.ParameterList([torch.zeros(1), torch.zeros(2_500_000)])
loss, sgd = lambda own, target: (own[0] - target).square().sum(), lambda p: torch.optim.SGD(p, 0.1)
(epoch,) = train_module(module, loss, 200 * [1], sgd, epochs=1, workers=2, device="sim")
assert epoch["exchanges"] > 4 and abs(module[0].item() - 1) < 0.01
""")
    assert np.mean([step["down"] for step in simulated.steps()]) < 10_000_000 / 4


def test_a_card_that_runs_no_kernel_is_passed_over_or_refused(simulated, monkeypatch, tmp_path):
    monkeypatch.setenv("SIMULATED_FAULT", "no kernel image is available")
    np.savez(tmp_path / "graph.npz", **planted())
    command = "gcn", "train", tmp_path / "graph.npz", "--set=training.epochs=2"
    said = hubbub(*command, "--out", tmp_path / "auto").stderr
    assert said.count("the CPU is: no kernel image") == 1 and "worker on cpu" in said
    said = hubbub(*command, "--out", tmp_path / "named", "--device=sim", fails=True).stderr
    assert "sim:0 cannot run (no kernel image" in said and not (tmp_path / "named").exists()


@pytest.mark.parametrize(
    ("names", "workers", "least", "expected"),
    [
        ("cuda", None, 1, [0]),
        ("cuda", 4, 1, [0, 1, 2, 0]),
        ("auto", None, 2, [0, 1, 2]),
        ("cuda:1", None, 2, [1, 1]),
        ("cuda:2,cuda", 3, 1, [2, 0, 2]),
    ],
)
def test_replicas_spread_over_the_gpus_that_are_meant(monkeypatch, names, workers, least, expected):
    taken = []
    three = SimpleNamespace(is_available=lambda: 1, device_count=lambda: 3, set_device=taken.append)
    monkeypatch.setattr(devices, "gpus", lambda: three)
    monkeypatch.setattr(devices, "_fault", lambda _: None)
    found = devices.replica_devices(Machines(), names, workers, least)
    assert found == [f"cuda:{index}" for index in expected] and set(taken) == {found[0]}
