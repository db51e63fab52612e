"""Node classification: train a Cluster-GCN, and predict with it."""

from typing import TYPE_CHECKING

from hubbub.base.lazy import lazy_names

if TYPE_CHECKING:
    from hubbub.gcn.prediction import Predictions, predict, write_predictions
    from hubbub.gcn.recipe import train

__all__ = ["Predictions", "predict", "train", "write_predictions"]

_HOMES = {"train": "recipe"} | dict.fromkeys(
    ("Predictions", "predict", "write_predictions"), "prediction"
)
__getattr__ = lazy_names(__name__, _HOMES)
