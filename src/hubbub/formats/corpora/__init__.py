"""The layouts of corpora. ``formats/corpus.py`` chooses among them."""
