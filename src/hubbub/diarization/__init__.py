"""Who spoke when: in any recording, and better with a SOND that you have trained."""

from typing import TYPE_CHECKING

from hubbub.base.lazy import lazy_names

if TYPE_CHECKING:
    from hubbub.diarization.funasr.exporting import export
    from hubbub.diarization.pipeline.diarizer import Diarizer
    from hubbub.diarization.pipeline.plotting import plot
    from hubbub.diarization.pipeline.running import Timeline, diarize
    from hubbub.diarization.pipeline.tuning import tune
    from hubbub.diarization.recipe import train
    from hubbub.diarization.simulating import simulate

__all__ = ["Diarizer", "Timeline", "diarize", "export", "plot", "simulate", "train", "tune"]

_HOMES = {
    "Diarizer": "pipeline.diarizer",
    "Timeline": "pipeline.running",
    "diarize": "pipeline.running",
    "export": "funasr.exporting",
    "plot": "pipeline.plotting",
    "simulate": "simulating",
    "train": "recipe",
    "tune": "pipeline.tuning",
}
__getattr__ = lazy_names(__name__, _HOMES)
