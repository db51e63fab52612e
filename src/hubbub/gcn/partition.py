"""METIS parts, cached by the graph's content."""

from contextlib import suppress
from typing import Any

import numpy as np
from scipy import sparse

from hubbub.base.arrays import Array
from hubbub.base.errors import HubbubError, missing_extra
from hubbub.base.files import cache_folder, stamp
from hubbub.base.fingerprint import digest
from hubbub.base.progress import log
from hubbub.formats.store import load_arrays, save_arrays

_KIND, _VERSION = "hubbub-parts", 1
_WEIGHT_LEVELS = 100
_SMALLEST_PART = 4  # below about this many nodes a part, METIS leaves parts empty and complains


def matrix_digest(*matrices: Any) -> str:
    """A hash of the shapes and values of arrays and of SciPy's CSR matrices."""

    def parts(matrix: Any) -> list[object]:
        arrays = [matrix]
        if sparse.issparse(matrix):
            indices = matrix.indices.astype("i4", copy=False)
            arrays = [matrix.indptr.astype(np.int64), indices, matrix.data]
        return [matrix.shape, *(np.ravel(array).view(np.uint8).data for array in arrays)]

    return digest((part for matrix in matrices for part in parts(matrix)), 32)


def parts_of(edges: Any, count: int) -> Array:
    """The part of each node. It depends on the edges and the count alone."""
    nodes = edges.shape[0]
    if count in (1, nodes) or not edges.nnz:
        return (np.arange(nodes) * count // nodes).astype(np.int32)
    path = cache_folder() / "parts" / f"{matrix_digest(edges)}-{count}.safetensors"
    with suppress(HubbubError, KeyError):  # what is missing or damaged is made again
        parts = load_arrays(path, _KIND, _VERSION)[0]["parts"]
        if parts.shape == (nodes,) and 0 <= parts.min() <= parts.max() < count:
            log.info("  %d parts, from the cache", count)
            return parts
    log.info("  cutting the graph into %d parts", count)
    parts = _metis(edges, min(count, max(nodes // _SMALLEST_PART, 1)))
    if count > nodes // _SMALLEST_PART:  # split METIS's parts further, in their order
        parts[np.argsort(parts, kind="stable")] = np.arange(nodes) * count // nodes
    try:
        save_arrays(path, {"parts": parts}, stamp(_KIND, _VERSION))
    except OSError as error:
        log.warning("the parts are not cached (%s): set HUBBUB_CACHE to a folder", error)
    return parts


def _metis(edges: Any, count: int) -> Array:
    try:
        import pymetis
    except ImportError:
        raise missing_extra("gcn", "Cutting a graph into parts") from None
    kind, weights = pymetis.zero_copy_dtype(), None
    if edges.data.min() < (heaviest := edges.data.max()):
        weights = np.ceil(edges.data / heaviest * _WEIGHT_LEVELS).clip(min=1).astype(kind)
    adjacency = pymetis.CSRAdjacency(edges.indptr.astype(kind), edges.indices.astype(kind))
    found = pymetis.part_graph(count, adjacency, eweights=weights, options=pymetis.Options(seed=0))
    return np.array(found.vertex_part, np.int32)
