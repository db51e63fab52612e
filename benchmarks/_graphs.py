"""What the graph benchmarks share: the real graphs, and synthetic ones that can be learnt."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
from _common import CACHE
from scipy.spatial import KDTree

from hubbub.base.config import load_settings
from hubbub.formats.graphs.columns import Columns
from hubbub.formats.graphs.graph import Graph
from hubbub.formats.graphs.reading import read_graph
from hubbub.gcn.preparation import Prepared, Problem
from hubbub.gcn.settings import TrainSettings

PLANETOID = "cora", "citeseer", "pubmed"
AMAZON_COAUTHOR = "amazon_photo", "amazon_computers", "coauthor_cs", "coauthor_physics"
OTHERS = "tolokers", "blogcatalog", "ppi_human"
HARDER = "minesweeper", "wisconsin", "chameleon", "chameleon_directed", "chameleon_filtered"
HARDER += "reddit_bans", "prices"

_NODES, _EDGES, _FEATURES, _CLASSES = 169_343, 1_166_243, 128, 40  # of ogbn-arxiv
_REDUNDANCY = 1.06  # some of the edges that are drawn are loops or repeats
_COMMUNITY, _DIMENSIONS, _TYPES = 100, 24, 6


def path_of(data: Path, name: str) -> Path:
    if name == "synthetic":
        return synthetic()
    if name not in ("prices", "chameleon_directed"):
        return next(data.glob(f"data/graphs/*/{name}.npz"))
    arrays = prices() if name == "prices" else dict(np.load(path_of(data, "chameleon")))
    arrays["edge_index"] = arrays.pop("directed_edge_index", arrays["edge_index"])
    CACHE.mkdir(exist_ok=True)
    np.savez(CACHE / f"{name}.npz", **arrays)
    return CACHE / f"{name}.npz"


def load(path: Path) -> Graph:
    return read_graph(path, Columns())


def prepare(graph: Graph, settings: Mapping[str, Any]) -> Prepared:
    return Prepared.of(graph, Problem.of(graph, load_settings(TrainSettings, settings)).in_form({}))


def synthetic(times: int = 1) -> Path:
    """A graph of ``times`` ogbn-arxiv's size and split, numbered at random.

    Nodes lie in communities, which hold 65% of the edges; degrees are skewed. A community has a
    class, which 85% of its nodes share, and one of that class's several types. A node's features
    are its type's point in a small subspace under much noise, so that neither features nor a
    linear model suffice.
    """
    if (path := CACHE / f"synthetic-{times}.npz").exists():
        return path
    rng, nodes, edges = np.random.default_rng(0), times * _NODES, int(times * _EDGES * _REDUNDANCY)
    communities = nodes // _COMMUNITY + 1
    kind = rng.integers(_CLASSES * _TYPES, size=communities)[np.arange(nodes) // _COMMUNITY]
    kind = np.where(rng.random(nodes) < 0.85, kind, rng.integers(_CLASSES * _TYPES, size=nodes))
    sources = rng.integers(nodes, size=edges)
    home = np.where(rng.random(edges) < 0.65, sources, rng.integers(nodes, size=edges))
    within = (_COMMUNITY * rng.random(edges) ** 2).astype(np.int64)
    targets = np.minimum(home // _COMMUNITY * _COMMUNITY + within, nodes - 1)
    points = rng.standard_normal((_CLASSES * _TYPES, _DIMENSIONS), "f4")
    points = points @ rng.standard_normal((_DIMENSIONS, _FEATURES), "f4") / _DIMENSIONS**0.5
    order = rng.permutation(nodes)
    features = rng.standard_normal((nodes, _FEATURES), "f4")
    features += 0.2 * points[kind[order]]
    train, val, test = np.split(rng.permutation(nodes), [int(0.537 * nodes), int(0.713 * nodes)])
    CACHE.mkdir(exist_ok=True)
    np.savez(
        partial := path.with_suffix(".partial.npz"),
        edge_index=np.argsort(order).astype(np.int32)[np.stack([sources, targets])],
        features=features, labels=kind[order] // _TYPES,
        train_idx=train, val_idx=val, test_idx=test,
    )  # fmt: skip
    return partial.rename(path)


def prices(nodes: int = 10_000) -> dict[str, np.ndarray]:
    """Houses and their eight nearest, with a price that suits trees, and three splits.

    It has steps and products of skewed features, the neighbours' sizes, a hidden effect of the
    place, and noise. Half of the features mean nothing.
    """
    rng = np.random.default_rng(0)
    place, features = rng.random((nodes, 2)), rng.standard_normal((nodes, 12))
    near = KDTree(place).query(place, 9)[1][:, 1:]
    features[:, ::3] = np.exp(1.5 * features[:, ::3])
    features[:, 1], features[:, 2] = rng.poisson(3, nodes), rng.random(nodes) < 0.2
    size, rooms, garden, tax, age, view = features.T[:6]
    price = np.log(size) * (1 + garden) + 2 * (rooms > 3) * (age < 0) - 1.5 * (tax > 2)
    price += np.sin(3 * view) + 2 * np.log(size)[near].mean(1) + np.sin(9 * place).sum(1) / 2
    return {
        "edge_index": np.stack([np.arange(nodes).repeat(8), near.ravel()]),
        "features": features,
        "labels": 300 + 40 * (price + rng.normal(0, 0.7, nodes)),
        "all_splits": rng.choice(3, (3, nodes), p=[0.5, 0.25, 0.25]),
    }
