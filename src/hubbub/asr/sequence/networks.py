"""What the trainer and the lattice worker need of a network."""

from typing import Protocol

from torch import Tensor

from hubbub.base.arrays import Array
from hubbub.training.compute import Compute


class _Layered(Protocol):
    @property
    def compute(self) -> Compute: ...

    def hidden(self, inputs: Tensor) -> Tensor:
        """The last hidden layer. It and the head are used only for sparse outputs."""


class Trained(_Layered, Protocol):
    @property
    def head(self) -> tuple[Tensor, Tensor]:
        """The last layer's weight and bias."""

    def __call__(self, inputs: Tensor) -> Tensor:
        """Logits."""


class Scoring(_Layered, Protocol):
    @property
    def scoring_head(self) -> tuple[Array, Array]:
        """The same, with the log priors taken off the bias."""

    def inputs(self, cmvn_feats: Array, frames: Array, bounds: Array) -> Tensor: ...

    def scores(self, inputs: Tensor) -> Array:
        """Log-likelihoods."""
