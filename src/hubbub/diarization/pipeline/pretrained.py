"""The first pass's weights, from their makers' packages, which are not imported."""

import hashlib
import io
import urllib.request
import zipfile
from http.client import HTTPException
from importlib.util import find_spec
from pathlib import Path

from safetensors.torch import load_file
from torch import Tensor

from hubbub.base.errors import HubbubError
from hubbub.base.files import cache_folder, write_bytes
from hubbub.base.progress import log
from hubbub.diarization.pipeline.old_torch_files import legacy_checkpoint, torchscript_tensors

# Installing Resemblyzer would build its stale dependencies, so its wheel is only opened.
_WHEEL = (
    "https://files.pythonhosted.org/packages/d9/b5/"
    "d897d5de5b2123a1ad5d32e8e007d83f76582f5c32c60992577263bd7c7e/"
    "Resemblyzer-0.1.4-py3-none-any.whl"
)
_WHEEL_BYTES = 16_000_000  # at most
_WEIGHTS_SHA256 = "39373b86598fa3da9fcddee6142382efe09777e8d37dc9c0561f41f0070f134e"


def silero_weights(narrowband: bool) -> dict[str, Tensor]:
    """The weights of Silero's 16 kHz network, or of its 8 kHz one, shipped only as TorchScript."""
    name = "silero_vad.jit" if narrowband else "silero_vad_16k.safetensors"
    if (path := _packaged("silero_vad", f"data/{name}")) is None:
        raise HubbubError("silero-vad's weights are missing: run pip install 'silero-vad>=6.3,<7'")
    if not narrowband:
        return load_file(path)
    both, own = torchscript_tensors(path), "_model_8k."
    found = {key.removeprefix(own): values for key, values in both.items() if key.startswith(own)}
    layers = {"decoder.rnn": "lstm_cell", "decoder.decoder.2": "final_conv"}
    layers |= {f"encoder.{n}.reparam_conv": f"conv{n + 1}" for n in range(4)}
    weights = {"stft_conv.weight": found.pop("stft.forward_basis_buffer")}
    for key, values in found.items():
        layer, _, part = key.rpartition(".")
        weights[f"{layers[layer]}.{part}"] = values
    return weights


def resemblyzer_weights() -> dict[str, Tensor]:
    cached = cache_folder() / "resemblyzer.pt"
    for path in (_packaged("resemblyzer", "pretrained.pt"), cached):
        if path and path.is_file() and _is_genuine(content := path.read_bytes()):
            break
    else:
        content = _download()
        try:
            write_bytes(cached, content)
        except OSError as error:
            log.warning("the weights are not cached (%s): set HUBBUB_CACHE to a folder", error)
    return legacy_checkpoint(content)["model_state"]


def _packaged(package: str, name: str) -> Path | None:
    spec = find_spec(package)
    path = Path(spec.origin).parent / name if spec and spec.origin else None
    return path if path and path.is_file() else None


def _is_genuine(content: bytes) -> bool:
    return hashlib.sha256(content).hexdigest() == _WEIGHTS_SHA256


def _download() -> bytes:
    log.info("fetching Resemblyzer's speaker encoder from PyPI, once (16 MB)")
    try:
        with urllib.request.urlopen(_WHEEL, timeout=60) as answer:
            wheel = zipfile.ZipFile(io.BytesIO(answer.read(_WHEEL_BYTES)))
        if _is_genuine(content := wheel.read("resemblyzer/pretrained.pt")):
            return content
        cause: object = "the checksum is wrong"
    except (OSError, HTTPException, zipfile.BadZipFile, KeyError) as error:
        cause = error
    raise HubbubError(
        f"Resemblyzer's weights cannot be fetched ({cause}): "
        "run pip install --no-deps resemblyzer==0.1.4"
    )
