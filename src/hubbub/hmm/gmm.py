"""Diagonal Gaussian mixtures, trained by hard assignment. They only bootstrap the alignments."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from hubbub.base.arrays import Array
from hubbub.features.fbank import cepstra, with_deltas

_FEWEST_FRAMES = 20  # for a Gaussian
_VARIANCE_FLOOR = 0.02  # of the global variance
_SPLIT_DISTANCE = 0.2  # in standard deviations
_UNUSED = -1e30


def frame_moments(feats: Array) -> Array:
    """For each frame: one, its cepstra with deltas, and their squares.

    Sums of such rows are a Gaussian's statistics, and its log-density is linear in them.
    """
    features = with_deltas(cepstra(feats))
    return np.hstack([np.ones((len(feats), 1), np.float32), features, np.square(features)])


@dataclass(frozen=True)
class Gmm:
    weights: Array
    """By component and pdf, the linear function of ``frame_moments`` that is its log-density."""

    @classmethod
    def estimate(cls, sums: Array, components: int, rng: np.random.Generator) -> Self:
        """From summed moments by component and pdf; doubled if ``components`` asks for more."""
        overall = sums.sum(axis=(0, 1))
        overall /= overall[0]
        middle, square = np.split(overall[1:], 2)
        floor = _VARIANCE_FLOOR * (square - middle**2) + 1e-6

        # Thin components join the heaviest; a little of the overall shape fills an empty pdf.
        thin = sums[..., :1] < _FEWEST_FRAMES
        heaviest, strays = sums[..., 0].argmax(axis=0), (sums * thin).sum(axis=0)
        sums = sums * ~thin
        sums[heaviest, np.arange(len(heaviest))] += strays + overall
        counts = sums[..., 0]
        mean, square = np.split(sums[..., 1:] / np.maximum(counts, 1)[..., None], 2, axis=-1)
        variance = np.maximum(square - mean**2, floor)

        if components > len(sums):
            split = counts >= 3 * _FEWEST_FRAMES
            step = _SPLIT_DISTANCE * np.sqrt(variance) * rng.standard_normal(mean.shape)
            step *= split[..., None]
            mean, variance = np.vstack([mean + step, mean - step]), np.vstack([variance] * 2)
            counts = np.vstack([counts - split * counts / 2, split * counts / 2])
        share = np.log(np.maximum(counts / counts.sum(axis=0), 1e-30))
        constant = share - 0.5 * (np.log(variance) + mean**2 / variance).sum(axis=-1)
        constant[counts == 0] = _UNUSED
        parts = constant[..., None], mean / variance, -0.5 / variance
        return cls(np.concatenate(parts, axis=-1, dtype=np.float32))

    def score(self, moments: Array, pdfs: Array) -> Array:
        """By frame, the log-density of the best component of each of these pdfs."""
        weights = self.weights[:, pdfs]
        scores = moments @ weights.reshape(-1, moments.shape[1]).T
        return scores.reshape(len(moments), len(weights), len(pdfs)).max(axis=1)

    def assign(self, moments: Array, pdf_of_frame: Array) -> Array:
        """Each frame's best component, as a flat index over components and pdfs."""
        best = np.einsum("ktd,td->kt", self.weights[:, pdf_of_frame], moments).argmax(axis=0)
        return best * self.weights.shape[1] + pdf_of_frame
