"""Hubbub trains speech and graph models without waiting for the slowest machine."""

from hubbub.base.errors import HubbubError

__all__ = ["HubbubError", "__version__"]
__version__ = "0.1.0"
