"""The acoustic model and its parts: front ends and networks."""
