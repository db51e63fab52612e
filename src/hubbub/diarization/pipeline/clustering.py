"""From the vectors of short windows to speakers, whose number need not be known.

Average linkage proposes too many: windows that hold two voices gather between those two. So a
candidate stays only if no blend of the others explains it, given how long each speaks. Nor
may their audio, mixed: the encoder is not linear.
"""

from collections.abc import Callable
from itertools import product

import numpy as np
from scipy.cluster.hierarchy import fcluster, linkage
from scipy.optimize import nnls
from scipy.spatial.distance import squareform

from hubbub.base.arrays import Array
from hubbub.diarization.data.profiles import unit
from hubbub.diarization.thresholds import Distances, Segmenting

Bounds = tuple[int, int]

_MOST_WINDOWS = 3000  # linkage is quadratic, so a long recording is sampled
_NEAREST, _MIXTURES = 8, 12
_SAFE_MARGIN = 0.1  # a margin that no mixture takes away


class Clustering:
    def __init__(
        self,
        vectors: Array,
        context: Array,
        seconds: Array,
        mixed: Callable[[Array, Array], Array] | None = None,
    ) -> None:
        """``context`` is each vector smoothed with its neighbours, and ``seconds`` its weight.

        ``mixed`` gives the vectors of pairs of windows, by their numbers, with their audio summed.
        """
        step = -(-len(vectors) // _MOST_WINDOWS)
        self._step, self._mixed = step, mixed
        self._vectors, self._context = vectors[::step], context[::step]
        self._seconds = (step * seconds[::step]).astype(np.float32)
        distances = squareform((1 - self._vectors @ self._vectors.T).clip(0), checks=False)
        self._tree = linkage(distances, "average") if len(distances) else None

    def centroids(self, distances: Distances, bounds: Bounds) -> Array:
        """Each speaker's centroid, of unit length: (speakers, embedding)."""
        if self._tree is None:
            return self._vectors
        least, most = bounds
        labels = fcluster(self._tree, distances.linkage, "distance")
        found = self._pruned(labels, distances, 1, most)
        if len(found) < least:
            labels = fcluster(self._tree, 4 * least, "maxclust")
            found = self._pruned(labels, distances, least, least)
        return found

    def _pruned(self, labels: Array, distances: Distances, least: int, most: int) -> Array:
        while True:
            centroids, seconds = self._settled(labels, least)
            if len(centroids) <= least:
                return centroids
            margins = np.full(len(centroids), -np.inf)
            for mixing, own in product((False, True)[: 1 + bool(self._mixed)], np.argsort(seconds)):
                if margins[own] < _SAFE_MARGIN:
                    margins[own] = self._margin(own, centroids, seconds, distances, mixing)
                if margins[own] < 0:
                    break
            else:
                if len(centroids) <= most:
                    return centroids
                own = (margins * seconds).argmin()
            labels = self._nearest(np.delete(centroids, own, 0))

    def _settled(self, labels: Array, least: int) -> tuple[Array, Array]:
        centroids, seconds = self._means(labels)
        for _ in range(2):
            if len(np.unique(labels := self._nearest(centroids))) >= least:
                centroids, seconds = self._means(labels)
        return centroids, seconds

    def _nearest(self, centroids: Array) -> Array:
        return (self._context @ centroids.T).argmax(1)

    def _means(self, labels: Array) -> tuple[Array, Array]:
        weights = (labels == np.unique(labels)[:, None]) * self._seconds
        return unit(weights @ self._vectors), weights.sum(1)

    def _margin(
        self, own: int, centroids: Array, seconds: Array, distances: Distances, mixing: bool
    ) -> float:
        order = np.argsort(-centroids @ centroids[own])
        others, mixture = order[order != own][:_NEAREST], None
        if mixing and self._mixed and len(others) > 1:
            shares = nnls(centroids[others].T, centroids[own], maxiter=1000)[0]
            pair = (
                self._step * self._typical(centroids, n) for n in others[np.argsort(-shares)[:2]]
            )
            mixture = self._mixed(*pair).mean(0)
        return margin(own, others, centroids, seconds, distances, mixture)

    def _typical(self, centroids: Array, own: int) -> Array:
        """Some windows from the nearer half of a candidate's."""
        half = max(np.count_nonzero(self._nearest(centroids) == own) // 2, 3)
        nearest = np.argsort(-self._vectors @ centroids[own])[:half]
        return nearest[np.linspace(0, len(nearest), _MIXTURES, endpoint=False, dtype=int)]


def margin(
    own: int,
    others: Array,
    centroids: Array,
    seconds: Array,
    least: Distances | Segmenting,
    mixture: Array | None = None,
) -> float:
    """How much further a candidate lies from the others' blends than noise would put it."""
    shares, residue = nnls(centroids[others].T, centroids[own], maxiter=1000)
    shares /= max(shares.sum(), 1e-9)
    if mixture is not None:
        residue = nnls(np.vstack([centroids[others], mixture]).T, centroids[own], maxiter=1000)[1]
    doubt = least.doubt * (1 / seconds[own] + np.sum(shares**2 / seconds[others]))
    return float(1 - max(1 - residue**2, 0) ** 0.5 - least.separation - doubt)
