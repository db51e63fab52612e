"""A graph from named arrays: an ``.npz`` file, a mapping, or an object like PyG's ``Data``."""

import zipfile
import zlib
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NoReturn

import numpy as np
from scipy import sparse

from hubbub.base.arrays import Array
from hubbub.base.errors import HubbubError
from hubbub.base.guard import protect
from hubbub.base.text import some
from hubbub.formats.graphs.graph import (
    MOST_CLASSES,
    MOST_NODES,
    SET_NAMES,
    UNUSED,
    Features,
    Graph,
    Labels,
    undirected,
)
from hubbub.formats.graphs.quantities import are_quantities
from hubbub.formats.graphs.sets import chosen_fold

_SPARSEST, _ALWAYS_FINE = 10, 10**6  # nodes for each end of an edge; and nodes
_SPARSE_PARTS = "feat_data", "feat_indices", "feat_indptr", "feat_shape"
_ALIASES = {"features": "x", "labels": "y", "val_idx": "valid_idx", "val_mask": "valid_mask"}
_ALIASES["splits"] = "all_splits"


def load_npz(path: Path) -> dict[str, Array]:
    protect(path)
    try:
        with path.open("rb") as file:
            if file.read(2) != b"PK":
                raise ValueError("it is no zip archive")
        with np.load(path, allow_pickle=False) as archive:
            return dict(archive)
    except (ValueError, EOFError, zipfile.BadZipFile, zlib.error) as error:
        cause = "it holds pickled objects" if "pickle" in str(error) else error
        raise HubbubError(f"{path}: {cause}: write plain arrays with numpy.savez") from None
    except OSError as error:
        raise HubbubError(f"{path}: {error.strerror or error}: check the path") from None


@dataclass(frozen=True)
class Wanted:
    """Which of a source's own parts are read, and how."""

    labels: bool
    split: bool
    task: str
    fold: int


def graph_of(source: Any, origin: str, wanted: Wanted) -> Graph:
    """Read a graph from named arrays. ``origin`` names the source in messages."""
    return _Reader(source, origin, wanted).graph()


class _Reader:
    def __init__(self, source: Any, origin: str, wanted: Wanted) -> None:
        self._source, self._origin, self._wanted = source, origin, wanted

    def graph(self) -> Graph:
        ends, weights = self._edges()
        values, labels, ids = self._features(), self._get("labels"), self._get("nodes")
        sizes = [np.shape(part)[0] for part in (values, labels, ids) if np.ndim(part)]
        if (stated := self._get("num_nodes")) is not None:
            sizes.append(int(self._whole("num_nodes", stated).max(initial=0)))
        count = sizes[0] if sizes else int(ends.max(initial=-1)) + 1
        if len(set(sizes)) > 1:
            found = " and ".join(map(str, sorted(set(sizes))))
            self._refuse(f"its arrays are for {found} nodes: give each a row for every node")
        if not 0 < count <= MOST_NODES:
            self._refuse(f"it has {count} nodes: give 1 to {MOST_NODES}")
        if count > _SPARSEST * ends.size + _ALWAYS_FINE and values is None and labels is None:
            self._refuse(f"it has {ends.shape[1]} edges among {count} nodes: number them from 0")
        if (outside := (ends < 0) | (ends >= count)).any():
            edge = int(outside.any(axis=0).argmax())
            self._refuse(
                f"edge {edge} of edge_index, {ends[:, edge].tolist()}, names an unknown node: "
                f"number the nodes from 0 to {count - 1}"
            )
        nodes = range(count) if ids is None else ids.tolist()
        if ids is not None and (ids.ndim != 1 or len(set(nodes)) < count):
            self._refuse("'nodes' repeats an id: give each node its own")
        return Graph(
            nodes,
            undirected(count, ends[0], ends[1], weights),
            None if values is None else Features(values),
            self._labels(labels) if labels is not None and self._wanted.labels else None,
            self._split(count) if self._wanted.split else None,
            (ends[0], ends[1], weights),
        )

    def _get(self, name: str) -> Any:
        """A named value as an array or a SciPy matrix, whether it was one, a list or a tensor."""
        source = self._source
        value = source.get(name) if isinstance(source, Mapping) else getattr(source, name, None)
        if value is None:
            return self._get(_ALIASES[name]) if name in _ALIASES else None
        if hasattr(value, "detach"):
            value = value.detach().cpu()
            value = value.float() if value.is_floating_point() else value
            if "sparse" in str(value.layout):
                entries = value.to_sparse_coo().coalesce()
                places = tuple(entries.indices().numpy())
                return sparse.coo_array((entries.values().numpy(), places), tuple(value.shape))
            return value.numpy()
        return value if sparse.issparse(value) else np.asarray(value)

    def _refuse(self, message: str) -> NoReturn:
        raise HubbubError(f"{self._origin}: {message}")

    def _whole(self, name: str, array: Array) -> Array:
        if array.dtype.kind in "iu":
            return array
        if array.dtype.kind != "f" or not (np.isfinite(array) & (array == array.round())).all():
            self._refuse(f"{name} holds other things than whole numbers: store it as integers")
        return array.astype(np.int64)

    def _edges(self) -> tuple[Array, Array | None]:
        ends, weights = self._get("edge_index"), self._get("edge_weight")
        if ends is None and sparse.issparse(matrix := self._get("adj_t")):
            ends, weights = np.stack(matrix.tocoo().coords), matrix.tocoo().data
        if ends is None:
            held = some(list(self._source), 9) if isinstance(self._source, Mapping) else ""
            self._refuse(f"it has no edge_index{held and f', only {held}'}: add one, of 2 rows")
        ends = ends.reshape(2, 0) if not ends.size else ends
        if ends.ndim != 2 or 2 not in ends.shape:
            self._refuse(f"edge_index has the shape {ends.shape}: give it 2 rows")
        ends = self._whole("edge_index", ends if len(ends) == 2 else ends.T)
        if weights is not None:
            if weights.size != ends.shape[1] or weights.dtype.kind not in "biuf":
                self._refuse(f"edge_weight is not {ends.shape[1]} numbers: give one for each edge")
            weights = _single(weights.reshape(-1))
            if not (good := np.isfinite(weights) & (weights >= 0)).all():
                edge = int(good.argmin())
                self._refuse(f"edge {edge} weighs {weights[edge]}: give a finite weight, from 0 up")
        return ends, weights

    def _features(self) -> Any:
        values = self._get("features")
        if values is None and self._get("feat_data") is not None:
            *parts, shape = map(self._get, _SPARSE_PARTS)
            try:
                values = sparse.csr_array(tuple(parts), shape=tuple(shape))
                values.check_format()
            except (ValueError, TypeError) as error:
                self._refuse(f"{', '.join(_SPARSE_PARTS)} are no CSR matrix ({error}): mend them")
        if values is None:
            return None
        values = values.reshape(-1, 1) if values.ndim == 1 else values
        if values.ndim != 2 or not values.shape[1] or values.dtype.kind not in "biuf":
            self._refuse("the features are no matrix of numbers: give a row for each node")
        if sparse.issparse(values):
            values = sparse.csr_array(values, dtype=np.float32, copy=True)
            values.sum_duplicates()
            values.eliminate_zeros()
        else:
            values = np.ascontiguousarray(_single(values))
        odd = np.flatnonzero(~np.isfinite(values.sum(axis=1, dtype=np.float64)))
        if len(infinite := (abs(values[odd]) == np.inf).nonzero()[0]):
            self._refuse(
                f"node {odd[infinite[0]]} has an infinite feature: mend it, or make it NaN"
            )
        return values

    def _labels(self, values: Any) -> Labels:
        values = values.toarray() if sparse.issparse(values) else values
        values = values[:, 0] if values.ndim == 2 and values.shape[1] == 1 else values
        numeric = values.dtype.kind in "biuf"
        if values.ndim == 2 and numeric:
            known = (values >= 0).any(axis=1)
            if not (plain := ((values == 0) | (values == 1)).all(axis=1) | ~known).all():
                self._refuse(
                    f"the labels of node {plain.argmin()} are not all 0 or 1: make them so, or "
                    "make the whole row -1 for no label"
                )
            return Labels(list(range(values.shape[1])), (values == 1).astype(np.uint8), known)
        if values.ndim != 1 or values.dtype.kind not in "biufU":
            self._refuse("the labels are not a class for each node: give whole numbers or strings")
        if numeric and (quantities := self._quantities(values.astype(np.float64))):
            return quantities
        known = values >= 0 if numeric else values != ""
        named = values[known] if values.dtype.kind in "bU" else self._whole("labels", values[known])
        classes, indices = np.unique(named, return_inverse=True)
        if len(classes) > MOST_CLASSES:
            self._refuse(f"the labels have {len(classes)} classes: the limit is {MOST_CLASSES}")
        coded = np.full(len(values), -1, np.int64)
        coded[known] = indices
        return Labels(classes.tolist(), coded, known)

    def _quantities(self, values: Array) -> Labels | None:
        if np.isinf(values).any():
            self._refuse(f"the label of node {np.isinf(values).argmax()} is infinite: make it NaN")
        known, task = ~np.isnan(values), self._wanted.task
        fractions = bool((values[known] % 1).any())
        if task == "auto" and (values[values < 0] == -1).all():
            known &= values != -1
        if (fractions and task == "auto") or are_quantities(values[known], task):
            return Labels([], np.where(known, values, 0), known)
        return None

    def _split(self, count: int) -> Array | None:
        split, given = np.full(count, UNUSED, np.int8), self._sets(count)
        for code, (key, members) in given.items():
            if members.dtype == bool or key.endswith("mask"):
                if members.shape != (count,):
                    self._refuse(f"{key} has the shape {members.shape}: give a row for each node")
                members = np.flatnonzero(members)
            members = self._whole(key, members).reshape(-1)
            if len(outside := members[(members < 0) | (members >= count)]):
                self._refuse(f"{key} names node {outside[0]}: the nodes are 0 to {count - 1}")
            if len(twice := members[split[members] != UNUSED]):
                self._refuse(f"node {twice[0]} is in {key} and in another set: keep it in one")
            split[members] = code
        return split if given else None

    def _sets(self, count: int) -> dict[int, tuple[str, Array]]:
        """The name and the array that give each set, in the split that is wanted."""
        keys = (f"{n}_mask" if self._get(f"{n}_idx") is None else f"{n}_idx" for n in SET_NAMES)
        given = {c: (key, own) for c, key in enumerate(keys) if (own := self._get(key)) is not None}
        several = {c: own for c, (key, own) in given.items() if "mask" in key and own.ndim == 2}
        fold, origin = self._wanted.fold, self._origin
        if (codes := self._get("splits")) is not None:
            if codes.ndim != 2 or codes.shape[1] != count or not np.isin(codes, range(-1, 3)).all():
                self._refuse(f"splits are not rows of {count} times 0, 1, 2 or -1: mend them")
            row = codes[chosen_fold(len(codes), fold, origin)]
            if fold > 1 or not given:
                return {code: ("splits", row == code) for code in range(len(SET_NAMES))}
        elif given:  # PyG has a column for each split, though a set that they share may have none
            at = chosen_fold(
                min((own.shape[1] for own in several.values()), default=1), fold, origin
            )
            given |= {code: (given[code][0], own[:, at]) for code, own in several.items()}
        return given


def _single(values: Array) -> Array:
    with np.errstate(over="ignore"):  # what overflows is refused as infinite
        return values.astype(np.float32, copy=False)
