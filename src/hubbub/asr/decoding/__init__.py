"""Using a trained recognizer: transcription, forced alignment and their output."""
