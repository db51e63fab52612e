"""Speech recognition: train a hybrid recognizer, and transcribe with it."""

from typing import TYPE_CHECKING

from hubbub.base.lazy import lazy_names

if TYPE_CHECKING:
    from hubbub.asr.decoding.forced_alignment import align
    from hubbub.asr.decoding.output import write, write_alignments
    from hubbub.asr.decoding.recognizer import Recognizer
    from hubbub.asr.decoding.transcription import Transcript, transcribe
    from hubbub.asr.demos.run import demo
    from hubbub.asr.exports.export import export
    from hubbub.asr.kaldi.posteriors import lattice_posteriors
    from hubbub.asr.kaldi.sequence_training import sequence_train
    from hubbub.asr.recipe import train
    from hubbub.asr.sequence.feeding import feed_module
    from hubbub.asr.sequence.loss import SequenceLoss
    from hubbub.asr.stages.checks import check
    from hubbub.formats.timed import Word

__all__ = [
    "Recognizer",
    "SequenceLoss",
    "Transcript",
    "Word",
    "align",
    "check",
    "demo",
    "export",
    "feed_module",
    "lattice_posteriors",
    "sequence_train",
    "train",
    "transcribe",
    "write",
    "write_alignments",
]

_HOMES = {
    "Recognizer": "decoding.recognizer",
    "SequenceLoss": "sequence.loss",
    "Transcript": "decoding.transcription",
    "Word": "decoding.recognizer",
    "align": "decoding.forced_alignment",
    "check": "stages.checks",
    "demo": "demos.run",
    "export": "exports.export",
    "feed_module": "sequence.feeding",
    "lattice_posteriors": "kaldi.posteriors",
    "sequence_train": "kaldi.sequence_training",
    "train": "recipe",
    "transcribe": "decoding.transcription",
    "write": "decoding.output",
    "write_alignments": "decoding.output",
}
__getattr__ = lazy_names(__name__, _HOMES)
