"""Choosing the export."""

from pathlib import Path

from hubbub.asr.decoding.recognizer import Decoder
from hubbub.asr.exports.kaldi import write_kaldi_folder
from hubbub.asr.exports.onnx import write_onnx
from hubbub.asr.exports.vosk import write_vosk_folder
from hubbub.asr.models.trained import MlpLayers
from hubbub.base.errors import HubbubError
from hubbub.base.files import StrPath, atomic_folder, check_unused


def export(model: StrPath, to: str, out: StrPath, *, every_frame: bool = False) -> None:
    """Write a run's recognizer as a ``vosk`` or ``kaldi`` folder, or an ``onnx`` file.

    Vosk reckons word times at 30 ms a frame, so its model scores three frames as one. With
    ``every_frame`` it scores each, as Hubbub does, and Vosk's times are three times too large.
    """
    if to not in ("vosk", "kaldi", "onnx"):
        raise HubbubError(f"there is no export to '{to}': use vosk, kaldi or onnx")
    if every_frame and to != "vosk":
        raise HubbubError("--every-frame is for Vosk, as the others always score every frame")
    decoder, out = Decoder.load(Path(model)), Path(out)
    if not isinstance(decoder.model.network, MlpLayers):
        raise HubbubError(
            f"{model} has a '{decoder.model.network.kind}' network, and only an MLP can be "
            "exported: train with network.kind=mlp"
        )
    if to == "onnx":
        write_onnx(decoder.model, out)
        return
    check_unused(out)
    with atomic_folder(out) as folder:
        if to == "vosk":
            write_vosk_folder(decoder, folder, every_frame)
        else:
            write_kaldi_folder(decoder, folder, out.resolve())
