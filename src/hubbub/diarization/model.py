"""A trained SOND with all that it needs, and its file."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import torch
from pydantic import ValidationError
from torch import Tensor, nn

from hubbub.base.errors import HubbubError
from hubbub.base.files import damaged, stamp
from hubbub.diarization.front_end import FrontEnd
from hubbub.diarization.network.refiner import Refiner, RefinerShape
from hubbub.diarization.network.shape import Shape
from hubbub.diarization.network.sond import Embedder, Sond
from hubbub.diarization.thresholds import Thresholds
from hubbub.formats.run_files import warn_if_outdated
from hubbub.formats.store import load_arrays, save_arrays
from hubbub.training.compute import Compute

FILE = "model.safetensors"
_KIND, _VERSION = "hubbub-sond", 3


@dataclass(frozen=True)
class Model:
    front_end: FrontEnd
    chunk_seconds: float
    sond: Sond
    embedder: Embedder | None
    """The encoder that made the profiles in training, unless they came ready-made."""
    thresholds: Thresholds | None = None
    """The inference thresholds, if they have been tuned."""
    refiner: Refiner | None = None

    def save(self, path: Path) -> None:
        """In the lowest version that can hold it: 2 has newer thresholds, and 3 a refiner."""
        arrays = {name: value.cpu().numpy() for name, value in self._parts().state_dict().items()}
        header: dict[str, Any] = {
            "features": self.front_end.model_dump(),
            "network": self.sond.shape.model_dump(),
            "chunk_seconds": self.chunk_seconds,
            "thresholds": self.thresholds and self.thresholds.model_dump(),
        }
        header |= {"refiner": self.refiner.shape.model_dump()} if self.refiner else {}
        version = _VERSION if self.refiner else 2 if self.thresholds else 1
        save_arrays(path, arrays, stamp(_KIND, version) | header)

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
            refiner = (own := header.get("refiner")) and Refiner(RefinerShape(**own)).eval()
            model = cls(front_end, header["chunk_seconds"], sond, embedder, tuned, refiner)
            model._parts().load_state_dict({name: torch.tensor(a) for name, a in arrays.items()})
        except (KeyError, ValidationError, RuntimeError) as error:
            raise damaged(file, "its tensors and settings do not agree") from error
        return model

    def on(self, compute: Compute) -> Self:
        for part in filter(None, (self.sond, self.embedder, self.refiner)):
            part.use(compute)
        return self

    def has_weights_of(self, other: "Model") -> bool:
        ours, theirs = self._parts().state_dict(), other._parts().state_dict()
        return ours.keys() == theirs.keys() and all(v.equal(theirs[k]) for k, v in ours.items())

    def _parts(self) -> nn.Module:
        parts = {"sond": self.sond, "embedder": self.embedder, "refiner": self.refiner}
        return nn.ModuleDict({name: part for name, part in parts.items() if part})


def averaged(states: list[dict[str, Tensor]]) -> dict[str, Tensor]:
    """The mean of state dicts, taken in float64. Counters are summed, as in FunASR."""
    stacks = ((name, torch.stack([state[name] for state in states])) for name in states[0])
    return {n: s.double().mean(0).to(s) if s.is_floating_point() else s.sum(0) for n, s in stacks}
