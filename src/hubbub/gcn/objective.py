"""What the network is to learn: one class of several, any number of labels, or a quantity."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy import sparse
from torch import Tensor
from torch.nn.functional import binary_cross_entropy_with_logits, cross_entropy

from hubbub.base.arrays import Array
from hubbub.formats.graphs.graph import Labels, one_hot
from hubbub.gcn.sparse import Sparse

_RARER = 0.4
_FURTHEST = 5  # standard deviations of a quantity that is an input


@dataclass(frozen=True)
class Objective:
    truth: Array
    """As ``Labels.values``, with quantities standardised."""
    outputs: int
    units: tuple[float, float] | None
    """The quantities' mean and deviation."""
    shares: Array
    """Of each class among the training labels."""
    weights: Array | None
    """Of each class in the loss. The outputs then lean by their logarithm."""

    @classmethod
    def of(cls, labels: Labels, taught: Array, power: float) -> Self:
        values, count = labels.values[taught], len(labels.classes)
        if labels.numeric:
            units = float(values.mean()), float(values.std()) or 1.0
            return cls(standardised(labels.values, units), 1, units, np.ones(1), None)
        if labels.multi:
            return cls(labels.values, count, None, (values.sum(0) + 1) / (len(values) + 2), None)
        shares = (np.bincount(values, minlength=count) + 1) / (len(values) + count)
        weights = (shares**-power / np.sum(shares ** (1 - power))).astype("f4")
        return cls(labels.values, count, None, shares, weights if power else None)

    @property
    def lean(self) -> Array:
        return np.zeros(self.outputs, "f4") if self.weights is None else np.log(self.weights)

    @property
    def positive(self) -> int:
        """Of two classes the second, unless the first is clearly the rarer."""
        return 0 if self.shares[0] < _RARER else self.outputs - 1

    def label_weights(self, nodes: Array) -> Array:
        return (
            np.ones(len(nodes), "f4") if self.weights is None else self.weights[self.truth[nodes]]
        )


def standardised(quantities: Array, units: tuple[float, float]) -> Array:
    return ((quantities - units[0]) / units[1]).astype("f4")


def quantities_of(outputs: Array, units: tuple[float, float]) -> Array:
    return units[0] + units[1] * outputs[:, 0].astype(np.float64)


def losses(outputs: Tensor, truth: Tensor) -> Tensor:
    """For each node."""
    if truth.ndim == 2:
        return binary_cross_entropy_with_logits(outputs, truth.float(), reduction="none").sum(1)
    if truth.is_floating_point():
        return (outputs[:, 0] - truth).square()
    return cross_entropy(outputs, truth, reduction="none")


def as_inputs(truth: Array, shown: Array, outputs: int) -> Sparse:
    """A row for each node, empty unless it is ``shown``. A last column says that it is."""
    if truth.ndim == 2:
        values = sparse.csr_array(truth * shown[:, None])
    elif truth.dtype.kind == "f":
        values = sparse.csr_array(np.where(shown, truth, 0).clip(-_FURTHEST, _FURTHEST)[:, None])
    else:
        values = one_hot(np.where(shown, truth, -1), outputs)
    return Sparse.of(sparse.hstack([values, sparse.csr_array(shown[:, None])], "csr", np.float32))
