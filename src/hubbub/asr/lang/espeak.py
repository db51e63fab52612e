"""Speech and pronunciations from eSpeak NG, which keeps one global state in each process."""

import ctypes
import os
import re
import tempfile
from functools import cache
from importlib.util import find_spec
from pathlib import Path

import numpy as np

from hubbub.base.arrays import Array
from hubbub.base.errors import HubbubError, missing_extra

_SYNCHRONOUS, _DO_NOT_EXIT = 2, 0x8000
_RATE, _PITCH = 1, 3
_UTF8, _BY_CHARACTER = 1, 1
_SPACED_IPA = ord(" ") << 8 | 2
_UNSAID = re.compile(r"\([\w-]+\)|[\u02c8\u02cc_-]")
_VOICE = re.compile(r"[A-Za-z][\w+-]{1,38}")
_LONGEST_PATH = 140  # bytes that the library has room for
_Callback = ctypes.CFUNCTYPE(
    ctypes.c_int, ctypes.POINTER(ctypes.c_short), ctypes.c_int, ctypes.c_void_p
)


class _Wish(ctypes.Structure):
    _fields_ = (
        ("name", ctypes.c_char_p),
        ("language", ctypes.c_char_p),
        ("rest", ctypes.c_char * 32),
    )


class Espeak:
    def __init__(self) -> None:
        import espeakng_loader

        self._library = library = ctypes.CDLL(espeakng_loader.get_library_path())
        data = Path(espeakng_loader.get_data_path())
        if len(os.fsencode(data)) > _LONGEST_PATH:
            self._shortcut = tempfile.TemporaryDirectory(prefix="hubbub-")
            (link := Path(self._shortcut.name) / data.name).symlink_to(data)
            data = link
        self.sample_rate: int = library.espeak_Initialize(
            _SYNCHRONOUS, 0, os.fsencode(data), _DO_NOT_EXIT
        )
        if self.sample_rate <= 0:
            raise HubbubError(f"eSpeak NG cannot read {data}: install espeakng-loader again")
        self._chunks: list[Array] = []
        self._voice = ""
        self._callback = _Callback(self._collect)
        library.espeak_SetSynthCallback(self._callback)
        library.espeak_TextToPhonemes.restype = ctypes.c_char_p

    def say(self, text: str, voice: str, words_a_minute: int, pitch: int, seed: int) -> Array:
        library, encoded = self._library, text.encode() + b"\0"
        self._voice = ""  # choosing it again resets the synthesiser
        self._use(voice)
        library.espeak_ng_SetRandSeed(ctypes.c_long(seed))
        library.espeak_SetParameter(_RATE, words_a_minute, 0)
        library.espeak_SetParameter(_PITCH, pitch, 0)
        self._chunks = [np.zeros(0, np.int16)]
        size = ctypes.c_size_t(len(encoded))
        library.espeak_Synth(encoded, size, 0, _BY_CHARACTER, 0, _UTF8, None, None)
        return np.concatenate(self._chunks)

    def phones(self, word: str, voice: str) -> tuple[str, ...]:
        """A word in IPA, without stress, pauses and changes of language. Tones stay on vowels."""
        self._use(voice)
        text, spoken = ctypes.c_char_p(word.encode()), []
        while text.value:  # a clause at a time
            found = self._library.espeak_TextToPhonemes(ctypes.byref(text), _UTF8, _SPACED_IPA)
            spoken += _UNSAID.sub("", (found or b"").decode(errors="ignore")).split()
        return tuple(spoken)

    def _use(self, voice: str) -> None:
        if voice == self._voice:
            return
        name = voice.encode(errors="replace")
        if not _VOICE.fullmatch(voice) or (
            self._library.espeak_SetVoiceByName(name)
            and self._library.espeak_SetVoiceByProperties(ctypes.byref(_Wish(language=name)))
        ):
            raise HubbubError(
                f"eSpeak NG has no language '{voice}': give a code such as en, de or pt-br, or "
                "leave --language out to train on letters"
            )
        self._voice = voice

    def _collect(self, samples: "ctypes._Pointer[ctypes.c_short]", count: int, _: int) -> int:
        if count > 0:
            self._chunks.append(np.ctypeslib.as_array(samples, (count,)).copy())
        return 0


_only = cache(Espeak)


def espeak(extra: str = "demo") -> Espeak:
    if not find_spec("espeakng_loader"):
        raise missing_extra(extra, "--language" if extra == "g2p" else "synthesising speech")
    return _only()
