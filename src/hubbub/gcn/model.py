"""A trained model as one file: the network, its inputs' encoding, and its classes."""

import json
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any, Self

import numpy as np
import torch

from hubbub.base.arrays import Array
from hubbub.base.errors import HubbubError
from hubbub.base.files import damaged, stamp
from hubbub.formats.graphs.columns import Columns
from hubbub.formats.run_files import warn_if_outdated
from hubbub.formats.store import Record, load_arrays, part, prefixed, save_arrays
from hubbub.gcn.bins import Bins
from hubbub.gcn.encoding import Encoding
from hubbub.gcn.gaps import Gaps
from hubbub.gcn.known import Known
from hubbub.gcn.network import GraphModule, Network
from hubbub.gcn.residual import ResidualNetwork, Shape
from hubbub.gcn.scaling import Scaling
from hubbub.gcn.settings import Adjacency
from hubbub.gcn.view import Viewer

FILE = "model.safetensors"

_KIND, _VERSION = "hubbub-gcn", 2


@dataclass(frozen=True)
class Model:
    network: GraphModule
    viewer: Viewer
    columns: Columns
    classes: list[Any]
    threshold: float | None
    """For a multi-label model, the logit above which a label is chosen."""
    offsets: Array
    """For one label a node, what is added to the logits before the largest wins."""
    units: tuple[float, float] | None
    """For a quantity, what an output of 0 and a step of 1 stand for."""
    known: Known | None

    def save(self, path: Path) -> None:
        viewer, network = self.viewer, self.network
        encoding, scaling = viewer.encoding, viewer.encoding.scaling
        arrays = {name: value.cpu().numpy() for name, value in network.state_dict().items()}
        arrays |= {"shift": scaling.shift, "scale": scaling.scale, "pooled": scaling.pooled}
        arrays |= {"names": _packed(encoding.names), "offsets": self.offsets}
        for name, own in (
            ("gaps", encoding.gaps),
            ("numbers", viewer.numbers),
            ("degrees", viewer.degrees),
        ):
            arrays |= {} if own is None else prefixed(f"{name}.", vars(own))
        if encoding.embedding_of is not None:
            arrays["embedding_of"] = encoding.embedding_of
        if self.known:
            arrays |= {"known.ids": _packed(self.known.ids), "known.truth": self.known.truth}
        header = {
            "kind": viewer.kind,
            "sparse": scaling.sparse,
            "categorical": encoding.categorical,
            "adjacency": viewer.adjacency.model_dump(),
            "columns": self.columns.model_dump(),
            "classes": self.classes,
            "threshold": self.threshold,
            "units": self.units,
        }
        if isinstance(network, ResidualNetwork):
            header["shape"] = asdict(network.shape)
        else:
            header["sizes"] = [encoding.width, *map(len, network.biases)]
            header["layer_norm"] = bool(network.gains)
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
            network: GraphModule
            if "shape" in header:
                network = ResidualNetwork(Shape(**header["shape"]), 0, device)
            else:
                network = Network(header["sizes"], header["layer_norm"], 0, device)
            network.load_state_dict({k: torch.tensor(arrays[k]) for k in network.state_dict()})
            known = part(arrays, "known.")
            return cls(
                network,
                _viewer(arrays, header),
                Columns.model_validate(header["columns"]),
                header["classes"],
                header["threshold"],
                arrays.get("offsets", np.zeros(1)),
                header.get("units"),
                Known(json.loads(known["ids"].tobytes()), known["truth"]) if known else None,
            )
        except (KeyError, TypeError, ValueError, RuntimeError) as error:
            raise damaged(path, error) from error


def _packed(names: list[str] | None) -> Array:
    """Not in the header, whose size is limited."""
    return np.frombuffer(json.dumps(names).encode(), np.uint8)


def _viewer(arrays: Record, header: dict[str, Any]) -> Viewer:
    scaling = Scaling(arrays["shift"], arrays["scale"], arrays["pooled"], header["sparse"])
    gaps = Gaps(**own) if (own := part(arrays, "gaps.")) else Gaps.none(-scaling.shift)
    names = json.loads(arrays["names"].tobytes())
    encoding = Encoding(scaling, names, header["categorical"], arrays.get("embedding_of"), gaps)
    bins = [Bins(**own) for name in ("numbers.", "degrees.") if (own := part(arrays, name))]
    adjacency = Adjacency.model_validate(header["adjacency"])
    return Viewer(header.get("kind", "plain"), adjacency, encoding, *bins)
