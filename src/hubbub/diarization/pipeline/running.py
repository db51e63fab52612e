"""Who spoke when in files, folders and corpora."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from hubbub.base.errors import HubbubError, UtteranceError
from hubbub.base.files import StrPath, paths
from hubbub.base.progress import log, progress
from hubbub.diarization.pipeline.channels import speakers_by_channel
from hubbub.diarization.pipeline.diarizer import Pipeline, turns_of
from hubbub.diarization.pipeline.waveform import FRAMES_PER_SECOND, Waveform
from hubbub.formats.audio import Audio
from hubbub.formats.corpus import whole_recordings
from hubbub.formats.rttm import Turn, field


@dataclass(frozen=True)
class Timeline:
    id: str
    turns: list[Turn]
    """``(start, end, speaker)``, in seconds and in order."""
    seconds: float
    """The duration of the audio."""
    error: str | None = None
    """Why the audio could not be used. There are then no turns."""


def diarize(
    inputs: StrPath | Sequence[StrPath],
    *,
    model: StrPath | None = None,
    speakers: int | tuple[int, int] | None = None,
    enroll: Mapping[str, StrPath | Sequence[StrPath]] | None = None,
    channels: str | int = "mix",
    config: StrPath | Mapping[str, Any] | None = None,
    overrides: Sequence[str] = (),
    device: str = "auto",
    embedder: StrPath | None = None,
) -> list[Timeline]:
    """A timeline for each recording, in order. The other arguments are those of ``Diarizer``.

    ``channels`` is ``mix``, a channel's number from 0, or ``split`` for a speaker on each.
    """
    if channels not in ("mix", "split") and not str(channels).isdecimal():
        raise HubbubError(f"--channels {channels}: use mix, split, or a number counted from 0")
    if channels == "split" and (speakers is not None or enroll):
        raise HubbubError("with --channels split the channels are the speakers: name no others")
    recordings = whole_recordings(paths(inputs), noting=True)
    pipeline, found = (
        Pipeline(model, speakers, enroll or {}, config, overrides, device, embedder),
        [],
    )
    with progress("recordings", len(recordings)) as advance:
        for key, audio in recordings.items():
            try:
                found.append(_timeline(pipeline, key, audio, channels))
            except UtteranceError as error:
                found.append(Timeline(key, [], 0.0, str(error)))
            advance(1)
    names = {turn.speaker for timeline in found for turn in timeline.turns}
    for name in enroll or {}:
        if field(name) not in names:
            log.warning("%s was not found: if all who speak are enrolled, add --speakers", name)
    return found


def _timeline(pipeline: Pipeline, key: str, audio: Audio, channels: str | int) -> Timeline:
    if channels == "split":
        found = speakers_by_channel(audio, pipeline.vad, pipeline.thresholds.speech)
        return Timeline(key, turns_of(found), len(found.active) / FRAMES_PER_SECOND)
    waveform = Waveform.read(audio, None if channels == "mix" else int(channels))
    return Timeline(key, pipeline.turns(waveform), waveform.seconds)
