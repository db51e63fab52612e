"""The settings that the amount of audio decides, unless the user has."""

from dataclasses import dataclass
from typing import Self

from hubbub.asr.data.examples import HOUR
from hubbub.asr.settings import TrainSettings

# With little audio, a wide context lets the network learn the training sentences by heart.
_NARROW = -7, -5, -3, -2, -1, 0, 1, 2, 3, 5, 7
_WIDE = -15, -12, -9, -7, *range(-5, 6), 7, 9, 12, 15
_LITTLE_HOURS = 2
_FEWEST_STEPS = 16  # an epoch


@dataclass(frozen=True)
class Sizes:
    offsets: tuple[int, ...]
    states: int
    hidden: tuple[int, ...]
    epochs: int
    ce_minibatch: int
    ce_rate: float
    passes: int
    sequence_rate: float
    learns_pronunciations: bool
    """In little audio, chance pauses would decide between words that sound alike."""

    @classmethod
    def of(cls, settings: TrainSettings, frames: int, whole_word_phones: int = 0) -> Self:
        hours, context, network = frames / HOUR, settings.inputs.context, settings.network
        little, plenty = hours < _LITTLE_HOURS, max(hours, 1)
        if context is None:
            context = _NARROW if little else _WIDE
        width = network.width or (
            256 if hours < 0.4 else 384 if little else 512 if hours < 20 else 1024
        )
        last_width = network.last_width or (width if little else max(width // 2, 8))
        minibatch = min(4096 if little else 8192, max(frames // _FEWEST_STEPS, 256))
        states = round(360 * hours**0.75) + 1 + 3 * whole_word_phones
        return cls(
            tuple(range(-context, context + 1)) if isinstance(context, int) else context,
            settings.hmm.states or min(states, 9000),
            (width, *(network.layers - 2) * [width], last_width)[: network.layers],
            settings.ce.epochs or round(min(max(19 * hours**-0.15 * plenty**-0.23, 4), 24)),
            settings.ce.minibatch or minibatch,
            settings.ce.rate or 1e-2 * plenty**-0.3,  # more steps can each be smaller
            (6 if little else 4) if settings.sequence.passes is None else settings.sequence.passes,
            settings.sequence.rate or 1.5e-4 * plenty**-0.5,
            learns_pronunciations=not little,
        )

    def written_into(self, settings: TrainSettings) -> TrainSettings:
        values = settings.model_dump()
        values["inputs"]["context"], values["hmm"]["states"] = self.offsets, self.states
        values["network"] |= {"width": self.hidden[0], "last_width": self.hidden[-1]}
        values["ce"] |= {
            "epochs": self.epochs,
            "minibatch": self.ce_minibatch,
            "rate": self.ce_rate,
        }
        values["sequence"] |= {"passes": self.passes, "rate": self.sequence_rate}
        values["sequence"]["least_gradient"] = settings.sequence.threshold
        return TrainSettings.model_validate(values)
