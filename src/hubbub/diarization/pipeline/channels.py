"""Calls with a speaker on each channel. Crosstalk from other channels is left out."""

import numpy as np
from scipy.ndimage import uniform_filter1d

from hubbub.base.arrays import Array
from hubbub.base.errors import UtteranceError
from hubbub.diarization.pipeline.first_pass import SpeakerActivity, speech_in
from hubbub.diarization.pipeline.resemblyzer import mel_powers
from hubbub.diarization.pipeline.vad import Vad
from hubbub.diarization.pipeline.waveform import SHIFT, Waveform
from hubbub.diarization.thresholds import Speech
from hubbub.formats.audio import Audio, open_audio

MOST_CHANNELS = 16
_STEP, _BLOCK, _BANDS = 4, 6000, 10  # frames
_SPAN = 13  # steps: half a second
_QUIETER, _ALIKE, _SAME = 2.0, 0.5, 0.98


def speakers_by_channel(audio: Audio, vad: Vad, speech: Speech) -> SpeakerActivity:
    with open_audio(audio) as reader:
        count = reader.channels
    if not 1 < count <= MOST_CHANNELS:
        detail = f"{audio} has {count}, and split takes 2 to {MOST_CHANNELS}: use --channels mix"
        raise UtteranceError("wrong number of channels", detail)
    posteriors, bands = [], []
    for channel in range(count):
        waveform = Waveform.read(audio, channel)
        posteriors.append(vad.posteriors(waveform))
        bands.append(_bands(waveform))
    levels = [uniform_filter1d(own.sum(1), _SPAN) for own in bands]
    for own, other in np.argwhere(~np.eye(count, dtype=bool)).tolist():
        if not (talking := posteriors[own][::_STEP] > speech.chance).any():
            continue
        alike = _correlation(bands[own], bands[other])
        quieter = _QUIETER * levels[own] < levels[other]
        if (
            np.mean((alike > _SAME)[talking] & ~quieter[talking]) > 0.9
            and np.mean((_QUIETER * levels[other] < levels[own])[talking]) < 0.1
        ):
            detail = f"channels {own} and {other} of {audio} are the same: use --channels mix"
            raise UtteranceError("copied channel", detail)
        posteriors[own] *= ~(quieter & (alike > _ALIKE)).repeat(_STEP)[: len(posteriors[own])]
    active = np.stack([speech_in(own, speech) for own in posteriors], 1)
    return SpeakerActivity(active, [f"channel{channel}" for channel in range(count)])


def _bands(waveform: Waveform) -> Array:
    """Band powers: (steps of 40 ms, bands)."""
    found, end = [np.zeros((0, _BANDS), np.float32)], -(-waveform.frames // _STEP) * _STEP
    for first in range(0, end, _BLOCK):
        powers = mel_powers(waveform.samples(first * SHIFT, (min(first + _BLOCK, end) + 2) * SHIFT))
        found.append(powers.reshape(len(powers) // _STEP, _STEP, _BANDS, -1).sum((1, 3)).numpy())
    return np.concatenate(found)


def _correlation(left: Array, right: Array) -> Array:
    """The correlation, around each step, of how two channels' bands rise and fall."""

    def changes(powers: Array) -> Array:
        logs = np.log(powers + 1e-3 * uniform_filter1d(powers, _SPAN, 0).clip(0) + 1e-12)
        return logs - uniform_filter1d(logs, _SPAN, 0)

    def product(one: Array, other: Array) -> Array:
        return uniform_filter1d((one * other).sum(1), _SPAN)

    left, right = changes(left), changes(right)
    return product(left, right) / np.sqrt((product(left, left) * product(right, right)).clip(1e-12))
