"""The first pass with the segmenter: from each chunk's speakers to the recording's.

The segmenter hears some pairs of voices as one, and the embeddings others. So its speakers are
clustered, each cluster is searched for a second voice, and both have a say in every frame.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from itertools import product
from typing import Self

import numpy as np
from scipy.cluster.hierarchy import fcluster, linkage
from scipy.spatial.distance import squareform

from hubbub.base.arrays import Array
from hubbub.diarization.data.profiles import unit
from hubbub.diarization.network.shape import STRIDE
from hubbub.diarization.pipeline.clustering import Bounds, Clustering, margin
from hubbub.diarization.pipeline.first_pass import Encoder, Grounds, SpeakerActivity, names_of
from hubbub.diarization.pipeline.frames import smoothed
from hubbub.diarization.pipeline.local_speakers import LOCAL, LocalSpeakers
from hubbub.diarization.pipeline.segmenter import WIDTH, Segmenter
from hubbub.diarization.pipeline.waveform import Waveform
from hubbub.diarization.thresholds import Distances, Segmenting, Thresholds

_MOST_CLUSTERED, _BLOCK = 4000, 6000  # linkage is quadratic; frames
_SURE_SECONDS, _LONG_WINDOW, _FEWEST_WINDOWS = 3, 90, 6
_NEAREST, _ONE_BY_ONE = 2, 30


@dataclass(frozen=True)
class SegmentedPass:
    """Embeddings are computed once, and then clustered under any thresholds."""

    local: LocalSpeakers
    states: Array

    @classmethod
    def of(cls, waveform: Waveform, segmenter: Segmenter, encoder: Encoder, states: bool) -> Self:
        """The segmenter's ``states`` take 46 MB an hour, and only a refiner needs them."""
        kept = np.zeros((states * -(-waveform.frames // STRIDE), WIDTH), np.float32)
        activity = segmenter.activity(waveform, kept if states else None)
        return cls(LocalSpeakers(waveform, activity, encoder), kept)

    def speakers(
        self, thresholds: Thresholds, bounds: Bounds, voices: Mapping[str, Array]
    ) -> SpeakerActivity:
        local, settings = self.local, thresholds.segmenting
        if not len(local.windows):
            return SpeakerActivity(np.zeros((local.frames, 0), bool), [])
        centroids = self._split(self._candidates(settings), settings, thresholds.distances)
        centroids = self._pruned(centroids, settings, bounds)
        if len(centroids) < bounds[0]:
            everything = np.arange(len(local.windows))
            centroids = self._clustering(everything).centroids(thresholds.distances, bounds)
        names = names_of(centroids, voices, bounds, thresholds.distances.enrolled)
        speakers = self._matched(centroids)
        cosines = settings.voice * local.window_vectors @ centroids.T

        def scores(span: slice) -> tuple[Array, Array]:
            return local.votes(speakers, len(centroids), span), local.cover[span] @ cosines

        grounds = Grounds(self.states, local.count, scores)
        return SpeakerActivity(_active(grounds, len(centroids), settings), names, grounds)

    def _candidates(self, settings: Segmenting) -> Array:
        """Average linkage of those who are alone for a second. A chunk's own stay apart."""
        seconds = self.local.shares.sum(1)
        chosen = np.flatnonzero(seconds >= min(1, seconds.max()))
        step = -(-len(chosen) // _MOST_CLUSTERED)
        chosen = chosen[(chosen // LOCAL - chosen[0] // LOCAL) % step == 0]
        if len(vectors := self.local.vectors[chosen]) == 1:
            return vectors
        distances = (1 - vectors @ vectors.T).clip(0)
        distances[chosen[:, None] // LOCAL == chosen // LOCAL] = 2
        tree = linkage(squareform(distances, checks=False), "average")
        labels = fcluster(tree, settings.linkage, "distance")
        return unit(((labels == np.unique(labels)[:, None]) * seconds[chosen]) @ vectors)

    def _split(self, centroids: Array, settings: Segmenting, distances: Distances) -> Array:
        owners, found = self._members(centroids).argmax(0), list[Array]()
        long = np.diff(self.local.windows).ravel() > _LONG_WINDOW
        apart = distances.model_copy(update={"separation": settings.split, "doubt": settings.doubt})
        for number, centroid in enumerate(centroids):
            parts = centroid[None]
            if len(own := np.flatnonzero((owners == number) & long)) >= _FEWEST_WINDOWS:
                parts = self._clustering(own).centroids(apart, (1, len(own)))
            found += list(parts) if len(parts) > 1 else [centroid]
        return np.array(found)

    def _pruned(self, centroids: Array, settings: Segmenting, bounds: Bounds) -> Array:
        """Drop whoever a blend of the two nearest explains, beginning with the briefest."""
        vectors = self.local.window_vectors
        while True:
            owners = (self._members(centroids) + settings.voice * centroids @ vectors.T).argmax(0)
            weights = (owners == np.unique(owners)[:, None]) * self.local.window_seconds
            centroids, seconds = unit(weights @ vectors), weights.sum(1)
            if len(centroids) <= bounds[0]:
                return centroids
            margins, kept = np.zeros(len(centroids)), np.ones(len(centroids), bool)
            for own in np.argsort(seconds):
                order = np.argsort(-centroids @ centroids[own])
                others = order[(order != own) & kept[order]][:_NEAREST]
                margins[own] = margin(own, others, centroids, seconds, settings)
                kept[own] = margins[own] >= 0
                if not kept[own] and kept.sum() <= max(_ONE_BY_ONE, bounds[0]):
                    break
            if kept.all() and len(centroids) <= bounds[1]:
                return centroids
            kept[(margins * seconds).argmin()] &= not kept.all()
            centroids = centroids[kept]

    def _clustering(self, windows: Array) -> Clustering:
        vectors = self.local.window_vectors[windows]
        return Clustering(vectors, vectors, self.local.window_seconds[windows])

    def _matched(self, centroids: Array) -> Array:
        """Each local speaker's centroid. A chunk's have different ones, as far as there are."""
        local = self.local
        weights = np.minimum(local.shares.sum(1), _SURE_SECONDS) ** 0.5
        gains = (local.vectors @ centroids.T * weights[:, None]).reshape(-1, LOCAL, len(centroids))
        best = np.argsort(-gains, 2, kind="stable")[..., :LOCAL]
        ranks = np.array(list(product(range(best.shape[2]), repeat=LOCAL))).T
        choices = np.take_along_axis(best, ranks[None], 2)  # (chunks, local speakers, ways)
        speaking = (local.seconds > 0).reshape(-1, LOCAL, 1)
        choices = np.where(speaking, choices, -1 - np.arange(LOCAL)[:, None])
        shared = (choices == np.roll(choices, 1, 1)).sum(1)
        totals = (np.take_along_axis(gains, choices.clip(0), 2) * speaking).sum(1) - 100 * shared
        return choices[np.arange(len(choices)), :, totals.argmax(1)].ravel()

    def _members(self, centroids: Array) -> Array:
        """The share of each window that the segmenter gives to each: (centroids, windows)."""
        found = (self._matched(centroids) == np.arange(len(centroids))[:, None]) @ self.local.shares
        return found / found.sum(0).clip(1e-6)


def _active(grounds: Grounds, speakers: int, settings: Segmenting) -> Array:
    count = grounds.count
    counts = np.add(count > settings.speech, count > 1 + settings.overlap, dtype=int)
    active = np.zeros((len(count), speakers), bool)
    for first in range(0, len(count), _BLOCK):
        votes, cosines = grounds.scores(span := slice(first, min(first + _BLOCK, len(count))))
        scores = votes + cosines
        ranks = np.argsort(np.argsort(-scores, 1), 1)
        active[span] = (ranks < counts[span, None]) & (scores > 0)
    for own in active.T if settings.pause else ():
        own[:] = smoothed(own, settings.pause, 0)
    return active
