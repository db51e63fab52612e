"""The phone set, by the conventions of Kaldi's ``prepare_lang.sh``."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from hubbub.base.arrays import Array
from hubbub.formats.lexicon import Lexicon

SILENCE = 1
"""The phone of the optional silence between words."""
SPOKEN_NOISE = "SPN"
POSITIONS = "BEIS"
"""A phone begins its word, ends it, is inside it, or is the whole (single) word."""

_SILENCE_NAME = "SIL"
_NON_SPEECH = frozenset({_SILENCE_NAME, SPOKEN_NOISE, "NSN"})


@dataclass(frozen=True)
class PhoneSet:
    """Phone 0 is none, phone 1 is silence, and then each base phone has one for each position."""

    bases: tuple[str, ...]
    """The phones' names without positions. The first is silence."""

    @classmethod
    def of(cls, lexicon: Lexicon) -> Self:
        used = {phone for variants in lexicon.values() for phones in variants for phone in phones}
        return cls((_SILENCE_NAME, *sorted(used - {_SILENCE_NAME, "sil"})))

    def extended(self, names: Iterable[str]) -> Self:
        """With those of these base phones that it lacks. The old ones keep their numbers."""
        return type(self)((*self.bases, *sorted(set(names) - {*self.bases, "sil"})))

    def __len__(self) -> int:
        return 2 + len(POSITIONS) * len(self.bases)

    @property
    def names(self) -> list[str]:
        placed = (f"{base}_{position}" for base in self.bases for position in POSITIONS)
        return ["<eps>", _SILENCE_NAME, *placed]

    @property
    def noise(self) -> str:
        """The base phone for what cannot be pronounced."""
        return SPOKEN_NOISE if SPOKEN_NOISE in self.bases else _SILENCE_NAME

    @cached_property
    def base(self) -> Array:
        """Each phone's index in ``bases``. An utterance's edge, phone 0, counts as silence."""
        return np.maximum(np.arange(len(self)) - 2, 0) // len(POSITIONS)

    @cached_property
    def position(self) -> Array:
        return (np.arange(len(self)) - 2) % len(POSITIONS)

    @cached_property
    def ends_word(self) -> Array:
        last = np.isin(self.position, [POSITIONS.index(mark) for mark in "ES"])
        return last & (np.arange(len(self)) > SILENCE)

    @cached_property
    def is_speech(self) -> Array:
        return np.array([name.upper() not in _NON_SPEECH for name in self.bases])[self.base]

    @cached_property
    def _first_phone(self) -> dict[str, int]:
        firsts = {name: 2 + len(POSITIONS) * index for index, name in enumerate(self.bases)}
        return firsts | {"sil": firsts[_SILENCE_NAME]}

    def spell(self, pronunciation: tuple[str, ...]) -> tuple[int, ...]:
        """The phones of a word, each marked with its position."""
        marks = "S" if len(pronunciation) == 1 else "B" + "I" * (len(pronunciation) - 2) + "E"
        return tuple(
            self._first_phone[name] + POSITIONS.index(mark)
            for name, mark in zip(pronunciation, marks, strict=True)
        )
