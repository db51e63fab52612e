"""The first pass without the segmenter: speech, vectors of windows, and one speaker at a time."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Protocol

import numpy as np
from scipy.optimize import linear_sum_assignment
from scipy.sparse import csc_array

from hubbub.base.arrays import Array
from hubbub.diarization.data.profiles import unit
from hubbub.diarization.pipeline.clustering import Bounds, Clustering
from hubbub.diarization.pipeline.frames import smoothed, windows_in
from hubbub.diarization.pipeline.waveform import FRAMES_PER_SECOND, Waveform
from hubbub.diarization.thresholds import Speech, Thresholds

_WINDOW, _SHIFT, _SHORTEST_CLUSTERED = 150, 35, 60  # frames
_BLOCK = 100_000
_NARROWBAND = {"linkage": 0.95, "separation": 0.9, "doubt": 0.9}  # voices differ less below 4 kHz


class Encoder(Protocol):
    def embedding_fn(self, waveform: Waveform, windows: Array) -> Callable[[Array], Array]:
        """A function from windows to unit-length embeddings, calibrated on ``windows``.

        A window is its first frame and its end, and maybe the first frame of a stretch to mix in.
        """


@dataclass(frozen=True)
class Grounds:
    """What the pass with the segmenter went by, for the refiner."""

    states: Array
    """The segmenter's: (frames of 80 ms, its width)."""
    count: Array
    """How many speak in each frame of 10 ms, on average."""
    scores: Callable[[slice], tuple[Array, Array]]
    """The segmenter's votes and the weighted cosines in a span: (frames of 10 ms, speakers)."""


@dataclass(frozen=True)
class SpeakerActivity:
    active: Array
    """Who speaks: bool (frames of 10 ms, speakers)."""
    names: list[str | None]
    """Each speaker's name, or None if not enrolled."""
    grounds: Grounds | None = None


def speech_in(posteriors: Array, speech: Speech) -> Array:
    return smoothed(posteriors > speech.chance, speech.pause, speech.shortest, speech.margin)


def speech_to_embed(posteriors: Array) -> Array:
    """The frames to embed. Unlike the VAD's output, it breaks at brief pauses between speakers."""
    return smoothed(posteriors > 0.4, pause=0.1, shortest=0.2)


def enrolled_voice(encoder: Encoder, waveform: Waveform, speech: Array) -> Array:
    windows = windows_in(speech, _WINDOW, _SHIFT)
    return unit(np.diff(windows).ravel() @ encoder.embedding_fn(waveform, windows)(windows))


class FirstPass:
    """A recording's window embeddings, computed once and then clustered under any thresholds."""

    def __init__(self, waveform: Waveform, posteriors: Array, encoder: Encoder) -> None:
        self._posteriors, self._narrowband = posteriors, waveform.narrowband
        self._windows = windows_in(speech_to_embed(posteriors), _WINDOW, _SHIFT)
        self._embed = encoder.embedding_fn(waveform, self._windows)
        self._vectors = self._embed(self._windows) if len(self._windows) else np.zeros(0)

    def speakers(
        self, thresholds: Thresholds, bounds: Bounds, voices: Mapping[str, Array]
    ) -> SpeakerActivity:
        if not len(self._windows):
            return SpeakerActivity(np.zeros((len(self._posteriors), 0), bool), [])
        distances = thresholds.distances
        if self._narrowband:
            closer = {name: share * getattr(distances, name) for name, share in _NARROWBAND.items()}
            distances = distances.model_copy(update=closer)
        centroids = self._clustering.centroids(distances, bounds)
        cosines = self._vectors @ centroids.T
        starts = range(0, len(self._posteriors), _BLOCK)
        labels = np.concatenate([(self._cover[n : n + _BLOCK] @ cosines).argmax(1) for n in starts])
        active = labels[:, None] == np.arange(len(centroids))
        active &= speech_in(self._posteriors, thresholds.speech)[:, None]
        return SpeakerActivity(active, names_of(centroids, voices, bounds, distances.enrolled))

    @cached_property
    def _cover(self) -> Array:
        """Sparse weights (frames, windows): Hann, or for an uncovered frame the nearest window."""
        windows, frames = self._windows, np.arange(len(self._posteriors))
        weights = np.concatenate([np.hanning(end - first + 2)[1:-1] for first, end in windows])
        rows = np.concatenate([frames[first:end] for first, end in windows])
        shape, middles = (len(frames), len(windows)), windows.mean(1)
        inside = csc_array((weights, rows, np.r_[0, np.diff(windows).cumsum()]), shape)
        nearest = np.searchsorted((middles[1:] + middles[:-1]) / 2, frames)
        return (inside + csc_array((np.full(len(frames), 1e-4), (frames, nearest)), shape)).tocsr()

    @cached_property
    def _clustering(self) -> Clustering:
        windows, vectors, lengths = self._windows, self._vectors, np.diff(self._windows).ravel()
        covered = self._cover.sum(1)
        seconds = ((covered > 2e-4) / covered) @ self._cover / FRAMES_PER_SECOND
        context = 2 * vectors
        for step in range(1, 2 * _WINDOW // _SHIFT):
            shared = (windows[:-step, 1:] - windows[step:, :1]).clip(0) / _WINDOW
            context[step:] += shared * vectors[:-step]
            context[:-step] += shared * vectors[step:]
        long = lengths >= min(_SHORTEST_CLUSTERED, np.median(lengths))

        def mixed(ones: Array, others: Array) -> Array:
            one, other = windows[long][ones], windows[long][others]
            ends = one[:, 0] + np.minimum(np.diff(one), np.diff(other)).ravel()
            return self._embed(np.stack([one[:, 0], ends, other[:, 0]], 1))

        return Clustering(vectors[long], context[long], (seconds * lengths / _WINDOW)[long], mixed)


def names_of(
    centroids: Array, voices: Mapping[str, Array], bounds: Bounds, farthest: float
) -> list[str | None]:
    """If everyone is enrolled, no distance is too far."""
    farthest = 2 if bounds[0] == bounds[1] == len(voices) else farthest
    names: list[str | None] = [None] * len(centroids)
    if voices:
        distances = 1 - np.stack(list(voices.values())) @ centroids.T
        pairs = linear_sum_assignment(distances.clip(None, farthest))
        for voice, speaker in zip(*pairs, strict=True):
            if distances[voice, speaker] < farthest:
                names[speaker] = list(voices)[voice]
    return names
