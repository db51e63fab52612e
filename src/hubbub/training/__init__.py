"""The optimiser step, checkpoints, the run folder and the drivers that spread work."""
