"""Error rates."""

from hubbub.scoring.wer import WordErrors, word_errors

__all__ = ["WordErrors", "word_errors"]
