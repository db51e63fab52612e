"""A trained model at work on a recording: its encoder's embeddings, and SOND's posteriors."""

from collections.abc import Callable, Iterable, Iterator
from functools import cached_property
from itertools import starmap

import numpy as np
import torch
from torch import Tensor

from hubbub.base.arrays import Array
from hubbub.diarization.data.example import SECONDS_PER_FRAME
from hubbub.diarization.data.profiles import unit
from hubbub.diarization.enrolment import embed
from hubbub.diarization.model import Model
from hubbub.diarization.network.shape import STRIDE
from hubbub.diarization.pipeline.frames import spans_of
from hubbub.diarization.pipeline.waveform import FRAMES_PER_SECOND, RATE, SHIFT, Waveform
from hubbub.formats.audio import FULL_SCALE, resample

_CHUNKS_PER_FRAME, _BATCH = 4, 4
_BLOCK, _MARGIN = 400, 32  # frames of 80 ms
_CLIP, _MOST_CLIPS, _CLIPS_AT_ONCE = 3 * FRAMES_PER_SECOND, 12, 16
_LEAST_CLIP = 2 * STRIDE


class ModelEncoder:
    """The model's embedder, which is what its profiles must come from."""

    def __init__(self, model: Model, levelled: bool) -> None:
        assert model.embedder is not None
        self._embedder, self._front_end, self._levelled = model.embedder, model.front_end, levelled

    def embedding_fn(self, waveform: Waveform, windows: Array) -> Callable[[Array], Array]:
        def summed(first: int, end: int, *others: int) -> Array:
            return waveform.mixed((first, *others), 0, (end - first) * SHIFT)

        def vectors(wanted: Array) -> Array:
            parts = np.array_split(wanted, -(-len(wanted) // _CLIPS_AT_ONCE))
            return np.concatenate([self._embed(waveform, starmap(summed, own)) for own in parts])

        return vectors

    def clip_vectors(self, waveform: Waveform, alone: Array) -> Array | None:
        """Embeddings (clips, embedding) of the frames in ``alone``, each scaled by its length."""
        if (frames := np.flatnonzero(alone)).size < _LEAST_CLIP:
            return None
        clips = np.array_split(frames, max(round(len(frames) / _CLIP), 1))
        clips = clips[:: -(-len(clips) // _MOST_CLIPS)]
        weights = np.array([len(clip) / _CLIP for clip in clips], np.float32)
        return weights[:, None] * self._embed(waveform, (_joined(waveform, clip) for clip in clips))

    def _embed(self, waveform: Waveform, clips: Iterable[Array]) -> Array:
        gain = FULL_SCALE * (waveform.levelling_gain if self._levelled else 1)
        samples = (resample(gain * clip, RATE, self._front_end.sample_rate) for clip in clips)
        return embed(self._embedder, self._front_end, samples)


def _joined(waveform: Waveform, frames: Array) -> Array:
    spans = frames[0] + spans_of(np.bincount(frames - frames[0]) > 0)
    return np.concatenate([waveform.span(*span) for span in spans])


class SondInference:
    """SOND over overlapping chunks of a recording, whose posteriors are averaged."""

    def __init__(self, model: Model, waveform: Waveform, levelled: bool, encode_once: bool) -> None:
        self._model, self._waveform, self._sond = model, waveform, model.sond.eval()
        self._gain = FULL_SCALE * (waveform.levelling_gain if levelled else 1)
        self.frames = -(-waveform.frames // STRIDE)
        self._length = min(round(model.chunk_seconds / SECONDS_PER_FRAME), self.frames)
        by_chunk = model.front_end.peak or self._sond.shape.normalisation.over == "chunk"
        self._once = encode_once and not by_chunk

    @cached_property
    def speech(self) -> Tensor:
        """The encoder's vector for each frame."""
        return torch.cat(list(self._blocks()))

    @torch.no_grad()
    def posteriors(self, profiles: Array, expected: Array | None = None) -> Array:
        """The probability that each speaker speaks: (frames of 80 ms, profiles).

        ``expected`` marks who is thought to. Chunks of nobody are left out, and a chunk is asked
        about those who speak nearest to it if there are more speakers than slots.
        """
        sond, length, last = self._sond, self._length, self.frames - self._length
        starts = [*range(0, last, max(length // _CHUNKS_PER_FRAME, 1)), last]
        if expected is not None:
            starts = [start for start in starts if expected[start : start + length].any()]
        times = [] if expected is None else [np.flatnonzero(own) for own in expected.T]
        count = min(len(profiles), sond.shape.slots)
        possible = ~sond.members[:, count:].any(1)
        members = sond.members[possible, :count].float()
        sums, votes = np.zeros((2, self.frames, len(profiles)), np.float32)
        for first in range(0, len(starts), _BATCH):
            own = starts[first : first + _BATCH]
            chosen = np.tile(np.arange(count), (len(own), 1))
            if count < len(profiles):
                chosen = np.stack([nearest(times, s, s + length)[:count] for s in own])
            speech = torch.stack([self._chunk(start) for start in own])
            speakers = sond.compute.tensor(unit(profiles)[chosen])
            logits = sond.decide(speech, [length] * len(own), speakers).logits
            found = (logits[..., possible].softmax(2) @ members).cpu().numpy()
            for start, slots, posteriors in zip(own, chosen, found, strict=True):
                sums[start : start + length, slots] += posteriors
                votes[start : start + length] += 1
        return sums / votes.clip(1)

    def _chunk(self, start: int) -> Tensor:
        end = start + self._length
        return self.speech[start:end] if self._once else self._encoded(start, end)

    def _blocks(self) -> Iterator[Tensor]:
        for start in range(0, self.frames, _BLOCK):
            first, end = max(start - _MARGIN, 0), min(start + _BLOCK + _MARGIN, self.frames)
            yield self._encoded(first, end)[start - first :][:_BLOCK]

    @torch.no_grad()
    def _encoded(self, first: int, end: int) -> Tensor:
        front_end, length = self._model.front_end, (end - first) * STRIDE
        samples = self._gain * self._waveform.span(first * STRIDE, end * STRIDE)
        features = front_end.features(resample(samples, RATE, front_end.sample_rate))[:length]
        features = np.pad(features, ((0, length - len(features)), (0, 0)), "edge")
        return self._sond.speech(self._sond.compute.tensor(features[None]), [length])[0]


def nearest(times: list[Array], start: int, end: int) -> Array:
    """The speakers in order: by their frames within the chunk, then by their distance from it."""

    def remoteness(own: Array) -> float:
        first, after = np.searchsorted(own, [start, end])
        around = own[max(first - 1, 0) : first + 1]
        return (
            first - after if after > first else np.abs(around - (start + end) / 2).min(initial=1e9)
        )

    return np.argsort([remoteness(own) for own in times], kind="stable")
