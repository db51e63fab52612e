"""Who spoke when: simulate conversations, and train SOND."""

from typing import TYPE_CHECKING

from hubbub.base.lazy import lazy_names

if TYPE_CHECKING:
    from hubbub.diarization.funasr.exporting import export
    from hubbub.diarization.recipe import train
    from hubbub.diarization.simulating import simulate

__all__ = ["export", "simulate", "train"]

_HOMES = {"export": "funasr.exporting", "simulate": "simulating", "train": "recipe"}
__getattr__ = lazy_names(__name__, _HOMES)
