"""A speaker encoder in ONNX, as WeSpeaker and 3D-Speaker export theirs."""

from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
import torch

from hubbub.base.arrays import Array
from hubbub.base.errors import HubbubError, missing_extra
from hubbub.base.guard import protect
from hubbub.diarization.data.profiles import unit
from hubbub.diarization.pipeline.waveform import RATE, SHIFT, Waveform
from hubbub.features.fbank import features
from hubbub.features.options import Options, Window
from hubbub.formats.audio import FULL_SCALE

_BINS, _WINDOW, _FRAMES, _BATCH = 80, 400, 150, 16
_CURE = "name an export of WeSpeaker or 3D-Speaker, which takes (batch, frames, 80) filter banks"


class OnnxEmbedder:
    def __init__(self, path: Path) -> None:
        try:
            import onnxruntime
        except ImportError:
            raise missing_extra("onnx", "--embedder") from None
        if not path.is_file():
            raise HubbubError(f"{path} does not exist: {_CURE}")
        protect(path)
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads, options.log_severity_level = torch.get_num_threads(), 4
        try:
            self._session = onnxruntime.InferenceSession(path, options, ["CPUExecutionProvider"])
            (self._input,) = self._session.get_inputs()
            batch, frames, _ = (size if isinstance(size, int) else 0 for size in self._input.shape)
            self._frames, self._batch = frames or _FRAMES, batch or _BATCH
            trial = np.random.default_rng(0).normal(size=(1, self._frames, _BINS))
            (self._size,) = self._run(trial)[0].shape
        except Exception as error:  # ONNX Runtime's own errors share no narrower class
            cause = str(error).splitlines()[0][:200]
            raise HubbubError(f"{path} is no speaker encoder ({cause}): {_CURE}") from None
        maker = self._session.get_modelmeta().custom_metadata_map.get("framework")
        window: Window = (
            "hamming" if "feats" in self._input.name or maker == "wespeaker" else "povey"
        )
        self._options = Options(
            sample_frequency=RATE, num_mel_bins=_BINS, dither=0, window_type=window
        )

    def embedding_fn(self, waveform: Waveform, windows: Array) -> Callable[[Array], Array]:
        return partial(self._vectors, waveform)

    def _vectors(self, waveform: Waveform, windows: Array) -> Array:
        found = np.zeros((len(windows), self._size), np.float32)
        for first in range(0, len(windows), self._batch):
            own = slice(first, first + self._batch)
            found[own] = self._run(
                np.stack([self._banks(waveform, *each) for each in windows[own]])
            )
        return unit(found)

    def _banks(self, waveform: Waveform, first: int, end: int, *others: int) -> Array:
        """Less their mean. A short window is repeated, so that all have one length."""
        size = (end - first - 1) * SHIFT + _WINDOW
        samples = waveform.mixed((first, *others), (_WINDOW - SHIFT) // 2, size)
        banks = features(FULL_SCALE * waveform.levelling_gain * samples, self._options)
        return np.resize(banks - banks.mean(0), (self._frames, _BINS))

    def _run(self, banks: Array) -> Array:
        rows = len(banks) if isinstance(self._input.shape[0], str | None) else self._batch
        whole = np.resize(banks, (rows, *banks.shape[1:])).astype(np.float32)
        return self._session.run(None, {self._input.name: whole})[-1][: len(banks)]
