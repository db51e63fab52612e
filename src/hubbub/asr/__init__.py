"""Speech recognition: train a hybrid recognizer, and transcribe with it."""

from typing import TYPE_CHECKING

from hubbub.base.lazy import lazy_names

if TYPE_CHECKING:
    from hubbub.asr.demonstration import demo
    from hubbub.asr.recipe import train
    from hubbub.asr.recognizer import Recognizer
    from hubbub.asr.transcription import Transcript, transcribe

__all__ = ["Recognizer", "Transcript", "demo", "train", "transcribe"]

_HOMES = {
    "Recognizer": "recognizer",
    "Transcript": "transcription",
    "demo": "demonstration",
    "train": "recipe",
    "transcribe": "transcription",
}
__getattr__ = lazy_names(__name__, _HOMES)
