"""The settings that the graph decides, unless the user has."""

import math

from hubbub.base.config import resolved
from hubbub.gcn.settings import Clusters, TrainSettings

# A small graph's batch is a large share of it, in fine parts, so that it keeps many edges. A large
# graph's keeps few between its parts in any case, and there smaller batches learn faster.
_SMALL_UP_TO, _SMALL_BATCH, _FEWEST_BATCHES = 50_000, 4096, 4
_MOST_FINE_PARTS, _FINEST_PART = 256, 32
_LARGE_BATCH, _LARGE_PARTS_A_BATCH = 2048, 5
_WHOLE_UP_TO = 1000  # nodes
_FEW, _MANY = 1000, 50_000  # training nodes


def for_graph(
    settings: TrainSettings, nodes: int, labelled: int, sparse: bool, featureless: bool
) -> TrainSettings:
    """The settings with no null left. ``labelled`` counts the training nodes."""
    few, many = labelled < _FEW, labelled >= _MANY
    layers = settings.network.layers or (3 if many else 2)
    clusters = _clusters(settings.clusters, nodes)
    epochs = settings.training.epochs or min(max(2000 // clusters.batches, 40), 500)
    prior = 0 if featureless else 0.5 if few else 0.1
    defaults = {
        # Mixing makes sparse features several times as dense.
        "adjacency.precompute": featureless or not sparse,
        "network.layers": layers,
        "network.width": 256 if many else 64,
        # It would undo the weight decay that few labels need.
        "network.layer_norm": layers > 2 or not (few or featureless),
        "network.dropout": 0.2 if many else 0.5,
        "network.input_dropout": 0.0 if not sparse else 0.5 if few or featureless else 0.2,
        "training.epochs": epochs,
        "training.patience": max(epochs // 5, 10),
        "training.weight_decay": float(f"{prior / labelled:.2g}"),
        # A small graph's epoch is a few steps, within which the replicas must mix.
        "sync.period": 2 if nodes <= _SMALL_UP_TO else 4,
    }
    return resolved(settings.model_copy(update={"clusters": clusters}), defaults)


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
