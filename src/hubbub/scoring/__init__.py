"""Error rates."""

from hubbub.scoring.der import DiarizationErrors, diarization_errors
from hubbub.scoring.wer import WerGain, WordErrors, wer_gain, word_errors

__all__ = [
    "DiarizationErrors",
    "WerGain",
    "WordErrors",
    "diarization_errors",
    "wer_gain",
    "word_errors",
]
