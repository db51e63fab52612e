"""Speech recognition: training, and transcribing with what was trained."""
