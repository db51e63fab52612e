"""Lexicon, language model, tree, transitions, decoding graphs and the flat start."""
