import math

import pytest
import torch

from hubbub.training.compute import Compute
from hubbub.training.guard import Collapse, Guard
from hubbub.training.muon import Muon, orthogonalised
from hubbub.training.step import NonFiniteStep, Stepper


def bowl(rate):
    """Descent on w squared, which diverges at rates above 1."""
    module = torch.nn.Linear(1, 1, bias=False)
    torch.nn.init.ones_(module.weight)
    stepper = Stepper(module, torch.optim.SGD(module.parameters(), rate))

    def train(_):
        for _ in range(40):
            stepper.step(module.weight.square().sum())
        return module.weight.item() ** 2

    return stepper, train


@pytest.mark.parametrize(("rate", "cause"), [(1.1, "loss rose from 1 to"), (12, "not finite")])
def test_a_bad_round_is_taken_back_and_repeated_more_slowly(tmp_path, caplog, rate, cause):
    stepper, train = bowl(rate)
    guard = Guard(stepper, tmp_path, 60, tolerance=0.1)
    (round_, loss), *_ = list(guard.rounds(2, train, 1.0))
    assert cause in caplog.text and "going back" in caplog.text
    assert (round_, loss) == (0, pytest.approx((1 - 2 * rate / 4**guard.setbacks) ** 80, rel=1e-3))


def test_endless_trouble_stops_with_the_last_good_weights(tmp_path):
    stepper, train = bowl(1e9)
    with pytest.raises(Collapse, match="even at 1/4096"):
        list(Guard(stepper, tmp_path, 60).rounds(1, train))
    assert stepper.module.weight.item() == 1


def test_a_non_finite_gradient_is_not_applied():
    stepper, _ = bowl(0.1)
    with pytest.raises(NonFiniteStep):
        stepper.step(math.nan * stepper.module.weight.sum())
    assert stepper.module.weight.item() == 1


def test_a_resumed_run_ends_where_an_unbroken_one_does(tmp_path):
    def run(path, stop):
        path.mkdir(exist_ok=True)
        torch.manual_seed(0)
        module, inputs = torch.nn.Linear(3, 3), torch.randn(8, 3)
        muon = Muon([module.weight], 0.1, 0.1, Compute())
        stepper = Stepper(module, torch.optim.Adam([module.bias], 0.1, fused=True), muon)
        guard = Guard(stepper, path, 60)
        for index, _ in guard.rounds(5, lambda _: stepper.step(module(inputs).square().sum()) or 1):
            guard.notes.setdefault("seen", []).append(index)
            if index == stop:
                break
        return guard.notes, [parameter.tolist() for parameter in module.parameters()]

    run(tmp_path / "broken", 3)
    assert run(tmp_path / "broken", None) == run(tmp_path / "whole", None)


@pytest.mark.parametrize("shape", [(20, 50), (50, 20)])
def test_muon_keeps_singular_vectors_and_evens_their_values(shape):
    matrix = torch.randn(shape, generator=torch.Generator().manual_seed(0)) * 1e-3
    left, _, right = torch.linalg.svd(matrix, full_matrices=False)
    values = left.T @ orthogonalised(matrix) @ right.T
    torch.testing.assert_close(values, values.diag().diag(), atol=1e-4, rtol=0)
    assert 0.65 < values.diag().min() < values.diag().max() < 1.25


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
