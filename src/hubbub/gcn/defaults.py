"""The settings that the graph decides, unless the user has."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from hubbub.base.config import resolved
from hubbub.gcn.settings import Clusters, TrainSettings

# A small graph's batch is a large share of it, in fine parts, so that it keeps many edges. A large
# graph's keeps few between its parts in any case, and there smaller batches learn faster.
_SMALL_UP_TO, _SMALL_BATCH, _FEWEST_BATCHES = 50_000, 4096, 4
_MOST_FINE_PARTS, _FINEST_PART = 256, 32
_LARGE_BATCH, _LARGE_PARTS_A_BATCH = 2048, 5
_WHOLE_UP_TO = 1000  # nodes
_FEW, _MANY = 1000, 50_000  # training nodes
_DOMINANT = 0.85  # of the labels, in one class

Form = Mapping[str, Any]
"""Settings by dotted name."""


@dataclass(frozen=True)
class Traits:
    nodes: int
    labelled: int
    """Training nodes."""
    sparse: bool
    featureless: bool
    commonest: float
    """That class's share of their labels, if each has one."""


def for_graph(settings: TrainSettings, graph: Traits) -> TrainSettings:
    """The settings with no null left. Without a kind, the network is plain."""
    plain = settings.network.kind in (None, "plain")
    clusters = _clusters(settings.clusters, graph.nodes)
    epochs = settings.training.epochs or min(max(2000 // clusters.batches, 40), 500)
    rare = settings.training.rare_classes
    rare = graph.commonest >= _DOMINANT if rare is None else rare
    defaults = {
        "network.kind": "plain",
        "network.labels": False,
        "adjacency.normalisation": "symmetric",
        "adjacency.directions": "together",
        "training.epochs": epochs,
        "training.patience": max(epochs // 5, 10),
        "training.rare_classes": rare,
        "training.class_weights": 0.5 * rare,
        # A small graph's epoch is a few steps, within which the replicas must mix.
        "sync.period": 2 if graph.nodes <= _SMALL_UP_TO else 4,
    } | (_plain if plain else _residual)(settings, graph)
    return resolved(settings.model_copy(update={"clusters": clusters}), defaults)


def _plain(settings: TrainSettings, graph: Traits) -> dict[str, Any]:
    few, many = graph.labelled < _FEW, graph.labelled >= _MANY
    sparse, featureless = graph.sparse, graph.featureless
    layers = settings.network.layers or (3 if many else 2)
    prior = 0 if featureless else 0.5 if few else 0.1
    return {
        # Mixing makes sparse features several times as dense.
        "adjacency.precompute": featureless or not sparse,
        "network.layers": layers,
        "network.width": 256 if many else 64,
        # It would undo the weight decay that few labels need.
        "network.layer_norm": layers > 2 or not (few or featureless),
        "network.dropout": 0.2 if many else 0.5,
        "network.input_dropout": 0.0 if not sparse else 0.5 if few or featureless else 0.2,
        "training.weight_decay": float(f"{prior / graph.labelled:.2g}"),
    }


def _residual(settings: TrainSettings, graph: Traits) -> dict[str, Any]:
    few, many, kind = graph.labelled < _FEW, graph.labelled >= _MANY, settings.network.kind
    layers = settings.network.layers or (2 if kind == "residual" or not graph.sparse else 1)
    # Sparse features are many, and soon learnt by heart. What neighbours say is a mean already.
    wary = graph.sparse and kind != "neighbours"
    prior = 0 if kind == "neighbours" else 2.0 if wary and few else 0.1
    if wary:
        dropouts = 0.5, 0.8 if few and layers > 1 else 0.5
    elif layers == 2 and not many:  # so that one form of the search suits noisy features
        dropouts = 0.3, 0.2
    else:
        dropouts = 0.3 if kind == "neighbours" else 0.2, 0.0
    return {
        "adjacency.precompute": False,
        "network.layers": layers,
        "network.width": 128 if many else 64,
        "network.layer_norm": layers > 1,
        "network.dropout": dropouts[0],
        "network.input_dropout": dropouts[1],
        "training.weight_decay": float(f"{prior / graph.labelled:.2g}"),
    }


def forms(graph: Traits, directed: bool) -> dict[str, Form]:
    """What a search tries, by name, the slowest first."""
    residual = {"network.kind": "residual", "network.labels": True}
    means = {"adjacency.normalisation": "row"}
    # Nodes with the same neighbours must look the same, which they do in a whole graph only.
    alone = {"network.kind": "neighbours", "network.layers": 1}
    alone |= {"clusters.parts": 1} if graph.nodes <= _SMALL_UP_TO else {}
    found: dict[str, Form] = {"deep": residual | means | {"network.layers": 6}}
    if directed:
        found["directed"] = residual | {"adjacency.directions": "apart"}
    found |= {"residual": residual, "plain": {"network.kind": "plain"}}
    found["shallow"] = {"network.kind": "residual", "network.layers": 1} | means
    for way in ("outgoing", "incoming") if directed else ("together",):
        found[way if directed else "neighbours"] = alone | {"adjacency.directions": way}
    return found | ({} if graph.featureless else {"features": {"network.kind": "features"}})


def _clusters(clusters: Clusters, nodes: int) -> Clusters:
    if nodes <= _WHOLE_UP_TO:
        batches = usual = 1
    elif nodes <= _SMALL_UP_TO:
        batches = max(round(nodes / _SMALL_BATCH), _FEWEST_BATCHES)
        usual = min(_MOST_FINE_PARTS, nodes // _FINEST_PART) // batches
    else:
        batches, usual = round(nodes / _LARGE_BATCH), _LARGE_PARTS_A_BATCH
    parts = min(clusters.parts or batches * usual, nodes)
    per_batch = min(clusters.per_batch or math.ceil(parts / batches), parts)
    return Clusters(parts=parts, per_batch=per_batch)
