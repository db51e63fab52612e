"""Speech and pronunciations from eSpeak NG, which keeps one global state in each process."""

import ctypes
import os
import tempfile
from functools import cache
from pathlib import Path

import numpy as np

from hubbub.base.arrays import Array
from hubbub.base.errors import HubbubError, missing_extra

_SYNCHRONOUS, _DO_NOT_EXIT = 2, 0x8000
_RATE, _PITCH = 1, 3
_UTF8, _BY_CHARACTER = 1, 1
_SPACED_PHONEMES = ord(" ") << 8
_LONGEST_PATH = 140  # bytes that the library has room for
_Callback = ctypes.CFUNCTYPE(
    ctypes.c_int, ctypes.POINTER(ctypes.c_short), ctypes.c_int, ctypes.c_void_p
)


class Espeak:
    def __init__(self) -> None:
        try:
            import espeakng_loader
        except ImportError:
            raise missing_extra("demo", "synthesising speech") from None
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
        self._callback = _Callback(self._collect)
        library.espeak_SetSynthCallback(self._callback)
        library.espeak_TextToPhonemes.restype = ctypes.c_char_p

    def say(self, text: str, voice: str, words_a_minute: int, pitch: int, seed: int) -> Array:
        library, encoded = self._library, text.encode() + b"\0"
        self._use(voice)
        library.espeak_ng_SetRandSeed(ctypes.c_long(seed))
        library.espeak_SetParameter(_RATE, words_a_minute, 0)
        library.espeak_SetParameter(_PITCH, pitch, 0)
        self._chunks = [np.zeros(0, np.int16)]
        size = ctypes.c_size_t(len(encoded))
        library.espeak_Synth(encoded, size, 0, _BY_CHARACTER, 0, _UTF8, None, None)
        return np.concatenate(self._chunks)

    def phones(self, word: str, voice: str) -> tuple[str, ...]:
        """Without stress and pauses."""
        self._use(voice)
        text = ctypes.c_char_p(word.encode())
        found = self._library.espeak_TextToPhonemes(ctypes.byref(text), _UTF8, _SPACED_PHONEMES)
        marked = (phone.strip("',%=") for phone in found.decode().split())
        return tuple(phone for phone in marked if phone and phone[0] not in "_;")

    def _use(self, voice: str) -> None:
        if self._library.espeak_SetVoiceByName(voice.encode()):
            raise HubbubError(f"eSpeak NG has no voice '{voice}': install espeakng-loader again")

    def _collect(self, samples: "ctypes._Pointer[ctypes.c_short]", count: int, _: int) -> int:
        if count > 0:
            self._chunks.append(np.ctypeslib.as_array(samples, (count,)).copy())
        return 0


@cache
def espeak() -> Espeak:
    return Espeak()
