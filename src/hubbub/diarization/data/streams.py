"""Examples as FunASR keeps them: tables of speech, profiles and labels that share their ids."""

from pathlib import Path
from typing import Any, Literal

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from pydantic import Field

from hubbub.base.arrays import Array
from hubbub.base.config import Settings
from hubbub.base.errors import HubbubError
from hubbub.base.progress import log
from hubbub.base.text import some
from hubbub.diarization.data.augmentation import Augmenter
from hubbub.diarization.data.batching import Batching, grouped
from hubbub.diarization.data.example import Example
from hubbub.diarization.front_end import FrontEnd
from hubbub.diarization.network.shape import STRIDE, Shape
from hubbub.features.fbank import FRAMES_PER_SECOND
from hubbub.features.mixing import Track
from hubbub.formats.audio import decode_audio, read_audio_file
from hubbub.formats.corpora.kaldi_folder import read_recordings
from hubbub.formats.kaldi.script import Script
from hubbub.formats.kaldi.shapes import read_shapes
from hubbub.formats.kaldi.values import read_matrix

_TOLERANCE = 2  # frames by which labels may be longer or shorter than the speech


class Streams(Settings):
    speech: str = ""
    """A Kaldi scp of features, in place of recordings."""
    profile: str = ""
    """An scp of matrices with a row for each speaker."""
    labels: str = ""
    """An scp of matrices of 0 and 1, with a column for each."""
    shapes: tuple[str, ...] = ()
    """Files of `id length,width` lines, the speech's first. They choose the ids and set batches."""
    sound: bool = False
    """Whether `speech` lists audio files instead."""


class Labels(Settings):
    pooling: Literal["none", "max", "majority"] = "none"
    """How a stream's labels are brought to 80 ms: `none`, or a window's `max` or `majority`."""
    shift: int = Field(default=8, ge=1)
    """The shift between pooling windows, in rows of the labels."""
    window: int = Field(default=8, ge=1)
    """The length of a pooling window, in rows of the labels."""
    centred: bool = False
    """Whether the first window is centred on the first row."""


class StreamSource:
    def __init__(
        self,
        streams: Streams,
        augmenter: Augmenter,
        *,
        labels: Labels,
        shape: Shape,
        front_end: FrontEnd,
        batching: Batching,
        batch_size: int,
    ) -> None:
        self._streams, self._pooling, self._augmenter = streams, labels, augmenter
        self._shape, self._front_end = shape, front_end
        self._batching, self._size = batching, batch_size
        self._speech: Any = (
            dict(read_recordings(Path(streams.speech)))
            if streams.sound
            else Script(Path(streams.speech))
        )
        self._profiles, self._labels = Script(Path(streams.profile)), Script(Path(streams.labels))
        tables = [read_shapes(Path(path)) for path in streams.shapes]
        keys = list(tables[0] if tables else self._speech)
        self._check_keys(keys, tables)
        if not tables:
            tables = [{key: (len(self._sound(key)), self._front_end.bins) for key in keys}]
        self._shapes = np.array([[table[key] for table in tables] for key in keys])
        self._parts: list[tuple[str, int, int | None]] = [(key, 0, None) for key in keys]
        if self._batching.chunk_frames:
            self._cut(keys)
        self.example(0, np.random.default_rng(0))  # most mistakes are in every example

    def batches(self, rng: np.random.Generator) -> list[list[Any]]:
        return grouped(self._shapes, self._batching, self._size, rng)

    def example(self, key: int, rng: np.random.Generator) -> Example:
        name, start, length = self._parts[key]
        sound = self._sound(name)
        profiles = self._profiles.read(name, read_matrix).astype(np.float32)
        labels = self._labels.read(name, read_matrix)
        self._check(name, profiles, labels)
        labels = _pooled(labels > 0, self._pooling)
        frames = -(-len(sound) // self._unit)
        if abs(len(labels) - frames) > _TOLERANCE or not len(labels):
            raise HubbubError(
                f"{self._streams.labels}: '{name}' has {len(labels)} frames of labels for {frames} "
                "frames of 80 ms: if they are at 10 ms, add --set data.labels.pooling=max"
            )
        labels = labels[np.arange(frames).clip(max=len(labels) - 1)]
        if length is not None:
            sound = sound[start : start + length]
            labels = labels[start // self._unit :][: -(-length // self._unit)]
        if not self._streams.sound:
            return Example(sound, profiles, labels)
        return Example(self._augmenter.mix([Track(sound)], len(sound), rng), profiles, labels)

    @property
    def _unit(self) -> int:
        """Rows of the speech in a frame of output."""
        return STRIDE * (
            self._front_end.sample_rate // FRAMES_PER_SECOND if self._streams.sound else 1
        )

    def _sound(self, key: str) -> Array:
        path, bins = self._streams.speech, self._front_end.bins
        if self._streams.sound:
            sound = decode_audio(read_audio_file(self._speech[key]), self._front_end.sample_rate)[0]
        else:
            sound = self._speech.read(key, read_matrix).astype(np.float32)
        if len(sound) < self._unit or not np.isfinite(sound).all():
            raise HubbubError(f"{path}: '{key}' is under 80 ms long or holds NaN: leave it out")
        if sound.ndim == 2 and sound.shape[1] != bins:
            raise HubbubError(
                f"{path}: '{key}' has {sound.shape[1]} features a frame, and the network takes "
                f"{bins}: set input_size, or features.bins"
            )
        return sound

    def _check_keys(self, keys: list[str], shapes: list[dict[str, tuple[int, int]]]) -> None:
        streams = self._streams
        if not keys:
            raise HubbubError(
                f"{(*streams.shapes, streams.speech)[0]} lists nothing: check the path"
            )
        names = streams.speech, streams.profile, streams.labels, *streams.shapes
        for name, table in zip(
            names, (self._speech, self._profiles, self._labels, *shapes), strict=True
        ):
            if missing := [key for key in keys if key not in table]:
                raise HubbubError(f"{name} lacks {some(missing)}: give all streams the same ids")
        if unlisted := len(self._speech) - len(keys):
            log.warning(
                "%d ids of %s are not in the shape files, and not used", unlisted, streams.speech
            )

    def _check(self, key: str, profiles: Array, labels: Array) -> None:
        streams, slots, width = self._streams, self._shape.slots, self._shape.encoder.embedding
        if (
            not 0 < len(profiles) <= slots
            or profiles.shape[1] != width
            or not np.isfinite(profiles).all()
        ):
            raise HubbubError(
                f"{streams.profile}: '{key}' is {len(profiles)} by {profiles.shape[1]}, or holds "
                f"NaN: the network takes 1 to {slots} profiles of {width} numbers"
            )
        if labels.shape[1] != len(profiles) or not np.isin(labels, (0, 1)).all():
            raise HubbubError(
                f"{streams.labels}: '{key}' must hold only 0 and 1, in a column for each of its "
                f"{len(profiles)} profiles, and has {labels.shape[1]} columns: write it again"
            )

    def _cut(self, keys: list[str]) -> None:
        """Chunks start on a frame of output. An example shorter than any of them stays whole."""
        settings, rng, self._parts = self._batching, np.random.default_rng(0), []
        for key, total in zip(keys, self._shapes[:, 0, 0].tolist(), strict=True):
            if self._streams.shapes and (found := len(self._sound(key))) != total:
                raise HubbubError(
                    f"{self._streams.shapes[0]}: '{key}' is {found} long, not {total}: mend it"
                )
            length = int(rng.choice([n for n in settings.chunk_frames if n <= total] or [total]))
            shift = max(round(length * settings.chunk_shift / self._unit), 1) * self._unit
            last = -(-(total - length) // self._unit) * self._unit
            last = min(last, max(total // self._unit - 1, 0) * self._unit)
            starts = [*range(0, last, shift), last]
            self._parts += [(key, start, min(length, total - start)) for start in starts]
        self._shapes = np.array([[[length, self._front_end.bins]] for *_, length in self._parts])


def _pooled(labels: Array, settings: Labels) -> Array:
    if settings.pooling == "none":
        return labels
    if settings.centred:
        labels = np.pad(labels, ((settings.window // 2,) * 2, (0, 0)), "symmetric")
    if len(labels) < settings.window:
        return labels[:0]
    counts = sliding_window_view(labels, settings.window, 0)[:: settings.shift].sum(2)
    return counts > (0 if settings.pooling == "max" else settings.window // 2)
