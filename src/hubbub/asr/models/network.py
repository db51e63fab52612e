"""What every acoustic network is, so that one trainer and one decoder serve them all."""

import copy
import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from functools import lru_cache
from typing import Any, ClassVar, Self

import numpy as np
import torch
from torch import Tensor, nn

from hubbub.asr.models.batcher import Batcher
from hubbub.asr.models.trained import TrainedNetwork
from hubbub.asr.settings import NetworkSettings
from hubbub.base.arrays import Array
from hubbub.features.transform import InputTransform
from hubbub.formats.store import Record, part, prefixed
from hubbub.hmm.topology import THREE_STATE, Topology
from hubbub.training.compute import Compute
from hubbub.training.layers import Dropout, rectified

_MASKS = 1 << 21  # different masks of each size


class Network(nn.Module, ABC):
    """A subclass builds its layers from its ``config``, and gives ``hidden`` and ``head``.

    It reads a batch of rows, ``feats`` (rows, left + outputs * subsampling + right, inputs), and
    pads nothing itself. ``lengths`` (rows), on the CPU, counts the frames before a row's padding.
    """

    kind: ClassVar[str]
    subsampling: int = 1
    """Input frames for each output frame."""
    context: tuple[int, int] | None = (0, 0)
    """The input frames that an output needs before and after its own; None for all there are."""
    chunk_frames: int = 150
    """The input frames in a row, besides its context, unless a frame can be scored alone."""
    topology: ClassVar[Topology] = THREE_STATE
    replayable: ClassVar[bool] = False
    """Whether it reads no ``lengths``, so that a GPU can replay one step for all minibatches."""

    def __init__(self, **config: Any) -> None:
        super().__init__()
        self.config, self.compute, self.dropout = config, Compute(), 0.0
        self.rng = np.random.default_rng(0)

    @abstractmethod
    def hidden(self, feats: Tensor, lengths: Tensor) -> Tensor:
        """The last hidden layer, (rows, outputs, units)."""

    @property
    @abstractmethod
    def head(self) -> tuple[Tensor, Tensor] | None:
        """The output layer's weight (pdfs, units) and bias. With None, ``hidden`` is the logits."""

    @property
    def bears_masks(self) -> bool:
        """Whether its lattices are to be made from masked inputs."""
        return False

    @classmethod
    def defaults(cls) -> dict[str, Any]:
        """Defaults of the recipe's settings for this network, by dotted name."""
        return {"inputs.context": 0, "lattices.acoustic_scale": cls.topology.acoustic_scale}

    @classmethod
    def sizes(cls, hours: float, frames: int, whole_word_phones: int) -> dict[str, Any]:
        """Its values for those that the training audio decides, where not the MLP's."""
        return {}

    @classmethod
    def initial(
        cls, settings: NetworkSettings, inputs: int, pdfs: int, rng: np.random.Generator
    ) -> Self:
        """A network with random weights."""
        with torch.random.fork_rng([]):
            torch.manual_seed(rng.integers(2**31))
            return cls(inputs=inputs, pdfs=pdfs, layers=settings.layers, width=settings.width)

    def parameter_groups(self) -> tuple[list[Tensor], list[Tensor], list[Tensor]]:
        """For cross-entropy: Muon's hidden matrices, AdamW's with weight decay, and without."""
        apart = set(self.pretrained_parameters())
        trained: list[Tensor] = [p for p in self.parameters() if p.requires_grad and p not in apart]
        output = [p for p in trained if self.head and p is self.head[0]]
        hidden = [p for p in trained if p.ndim > 1 and not (output and p is output[0])]
        return hidden, output, [p for p in trained if p.ndim < 2]

    def pretrained_parameters(self) -> list[Tensor]:
        """Those in no group, which are fine-tuned at a small rate of their own."""
        return []

    def with_outputs(self, sources: Array) -> Self:
        """A copy whose outputs are these mixtures (outputs, old outputs) of the old ones."""
        assert self.head
        names: dict[Tensor, str] = {tensor: name for name, tensor in self.named_parameters()}
        arrays = self.arrays()
        for name in (f"network.{names[tensor]}" for tensor in self.head):
            arrays[name] = sources @ arrays[name]
        return self.from_arrays(self.config | {"pdfs": len(sources)}, arrays).train()

    def use(self, compute: Compute, dropout: float = 0.0) -> Self:
        self.compute, self.dropout = compute, dropout
        return self.to(compute.device)

    def drop(self, values: Tensor) -> Tensor:
        dropout = self.dropout_for(values.shape, values)
        return values * dropout[0] if dropout else values

    def dropout_for(self, shape: Sequence[int], like: Tensor) -> Dropout:
        """Dropout in training. A CPU draws from ``rng``, so that a resumed run repeats it."""
        if not (self.training and self.dropout):
            return None
        size, scale = math.prod(shape), 1 / (1 - self.dropout)
        if not like.is_cpu:
            return like.new_empty(shape).bernoulli_(1 - self.dropout).mul_(scale), scale
        # Drawing a mask costs more than a layer's product, so masks are cut from one long draw.
        noise = _noise((size + _MASKS).bit_length(), self.dropout, like.dtype)
        start = int(self.rng.integers(_MASKS))
        return noise[start : start + size].view(*shape), scale

    def rectified(self, values: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
        """A hidden layer on (frames, inputs)."""
        dropout = self.dropout_for((len(values), len(weight)), values)
        return rectified(self.compute, values, weight, bias, dropout)

    def embeddings(self, feats: Tensor, lengths: Tensor) -> Tensor:
        """``hidden`` in the chosen precision, as (rows * outputs, units)."""
        with self.compute.autocast():
            hidden = self.hidden(feats.to(self.compute.dtype), lengths)
        return hidden.flatten(0, 1).to(self.compute.dtype).contiguous()

    def forward(self, feats: Tensor, lengths: Tensor) -> Tensor:
        """Logits in float32, (rows, outputs, pdfs)."""
        values = self.embeddings(feats, lengths)
        logits = self.compute.linear(values, *self.head) if self.head else values
        return logits.float().unflatten(0, (len(feats), -1))

    def batcher(self, transform: InputTransform | None, usual_frames: int = 1500) -> Batcher:
        """How this network is given its rows, among utterances of up to about ``usual_frames``."""
        if (self.context, self.subsampling) == ((0, 0), 1):
            return Batcher(transform)
        frames = usual_frames if self.context is None else self.chunk_frames
        return Batcher(
            transform, self.subsampling, self.context, max(frames // self.subsampling, 2)
        )

    def trained(self) -> TrainedNetwork:
        """A copy on the CPU, for decoding and storing."""
        return copy.deepcopy(self).use(Compute()).eval()

    def on(self, device: str) -> TrainedNetwork:
        return self.use(Compute.choose(device, "float32"))

    @torch.no_grad()
    def scores(self, cmvn_feats: Array, transform: InputTransform, log_priors: Array) -> Array:
        if not (outputs := -(-len(cmvn_feats) // self.subsampling)):
            return np.zeros((0, len(log_priors)), np.float32)
        whole = Batcher(transform, self.subsampling, self.context, outputs)
        rows = whole.rows(cmvn_feats, np.array([0, len(cmvn_feats)]), np.zeros(1, np.int64))
        logits = self(self.compute.tensor(rows.inputs), torch.from_numpy(rows.lengths))
        return logits[0].numpy(force=True) - log_priors

    def arrays(self) -> Record:
        return prefixed("network.", {k: v.numpy(force=True) for k, v in self.state_dict().items()})

    @classmethod
    def from_arrays(cls, config: dict[str, Any], arrays: Record) -> Self:
        network, own = cls(**config), part(arrays, "network.")
        network.load_state_dict({key: torch.tensor(own[key]) for key in network.state_dict()})
        return network.eval()


@lru_cache(4)
def _noise(bits: int, dropout: float, dtype: torch.dtype) -> Tensor:
    kept = np.random.default_rng(0).random(1 << bits, "f4") >= dropout
    return (torch.from_numpy(kept) / (1 - dropout)).to(dtype)
