"""The residual network and its inputs, against dense arithmetic."""

import numpy as np
import pytest
import torch
from scipy import sparse
from torch.nn.functional import layer_norm

from hubbub.gcn.bins import Bins
from hubbub.gcn.dropout import rows_of
from hubbub.gcn.gaps import Gaps
from hubbub.gcn.inference import Inference
from hubbub.gcn.objective import as_inputs
from hubbub.gcn.operations import HalfOperations, NumbaOperations, TorchOperations
from hubbub.gcn.residual import ResidualNetwork, Shape
from hubbub.gcn.stencil import Stencil, StencilCutter
from hubbub.gcn.view import View

BACK_ENDS = [
    ("cpu", NumbaOperations),
    ("cpu", TorchOperations),
    pytest.param("cuda", TorchOperations, marks=pytest.mark.cuda),
]


class Case:
    """A weighted graph with directions, in which some nodes hear or tell no one."""

    def __init__(self, nodes, symmetric, own, norm, device, operations):
        rng = np.random.default_rng(0)
        arcs = sparse.random_array(
            (nodes, nodes), density=2.5 / nodes, format="csr", dtype="f4", rng=rng
        )
        self.stencil = Stencil.of(nodes, [arcs.T.tocsr(), arcs], symmetric, own)
        self.matrices = []
        for edges in (arcs.T.toarray(), arcs.toarray()):
            heard, told = edges.sum(1, keepdims=True).clip(1e-15), edges.sum(0).clip(1e-15)
            self.matrices.append(
                torch.tensor(edges / (np.sqrt(heard * told) if symmetric else heard))
            )
        self.features, classes = rng.standard_normal((nodes, 5), "f4"), rng.integers(3, size=nodes)
        self.labels = as_inputs(classes, shown := rng.random(nodes) < 0.5, 3)
        self.dense_labels = np.c_[np.eye(3)[classes], np.ones(nodes)].astype("f4") * shown[:, None]
        self.network = ResidualNetwork(Shape(5, 4, 40, 3, 2 + own, own, 3, norm), 0, device)
        self.network.operations = operations()
        torch.manual_seed(0)
        for vector in (*self.network.biases, *self.network.gains):
            vector.data += 0.3 * torch.randn_like(vector)

    def expected(self, nodes):
        """Outputs and embeddings within some nodes, whose rows keep their sums."""
        net, shape = self.network, self.network.shape
        weights, biases, gains = (
            [p.cpu() for p in own] for own in (net.weights, net.biases, net.gains)
        )
        matrices = [torch.eye(len(nodes))] * shape.own
        for whole in self.matrices:
            part = whole[nodes][:, nodes]
            matrices.append(part * (whole[nodes].sum(1) / part.sum(1).clamp(1e-15))[:, None])
        state = torch.tensor(self.features[nodes]) @ weights[0] + biases[0]
        state = state + torch.tensor(self.dense_labels[nodes]) @ weights[-1]
        for block in range(4):
            active = layer_norm(state, [40], gains[block]) if gains else state
            active = (active + biases[block + 1]).relu()
            if block < 3:
                heard = torch.cat([each @ active for each in matrices], 1) @ weights[block + 1]
                state = heard + shape.own * state
        return active @ weights[4] + biases[-1], active


@pytest.mark.parametrize(("device", "operations"), BACK_ENDS)
@pytest.mark.parametrize("form", [(True, True, True), (False, True, False), (False, False, True)])
def test_a_batch_has_the_outputs_and_gradients_of_its_subgraph(form, device, operations):
    case = Case(150, *form, device, operations)
    cutter, rng = StencilCutter(case.stencil), np.random.default_rng(1)
    for _ in range(2):
        nodes = rng.permutation(150)[:100].astype("i4")
        subgraph = cutter.cut(nodes, nodes[:3], 3)
        assert len(subgraph.nodes) < 100
        inputs = (rows_of(own, subgraph.nodes, 0.0, 0) for own in (case.features, case.labels))
        found = case.network(*inputs, subgraph).cpu(), case.expected(nodes)[0][:3]
        torch.testing.assert_close(*found, atol=1e-4, rtol=1e-4)
        gradients = (
            torch.autograd.grad(o.square().sum(), case.network.parameters()) for o in found
        )
        torch.testing.assert_close(*gradients, atol=1e-3, rtol=1e-3)


@pytest.mark.parametrize(("device", "operations"), BACK_ENDS)
@pytest.mark.parametrize("memory", [1, 1 << 30])
def test_layer_by_layer_in_memory_or_on_disk_is_the_network(
    memory, device, operations, monkeypatch
):
    monkeypatch.setattr("hubbub.gcn.sweep._BLOCK", 64)
    case = Case(150, True, True, True, device, operations)
    view = View(case.stencil.matrix, case.features, labels=case.labels)
    _, *found = zip(*Inference(case.network, view, memory).blocks(True), strict=True)
    for blocks, whole in zip(found, case.expected(np.arange(150)), strict=True):
        np.testing.assert_allclose(np.concatenate(blocks), whole.detach(), atol=1e-4)


def test_the_norms_gradient_follows_its_dropout_mask():
    given = [torch.randn(*shape, requires_grad=True) for shape in ((300, 20), (20,), (20,))]
    outputs, weights = NumbaOperations().normalise(*given, 0.4, 3), torch.randn(300, 20)
    whole = layer_norm(given[0], [20], *given[1:]).relu()
    assert (outputs > 0).sum() / (whole > 0).sum() == pytest.approx(0.6, abs=0.04)
    found = outputs, whole * (outputs > 0) / 0.6
    gradients = (torch.autograd.grad((each * weights).sum(), given) for each in found)
    torch.testing.assert_close(
        (found[0], next(gradients)), (found[1], next(gradients)), atol=1e-3, rtol=1e-3
    )


def test_products_in_bf16_are_close_and_keep_nan():
    given = torch.randn(70, 30, requires_grad=True), torch.randn(30, 9, requires_grad=True)
    found = HalfOperations().dense_product(*given), given[0] @ given[1]
    gradients = [torch.autograd.grad(each.square().sum(), given) for each in found]
    for ours, theirs in zip((found[0], *gradients[0]), (found[1], *gradients[1]), strict=True):
        assert 0 < (ours - theirs).norm() < 0.01 * theirs.norm()
    assert HalfOperations().dense_product(torch.zeros(1, 30) / 0, given[1]).isnan().all()


@pytest.mark.parametrize("stored", [np.array, sparse.csr_array])
def test_gaps_get_the_mean_and_a_flag_and_ramps_follow_the_quantiles(stored):
    values = stored(np.array([[1, 0, 5], [np.nan, 1, 0], [3, 0, 0], [8, 1, 5]], "f4"))
    gaps, later = Gaps.of(values), stored(np.array([[np.nan, 1, np.nan], [7, 0, 0]], "f4"))
    assert sparse.csr_array(gaps.filled(later)).toarray().tolist() == [[4, 1, 2.5, 1], [7, 0, 0, 0]]

    skewed = np.exp(3 * np.random.default_rng(0).standard_normal(4000, "f4"))
    values = stored(np.c_[skewed, skewed > 1].astype("f4"))
    ramps = Bins.of(values)(values)
    assert ramps.shape == (4000, 16)
    np.testing.assert_allclose(ramps.mean(1) + 0.5, skewed.argsort().argsort() / 4000, atol=0.07)
