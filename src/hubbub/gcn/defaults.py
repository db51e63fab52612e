"""The settings that the graph decides, unless the user has."""

import math
from dataclasses import dataclass
from typing import Any, Self

from hubbub.gcn.settings import Clusters, TrainSettings

# A small graph's batch is a large share of it, in fine parts, so that it keeps many edges. A large
# graph's keeps few between its parts in any case, and there smaller batches learn faster.
_SMALL_UP_TO, _SMALL_BATCH, _FEWEST_BATCHES = 50_000, 4096, 4
_MOST_FINE_PARTS, _FINEST_PART = 256, 32
_LARGE_BATCH, _LARGE_PARTS_A_BATCH = 2048, 5
_WHOLE_UP_TO = 1000  # nodes
_FEW, _MANY = 1000, 50_000  # training nodes


@dataclass(frozen=True)
class Sizes:
    precompute: bool
    layers: int
    width: int
    layer_norm: bool
    dropout: float
    input_dropout: float
    parts: int
    per_batch: int
    epochs: int
    patience: int
    weight_decay: float
    period: int

    @classmethod
    def of(
        cls, settings: TrainSettings, nodes: int, labelled: int, sparse: bool, featureless: bool
    ) -> Self:
        network, training = settings.network, settings.training
        few, many = labelled < _FEW, labelled >= _MANY
        layers = network.layers or (3 if many else 2)
        parts, per_batch = _parts(settings.clusters, nodes)
        epochs = training.epochs or min(max(2000 // math.ceil(parts / per_batch), 40), 500)
        prior = 0 if featureless else 0.5 if few else 0.1
        return cls(
            # Mixing makes sparse features several times as dense.
            _given(settings.adjacency.precompute, featureless or not sparse),
            layers,
            network.width or (256 if many else 64),
            # It would undo the weight decay that few labels need.
            _given(network.layer_norm, layers > 2 or not (few or featureless)),
            _given(network.dropout, 0.2 if many else 0.5),
            _given(
                network.input_dropout, 0.0 if not sparse else 0.5 if few or featureless else 0.2
            ),
            parts,
            per_batch,
            epochs,
            training.patience or max(epochs // 5, 10),
            _given(training.weight_decay, float(f"{prior / labelled:.2g}")),
            # A small graph's epoch is a few steps, within which the replicas must mix.
            settings.sync.period or (2 if nodes <= _SMALL_UP_TO else 4),
        )

    @property
    def batches(self) -> int:
        """In an epoch."""
        return math.ceil(self.parts / self.per_batch)

    @property
    def hops(self) -> int:
        """Over a batch's own edges."""
        return self.layers - self.precompute

    def written_into(self, settings: TrainSettings) -> TrainSettings:
        values = settings.model_dump()
        for section in ("adjacency", "network", "clusters", "training", "sync"):
            values[section] |= {k: v for k, v in vars(self).items() if k in values[section]}
        return TrainSettings.model_validate(values)


def _parts(clusters: Clusters, nodes: int) -> tuple[int, int]:
    """In all, and in a batch."""
    if nodes <= _WHOLE_UP_TO:
        batches = usual = 1
    elif nodes <= _SMALL_UP_TO:
        batches = max(round(nodes / _SMALL_BATCH), _FEWEST_BATCHES)
        usual = min(_MOST_FINE_PARTS, nodes // _FINEST_PART) // batches
    else:
        batches, usual = round(nodes / _LARGE_BATCH), _LARGE_PARTS_A_BATCH
    parts = min(clusters.parts or batches * usual, nodes)
    return parts, min(clusters.per_batch or math.ceil(parts / batches), parts)


def _given(value: Any, otherwise: Any) -> Any:
    return otherwise if value is None else value
