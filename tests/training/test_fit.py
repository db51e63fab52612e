import math
from functools import partial

import numpy as np
import pytest
import torch

from hubbub.training.compute import Compute
from hubbub.training.fit import Collapse, Trainer
from hubbub.training.flat import FlatParameters
from hubbub.training.job import ReplicaSpec, StepStats
from hubbub.training.muon import Muon, in_blocks, orthogonalised
from hubbub.training.replicas.replica import Replica
from hubbub.training.step import Stepper


class Bowl(Trainer):
    """Descent on w squared, which diverges at rates above 1. It fails on reaching ``stop``."""

    def __init__(self, rate, folder, tolerance=None, epochs=2, stop=None, seconds=60, momentum=0):
        self.module, self.count, self.stop = torch.nn.Linear(1, 1, bias=False), epochs, stop
        torch.nn.init.ones_(self.module.weight)
        self.optimiser = partial(torch.optim.SGD, lr=rate, momentum=momentum)
        self.items = []
        super().__init__(self.module, folder, seconds, tolerance)

    def start(self, spec):
        return Stepper(self.module, self.optimiser(self.module.parameters()))

    def batches(self, item):
        if item == self.stop:
            raise KeyboardInterrupt
        self.items.append(item)
        return range(10)

    def loss(self, _):
        return self.module.weight.square().sum()

    def epochs(self, start, hook):
        plan = ([(epoch, n) for n in range(4)] for epoch in range(start.epochs, self.count))
        replica = Replica(self, ReplicaSpec(0, "cpu", 0)).take_up(start)
        return replica.epochs(plan, lambda _: self.lr_scale, hook=hook)

    def held_out_loss(self, epoch):
        return float(epoch.weights[0]) ** 2

    def after_epoch(self, epoch):
        if epoch.number == self.stop:
            raise KeyboardInterrupt
        self.notes.setdefault("losses", []).append((epoch.loss, self.held_out_loss(epoch)))


@pytest.mark.parametrize(("rate", "cause"), [(1.1, "loss rose from 1 to"), (12, "not finite")])
def test_a_bad_epoch_is_taken_back_and_repeated_more_slowly(tmp_path, caplog, rate, cause):
    (bowl := Bowl(rate, tmp_path, tolerance=0.1)).fit(1.0)
    assert cause in caplog.text and "going back" in caplog.text
    (_, first), _ = bowl.notes["losses"]
    assert first == pytest.approx((1 - 2 * rate / 4**bowl.setbacks) ** 80, rel=1e-3)


def test_endless_trouble_stops_with_the_last_good_weights(tmp_path):
    with pytest.raises(Collapse, match="even at 1/4096"):
        (bowl := Bowl(1e9, tmp_path, tolerance=math.inf)).fit()
    assert bowl.module.weight.item() == 1


@pytest.mark.parametrize("tolerance", [None, math.inf])
@pytest.mark.parametrize("stop", [(0, 2), (1, 0), (2, 3), 2])
def test_a_resumed_run_ends_where_an_unbroken_one_does(tmp_path, tolerance, stop):
    """Stopped within an epoch's steps, between epochs, or while an epoch is evaluated."""
    bowl = partial(Bowl, 0.001, tolerance=tolerance, epochs=3, seconds=0, momentum=0.9)
    (whole := bowl(None, tolerance=None)).fit()
    with pytest.raises(KeyboardInterrupt):
        (first := bowl(tmp_path, stop=stop)).fit()
    (second := bowl(tmp_path)).fit()
    assert second.module.weight.item() == whole.module.weight.item() != 1
    assert np.array_equal(second.notes["losses"], whole.notes["losses"])
    repeated = [(1, 3)] if stop == 2 and tolerance is None else []
    assert first.items + second.items == sorted(whole.items + repeated)


@pytest.mark.parametrize("device", ["cpu", "masked", pytest.param("cuda", marks=pytest.mark.cuda)])
def test_a_non_finite_step_is_counted_and_changes_nothing(device):
    """``masked`` is a GPU's way, on a CPU: the gradient is never looked at."""

    def train(factors):
        torch.manual_seed(0)
        module = torch.nn.Linear(3, 3).to(device.replace("masked", "cpu"))
        adam = torch.optim.AdamW([module.bias], 0.1, fused=True)
        stepper = Stepper(module, adam, Muon([module.weight], 0.1, 0.1, Compute()), clip=1)
        stepper.masks, total = device != "cpu", StepStats()
        for factor in factors:
            loss = factor * module(module.weight.new_ones(3)).square().sum()
            total += StepStats.of_step(loss.detach(), stepper.step(loss))
        return FlatParameters(module).read(), total.settled()

    (weights, stats), (clean, taken) = train([math.nan, 1, math.inf, 1]), train([1, 1])
    np.testing.assert_allclose(weights, clean, atol=1e-6)
    assert (stats.steps, stats.refused, stats.loss) == (4, 2, pytest.approx(taken.loss))


def test_an_optimiser_that_cannot_skip_a_masked_step_gets_no_gradient():
    module = torch.nn.Linear(1, 1)
    stepper, before = Stepper(module, torch.optim.SGD(module.parameters(), 1)), module.bias.item()
    stepper.masks = True
    assert stepper.step(math.nan * module(torch.ones(1)).sum()) and module.bias.item() == before


@pytest.mark.parametrize("shape", [(20, 50), (50, 20)])
def test_muon_keeps_singular_vectors_and_evens_their_values(shape):
    matrix = torch.randn(shape, generator=torch.Generator().manual_seed(0)) * 1e-3
    left, _, right = torch.linalg.svd(matrix, full_matrices=False)
    values = left.T @ orthogonalised(matrix) @ right.T
    torch.testing.assert_close(values, values.diag().diag(), atol=1e-4, rtol=0)
    assert 0.65 < values.diag().min() < values.diag().max() < 1.25


@pytest.mark.parametrize("shape", [(32, 100), (100, 32), (3, 32, 32), (30, 50), (7, 20)])
def test_muon_in_blocks_gives_each_block_its_polar_factor(shape):
    matrix = torch.randn(shape, generator=torch.Generator().manual_seed(0)) * 1e-3
    found = in_blocks(4, matrix)
    if shape[-2] > shape[-1]:
        matrix, found = matrix.mT, found.mT
    count = {32: 4, 30: 2, 7: 1}[matrix.shape[-2]]
    for given, ours in zip(matrix.chunk(count, -2), found.chunk(count, -2), strict=True):
        left, _, right = torch.linalg.svd(given, full_matrices=False)
        assert torch.linalg.matrix_norm(ours - left @ right, 2).max() < 0.05


def test_muon_in_blocks_stays_bounded_in_bf16_whatever_the_spectrum():
    torch.manual_seed(0)
    for rest in (0, 0.003, 0.03, 0.1, 0.3):
        matrices = torch.randn(20, 64, 1) * torch.randn(20, 1, 96) + rest * torch.randn(20, 64, 96)
        found = in_blocks(4, matrices.bfloat16()).float().view(-1, 16, 96)
        assert 0.9 < torch.linalg.matrix_norm(found, 2).max() < 1.2
    assert not in_blocks(4, torch.zeros(8, 8)).any()


@pytest.mark.parametrize(
    ("compute", "tolerance"), [(Compute(onednn=True), 1e-4), (Compute(bf16=True), 0.2)]
)
def test_every_product_agrees_with_float64(compute, tolerance):
    if compute.onednn and not hasattr(torch.ops.mkldnn, "_linear_pointwise"):
        pytest.skip("this PyTorch has no oneDNN")
    torch.manual_seed(0)
    given = [torch.randn(shape, requires_grad=True) for shape in ((9, 20), (7, 20), (7,))]
    pull = torch.randn(9, 7)
    found = compute.linear(*given).double()
    exact = torch.nn.functional.linear(*(value.double() for value in given))
    ours, truth = ([y, *torch.autograd.grad((y * pull).sum(), given)] for y in (found, exact))
    torch.testing.assert_close(ours, truth, atol=tolerance, rtol=0)
