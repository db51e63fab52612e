"""The refiner at work on a recording, and from its posteriors to who speaks."""

from dataclasses import dataclass

import numpy as np
import torch

from hubbub.base.arrays import Array
from hubbub.diarization.network.refiner import SLOTS, Refiner
from hubbub.diarization.network.shape import STRIDE
from hubbub.diarization.pipeline.evidence import Evidence, lead
from hubbub.diarization.pipeline.first_pass import SpeakerActivity
from hubbub.diarization.pipeline.frames import spans_of
from hubbub.diarization.pipeline.inference import nearest
from hubbub.diarization.thresholds import Refining, Thresholds

_BLOCK, _MARGIN = 250, 60  # frames of 80 ms
_HINT = 0.1  # of a voice, in the segmenter's count


@dataclass(frozen=True)
class Refined:
    first: SpeakerActivity
    posteriors: Array
    """(frames of 80 ms, speakers)"""
    at_least: Array
    """The probability that at least one speaks, two, and so on: (frames of 80 ms, at once)."""

    def speakers(self, thresholds: Thresholds) -> SpeakerActivity:
        assert self.first.grounds
        settings, active = thresholds.refiner, np.zeros_like(self.first.active)
        counts = self._counts(settings)
        for start in range(0, len(active), STRIDE * _BLOCK):
            span = slice(start, min(start + STRIDE * _BLOCK, len(active)))
            leads = lead(self.first.grounds.scores(span)[1])
            scores = _between(self.posteriors, start, len(leads)) + settings.voice * leads
            ranks = np.argsort(np.argsort(-scores, 1), 1)
            active[span] = ranks < counts[span, None]
        return SpeakerActivity(active, self.first.names)

    def _counts(self, settings: Refining) -> Array:
        """A refiner that knows only simulation is a poor judge of what is speech in a real room.

        It takes a rustle for a voice, and a pause within a turn for none. So it adds speech only
        where the segmenter has a hint of it, and drops it only at the ends of a stretch.
        """
        assert self.first.grounds
        before = self.first.active.sum(1, np.int8)
        at_least = _between(self.at_least, 0, len(before))
        counts = np.maximum(before, (at_least >= settings.add).sum(1))
        counts[(before == 0) & (self.first.grounds.count < _HINT)] = 0
        for first, end in spans_of(before > 0):
            heard = first + np.flatnonzero(at_least[first:end, 0] >= settings.silence)
            start, last = heard[[0, -1]] if len(heard) else (end, end)
            counts[first:start] = counts[last + 1 : end] = 0
        return counts


@torch.no_grad()
def refined(refiner: Refiner, first: SpeakerActivity, evidence: Evidence) -> Refined:
    frames, times = len(evidence.shares), [np.flatnonzero(own) for own in evidence.shares.T]
    posteriors = np.zeros_like(evidence.shares)
    at_least = np.zeros((frames, refiner.shape.at_once), np.float32)
    members = refiner.members(min(len(times), SLOTS))
    sizes = members.sum(1, keepdim=True) > torch.arange(at_least.shape[1], device=members.device)
    for start in range(0, frames, _BLOCK):
        low, end = max(start - _MARGIN, 0), min(start + _BLOCK, frames)
        chosen = nearest(times, start, end)[:SLOTS]
        shared, own = evidence.rows(low, min(end + _MARGIN, frames))
        logits = refiner(*map(refiner.compute.tensor, (shared[None], own[None, chosen])))
        chances = logits[0, start - low : end - low].softmax(1)
        posteriors[start:end, chosen] = (chances @ members).cpu().numpy()
        at_least[start:end] = (chances @ sizes.float()).cpu().numpy()
    return Refined(first, posteriors, at_least)


def _between(values: Array, start: int, count: int) -> Array:
    """Interpolated from frames of 80 ms to so many of 10 ms."""
    places = ((np.arange(start, start + count) + 0.5) / STRIDE - 0.5).clip(0, len(values) - 1)
    below, above = (values[edge(places).astype(int)] for edge in (np.floor, np.ceil))
    return below + (above - below) * (places % 1)[:, None]
