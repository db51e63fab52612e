"""Kaldi-compatible features, and their global transform."""

from typing import TYPE_CHECKING

from hubbub.base.lazy import lazy_names

if TYPE_CHECKING:
    from hubbub.features.extraction import extract
    from hubbub.features.standardising import global_transform

__all__ = ["extract", "global_transform"]
__getattr__ = lazy_names(__name__, {"extract": "extraction", "global_transform": "standardising"})
