"""FunASR's configs in, and models out under its names."""
