"""Errors, configuration, progress, and safe reading and writing of files."""
