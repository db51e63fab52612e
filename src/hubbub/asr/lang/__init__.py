"""Pronunciations, language models and the graphs over them, as in Kaldi's ``data/lang``."""
