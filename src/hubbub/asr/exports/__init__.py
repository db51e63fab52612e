"""A trained recognizer, written for other programs."""
