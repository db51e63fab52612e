"""Recognizing audio as it comes, in constant memory."""

from dataclasses import dataclass

import numpy as np
import soxr

from hubbub.asr.decoding.endpoints import HESITATION, LONGEST, PAUSE, UNFINISHED
from hubbub.asr.decoding.recognizer import Recognizer
from hubbub.asr.models.streaming import ScoreStream, check_streams
from hubbub.base.arrays import Array
from hubbub.base.errors import HubbubError
from hubbub.formats.audio import mono_samples
from hubbub.formats.timed import Word
from hubbub.search.traceback import Traceback

_LONGEST_PAUSE = 10.0
_LULL, _RUN = 1.5, 10.0  # seconds of silence, or in all at an endpoint, that end a search
_OVERLAP = 0.6  # of silence is searched again, as a word may have begun that is not yet winning
_PART = 1 << 16  # samples


@dataclass(frozen=True)
class StreamResult:
    text: str
    """The words since the last final result."""
    final: bool
    """Whether the utterance is over. Until then, any of its words may change."""
    seconds: float
    """How much of the stream had been searched."""
    words: tuple[Word, ...] = ()
    """Only a final result has them. Their times count from the start of the stream."""


class Stream:
    """Takes audio in chunks of any size, and gives results as they come. It needs no torch.

    An utterance ends after ``pause`` seconds of silence. One that the recognizer's grammar rejects
    has a final result without words. Any number of streams can share a recognizer.
    """

    _odd_byte: bytes
    _partial: str

    def __init__(self, recognizer: Recognizer, sample_rate: int, *, pause: float = PAUSE) -> None:
        self._decoder = decoder = recognizer._decoder
        check_streams(model := decoder.model)
        mono_samples(np.zeros(0, np.int16), sample_rate)
        if not 0 < pause <= _LONGEST_PAUSE:
            raise HubbubError(f"--pause cannot be {pause:g}: give up to {_LONGEST_PAUSE:g} seconds")
        self._rate, self._pause = sample_rate, pause
        self._frame = model.front_end.frame_seconds * model.network.subsampling
        self._speech = model.system.phones.is_speech[model.system.transitions.phone]
        self._search = decoder.search(decoder.lattice_beam)
        self._begin()

    def accept(self, samples: Array | bytes) -> list[StreamResult]:
        """The results that these samples bring. A partial one comes when its text has changed.

        They are as for ``Recognizer``, or the bytes of 16-bit little-endian mono, cut anywhere.
        """
        if isinstance(samples, bytes | bytearray | memoryview):
            data = self._odd_byte + bytes(samples)
            samples = np.frombuffer(data, "<i2", len(data) // 2)
            self._odd_byte = data[samples.nbytes :]
        mono = mono_samples(samples, self._rate)
        parts = (mono[start : start + _PART] for start in range(0, len(mono), _PART))
        return [result for part in parts for result in self._heard(part)]

    def finish(self) -> list[StreamResult]:
        """The last results, once the audio has ended. The next samples begin a new stream."""
        results = self._heard(np.zeros(0, np.float32), last=True)
        self._search.advance(self._scores.last())
        spoken = self._speech[self._traceback()[0][self._given :]].any()
        if (final := self._final()).words or spoken or self._partial:
            results.append(final)
        self._begin()
        return results

    def _begin(self) -> None:
        """``_first`` frames came before the search. Of its own, ``_given`` have had finals."""
        own = self._decoder.model.front_end.sample_rate
        self._scores = ScoreStream(self._decoder.model)
        self._resampler = soxr.ResampleStream(self._rate, own, 1) if own != self._rate else None
        self._odd_byte, self._partial = b"", ""
        self._search.restart()
        self._traceback, self._first, self._given = Traceback(self._search), 0, 0

    def _heard(self, samples: Array, last: bool = False) -> list[StreamResult]:
        if self._resampler:
            samples = self._resampler.resample_chunk(samples, last)
        return list(filter(None, map(self._step, self._scores(samples))))

    def _step(self, scores: Array) -> StreamResult | None:
        """The search goes on through a short pause, so the language model keeps its history."""
        (search := self._search).advance(scores)
        tids, labels, frames = self._traceback()
        speech, length = np.flatnonzero(self._speech[tids]), search.frames * self._frame
        quiet = search.frames - 1 - int(speech.max(initial=-1))
        spoken = quiet < search.frames - self._given
        silence, grammar = (quiet + 0.01) * self._frame, self._decoder.graph.grammar
        pause = max(self._pause, HESITATION) if grammar and self._unfinished() else self._pause
        over = length >= LONGEST or (spoken and silence >= pause)
        result = self._final() if over else self._changed(labels[frames >= self._given])
        if over:
            self._partial, self._given = "", search.frames
        if (over and (grammar or length >= _RUN)) or (not spoken and silence >= _LULL):
            self._restart(min(quiet // 2, round(_OVERLAP / self._frame)))
        return result

    def _unfinished(self) -> bool:
        tokens = self._search.last_tokens
        ending = tokens["cost"] + self._decoder.graph.fst.final[tokens["state"]]
        return ending.min(initial=np.inf) > tokens["cost"].min(initial=np.inf) + UNFINISHED

    def _changed(self, labels: Array) -> StreamResult | None:
        graph = self._decoder.graph
        names = (graph.words[label] for label in labels.tolist())
        text = self._decoder.text([name for name in names if not graph.stands_in(name)])
        if text == self._partial:
            return None
        self._partial = text
        return StreamResult(text, False, self._seconds(self._search.frames))

    def _final(self) -> StreamResult:
        decoder, search, words = self._decoder, self._search, list[Word]()
        if lattice := decoder.word_lattice_of(search):
            piece = slice(self._first * decoder.model.network.subsampling, self._scores.frames)
            given = self._seconds(self._given)
            words = [
                w
                for w in decoder.timed(lattice, search.loglik, piece)
                if w.start + w.end > 2 * given
            ]
        text = decoder.text([word.text for word in words])
        return StreamResult(text, True, self._seconds(search.frames), tuple(words))

    def _restart(self, overlap: int) -> None:
        search = self._search
        again = search.loglik[search.frames - overlap :].copy()
        self._first += search.frames - overlap
        search.restart()
        if overlap:
            search.advance(again)
        self._traceback, self._given = Traceback(search), 0

    def _seconds(self, frames: int) -> float:
        return round((self._first + frames) * self._frame, 3)
