"""Error rates."""

from hubbub.scoring.wer import WerGain, WordErrors, wer_gain, word_errors

__all__ = ["WerGain", "WordErrors", "wer_gain", "word_errors"]
