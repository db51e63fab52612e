"""From samples to the encoder's input features."""

import numpy as np
from pydantic import Field

from hubbub.base.arrays import Array
from hubbub.base.config import Settings
from hubbub.features.fbank import features
from hubbub.features.options import FbankOptions, Window
from hubbub.formats.audio import FULL_SCALE


class FrontEnd(Settings):
    sample_rate: int = Field(default=16000, ge=8000, le=48000, multiple_of=100)
    """The rate in Hz to which all audio is resampled."""
    bins: int = Field(default=64, ge=8, le=512)
    """The number of mel bins."""
    window: Window = "povey"
    """`povey`, `hamming` or another of Kaldi's, of 25 ms, every 10 ms."""
    snip_edges: bool = False
    """Whether only whole windows make frames, as in Kaldi."""
    dither: float = Field(default=1.0, ge=0)
    """Kaldi's dither, in steps of a 16-bit sample."""
    peak: float = Field(default=0, ge=0)
    """If not 0, each chunk is scaled so that its peak is this share of full scale."""

    def features(self, samples: Array) -> Array:
        if self.peak and (peak := float(np.abs(samples).max(initial=0))):
            samples = samples * np.float32(self.peak * FULL_SCALE / peak)
        options = FbankOptions(
            sample_frequency=self.sample_rate,
            num_mel_bins=self.bins,
            window_type=self.window,
            snip_edges=self.snip_edges,
            dither=self.dither,
        )
        return features(samples, options)
