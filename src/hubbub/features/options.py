"""The options of Kaldi's ``compute-fbank-feats`` and ``compute-mfcc-feats``, with its defaults."""

from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, Literal, Self

from pydantic import Field, model_validator

from hubbub.base.config import Settings, load_settings
from hubbub.base.errors import HubbubError
from hubbub.base.text import lines

Window = Literal["povey", "hamming", "hanning", "rectangular", "sine", "blackman"]

_TRUTHS = {"true": True, "t": True, "1": True, "false": False, "f": False, "0": False}
_ALWAYS = {"allow_downsample", "allow_upsample"}  # audio is resampled without being asked


class Options(Settings):
    sample_frequency: int = Field(default=16000, ge=4000, le=384_000)
    channel: int = Field(default=-1, ge=-1)
    """The channel to read, or -1 for the mean of all."""
    frame_length: float = Field(default=25, gt=0, le=1000)
    frame_shift: float = Field(default=10, gt=0, le=1000)
    snip_edges: bool = True
    dither: float = Field(default=1, ge=0)
    remove_dc_offset: bool = True
    preemphasis_coefficient: float = Field(default=0.97, ge=0, le=1)
    window_type: Window = "povey"
    blackman_coeff: float = 0.42
    round_to_power_of_two: bool = True
    num_mel_bins: int = Field(default=23, ge=3, le=4096)
    low_freq: float = Field(default=20, ge=0)
    high_freq: float = 0
    vtln_warp: float = Field(default=1, ge=0.5, le=2)
    vtln_low: float = 100
    vtln_high: float = -500
    use_energy: bool = False
    raw_energy: bool = True
    energy_floor: float = Field(default=0, ge=0)
    htk_compat: bool = False
    subtract_mean: bool = False

    @property
    def length(self) -> int:
        """The length of a frame, in samples."""
        return int(self.sample_frequency * 0.001 * self.frame_length + 1e-6)

    @property
    def shift(self) -> int:
        return int(self.sample_frequency * 0.001 * self.frame_shift + 1e-6)

    @property
    def band(self) -> tuple[float, float]:
        return self.low_freq, self.high_freq + (self.high_freq <= 0) * self.sample_frequency / 2

    @property
    def vtln_band(self) -> tuple[float, float]:
        high = self.vtln_high + (self.vtln_high < 0) * self.sample_frequency / 2
        return self.vtln_low * max(1, self.vtln_warp), high * min(1, self.vtln_warp)

    @model_validator(mode="after")
    def _possible(self) -> Self:
        (low, high), (inner_low, inner_high) = self.band, self.vtln_band
        if self.length < 2 or self.shift < 1:
            raise ValueError("frames are too short: give frame-length and -shift in milliseconds")
        if not low < high <= self.sample_frequency / 2:
            raise ValueError("low-freq must lie below high-freq, and that within half the rate")
        if self.vtln_warp != 1 and not low < inner_low < inner_high < high:
            raise ValueError("vtln-low and vtln-high must lie between low-freq and high-freq")
        return self


class FbankOptions(Options):
    use_log_fbank: bool = True
    use_power: bool = True


class MfccOptions(Options):
    use_energy: bool = True
    num_ceps: int = Field(default=13, ge=1)
    cepstral_lifter: float = Field(default=22, ge=0)

    @model_validator(mode="after")
    def _few_enough(self) -> Self:
        if self.num_ceps > self.num_mel_bins:
            raise ValueError("num-ceps cannot exceed num-mel-bins")
        return self


KINDS: dict[str, type[Options]] = {"fbank": FbankOptions, "mfcc": MfccOptions}


def conf_entries(path: Path) -> Iterator[tuple[str, str, str]]:
    """The place, name and value of each ``--name=value`` line of a Kaldi config."""
    for number, line in lines(path):
        if line := line.partition("#")[0].strip():
            if not line.startswith("--"):
                raise HubbubError(f"{path}:{number}: this is no option: write --name=value")
            name, equals, value = line.partition("=")
            yield f"{path}:{number}", name, value.strip().strip("\"'") if equals else "true"


def options_of(kind: str, entries: Iterable[tuple[str, str, Any]]) -> Options:
    """The options from (place, name, value) entries. Later entries replace earlier ones."""
    if kind not in KINDS:
        raise HubbubError(f"there are no features called '{kind}': use fbank or mfcc")
    fields, values = KINDS[kind].model_fields, {}
    for where, flag, value in entries:
        name = flag.strip("- ").replace("-", "_").lower()
        if name in _ALWAYS:
            continue
        if name not in fields:
            other = next((k for k, each in KINDS.items() if name in each.model_fields), None)
            known = ", ".join(field.replace("_", "-") for field in fields)
            cure = f"it belongs to --kind {other}" if other else f"the options are {known}"
            raise HubbubError(f"{where}: {kind} has no option '{flag.strip('- ')}': {cure}")
        if isinstance(value, str) and fields[name].annotation is bool:
            value = _TRUTHS.get(value.lower(), value)
        values[name] = value
    return load_settings(KINDS[kind], values)
