"""What a frozen encoder costs in disk and in work, and the settings that follow from that."""

from dataclasses import dataclass
from typing import Any

from hubbub.asr.models.pretrained import Architecture, shift_of, width_of
from hubbub.asr.settings import TrainSettings
from hubbub.base.config import resolved
from hubbub.base.errors import HubbubError

_HOURS_WORTH_ENCODING, _MOST_COPIES = 4, 8


@dataclass(frozen=True)
class EncoderSize:
    architecture: Architecture
    cached: list[int]
    """The layers whose outputs are stored."""

    def gib(self, hours: float) -> float:
        """Of one copy."""
        return self._frames(hours) * 2 * len(self.cached) * width_of(self.architecture) / 2**30

    @property
    def weights_gib(self) -> float:
        return 4 * 13 * width_of(self.architecture) ** 2 * self.cached[-1] / 2**30

    def check(self, settings: TrainSettings, hours: float) -> None:
        copies, budget = settings.encoder.copies or 0, settings.encoder.cache_gib
        if (needed := (1 + copies) * self.gib(hours)) > budget:
            fewer = "encoder.copies" if copies else "encoder.layers"
            raise HubbubError(
                f"the encoder's outputs for {hours:.2f} hours take {needed:.3g} GiB, and "
                f"encoder.cache_gib is {budget:g}: raise that, or set fewer {fewer}"
            )

    def sized(self, settings: TrainSettings, hours: float, gpu: bool = False) -> TrainSettings:
        """With the defaults for so much training audio. A GPU encodes more copies."""
        wanted = min(max(round(_HOURS_WORTH_ENCODING * (1 + 3 * gpu) / hours) - 1, 1), _MOST_COPIES)
        room = int(settings.encoder.cache_gib / self.gib(hours)) - 1
        defaults: dict[str, Any] = {
            "encoder.copies": max(min(wanted, room), 0),
            "network.width": 256,
            "ce.epochs": round(min(max(16 * hours**-0.6, 3), 40)),
            "ce.minibatch": 2000 if hours > 0.4 else 1000,
            "ce.rate": 4e-3,
            "sequence.passes": 3 if hours < 2 else 2,
            "sequence.rate": 3e-4 * max(hours, 1) ** -0.25,
        }
        return resolved(settings, defaults)

    def flops(self, settings: TrainSettings, hours: float) -> float:
        """Of a whole run, roughly."""
        size, width = width_of(self.architecture), settings.network.width
        stem = 2e6 if self.architecture["model_type"] == "whisper" else 5e7
        frozen = stem + 14 * size**2 * self.cached[-1]
        trained = 3 * size * width + 4 * width**2 * settings.network.layers
        trained += 14 * size**2 * (settings.encoder.tuned or 0)
        passes = settings.ce.epochs + 1.5 * settings.sequence.passes
        return self._frames(hours) * (
            2 * frozen * (1 + settings.encoder.copies) + 8 * trained * passes
        )

    def _frames(self, hours: float) -> float:
        return hours * 3600 * self.architecture["sampling_rate"] / shift_of(self.architecture)
