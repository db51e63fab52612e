"""The peers of ``pretrained.py``: plain CTC fine-tuning of Whisper, and faster-whisper."""

import re
import time
from collections.abc import Callable
from math import ceil
from pathlib import Path

import numpy as np
import soundfile
import torch
import transformers
from torch import Tensor, nn
from torch.nn.functional import ctc_loss, gelu

from hubbub.formats.corpora.utterance import Utterance
from hubbub.training.compute import Compute

BATCH_SECONDS, WARM_UP, HEAD_RATE = 24, 0.1, 1e-3
Weights = tuple[float, ...]
"""pyctcdecode's: of the language model, of a word, and of an unknown word."""
_FIRST_WEIGHTS, _STEPS = (0.5, 1.5, -6.0), (0.15, 1.0, 3.0)


def samples_of(utterance: Utterance) -> np.ndarray:
    samples, rate = soundfile.read(utterance.audio, dtype="float32")
    assert rate == 16000
    return samples


def labels_of(train: list[Utterance]) -> list[str]:
    return ["", *sorted({letter for u in train for letter in " ".join(u.words)})]


class FineTuned(nn.Module):
    """The whole encoder and a linear layer on letters, with SpecAugment and AdamW.

    In its favour, audio is not padded to 30 s, which would make every step ten times as slow, and
    it runs in bf16 where that is faster.
    """

    def __init__(self, name: str, train: list[Utterance]) -> None:
        super().__init__()
        torch.manual_seed(0)
        self.encoder = transformers.WhisperModel.from_pretrained(name).encoder
        self.extractor = transformers.WhisperFeatureExtractor.from_pretrained(name)
        self.labels = labels_of(train)
        self.output = nn.Linear(self.encoder.config.d_model, len(self.labels))
        self.compute = Compute.choose()

    def mel(self, utterance: Utterance) -> Tensor:
        found = self.extractor(samples_of(utterance), sampling_rate=16000, padding="longest")
        return torch.from_numpy(found.input_features[0]).T

    def forward(self, mels: list[Tensor]) -> tuple[Tensor, Tensor]:
        encoder, lengths = self.encoder, torch.tensor([(len(mel) + 1) // 2 for mel in mels])
        values = nn.utils.rnn.pad_sequence(mels, batch_first=True).mT
        with self.compute.autocast():
            values = gelu(encoder.conv2(gelu(encoder.conv1(values)))).mT
            values = values + encoder.embed_positions.weight[: values.shape[1]]
            mask = (torch.arange(values.shape[1]) < lengths[:, None])[:, None, None]
            for layer in encoder.layers:
                values = layer(values, mask)
            return self.output(encoder.layer_norm(values)).float().log_softmax(2), lengths

    def fit(self, train: list[Utterance], rate: float, seconds: float) -> "FineTuned":
        """The schedule follows the CPU's clock, so it ends just as its ``seconds`` do."""
        started, rng = time.process_time(), np.random.default_rng(0)
        items = [(self.mel(u), [self.labels.index(c) for c in " ".join(u.words)]) for u in train]
        groups = [{"params": self.encoder.parameters()}, {"params": self.output.parameters()}]
        optimiser = torch.optim.AdamW(groups, betas=(0.9, 0.98), fused=True)
        while True:
            batches: list[list] = [[]]
            for item in sorted(items, key=lambda item: len(item[0]) * rng.uniform(0.93, 1.07)):
                if batches[-1] and (len(batches[-1]) + 1) * len(item[0]) > 100 * BATCH_SECONDS:
                    batches.append([])
                batches[-1].append(item)
            for index in rng.permutation(len(batches)):
                if (done := (time.process_time() - started) / seconds) >= 1:
                    return self.eval()
                for group, top in zip(optimiser.param_groups, (rate, HEAD_RATE), strict=True):
                    group["lr"] = top * min(done / WARM_UP, (1 - done) / (1 - WARM_UP))
                mels, targets = zip(*batches[index], strict=True)
                scores, lengths = self([_masked(mel, rng) for mel in mels])
                flat = torch.tensor(np.concatenate(targets))
                sizes = torch.tensor([*map(len, targets)])
                optimiser.zero_grad()
                ctc_loss(
                    scores.transpose(0, 1), flat, lengths, sizes, zero_infinity=True
                ).backward()
                nn.utils.clip_grad_norm_(self.parameters(), 1.0)
                optimiser.step()

    @torch.no_grad()
    def scores(self, utterances: list[Utterance]) -> dict[str, np.ndarray]:
        return {u.key: self([self.mel(u)])[0][0].numpy() for u in utterances}


def with_kenlm(train: list[Utterance], arpa: Path) -> Callable[[Weights, np.ndarray], str]:
    from pyctcdecode import build_ctcdecoder

    # KenLM all but forbids unknown words unless the model lists them.
    text = re.sub(r"(?<=ngram 1=)\d+", lambda count: str(int(count[0]) + 1), arpa.read_text())
    arpa = arpa.with_suffix(".unk.arpa")
    arpa.write_text(text.replace("\\1-grams:\n", "\\1-grams:\n-1\t<unk>\n"))
    words = sorted({word for u in train for word in u.words})
    decoder = build_ctcdecoder(labels_of(train), str(arpa), words)

    def decode(weights: Weights, scores: np.ndarray) -> str:
        decoder.reset_params(*weights)
        return decoder.decode(scores)

    return decode


def best_weights(errors: Callable[[Weights], float]) -> Weights:
    """Step along each axis until no neighbour has fewer errors, so no grid's edge stops it."""
    at = _FIRST_WEIGHTS
    while True:
        near = [
            tuple(round(value + sign * step * (axis == n), 2) for n, value in enumerate(at))
            for axis, step in enumerate(_STEPS)
            for sign in (1, -1)
        ]
        if (best := min([at, *near], key=errors)) == at:
            return at
        at = best


def _masked(mel: Tensor, rng: np.random.Generator) -> Tensor:
    mel, mean = mel.clone(), mel.mean()
    for view, count, widest in ((mel.T, 2, 12), (mel, ceil(len(mel) / 100), 10)):
        for width in rng.integers(min(widest, len(view)), size=count):
            view[(start := rng.integers(len(view) - width)) : start + width] = mean
    return mel


def fastest_whisper(name: str, folder: Path, utterances: list[Utterance]) -> dict[str, float]:
    """CPU seconds of faster-whisper on one core: greedy, with no fallback and no timestamps."""
    from ctranslate2.converters import TransformersConverter
    from faster_whisper import WhisperModel

    if not folder.exists():
        files = ["tokenizer.json", "preprocessor_config.json"]
        TransformersConverter(name, copy_files=files).convert(str(folder))
    seconds = {}
    for precision in ("int8", "float32"):
        model = WhisperModel(str(folder), "cpu", compute_type=precision, cpu_threads=1)
        started = time.process_time()
        for samples in map(samples_of, utterances):
            # It knows no Mboshi. The limit keeps it from losing time in repeating itself.
            segments, _ = model.transcribe(
                samples, "sw", beam_size=1, temperature=0, without_timestamps=True,
                max_new_tokens=8 + len(samples) // 2000,
            )  # fmt: skip
            list(segments)
        seconds[precision] = time.process_time() - started
    return seconds
