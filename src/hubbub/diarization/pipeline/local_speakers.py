"""The segmenter's chunks, joined: how many speak, and an embedding for each chunk's speakers.

Chunks overlap, so the speech of one voice alone is cut into windows and embedded only once. A
chunk's speaker gets the mean of the windows in which it speaks.
"""

from collections.abc import Iterator
from functools import cached_property

import numpy as np
from scipy.ndimage import uniform_filter1d
from scipy.signal import find_peaks
from scipy.sparse import csr_array

from hubbub.base.arrays import Array
from hubbub.diarization.data.profiles import unit
from hubbub.diarization.pipeline.first_pass import Encoder
from hubbub.diarization.pipeline.frames import windows_in
from hubbub.diarization.pipeline.segmenter import CHUNK, STEP, TAPER
from hubbub.diarization.pipeline.waveform import FRAMES_PER_SECOND, Waveform

LOCAL = 3
"""A chunk's speakers. Speaker s of chunk c is the *local speaker* ``LOCAL * c + s``."""

_WINDOW, _SHIFT, _SHORTEST, _CHANGE = 150, 75, 15, 31  # frames


class LocalSpeakers:
    def __init__(self, waveform: Waveform, activity: Array, encoder: Encoder) -> None:
        self._activity, self.frames = activity, waveform.frames
        self._weights, self.count = np.zeros((2, self.frames), np.float32)
        for _, span, chances, taper in self._chunks():
            self._weights[span] += taper
            self.count[span] += taper * chances.sum(1)
        self.count /= self._weights
        """How many speak in each frame, on average."""
        self.alone = np.flatnonzero(np.rint(self.count) == 1)
        """The frames of one voice. Windows count in these, and not in the recording's."""
        self.windows = self._windows()
        embed = encoder.embedding_fn(waveform.only(self.alone), self.windows)
        self.window_vectors = embed(self.windows) if len(self.windows) else np.zeros((0, 1))

    def _chunks(self, span: slice | None = None) -> Iterator[tuple[int, slice, Array, Array]]:
        """Each one's number, and within the span its frames, chances and weights."""
        first, end, _ = (span or slice(None)).indices(self.frames)
        for number in range(max((first - CHUNK) // STEP + 1, 0), len(self._activity)):
            if (start := number * STEP) >= end and number:
                return
            own = slice(max(first - start, 0), min(end - start, CHUNK))
            chances = self._activity[number, own].astype(np.float32)
            yield number, slice(start + own.start, start + own.stop), chances, TAPER[own]

    def votes(self, speakers: Array, count: int, span: slice) -> Array:
        """The mean chances (frames, count) of those whom the local speakers are. -1 is nobody."""
        found = np.zeros((count, span.stop - span.start), np.float32)
        for number, own, chances, taper in self._chunks(span):
            inside = slice(own.start - span.start, own.stop - span.start)
            for speaker, values in zip(speakers[LOCAL * number :], chances.T, strict=False):
                if speaker >= 0:
                    found[speaker, inside] += values * taper
        return (found / self._weights[span]).T

    @cached_property
    def cover(self) -> csr_array:
        """The weight of each window in each frame of the recording. A short one counts for less."""
        lengths = np.diff(self.windows).ravel()
        tapers = np.concatenate([np.hanning(length + 2)[1:-1] for length in lengths])
        rows = np.concatenate([self.alone[first:end] for first, end in self.windows])
        weights = tapers / np.bincount(rows, tapers)[rows] * np.repeat(lengths / _WINDOW, lengths)
        places = rows, np.repeat(np.arange(len(lengths)), lengths)
        return csr_array((weights.astype(np.float32), places), (self.frames, len(lengths)))

    @cached_property
    def window_seconds(self) -> Array:
        """The speech that each window stands for."""
        return self.cover.sum(0) / FRAMES_PER_SECOND

    @cached_property
    def seconds(self) -> Array:
        """For which each local speaker speaks."""
        found = [(chances > 0.5).sum(0) for _, _, chances, _ in self._chunks()]
        return np.concatenate(found) / FRAMES_PER_SECOND

    @cached_property
    def shares(self) -> csr_array:
        """The seconds for which each local speaker is heard alone in each window."""
        rows, columns, values = [], [], []
        starts, ends = self.windows.T
        covered = np.cumsum(np.bincount(starts, minlength=len(self.alone) + 1))
        covered -= np.cumsum(np.bincount(ends, minlength=len(self.alone) + 1))
        for number, inside, who, _ in self._lone_parts():
            near = np.arange(
                np.searchsorted(ends, inside.start), np.searchsorted(starts, inside.stop)
            )
            a, b = (self.windows[near] - inside.start).clip(0, len(who)).T
            for speaker in range(LOCAL):
                heard = np.append(0, np.cumsum((who == speaker) / covered[inside].clip(1)))
                frames = np.append(0, np.cumsum(who == speaker))
                purity = (frames[b] - frames[a]) / np.maximum(b - a, 1)
                rows.append(np.full(len(near), LOCAL * number + speaker))
                columns.append(near)
                values.append((heard[b] - heard[a]) * purity / FRAMES_PER_SECOND)
        data, *places = map(np.concatenate, (values, rows, columns))
        return csr_array((data, places), (LOCAL * len(self._activity), len(self.windows)))

    @cached_property
    def vectors(self) -> Array:
        """Of the local speakers. One who is never alone has zeros."""
        lengths = np.diff(self.windows) / _WINDOW
        return unit(self.shares @ (lengths * self.window_vectors)).astype(np.float32)

    def _lone_parts(self) -> Iterator[tuple[int, slice, Array, Array]]:
        """Each chunk's number, its part of ``alone``, and there its speakers and weights."""
        for number, span, chances, taper in self._chunks():
            inside = slice(*np.searchsorted(self.alone, [span.start, span.stop]))
            at = self.alone[inside] - span.start
            yield number, inside, chances[at].argmax(1), taper[at] / self._weights[span][at]

    def _windows(self) -> Array:
        """They go on over pauses, and end where most chunks hear another voice begin."""
        changes = np.zeros(len(self.alone))
        for _, inside, who, weights in self._lone_parts():
            changes[inside] += np.diff(who, prepend=who[:1]).astype(bool) * weights
        smooth = uniform_filter1d(uniform_filter1d(changes, _CHANGE, mode="constant"), 5)
        steady = np.diff(self.alone, prepend=0) < CHUNK // 4
        steady[find_peaks(_CHANGE * smooth, 0.5, distance=_CHANGE)[0]] = False
        found = windows_in(steady, _WINDOW, _SHIFT)
        return found[np.diff(found).ravel() >= _SHORTEST]
