"""A trained model as one file: the network, its inputs' encoding, and its classes."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import numpy as np
import torch

from hubbub.base.errors import HubbubError
from hubbub.base.files import damaged, stamp
from hubbub.formats.graphs.columns import Columns
from hubbub.formats.run_files import warn_if_outdated
from hubbub.formats.store import load_arrays, save_arrays
from hubbub.gcn.encoding import Encoding
from hubbub.gcn.network import Network
from hubbub.gcn.scaling import Scaling
from hubbub.gcn.settings import Adjacency

FILE = "model.safetensors"

_KIND, _VERSION = "hubbub-gcn", 1


@dataclass(frozen=True)
class Model:
    network: Network
    encoding: Encoding
    adjacency: Adjacency
    columns: Columns
    classes: list[Any]
    threshold: float | None
    """For a multi-label model, the logit above which a label is chosen."""

    def save(self, path: Path) -> None:
        encoding, scaling = self.encoding, self.encoding.scaling
        arrays = {name: value.cpu().numpy() for name, value in self.network.state_dict().items()}
        arrays |= {"shift": scaling.shift, "scale": scaling.scale, "pooled": scaling.pooled}
        # Not in the header, whose size is limited.
        arrays["names"] = np.frombuffer(json.dumps(encoding.names).encode(), np.uint8)
        if encoding.embedding_of is not None:
            arrays["embedding_of"] = encoding.embedding_of
        header = {
            "sizes": [encoding.width, *map(len, self.network.biases)],
            "layer_norm": bool(self.network.gains),
            "sparse": scaling.sparse,
            "categorical": encoding.categorical,
            "adjacency": self.adjacency.model_dump(),
            "columns": self.columns.model_dump(),
            "classes": self.classes,
            "threshold": self.threshold,
        }
        save_arrays(path, arrays, stamp(_KIND, _VERSION) | header)

    @classmethod
    def load(cls, place: Path, device: str) -> Self:
        """Load from the model's file, or from the run folder that holds it."""
        path = place / FILE if place.is_dir() else place
        if not path.exists():
            raise HubbubError(f"{place} holds no graph model: name a finished run of 'gcn train'")
        warn_if_outdated(place)
        arrays, header = load_arrays(path, _KIND, _VERSION)
        try:
            network = Network(header["sizes"], header["layer_norm"], 0, device)
            network.load_state_dict({k: torch.tensor(arrays[k]) for k in network.state_dict()})
            scaling = Scaling(arrays["shift"], arrays["scale"], arrays["pooled"], header["sparse"])
            names = json.loads(arrays["names"].tobytes())
            return cls(
                network,
                Encoding(scaling, names, header["categorical"], arrays.get("embedding_of")),
                Adjacency.model_validate(header["adjacency"]),
                Columns.model_validate(header["columns"]),
                header["classes"],
                header["threshold"],
            )
        except (KeyError, ValueError, RuntimeError) as error:
            raise damaged(path, error) from error
