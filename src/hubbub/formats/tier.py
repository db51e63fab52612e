"""A tier of ELAN or Praat, and the names of those that Hubbub writes."""

import re
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, field

Interval = tuple[float, float, str]

UTTERANCES = "utterances"
"""The tier of a speaker without a name, and ELAN's type for all tiers of utterances."""

_DETAIL = re.compile(r"(?:(.*) - )?(?:words|phones)(?: \d+)?", re.S)


@dataclass(frozen=True)
class Tier:
    name: str
    intervals: Sequence[Interval]
    participant: str = ""
    kind: str = ""
    """ELAN's linguistic type, or Praat's class."""
    dependent: bool = False
    places: Sequence[str] = field(default=(), compare=False)
    """Where each interval is in its file, for messages."""

    @property
    def has_text(self) -> bool:
        return any(text.strip() for _, _, text in self.intervals)


def detail_name(utterances: str, detail: str) -> str:
    """The name of the ``words`` or the ``phones`` that go with a tier of utterances."""
    return detail if utterances == UTTERANCES else f"{utterances} - {detail}"


def owner_of(name: str, names: Collection[str]) -> str | None:
    """The tier among these whose words or phones the named one holds."""
    found = _DETAIL.fullmatch(name)
    return owner if found and (owner := found[1] or UTTERANCES) in names else None


def layers_of(spans: Iterable[Sequence[float]]) -> list[int]:
    """For spans in the order of their starts, the lowest layer in which each overlaps no other."""
    ends, found = list[float](), []
    for start, end, *_ in spans:
        found.append(layer := next((n for n, own in enumerate(ends) if own <= start), len(ends)))
        ends[layer : layer + 1] = [end]
    return found
