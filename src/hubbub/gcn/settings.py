"""Every setting of ``hubbub gcn train``. Null means that the graph decides."""

from typing import Literal

from pydantic import Field

from hubbub.base.config import Auto, Settings, auto
from hubbub.formats.graphs.columns import Columns
from hubbub.runtime.faults import Faults
from hubbub.training.replicas.sync import Sync


class Adjacency(Settings):
    normalisation: Literal["symmetric", "row"] = "symmetric"
    """Of A + I, anew in each batch: `symmetric` as Kipf and Welling, or `row` as Cluster-GCN."""
    diagonal: float = Field(default=0.0, ge=-1)
    """Diagonal enhancement: this times its own diagonal is added to the normalised matrix."""
    precompute: Auto[bool] = auto()
    """Mix the features over the whole graph once, so that the first layer loses no edges."""


class Layers(Settings):
    layers: Auto[int] = auto(ge=1, le=64)
    """Graph convolutions."""
    width: Auto[int] = auto(ge=1, le=8192)
    """Units in each hidden layer."""
    layer_norm: Auto[bool] = auto()
    """In each hidden layer."""
    dropout: Auto[float] = auto(ge=0, le=0.99)
    """Share of hidden units dropped."""
    input_dropout: Auto[float] = auto(ge=0, le=0.99)
    """Share of features dropped."""


class Clusters(Settings):
    parts: Auto[int] = auto(ge=1)
    """That METIS cuts the graph into. With 1, training is full-batch."""
    per_batch: Auto[int] = auto(ge=1)
    """Random parts in a batch."""

    @property
    def batches(self) -> int:
        """Batches in an epoch."""
        return -(-self.parts // self.per_batch)


class Training(Settings):
    epochs: Auto[int] = auto(ge=1)
    """The most passes over the graph."""
    patience: Auto[int] = auto(ge=1)
    """Training stops after this many evaluations without a better validation score."""
    rate: float = Field(default=0.01, gt=0)
    """Adam's learning rate for one worker. N workers take √(2N) times it, or √N in all-reduce."""
    weight_decay: Auto[float] = auto(ge=0)
    """The L2 penalty on the layers' matrices."""


class GraphSync(Sync):
    period: Auto[int] = auto(ge=1)
    """A gossiping worker begins an exchange after this many steps."""


class TrainSettings(Settings):
    seed: int = Field(default=0, ge=0, lt=2**32)
    """As `--seed`."""
    scaling: Literal["auto", "none"] = "auto"
    """Of the features. `auto` standardises dense columns, and shrinks sparse rows to length 1."""
    columns: Columns = Columns()
    adjacency: Adjacency = Adjacency()
    network: Layers = Layers()
    clusters: Clusters = Clusters()
    training: Training = Training()
    sync: GraphSync = GraphSync()
    faults: Faults = Faults()
