"""The encoder's CPU kernels against torch's own operations in float64."""

import copy

import pytest
import torch
from torch.nn.functional import conv2d, pad

from hubbub.diarization.network.cpu import threads as cpu_threads
from hubbub.diarization.network.cpu import winograd
from hubbub.diarization.network.cpu.batch_norm import normalised
from hubbub.diarization.network.cpu.patches import patches

SHAPES = [(1, 1, 1), (2, 4, 4), (3, 13, 7), (1, 50, 10), (2, 9, 33)]


@pytest.fixture(autouse=True, params=[1, 3])
def threads(request):
    before = torch.get_num_threads()
    torch.set_num_threads(request.param)
    torch.manual_seed(0)
    yield
    torch.set_num_threads(before)


def assert_alike(found, expected, ours, theirs=None):
    """In their values, and in their gradients by these inputs."""
    slope = torch.randn_like(found)
    pairs = zip(
        (found, *torch.autograd.grad(found, ours, slope)),
        (expected, *torch.autograd.grad(expected, theirs or ours, slope.double())),
        strict=True,
    )
    for value, truth in pairs:
        assert value.shape == truth.shape
        assert (value - truth).abs().max() <= 2e-5 * max(truth.abs().max(), 1)


def plain(images, weight, stride, top, left):
    wider = pad(images.double().permute(0, 3, 1, 2), (left, 1, top, 1))
    return conv2d(wider, weight.double(), stride=stride).permute(0, 2, 3, 1)


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize(("inputs", "outputs"), [(16, 48), (80, 16)])
def test_winograd(shape, inputs, outputs):
    images = torch.randn(*shape, inputs, requires_grad=True)
    weight = torch.randn(outputs, inputs, 3, 3, requires_grad=True)
    assert_alike(
        winograd.convolve(images, weight), plain(images, weight, 1, 1, 1), (images, weight)
    )


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize(("stride", "inputs"), [(1, 1), (2, 1), (2, 11)])
def test_patches(shape, stride, inputs):
    images, weight = torch.randn(*shape, inputs, requires_grad=True), torch.randn(5, inputs, 3, 3)
    before = (1, 1) if stride == 1 else (shape[1] % 2, shape[2] % 2)
    found = patches(images, stride, before) @ weight.permute(0, 2, 3, 1).flatten(1).T
    assert_alike(found, plain(images, weight, stride, *before), (images,))


@pytest.mark.parametrize(("rows", "channels"), [(7, 3), (1280, 8), (300, 300)])
@pytest.mark.parametrize("training", [True, False])
@pytest.mark.parametrize("relu", [True, False])
def test_batch_norm(rows, channels, training, relu):
    norm = torch.nn.BatchNorm1d(channels, 1e-3, 0.3).train(training)
    for tensor in (norm.weight, norm.bias):
        torch.nn.init.normal_(tensor)
    norm.running_mean += 30
    truth = copy.deepcopy(norm).double()
    values = (torch.randn(rows, channels) + 30).requires_grad_()
    expected = truth(values.double())
    inputs = [(values, module.weight, module.bias) for module in (norm, truth)]
    assert_alike(normalised(values, norm, relu), expected.relu() if relu else expected, *inputs)
    torch.testing.assert_close(norm.state_dict(), truth.float().state_dict())


def test_batch_norm_lets_nan_through():
    values = torch.full((4, 8), torch.nan)
    assert normalised(values, torch.nn.BatchNorm1d(8).eval(), relu=True).isnan().all()


@pytest.mark.parametrize("openmp", [True, False])
def test_spans_cover_the_work_and_errors_reach_the_caller(monkeypatch, openmp):
    if not openmp:
        monkeypatch.setattr(cpu_threads, "_openmp", lambda: None)
    spans = cpu_threads.on_threads(range, 10)
    assert [n for span in spans for n in span] == list(range(10))
    assert len(spans) == torch.get_num_threads()
    with pytest.raises(IndexError):
        cpu_threads.on_threads(lambda _, end: range(10)[end], 10)
