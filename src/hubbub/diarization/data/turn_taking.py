"""Who speaks when in a simulated conversation: a random stretch of a real one, or of a made one."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np

from hubbub.base.arrays import Array
from hubbub.base.errors import HubbubError
from hubbub.formats.rttm import Turn, merged

_TRIES, _FIRST_TRIES = 200_000, 5000
_LEAST_SECONDS = 0.3  # of a role in a stretch


@dataclass(frozen=True)
class TurnPattern:
    """Turns, as parallel arrays. No two of a role's overlap."""

    starts: Array
    ends: Array
    roles: Array

    @classmethod
    def of(cls, turns: Sequence[Turn]) -> "TurnPattern":
        names = sorted({turn.speaker for turn in turns})
        rows = [
            (*span, role)
            for role, name in enumerate(names)
            for span in merged(turn[:2] for turn in turns if turn.speaker == name)
        ]
        starts, ends, roles = np.reshape(sorted(rows), (-1, 3)).T
        return cls(starts, ends, roles.astype(int))

    @property
    def speakers(self) -> int:
        return int(self.roles.max(initial=-1)) + 1

    @property
    def overlap(self) -> float:
        """The share of the time with speech in which several speak."""
        edges = np.concatenate([self.starts, self.ends])
        order = np.argsort(edges)
        talking = np.where(order < len(self.starts), 1, -1).cumsum()[:-1]
        lengths = np.diff(edges[order])
        return float(lengths[talking > 1].sum() / max(lengths[talking > 0].sum(), 1e-9))

    def within(self, start: float, seconds: float) -> "TurnPattern":
        starts, ends = (np.clip(edge - start, 0, seconds) for edge in (self.starts, self.ends))
        inside = ends > starts
        return TurnPattern(starts[inside], ends[inside], self.roles[inside])

    def without_brief_roles(self) -> "TurnPattern":
        keep = np.bincount(self.roles, self.ends - self.starts)[self.roles] >= _LEAST_SECONDS
        roles = np.unique(self.roles[keep], return_inverse=True)[1]
        return TurnPattern(self.starts[keep], self.ends[keep], roles)


class TurnTaking:
    def __init__(
        self,
        real: Iterable[Sequence[Turn]],
        seconds: float,
        speakers: tuple[int, int],
        overlap: tuple[float, float],
    ) -> None:
        """A real conversation shorter than ``seconds`` is continued with itself."""
        self.seconds, self._speakers, self._overlap = seconds, speakers, overlap
        patterns = [pattern for turns in real if (pattern := TurnPattern.of(turns)).speakers]
        self._origin = "the RTTMs" if patterns else "the built-in turn-taking"
        if not patterns:
            rng = np.random.default_rng(0)
            patterns = [
                TurnPattern.of(_synthetic(count, eagerness, max(600, 2 * seconds), rng))
                for count in range(speakers[0], speakers[1] + 1)
                for eagerness in (0, 0.25, 0.5, 0.75)
            ]
        self._patterns = [_repeated(pattern, seconds) for pattern in patterns]
        lengths = np.array([pattern.ends.max() for pattern in patterns])
        self._bounds = lengths.cumsum() / lengths.sum()
        self.draw(np.random.default_rng(0), _FIRST_TRIES)  # to refuse at once what is too rare

    def draw(self, rng: np.random.Generator, tries: int = _TRIES) -> TurnPattern:
        for _ in range(tries):
            whole = self._patterns[np.searchsorted(self._bounds, rng.random())]
            start = round(rng.uniform(0, whole.ends.max() - self.seconds), 2)
            part = whole.within(start, self.seconds).without_brief_roles()
            fits = self._speakers[0] <= part.speakers <= self._speakers[1]
            if fits and self._overlap[0] <= part.overlap <= self._overlap[1]:
                return part
        raise HubbubError(
            "hardly any {:g} s of {} have {} to {} speakers and {:.0%} to {:.0%} overlap: ".format(
                self.seconds, self._origin, *self._speakers, *self._overlap
            )
            + "widen simulation.speakers or simulation.overlap, or give other --turns"
        )


def _repeated(pattern: TurnPattern, seconds: float) -> TurnPattern:
    length = pattern.ends.max()
    shifts = length * np.arange(np.ceil(seconds / length))[:, None]
    starts, ends = (pattern.starts + shifts).ravel(), (pattern.ends + shifts).ravel()
    return TurnPattern(starts, ends, np.tile(pattern.roles, len(shifts)))


def _synthetic(
    count: int, eagerness: float, seconds: float, rng: np.random.Generator
) -> list[Turn]:
    """Turns of ``count`` speakers, who interrupt or backchannel with probability ``eagerness``."""
    turns: list[Turn] = []
    end, length, role = 0.0, 0.0, 0
    while end < seconds:
        previous, role = role, int(rng.integers(count))
        if role != previous and rng.random() < eagerness:
            start = end - min(rng.exponential(1.0), length)
        else:
            start = end + 0.1 + rng.exponential(0.6)
        length = float(np.clip(rng.lognormal(np.log(2.0), 0.8), 0.3, 15))
        end = max(end, start + length)
        turns.append(Turn(round(start, 2), round(start + length, 2), str(role)))
        if length > 1.5 and rng.random() < eagerness:
            word = round(start + rng.uniform(0, length - 1), 2)
            turns.append(Turn(word, word + round(rng.uniform(0.3, 1), 2), str(rng.integers(count))))
    return turns
