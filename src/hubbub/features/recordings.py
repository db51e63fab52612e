"""Utterances to samples. Files are read here and decoded wherever they are sent."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Any, TypeVar

from hubbub.base.arrays import Array
from hubbub.base.errors import UtteranceError
from hubbub.base.problems import remark
from hubbub.formats.audio import Audio, AudioFile, channels_of, decode_audio, read_audio_file
from hubbub.formats.corpora.utterance import Utterance
from hubbub.runtime.mapping import batches, parallel_map
from hubbub.runtime.team import Team

Result = TypeVar("Result")

_BATCH_BYTES, _LEAST_BYTES = 1 << 19, 1 << 14
_OVERSHOOT_SECONDS = 0.5  # Kaldi forgives a segment that ends this far past its recording


@dataclass
class Recording:
    """A file's bytes, or why there are none, and the utterances in it."""

    content: AudioFile | UtteranceError
    utterances: list[Utterance]
    seconds: float = 0.0
    """The recording's duration, known once it has been cut."""

    def cut(
        self, rate: int, channel: int | None = None
    ) -> Iterator[tuple[Utterance, Array | UtteranceError]]:
        """Each utterance with its samples at ``rate``, or why it has none.

        ``channel`` is for those that name none.
        """
        by_channel: dict[int | None, list[Utterance]] = {}
        for utterance in self.utterances:
            own = channel if utterance.channel is None else utterance.channel
            by_channel.setdefault(own, []).append(utterance)
        for own, group in by_channel.items():
            yield from self._cut(rate, own, group)

    def _cut(
        self, rate: int, channel: int | None, utterances: list[Utterance]
    ) -> Iterator[tuple[Utterance, Array | UtteranceError]]:
        try:
            if isinstance(self.content, UtteranceError):
                raise self.content
            samples, _ = decode_audio(self.content, rate, channel)
        except UtteranceError as error:
            yield from ((utterance, error) for utterance in utterances)
            return
        if channel is None and _overlap(utterances) and channels_of(self.content) > 1:
            remark(
                f"{self.content.name}: its speakers overlap, and its channels are mixed: if each "
                "has a channel, name that in a manifest's 'channel' column or in Kaldi's segments"
            )
        seconds = self.seconds = len(samples) / rate
        for utterance in utterances:
            start, end = utterance.start, seconds if utterance.end is None else utterance.end
            if start > seconds or end > seconds + _OVERSHOOT_SECONDS:
                detail = (
                    f"it runs from {start:g} to {end:g} s and {self.content.name} lasts "
                    f"{seconds:.2f} s: correct the times, which are seconds"
                )
                yield utterance, UtteranceError("segment outside audio", detail)
            else:
                yield utterance, samples[round(start * rate) : round(end * rate)]


def _overlap(utterances: list[Utterance]) -> bool:
    ordered = sorted((u.start, u.end, u.speaker) for u in utterances if u.end is not None)
    return any(b[0] < a[1] and a[2] != b[2] for a, b in pairwise(ordered))


def recording_batches(utterances: Iterable[Utterance]) -> Iterator[list[Recording]]:
    """Batches of files for workers. Each is read once, so utterances may change their order."""

    def size(recording: Recording) -> int:
        content = recording.content
        return max(_LEAST_BYTES, len(content.content) if isinstance(content, AudioFile) else 0)

    return batches(_recordings(utterances), size, _BATCH_BYTES)


def map_recordings(
    team: Team | None,
    function: Callable[[Any, list[Recording]], Result],
    context: Any,
    items: Iterable[list[Recording]],
) -> Iterator[Result]:
    """``parallel_map`` over files. Those of a batch that kills its workers count as unreadable."""

    def fallback(batch: list[Recording], cause: str) -> list[Recording]:
        detail = f"its batch of {len(batch)} files {cause}: try them one by one, or fewer --workers"
        return [replace(each, content=UtteranceError("set aside", detail)) for each in batch]

    return parallel_map(team, function, context, items, fallback)


def _recordings(utterances: Iterable[Utterance]) -> Iterator[Recording]:
    by_file: dict[Audio | None, list[Utterance]] = {}
    for utterance in utterances:
        by_file.setdefault(utterance.audio, []).append(utterance)
    for path, group in by_file.items():
        try:
            if path is None:
                raise UtteranceError("missing audio", "the corpus has no recording for it: add one")
            yield Recording(read_audio_file(path), group)
        except UtteranceError as error:
            yield Recording(error, group)
