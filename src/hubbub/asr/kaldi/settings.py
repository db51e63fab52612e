"""The settings of ``hubbub asr sequence-train``."""

from typing import Literal

from pydantic import Field

from hubbub.asr.settings import Sequence
from hubbub.base.config import Settings
from hubbub.runtime.faults import Faults

AS_KALDI = {
    "optimiser": "sgd",
    "rate": 1e-5,
    "decay": False,
    "average": False,
    "shuffle": False,
    "held_out": 0,
    "dropout": 0,
    "smoothing": 0,
    "least_gradient": 0,
    "randomization": "none",
    "buffer": 1,
    "staleness": 0,
    "minibatch": 1 << 30,
}
"""One synchronous step for each utterance, in the order of the features."""


class OnLattices(Sequence):
    passes: int = Field(default=4, ge=1)
    """Passes over the lattices."""
    lattices: Literal["once"] = "once"
    """The lattices are given, and never made anew."""
    rate: float = Field(default=5e-5, gt=0)
    """The first learning rate. With `sgd` it is by frame, as in Kaldi."""
    dropout: float = Field(default=0.1, ge=0, lt=1)
    """Share of hidden units dropped. The network's own `<Dropout>` is never used."""
    smoothing: float = Field(default=1.0, ge=0)
    """Weight of the cross-entropy gradient, beside the occupancies, on the frames that are kept."""
    least_gradient: float | None = Field(default=0.5, ge=0)
    """Frames with less gradient are thinned out, without bias."""
    acoustic_scale: float = Field(default=0.1, gt=0)
    """The weight of the network's log-likelihoods."""
    lm_scale: float = Field(default=1.0, ge=0)
    """The weight of the lattices' graph costs."""
    optimiser: Literal["adam", "sgd"] = "adam"
    """`adam`, or Kaldi's plain `sgd`."""
    decay: bool = True
    """Whether the learning rate falls linearly to nothing."""
    average: bool = True
    """Whether a pass's network is the mean of its weights through the pass."""
    shuffle: bool = True
    """Whether each pass takes the utterances in a new order."""
    held_out: float = Field(default=0.03, ge=0, le=0.5)
    """Without `--dev`, the share of the utterances that watches for a collapse."""


class Data(Settings):
    most_skipped: float = Field(default=0.1, ge=0, le=1)
    """The run stops if a larger share of the utterances cannot be used."""


class SequenceTrainSettings(Settings):
    seed: int = Field(default=1, ge=0)
    """As `--seed`."""
    data: Data = Data()
    sequence: OnLattices = OnLattices()
    faults: Faults = Faults()
