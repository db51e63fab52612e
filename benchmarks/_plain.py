"""The plain pipeline: Silero's own detector, Resemblyzer's weights, and average linkage.

Its windows are batched, which Resemblyzer's own functions do not do across stretches of speech.
"""

from itertools import pairwise
from pathlib import Path

import librosa
import numpy as np
import soundfile
import torch
from scipy.cluster.hierarchy import fcluster, linkage

from hubbub.diarization.pipeline.resemblyzer import Resemblyzer

THREADS = torch.get_num_threads()
import silero_vad  # noqa: E402 - which leaves torch with one thread

torch.set_num_threads(THREADS)
WINDOW, SHIFT, DISTANCE, LEVEL = 150, 25, 0.33, 10 ** (-30 / 20)


class Plain:
    def __init__(self, **detection: float) -> None:
        self._detection = detection
        self._detector, self._encoder = silero_vad.load_silero_vad(), Resemblyzer()

    @torch.no_grad()
    def turns(self, path: Path) -> list[tuple[float, float, str]]:
        samples = soundfile.read(path, dtype="float32")[0]
        samples *= max(LEVEL / samples.std(), 1)
        torch.set_num_threads(1)  # its best
        speech = silero_vad.get_speech_timestamps(
            torch.from_numpy(samples), self._detector, **self._detection
        )
        torch.set_num_threads(THREADS)
        mels = librosa.feature.melspectrogram(
            y=samples, sr=16000, n_fft=400, hop_length=160, n_mels=40
        )
        windows, shares = [], []
        for first, end in ((each["start"] // 160, each["end"] // 160) for each in speech):
            starts = np.arange(first, max(end - WINDOW, first) + 1, SHIFT)
            windows += [torch.tensor(mels.T[start : min(start + WINDOW, end)]) for start in starts]
            edges = np.r_[first, starts[1:] + (WINDOW - SHIFT) / 2, end] / 100
            shares += pairwise(edges)
        labels = [1] * len(windows)
        if len(windows) > 1:
            vectors = torch.cat(
                [self._embed(windows[n : n + 96]) for n in range(0, len(windows), 96)]
            )
            labels = fcluster(linkage(vectors, "average", "cosine"), DISTANCE, "distance")
        return [(*share, str(label)) for share, label in zip(shares, labels, strict=True)]

    def _embed(self, windows: list[torch.Tensor]) -> torch.Tensor:
        states, _ = self._encoder.lstm(torch.nn.utils.rnn.pad_sequence(windows))
        return self._encoder.linear(
            states[[len(w) - 1 for w in windows], range(len(windows))]
        ).relu()
