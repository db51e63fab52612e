"""A trained SOND with all that it needs, and its file."""

from dataclasses import dataclass
from pathlib import Path

import torch
from pydantic import ValidationError
from torch import Tensor, nn

from hubbub.base.errors import HubbubError
from hubbub.base.files import damaged, stamp
from hubbub.diarization.front_end import FrontEnd
from hubbub.diarization.network.shape import Shape
from hubbub.diarization.network.sond import Embedder, Sond
from hubbub.diarization.thresholds import Thresholds
from hubbub.formats.run_files import warn_if_outdated
from hubbub.formats.store import load_arrays, save_arrays

FILE = "model.safetensors"
_KIND, _VERSION = "hubbub-sond", 2


@dataclass(frozen=True)
class Model:
    front_end: FrontEnd
    chunk_seconds: float
    sond: Sond
    embedder: Embedder | None
    """The encoder that made the profiles in training, unless they came ready-made."""
    thresholds: Thresholds | None = None
    """The inference thresholds, if they have been tuned."""

    def save(self, path: Path) -> None:
        """The versions differ only in their thresholds."""
        arrays = {name: value.cpu().numpy() for name, value in self._parts().state_dict().items()}
        header = {
            "features": self.front_end.model_dump(),
            "network": self.sond.shape.model_dump(),
            "chunk_seconds": self.chunk_seconds,
            "thresholds": self.thresholds and self.thresholds.model_dump(),
        }
        save_arrays(path, arrays, stamp(_KIND, _VERSION if self.thresholds else 1) | header)

    @staticmethod
    def file_in(path: Path) -> Path:
        return path / FILE if path.is_dir() else path

    @classmethod
    def load(cls, path: Path) -> "Model":
        """Load from the model's file, or from the folder of a run or a stage."""
        if not (file := cls.file_in(path)).is_file():
            raise HubbubError(f"{path} holds no model: name a finished run of 'hubbub diar train'")
        warn_if_outdated(path)
        arrays, header = load_arrays(file, _KIND, _VERSION)
        try:
            front_end, shape = FrontEnd(**header["features"]), Shape(**header["network"])
            embeds = any(name.startswith("embedder.") for name in arrays)
            embedder = Embedder(shape, front_end.bins).eval() if embeds else None
            tuned = Thresholds(**header["thresholds"]) if header.get("thresholds") else None
            if header["version"] == 1:  # which was tuned, if at all, without the segmenter
                tuned = tuned and tuned.with_vad()
            sond = Sond(shape, front_end.bins).eval()
            model = cls(front_end, header["chunk_seconds"], sond, embedder, tuned)
            model._parts().load_state_dict({name: torch.tensor(a) for name, a in arrays.items()})
        except (KeyError, ValidationError, RuntimeError) as error:
            raise damaged(file, "its tensors and settings do not agree") from error
        return model

    def has_weights_of(self, other: "Model") -> bool:
        ours, theirs = self._parts().state_dict(), other._parts().state_dict()
        return ours.keys() == theirs.keys() and all(v.equal(theirs[k]) for k, v in ours.items())

    def _parts(self) -> nn.Module:
        return nn.ModuleDict(
            {"sond": self.sond} | ({"embedder": self.embedder} if self.embedder else {})
        )


def averaged(states: list[dict[str, Tensor]]) -> dict[str, Tensor]:
    """The mean of state dicts, taken in float64. Counters are summed, as in FunASR."""
    stacks = ((name, torch.stack([state[name] for state in states])) for name in states[0])
    return {n: s.double().mean(0).to(s) if s.is_floating_point() else s.sum(0) for n, s in stacks}
