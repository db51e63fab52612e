"""Workers, messages and the work pool."""
