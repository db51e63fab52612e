"""Front ends: from samples to the features that a run stores and a network reads."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cache
from typing import Any, ClassVar, Self

import numpy as np

from hubbub.base.arrays import Array
from hubbub.features import pauses
from hubbub.features.fbank import FRAMES_PER_SECOND, fbank
from hubbub.formats.store import Record

_PART = 1 << 14  # frames: long audio goes in parts, to spare memory, and each has the same dither
_SPARE = 3  # shifts that a window reaches into


@dataclass(frozen=True)
class Pieces:
    """An utterance's pieces: their input frames, and their features or scores, maybe on demand."""

    spans: list[slice]
    arrays: Iterable[Array]
    samples: Array | None = None
    """The whole utterance's, if they are at hand."""

    def __iter__(self) -> Iterator[tuple[slice, Array]]:
        return zip(self.spans, self.arrays, strict=True)


class FrontEnd(ABC):
    """Samples are float32 on the scale of 16 bits. Features are (frames, dimensions)."""

    kind: ClassVar[str]
    sample_rate: int
    device = "cpu"

    @property
    @abstractmethod
    def shift(self) -> int:
        """The samples from one frame to the next."""

    @property
    @abstractmethod
    def config(self) -> dict[str, Any]:
        """The constructor's arguments, as a model stores them."""

    @abstractmethod
    def __call__(self, samples: Array) -> Array: ...

    @abstractmethod
    def in_pieces(self, samples: Array, usual: int, step: int) -> Pieces:
        """Long audio cut in its pauses, on multiples of ``step``, to about ``usual`` frames."""

    def pieces(self, feats: Array, usual: int, step: int) -> list[slice]:
        """Where ``in_pieces`` cuts, as far as that can be told from features."""
        return [slice(0, len(feats))]

    def of_each(self, utterances: list[Array]) -> list[Array]:
        return list(map(self, utterances))

    @property
    def weights(self) -> Record:
        """What a model stores beside ``config``."""
        return {}

    def with_weights(self, weights: Record) -> Self:
        """With none, it is light to store and send, and can do all but make features."""
        return self

    def on(self, device: str, precision: Any = "auto") -> Self:
        return self

    @property
    def frame_seconds(self) -> float:
        return self.shift / self.sample_rate

    @property
    def frames_an_hour(self) -> int:
        """A round figure, which sizes a run alike at every sample rate."""
        return 3600 * round(1 / self.frame_seconds)


@dataclass(frozen=True)
class Fbank(FrontEnd):
    """Kaldi's log filter banks. Dither keeps digital silence within what training has seen."""

    kind = "fbank"
    sample_rate: int
    bins: int

    @property
    def shift(self) -> int:
        return self.sample_rate // FRAMES_PER_SECOND

    @property
    def config(self) -> dict[str, Any]:
        return {"sample_rate": self.sample_rate, "bins": self.bins}

    def __call__(self, samples: Array) -> Array:
        return FbankStream(self)(samples)

    def in_pieces(self, samples: Array, usual: int, step: int) -> Pieces:
        spans = self.pieces(feats := self(samples), usual, step)
        return Pieces(spans, (feats[span] for span in spans))

    def pieces(self, feats: Array, usual: int, step: int) -> list[slice]:
        cuts = [piece.start // step * step for piece in pauses.pieces(feats, usual)]
        return list(map(slice, cuts, [*cuts[1:], len(feats)]))


class FbankStream:
    """The features that each block of samples completes, however the audio is cut."""

    def __init__(self, front_end: Fbank) -> None:
        self._front_end, self._held, self._done = front_end, np.zeros(0, np.float32), 0

    def __call__(self, block: Array) -> Array:
        front_end, shift, parts = self._front_end, self._front_end.shift, list[Array]()
        held = np.asarray(block, np.float32)
        held = np.concatenate([self._held, held]) if len(self._held) else held
        while not parts or (len(parts[-1]) and not self._done):
            dither = _dither(shift)[self._done * shift :][: len(held)]
            feats = fbank(held[: len(dither)] + dither, front_end.sample_rate, front_end.bins)
            parts.append(feats := feats[: _PART - self._done])
            held, self._done = held[len(feats) * shift :], (self._done + len(feats)) % _PART
        self._held = held
        return np.concatenate(parts)


@cache
def _dither(shift: int) -> Array:
    return np.random.default_rng(0).standard_normal((_PART + _SPARE) * shift, np.float32)
