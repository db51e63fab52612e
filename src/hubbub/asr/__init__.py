"""Speech recognition: train a hybrid recognizer, and transcribe with it."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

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


def __getattr__(name: str) -> Any:
    # Imported on first use, because training needs torch and transcribing does not.
    if name not in _HOMES:
        raise AttributeError(f"module '{__name__}' has no attribute '{name}'")
    return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)
