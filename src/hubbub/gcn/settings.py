"""Every setting of ``hubbub gcn train``. Null means that the graph decides."""

from typing import Any, ClassVar, Literal

from pydantic import Field

from hubbub.base.config import Auto, Settings, auto
from hubbub.formats.graphs.columns import Columns
from hubbub.runtime.faults import Faults
from hubbub.training.compute import Precision
from hubbub.training.replicas.sync import Sync


class Adjacency(Settings):
    normalisation: Auto[Literal["symmetric", "row"]] = auto()
    """Of the edges: `symmetric` as Kipf and Welling, or `row`, a mean, as Cluster-GCN."""
    diagonal: float = Field(default=0.0, ge=-1)
    """Diagonal enhancement: a `plain` network's matrix gains this times its own diagonal."""
    precompute: Auto[bool] = auto()
    """Mix the features over the whole graph once, so that a `plain` first layer loses no edges."""
    directions: Auto[Literal["together", "apart", "outgoing", "incoming"]] = auto()
    """Which edges a node hears, and whether each direction has its own weights."""


Kind = Literal["plain", "residual", "features", "neighbours"]


class Layers(Settings):
    kind: Auto[Kind] = auto()
    """`plain` as in the paper, `residual`, or that with only `features` or `neighbours`."""
    labels: Auto[bool] = auto()
    """Whether a `residual` network also takes the training labels as inputs."""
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
    rare_classes: Auto[bool] = auto()
    """Score by average precision or macro-F1, and choose the threshold on validation."""
    class_weights: Auto[float] = auto(ge=0, le=1)
    """A label weighs its class's rarity to this power: 0 weighs all alike, 1 balances classes."""


class Search(Settings):
    seconds: float = Field(default=150, gt=0)
    """About the most wall time for trying forms. Giving `network.kind` skips the search."""


class GraphSync(Sync):
    period: Auto[int] = auto(ge=1)
    """A gossiping worker begins an exchange after this many steps."""


class TrainSettings(Settings):
    LEGACY: ClassVar[dict[str, Any]] = {
        "network.kind": "plain",
        "network.labels": False,
        "adjacency.directions": "together",
        "training.rare_classes": False,
        "training.class_weights": 0.0,
    }

    seed: int = Field(default=0, ge=0, lt=2**32)
    """As `--seed`."""
    scaling: Literal["auto", "none"] = "auto"
    """`auto` standardises dense columns, and for `plain` shrinks sparse rows to length 1."""
    precision: Precision = "auto"
    """Of a CPU's products in training. `auto` is bf16 from 128 units on, where that is faster."""
    columns: Columns = Columns()
    adjacency: Adjacency = Adjacency()
    network: Layers = Layers()
    clusters: Clusters = Clusters()
    training: Training = Training()
    search: Search = Search()
    sync: GraphSync = GraphSync()
    faults: Faults = Faults()

    def refusal(self, kind: Kind) -> str | None:
        """The setting that a network of this kind cannot follow, if there is one."""
        adjacency = self.adjacency
        if self.network.labels and kind in ("plain", "features"):
            return "network.labels"
        if adjacency.directions not in (None, "together") and kind == "plain":
            return "adjacency.directions"
        if adjacency.diagonal and kind != "plain":
            return "adjacency.diagonal"
        return "adjacency.precompute" if adjacency.precompute and kind != "plain" else None
