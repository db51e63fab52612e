"""Error rates."""

from hubbub.scoring.boundaries import BoundaryErrors, boundary_errors
from hubbub.scoring.der import DiarizationErrors, diarization_errors
from hubbub.scoring.wer import WerGain, WordErrors, wer_gain, word_errors

__all__ = [
    "BoundaryErrors",
    "DiarizationErrors",
    "WerGain",
    "WordErrors",
    "boundary_errors",
    "diarization_errors",
    "wer_gain",
    "word_errors",
]
