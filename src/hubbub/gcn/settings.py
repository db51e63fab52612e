"""Every setting of ``hubbub gcn train``. Null means that the graph decides."""

from typing import Literal

from pydantic import Field

from hubbub.base.config import Settings
from hubbub.formats.graphs.columns import Columns
from hubbub.runtime.faults import Faults
from hubbub.training.replicas.sync import Sync


class Adjacency(Settings):
    normalisation: Literal["symmetric", "row"] = "symmetric"
    """Of A + I, anew in each batch: `symmetric` as Kipf and Welling, or `row` as Cluster-GCN."""
    diagonal: float = Field(default=0.0, ge=-1)
    """Diagonal enhancement: this times its own diagonal is added to the normalised matrix."""
    precompute: bool | None = None
    """Mix the features over the whole graph once, so that the first layer loses no edges."""


class Layers(Settings):
    layers: int | None = Field(default=None, ge=1, le=64)
    """Graph convolutions."""
    width: int | None = Field(default=None, ge=1, le=8192)
    """Units in each hidden layer."""
    layer_norm: bool | None = None
    """In each hidden layer."""
    dropout: float | None = Field(default=None, ge=0, le=0.99)
    """Share of hidden units dropped."""
    input_dropout: float | None = Field(default=None, ge=0, le=0.99)
    """Share of features dropped."""


class Clusters(Settings):
    parts: int | None = Field(default=None, ge=1)
    """That METIS cuts the graph into. With 1, training is full-batch."""
    per_batch: int | None = Field(default=None, ge=1)
    """Random parts in a batch."""


class Training(Settings):
    epochs: int | None = Field(default=None, ge=1)
    """The most passes over the graph."""
    patience: int | None = Field(default=None, ge=1)
    """Training stops after this many evaluations without a better validation score."""
    rate: float = Field(default=0.01, gt=0)
    """Adam's learning rate for one worker. N workers take √(2N) times it, or √N in all-reduce."""
    weight_decay: float | None = Field(default=None, ge=0)
    """The L2 penalty on the layers' matrices."""


class GraphSync(Sync):
    period: int | None = Field(default=None, ge=1)  # type: ignore[assignment]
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
