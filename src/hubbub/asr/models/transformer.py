"""transformers' speech encoders in two parts: a stem, and any run of the layers above it."""

from collections.abc import Iterator
from typing import Any, TypeVar

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import conv1d, gelu, pad

from hubbub.asr.models.pretrained import (
    FAMILIES,
    Architecture,
    config_of,
    depth_of,
    library,
    shift_of,
)
from hubbub.formats.store import Record, part, prefixed
from hubbub.training.compute import Compute

Module = TypeVar("Module", bound=nn.Module)

MASKED = -1e9

_WINDOW, _HOP = 400, 160  # of Whisper's spectrogram
_PEAK, _FAINTEST = 1.2, -2.0  # where its loudest cell is put, unless its log is below this
_FIRST_REMEMBERED, _SINKS, _SPACING = 100, 96, 16
_WAVLM_BIAS = "attention.rel_attn_embed.weight"


class WhisperStem(nn.Module):
    """Whisper's own features and convolutions, but at one level and without padding to 30 s."""

    def __init__(self, architecture: Architecture) -> None:
        super().__init__()
        self.encoder = _model(architecture, 1)
        from transformers.audio_utils import mel_filter_bank

        del self.encoder.layers, self.encoder.layer_norm
        bins, rate = architecture["num_mel_bins"], architecture["sampling_rate"]
        filters = mel_filter_bank(_WINDOW // 2 + 1, bins, 0, rate / 2, rate, "slaney", "slaney")
        # As a convolution, the Fourier transform can be exported to any ONNX runtime.
        basis = np.fft.rfft(np.diag(np.hanning(_WINDOW + 1)[:-1])).T
        fixed = {"basis": np.concatenate([basis.real, basis.imag])[:, None], "filters": filters.T}
        for name, array in fixed.items():
            self.register_buffer(name, torch.from_numpy(array.astype("f4")), persistent=False)

    def forward(self, samples: Tensor) -> Tensor:
        """From (1, frames * shift) within ±1 to (1, frames, width)."""
        with torch.autocast(samples.device.type, enabled=False):
            padded = pad(samples[:, None], (_WINDOW // 2, _WINDOW // 2 - _HOP), "reflect")
            real, imaginary = conv1d(padded, self.get_buffer("basis"), stride=_HOP).chunk(2, 1)
            mel = (self.get_buffer("filters") @ (real**2 + imaginary**2)).clamp(1e-10).log10()
            mel = (mel - mel.max().clamp(_FAINTEST)).clamp(-8) / 4 + _PEAK
        values = gelu(self.encoder.conv2(gelu(self.encoder.conv1(mel)))).transpose(1, 2)
        return values + self.encoder.embed_positions.weight[: values.shape[1]]


class WaveStem(nn.Module):
    """wav2vec2's convolutions. The audio is padded by less than a frame, to lose none."""

    def __init__(self, architecture: Architecture) -> None:
        super().__init__()
        model, self._normalises = _model(architecture, 1), architecture["do_normalize"]
        self.feature_extractor = model.feature_extractor
        self.feature_projection, self.encoder = model.feature_projection, model.encoder
        del self.encoder.layers
        if architecture["do_stable_layer_norm"]:  # it follows the layers then
            self.encoder.layer_norm = nn.Identity()
        strides = np.cumprod([1, *architecture["conv_stride"]])
        reach = 1 + np.dot(np.subtract(architecture["conv_kernel"], 1), strides[:-1])
        self._padding = int(reach - strides[-1])

    def forward(self, samples: Tensor) -> Tensor:
        if self._normalises:
            samples = (samples - samples.mean()) / (samples.var(correction=0) + 1e-7).sqrt()
        values = self.feature_extractor(pad(samples, (0, self._padding))).transpose(1, 2)
        values = _first(self.feature_projection(values))
        return self.encoder.layer_norm(values + self.encoder.pos_conv_embed(values))


def stem_of(architecture: Architecture) -> nn.Module:
    return (WhisperStem if architecture["model_type"] == "whisper" else WaveStem)(architecture)


class Layers(nn.Module):
    """Whisper's layers also attend to a *memory*, which stands in for the padding to 30 s.

    Whisper parks its attention on some frames of the padding. Without them it takes frames of
    speech for that, and ruins them. The memory has the keys and values of those *sinks*, and of a
    sample of the other padding, from one fixed sound.
    """

    def __init__(self, architecture: Architecture, count: int, remembered: int = 0) -> None:
        super().__init__()
        self._family, model = architecture["model_type"], _model(architecture, count)
        self.layers = model.layers if self._family == "whisper" else model.encoder.layers
        for parent in list(self.layers.modules()):
            for name, child in parent.named_children():
                if type(child) is nn.Linear:
                    rows = remembered * (name in ("k_proj", "v_proj"))
                    setattr(parent, name, Linear(child, rows))
        # Before which frame each remembered one lies, and the log of how many it stands for.
        self.places, self.counts = (frozen(remembered) for _ in range(2))

    def forward(self, values: Tensor, lengths: Tensor) -> Iterator[Tensor]:
        """Each layer's output, for (rows, frames, width) of which ``lengths`` are real."""
        real = torch.arange(values.shape[1], device=values.device) < lengths[:, None]
        if self._family == "wavlm":
            bias = None
            for layer in self.layers:
                values, bias = layer(values, attention_mask=real, position_bias=bias)
                yield values
            return
        mask = torch.where(real, 0.0, MASKED)
        if len(self.places):
            padding = torch.where(self.places >= lengths[:, None], self.counts, MASKED)
            mask = torch.cat([mask, padding], 1)
        for layer in self.layers:
            yield (values := layer(values, attention_mask=mask[:, None, None].to(values.dtype)))


class Linear(nn.Module):
    """A linear layer with the fastest product, whose outputs may be followed by remembered ones."""

    compute = Compute()

    def __init__(self, layer: nn.Linear, remembered: int = 0) -> None:
        super().__init__()
        self.weight, self.bias = layer.weight, layer.bias
        self.memory = frozen(remembered, layer.out_features) if remembered else None

    def forward(self, values: Tensor) -> Tensor:
        bias = self.weight.new_zeros(len(self.weight)) if self.bias is None else self.bias
        flat = self.compute.linear(values.reshape(-1, values.shape[-1]), self.weight, bias)
        values = flat.view(*values.shape[:-1], self.weight.shape[0])
        if self.memory is None:
            return values
        return torch.cat([values, self.memory.to(values.dtype).expand(values.shape[0], -1, -1)], 1)


def frozen(*shape: int) -> nn.Parameter:
    return nn.Parameter(torch.zeros(shape), requires_grad=False)


def computing(module: Module, compute: Compute) -> Module:
    for each in module.modules():
        if isinstance(each, Linear):
            each.compute = compute
    return module.to(compute.device)


def with_weights(module: Module, arrays: Record) -> Module:
    """The module on these very arrays, for inference. A missing one is a ``KeyError``."""
    state = {key: torch.from_numpy(arrays[key]) for key in module.state_dict()}
    module.load_state_dict(state, assign=True)
    return module.requires_grad_(False).eval()


def run_of_layers(arrays: Record, first: int, count: int) -> Record:
    """The weights of ``Layers``, for those of a whole encoder from ``first`` on."""
    found = {name: arrays.get(name, np.zeros(0, np.float32)) for name in ("places", "counts")}
    for n in range(count):
        found |= prefixed(f"layers.{n}.", part(arrays, f"layers.{first + n}."))
    if (shared := f"layers.0.{_WAVLM_BIAS}") in arrays:  # only a run's first layer has it
        found[shared] = arrays[shared]
    return found


@torch.no_grad()
def memory_of(architecture: Architecture, arrays: Record) -> Record:
    """What Whisper's layers make of the padding after two seconds of a synthetic voice."""
    frames, depth = architecture["max_source_positions"], depth_of(architecture)
    with torch.device("meta"):
        stem, layers = stem_of(architecture), Layers(architecture, depth)
    layers, kept = with_weights(layers, run_of_layers(arrays, 0, depth)), {}
    for name, module in layers.named_modules():
        if name.endswith(("k_proj", "v_proj")):
            module.register_forward_hook(lambda _, __, out, name=name: kept.update({name: out[0]}))
    voice = _voice(_FIRST_REMEMBERED * shift_of(architecture), architecture["sampling_rate"])
    samples = pad(voice, (0, frames * shift_of(architecture) - len(voice)))
    values = with_weights(stem, part(arrays, "stem."))(samples[None])
    *_, last = layers(values, torch.tensor([frames]))
    sizes = last[0, _FIRST_REMEMBERED:].abs().amax(1).numpy()
    sinks = _FIRST_REMEMBERED + np.argsort(-sizes)[:_SINKS]
    others = np.setdiff1d(np.arange(frames - 1, _FIRST_REMEMBERED, -_SPACING), sinks)
    return {f"{name}.memory": out.numpy()[[*sinks, *others]] for name, out in kept.items()} | {
        "places": np.append(np.full(len(sinks), frames), others).astype("f4"),
        "counts": np.log([1] * len(sinks) + [_SPACING] * len(others), dtype="f4"),
    }


def _voice(length: int, rate: int) -> Tensor:
    time = np.arange(length) / rate
    phase = 2 * np.pi * np.cumsum(120 + 30 * np.sin(5 * time)) / rate
    harmonics = np.arange(1, 50)[:, None]
    tones = np.sin(harmonics * phase) * (1.1 + np.sin(0.7 * harmonics + 20 * time))
    syllables = (tones / harmonics**1.5).sum(0) * np.sin(4 * np.pi * time) ** 2
    hiss = 1e-3 * np.random.default_rng(0).standard_normal(length)
    return torch.from_numpy((syllables + hiss).astype("f4"))


def _first(outputs: Tensor | tuple[Tensor, ...]) -> Tensor:
    return outputs[0] if isinstance(outputs, tuple) else outputs


def _model(architecture: Architecture, layers: int) -> Any:
    """Without dropout, which would draw from a stream that no checkpoint holds."""
    family, transformers = architecture["model_type"], library()
    if family == "whisper":
        config = config_of(architecture, encoder_layers=layers, attn_implementation="sdpa")
        return transformers.models.whisper.modeling_whisper.WhisperEncoder(config)
    quiet = {f"{name}_dropout": 0.0 for name in ("hidden", "activation", "attention", "feat_proj")}
    attention = "eager" if family == "wavlm" else "sdpa"
    config = config_of(
        architecture, num_hidden_layers=layers, attn_implementation=attention, mask_time_prob=0.0,
        **quiet,
    )  # fmt: skip
    return getattr(transformers, FAMILIES[family] + "Model")(config)
