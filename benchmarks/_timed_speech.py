"""Synthetic speech whose word boundaries are known, from the synthesiser's own events."""

import ctypes
import re
from collections.abc import Iterator, Sequence
from functools import cache
from itertools import pairwise
from pathlib import Path

import espeakng_loader
import numpy as np
import scipy.signal

from hubbub.base.text import lines
from hubbub.formats.audio import resample
from hubbub.formats.timed import Word

RATE, VOICES = 16000, ("m1", "m2", "m3", "m4", "m7", "f1", "f2", "f4")
_WORD, _PHONEME, _SYNCHRONOUS, _PHONEME_EVENTS, _SPEED, _PITCH, _UTF8 = 1, 7, 2, 1, 1, 3, 1
_SPACED_IPA = ord(" ") << 8 | 2


class _Event(ctypes.Structure):
    _fields_ = (
        *((name, ctypes.c_int) for name in ("type", "id", "place", "length", "ms", "sample")),
        ("user", ctypes.c_void_p),
        ("name", ctypes.c_char * 8),
    )


class _Synthesiser:
    def __init__(self) -> None:
        self.library = library = ctypes.CDLL(espeakng_loader.get_library_path())
        data = espeakng_loader.get_data_path().encode()
        self.rate = library.espeak_Initialize(_SYNCHRONOUS, 0, data, _PHONEME_EVENTS)
        arguments = ctypes.POINTER(ctypes.c_short), ctypes.c_int, ctypes.POINTER(_Event)
        self._callback = ctypes.CFUNCTYPE(ctypes.c_int, *arguments)(self._collect)
        library.espeak_SetSynthCallback(self._callback)
        library.espeak_TextToPhonemes.restype = ctypes.c_char_p

    def _collect(self, samples, count, events) -> int:
        self.chunks += [np.ctypeslib.as_array(samples, (count,)).copy()] if count > 0 else []
        for event in (events[n] for n in range(10**6)):
            if not event.type:
                break
            self.events.append((event.type, event.ms / 1000, event.name))
        return 0

    def say(self, text: str, voice: str, rng: np.random.Generator) -> tuple[np.ndarray, list]:
        """The samples, and each word's start and end. A pause belongs to no word."""
        self.chunks, self.events, library = [], [], self.library
        library.espeak_SetVoiceByName(f"en-US+{voice}".encode())
        library.espeak_SetParameter(_SPEED, int(rng.integers(140, 200)), 0)
        library.espeak_SetParameter(_PITCH, int(rng.integers(35, 65)), 0)
        size = ctypes.c_size_t(len(text) + 1)
        library.espeak_Synth(text.encode(), size, 0, 1, 0, _UTF8, None, None)
        samples, spans = np.concatenate(self.chunks), []
        marks = [event for event in self.events if event[0] in (_WORD, _PHONEME)]
        for at, (kind, time, name) in enumerate(marks):
            if kind == _WORD:
                spans.append([])
            elif not name.startswith(b"_"):
                later = (own for kind, own, _ in marks[at + 1 :] if kind == _PHONEME)
                spans[-1] += time, next(later, len(samples) / self.rate)
        sound = resample(samples.astype(np.float32), self.rate, RATE)
        return sound, [(own[0], own[-1]) for own in spans if own]


_synthesiser = cache(_Synthesiser)


def phones_of(word: str) -> list[str]:
    library, text = _synthesiser().library, ctypes.c_char_p(word.encode())
    library.espeak_SetVoiceByName(b"en-US")
    found = library.espeak_TextToPhonemes(ctypes.byref(text), _UTF8, _SPACED_IPA).decode()
    return re.sub("[\u02c8\u02cc_-]", "", found).split()


def sentences(text: Path) -> Iterator[str]:
    for _, line in lines(text):
        if 6 <= len(words := line.lower().split()) <= 18 and all(
            word.isascii() and word.isalpha() for word in words
        ):
            yield " ".join(words)


def spoken(
    texts: Iterator[str], minutes: float, rng: np.random.Generator
) -> Iterator[tuple[str, np.ndarray, list[Word]]]:
    """Each sentence's voice, samples and words. One whose words are run together is passed by."""
    left = 60 * minutes
    while left > 0:
        voice, words = rng.choice(VOICES), next(texts).split()
        written = " ".join(word + "," * (rng.random() < 0.08) for word in words).rstrip(",")
        sound, spans = _synthesiser().say(f"{written}.", voice, rng)
        if len(spans) == len(words) and all(a[1] <= b[0] for a, b in pairwise(spans)):
            before, after = rng.integers(RATE // 5, RATE // 2, 2)
            left -= (len(sound) + before + after) / RATE
            times = np.add(spans, before / RATE).round(3).tolist()
            timed = [Word(word, *span) for word, span in zip(words, times, strict=True)]
            yield voice, np.pad(sound, (before, after)), timed


def in_noise(sound: np.ndarray, decibels: Sequence[float], rng: np.random.Generator) -> np.ndarray:
    """Within ±1, with coloured noise that is so many decibels weaker."""
    noise = scipy.signal.lfilter([1], [1, -rng.uniform(0, 0.95)], rng.standard_normal(len(sound)))
    mixed = sound + noise * sound.std() / noise.std() * 10 ** (-rng.uniform(*decibels) / 20)
    return mixed * rng.uniform(0.3, 0.9) / np.abs(mixed).max()
