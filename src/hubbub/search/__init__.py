"""Decoder, lattices and their criteria: compiled kernels over flat arrays."""
