"""Speech recognition: train a hybrid recognizer, and transcribe with it."""

from typing import TYPE_CHECKING

from hubbub.base.lazy import lazy_names

if TYPE_CHECKING:
    from hubbub.asr.checking import check
    from hubbub.asr.demonstration import demo
    from hubbub.asr.exports.export import export
    from hubbub.asr.forced import align
    from hubbub.asr.kaldi.posteriors import lattice_posteriors
    from hubbub.asr.kaldi.sequence_training import sequence_train
    from hubbub.asr.recipe import train
    from hubbub.asr.recognizer import Recognizer
    from hubbub.asr.sequence.feeding import feed_module
    from hubbub.asr.sequence.loss import SequenceLoss
    from hubbub.asr.transcription import Transcript, transcribe
    from hubbub.asr.writing import write, write_alignments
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
    "Recognizer": "recognizer",
    "SequenceLoss": "sequence.loss",
    "Transcript": "transcription",
    "Word": "recognizer",
    "align": "forced",
    "check": "checking",
    "demo": "demonstration",
    "export": "exports.export",
    "feed_module": "sequence.feeding",
    "lattice_posteriors": "kaldi.posteriors",
    "sequence_train": "kaldi.sequence_training",
    "train": "recipe",
    "transcribe": "transcription",
    "write": "writing",
    "write_alignments": "writing",
}
__getattr__ = lazy_names(__name__, _HOMES)
