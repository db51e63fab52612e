"""The default first pass as training uses it: one object that can go to the workers."""

from hubbub.diarization.pipeline.first_pass import SpeakerActivity
from hubbub.diarization.pipeline.resemblyzer import Resemblyzer
from hubbub.diarization.pipeline.segmented_pass import SegmentedPass
from hubbub.diarization.pipeline.segmenter import Segmenter, weights_file
from hubbub.diarization.pipeline.waveform import Waveform
from hubbub.diarization.thresholds import MOST_SPEAKERS, Thresholds


class Listener:
    def __init__(self, folder: str | None) -> None:
        self._segmenter, self._encoder = Segmenter(weights_file(folder)), Resemblyzer()

    def speakers(self, waveform: Waveform, states: bool = False) -> SpeakerActivity:
        heard = SegmentedPass.of(waveform, self._segmenter, self._encoder, states)
        return heard.speakers(Thresholds(), (1, MOST_SPEAKERS), {})
