"""Corpora, their features, and minibatches of them."""
