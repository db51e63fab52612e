"""The kernels and the network, against PyG and against dense arithmetic."""

import tracemalloc

import numpy as np
import pytest
import torch
from scipy import sparse

from hubbub.formats.graphs.graph import undirected
from hubbub.gcn import dropout
from hubbub.gcn.inference import Inference
from hubbub.gcn.network import Network
from hubbub.gcn.operations import NumbaOperations, TorchOperations
from hubbub.gcn.scaling import Scaling
from hubbub.gcn.settings import Adjacency
from hubbub.gcn.sparse import Sparse
from hubbub.gcn.subgraph import SubgraphBuilder, normalised
from hubbub.gcn.view import View

BACK_ENDS = [
    ("cpu", NumbaOperations),
    ("cpu", TorchOperations),
    pytest.param("cuda", TorchOperations, marks=pytest.mark.cuda),
]


def random_edges(rng, nodes, count):
    """Weighted, and the last nodes are isolated."""
    return undirected(
        nodes, *rng.integers(nodes - 3, size=(2, count)), rng.random(count, "f4") + 0.1
    )


def network_of(sizes, layer_norm=False, device="cpu", operations=NumbaOperations):
    network = Network(sizes, layer_norm, 0, device)
    network.operations = operations()
    torch.manual_seed(0)
    for vector in (*network.biases, *network.gains):
        vector.data += 0.3 * torch.randn_like(vector)
    return network


def dense_adjacency(edges, settings):
    looped = edges.toarray().astype(float) + np.eye(edges.shape[0])
    degrees = looped.sum(axis=1)
    matrix = looped / (
        np.sqrt(np.outer(degrees, degrees))
        if settings.normalisation == "symmetric"
        else degrees[:, None]
    )
    return torch.tensor(matrix + settings.diagonal * np.diag(np.diag(matrix)), dtype=torch.float32)


def dense_outputs(network, adjacencies, values):
    for layer, (adjacency, weight, bias) in enumerate(
        zip(adjacencies, network.weights, network.biases, strict=True)
    ):
        hidden, values = values, adjacency @ values @ weight.cpu()
        if layer == len(adjacencies) - 1:
            return values + bias.cpu(), hidden
        if network.gains:
            centred = values - values.mean(dim=1, keepdim=True)
            values = centred / (centred.square().mean(dim=1, keepdim=True) + 1e-5).sqrt()
            values = values * network.gains[layer].cpu()
        values = (values + bias.cpu()).relu()
    raise AssertionError


@pytest.mark.parametrize("width", [1, 2, 7, 16, 40, 127, 200])
def test_products_of_any_width(width):
    rng = np.random.default_rng(width)
    matrix = sparse.random_array((30, 20), density=0.2, format="csr", dtype="f4", rng=rng)
    right, left = rng.random((20, width), "f4"), rng.random((9, width), "f4")
    np.testing.assert_allclose(Sparse.of(matrix).times(right), matrix @ right, rtol=1e-5)
    found = Sparse.of(matrix).rows(4, 13).transposed_times(left, 20)
    np.testing.assert_allclose(found, matrix[4:13].T @ left, rtol=1e-5)


@pytest.mark.parametrize(("device", "operations"), BACK_ENDS)
@pytest.mark.parametrize("inputs", ["dense", "sparse", "precomputed"])
def test_outputs_and_gradients_are_those_of_pygs_gcnconv(pyg, inputs, device, operations):
    rng, sizes = np.random.default_rng(0), [20, 33, 9, 4]
    edges, features = random_edges(rng, 200, 260), rng.random((200, 20), "f4")
    features[features < 0.7] = 0
    network, targets = network_of(sizes, False, device, operations), np.array([199, 5, 80, 3], "i4")
    truth = torch.tensor([0, 1, 2, 3])

    layers = [pyg.nn.GCNConv(*weight.shape) for weight in network.weights]
    values, ends = torch.from_numpy(features), torch.tensor(np.stack(edges.tocoo().coords)).long()
    for layer, weight, bias in zip(layers, network.weights, network.biases, strict=True):
        layer.lin.weight.data, layer.bias.data = weight.data.T.cpu(), bias.data.cpu()
        values = layer(values.relu(), ends, torch.from_numpy(edges.data))
    torch.nn.functional.cross_entropy(values[targets], truth).backward()

    cutter, hops = SubgraphBuilder(Sparse.of(edges), Adjacency()), 3 - (inputs == "precomputed")
    subgraph = cutter.cut(np.arange(200, dtype="i4"), targets, hops)
    assert len(subgraph.nodes) < 150
    given = Sparse.of(sparse.csr_array(features)) if inputs == "sparse" else features
    if inputs == "precomputed":
        given = normalised(Sparse.of(edges), Adjacency()).times(features)
    logits = network(dropout.rows_of(given, subgraph.nodes, 0.0, 0), subgraph).cpu()
    torch.nn.functional.cross_entropy(logits, truth).backward()

    torch.testing.assert_close(logits, values[targets], atol=1e-5, rtol=1e-5)
    for layer, weight, bias in zip(layers, network.weights, network.biases, strict=True):
        torch.testing.assert_close(weight.grad.cpu(), layer.lin.weight.grad.T, atol=1e-6, rtol=1e-4)
        torch.testing.assert_close(bias.grad.cpu(), layer.bias.grad, atol=1e-6, rtol=1e-4)


@pytest.mark.parametrize("normalisation", ["symmetric", "row"])
def test_a_deep_network_sees_a_batch_as_its_induced_subgraph_renormalised(normalisation):
    rng, settings = np.random.default_rng(1), Adjacency(normalisation=normalisation, diagonal=0.7)
    edges, features = random_edges(rng, 90, 250), rng.random((90, 5), "f4")
    network = network_of([5, 12, 12, 12, 12, 3], True)
    cutter = SubgraphBuilder(Sparse.of(edges), settings)
    for _ in range(3):
        nodes = rng.permutation(90)[:50].astype("i4")
        subgraph = cutter.cut(nodes, nodes[:6], 5)
        ours = network(features[subgraph.nodes], subgraph)
        adjacency = dense_adjacency(edges[nodes][:, nodes], settings)
        theirs = dense_outputs(network, 5 * [adjacency], torch.from_numpy(features[nodes]))[0][:6]
        torch.testing.assert_close(ours, theirs, atol=1e-4, rtol=1e-4)
        gradients = (
            torch.autograd.grad(o.square().sum(), network.parameters()) for o in (ours, theirs)
        )
        torch.testing.assert_close(*gradients, atol=1e-3, rtol=1e-3)


@pytest.mark.parametrize("share", [0.1, 0.5, 0.9])
def test_dropout_drops_its_share_independently_and_keeps_the_mean(share):
    ones, nodes = np.ones((500, 64), "f4"), np.arange(500, dtype="i4")

    def masks(seed):
        kept = dropout.rows_of(Sparse.of(sparse.csr_array(ones)), nodes, share, seed)
        yield sparse.csr_array(kept[::-1], shape=ones.shape).toarray()
        yield dropout.rows_of(ones, nodes, share, seed)
        dropout.activate(hidden := ones.copy(), np.zeros(64, "f4"), share, seed)
        yield hidden

    for mask, other in zip(masks(7), masks(2**31 + 12345), strict=True):
        assert np.mean(mask == 0) == pytest.approx(share, abs=0.01)
        np.testing.assert_allclose(mask[mask > 0], 1 / (1 - share), rtol=1e-6)
        for shifted in (other, np.roll(mask, 1, 0), np.roll(mask, 1, 1)):
            assert abs(np.corrcoef(mask.ravel(), shifted.ravel())[0, 1]) < 0.03


def test_the_gradient_follows_the_dropout_mask():
    values, bias = torch.randn(30, 20, requires_grad=True), torch.randn(20, requires_grad=True)
    outputs, weights = NumbaOperations().activate(values.clone(), bias, 0.4, 3), torch.randn(30, 20)
    expected = (values + bias) * (outputs > 0) / 0.6
    torch.testing.assert_close(outputs, expected)
    gradients = (
        torch.autograd.grad((o * weights).sum(), (values, bias)) for o in (outputs, expected)
    )
    torch.testing.assert_close(*gradients)


@pytest.mark.parametrize(("device", "operations"), BACK_ENDS)
@pytest.mark.parametrize("memory", [1, 1 << 30])
def test_layer_by_layer_in_memory_or_on_disk_is_the_network(memory, device, operations):
    rng, settings = np.random.default_rng(2), Adjacency(normalisation="row", diagonal=1)
    edges, features = random_edges(rng, 4200, 9000), rng.random((4200, 5), "f4")
    network = network_of([5, 40, 21, 3], True, device, operations)
    adjacency = normalised(Sparse.of(edges), settings)
    expected = dense_outputs(
        network, 3 * [dense_adjacency(edges, settings)], torch.tensor(features)
    )
    for mixed, inputs in (
        (False, Sparse.of(sparse.csr_array(features))),
        (True, adjacency.times(features)),
    ):
        _, *found = zip(
            *Inference(network, View(adjacency, inputs, mixed), memory).blocks(True), strict=True
        )
        for blocks, whole in zip(found, expected, strict=True):
            np.testing.assert_allclose(np.concatenate(blocks), whole.detach(), atol=1e-4)


def test_inference_holds_far_less_than_a_layer():
    rng, nodes = np.random.default_rng(0), 60_000
    adjacency = normalised(Sparse.of(random_edges(rng, nodes, nodes)), Adjacency())
    arguments = network_of([4, 128, 128, 2]), View(adjacency, rng.random((nodes, 4), "f4"))

    def peak(memory):
        tracemalloc.start()
        assert sum(len(logits) for _, logits, _ in Inference(*arguments, memory).blocks()) == nodes
        found = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return found

    assert peak(1 << 30) > nodes * 128 * 4 > 3 * peak(1 << 20)


@pytest.mark.parametrize("width", [6, 60])
def test_scaling_depends_on_the_values_and_not_on_their_storage(width):
    rng = np.random.default_rng(0)
    values = rng.poisson(0.2, (300, width)).astype("f4")
    values[:, 0], values[:, 1], values[:, 2] = rng.normal(5e4, 1e4, 300), 7, 0
    results = [Scaling.of(given, True)(given) for given in (values, sparse.csr_array(values))]
    assert [sparse.issparse(result) for result in results] == 2 * [width == 60]
    first, second = (sparse.csr_array(result).toarray() for result in results)
    np.testing.assert_allclose(first, second, atol=1e-6)
    np.testing.assert_allclose([first[:, 0].mean(), first[:, 0].std()], [0, 1], atol=1e-4)
    assert not first[:, 1:3].any()
    assert np.linalg.norm(first[:, 3:], axis=1).max() == pytest.approx(1)
