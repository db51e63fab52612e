"""Choosing the export."""

from functools import partial
from pathlib import Path

from hubbub.asr.decoding.locating import model_folder
from hubbub.asr.decoding.recognizer import Decoder, Lms
from hubbub.asr.exports.fitting import fitted
from hubbub.asr.exports.kaldi import write_kaldi_folder
from hubbub.asr.exports.nnet3 import graph_with_penalty
from hubbub.asr.exports.onnx import write_onnx
from hubbub.asr.exports.vosk import vosk_graph, write_vosk_folder
from hubbub.asr.lang.sentences import Phrases
from hubbub.asr.models.trained import NumpyNetwork
from hubbub.base.errors import HubbubError
from hubbub.base.files import StrPath, atomic_folder, check_unused
from hubbub.base.foreign import check_ending
from hubbub.base.guard import guarded


@guarded()
def export(
    model: StrPath,
    to: str,
    out: StrPath,
    *,
    every_frame: bool = False,
    lm: Lms = None,
    lexicon: StrPath | None = None,
    size: float | None = None,
    grammar: Phrases | None = None,
    rejection: float | None = None,
) -> None:
    """Write a run's recognizer as a ``vosk`` or ``kaldi`` folder, or an ``onnx`` file.

    Vosk reckons word times at 30 ms a frame, so an MLP scores three frames as one. With
    ``every_frame`` it scores each, as Hubbub does, and Vosk's times are three times too large.
    ``lm``, ``lexicon``, ``grammar`` and ``rejection`` are as for ``Recognizer``, and what is
    rejected is ``[unk]``. The graph gets as much of the language model as fits in ``size``
    megabytes: by default 100, unless the recognizer's own graph holds it all.
    """
    if to not in ("vosk", "kaldi", "onnx"):
        raise HubbubError(f"there is no export to '{to}': use vosk, kaldi or onnx")
    if every_frame and to != "vosk":
        raise HubbubError("--every-frame is for Vosk, as the others always score every frame")
    if to == "onnx" and (lm or lexicon or grammar is not None or size is not None):
        raise HubbubError(
            "an ONNX file has no graph: leave out --lm, --grammar, --lexicon and --size"
        )
    if grammar is not None and size is not None:
        raise HubbubError("a grammar cannot be pruned: leave out --size")
    check_ending(Path(out), (".onnx",)) if to == "onnx" else check_unused(Path(out))
    decoder, out = Decoder.load(Path(model), lm, lexicon, None, grammar, rejection), Path(out)
    if decoder.model.system.topology.blank:
        if to != "onnx":
            raise HubbubError(
                f"{model} is on a pretrained encoder, which {to.capitalize()} cannot run: export "
                "it with --to onnx, or train without --encoder, maybe with this model as --teacher"
            )
        from hubbub.asr.exports.encoder_onnx import write_encoder_onnx

        write_encoder_onnx(decoder, out)
        return
    if not isinstance(decoder.model.network, NumpyNetwork):
        raise HubbubError(
            f"{model} has a '{decoder.model.network.kind}' network, and only an MLP or a TDNN-F "
            "can be exported: train with --network tdnnf"
        )
    if every_frame and decoder.model.network.subsampling > 1:
        raise HubbubError(f"{model} has Vosk's frames of 30 ms already: leave out --every-frame")
    if to == "onnx":
        write_onnx(decoder.model, out)
        return
    adapted = partial(vosk_graph, every_frame=every_frame) if to == "vosk" else graph_with_penalty
    decoder = fitted(decoder, model_folder(Path(model)), lexicon, size, adapted)
    with atomic_folder(out) as folder:
        if to == "vosk":
            write_vosk_folder(decoder, folder, every_frame)
        else:
            write_kaldi_folder(decoder, folder, out.resolve())
