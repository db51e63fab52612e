"""Sequence training: lattice workers, their loss, and the guarded schedule."""
