"""The utterances that training cannot use: each is named, counted and listed in a file."""

from collections import Counter
from collections.abc import Iterable
from pathlib import Path

from hubbub.base.errors import HubbubError
from hubbub.base.files import write_text
from hubbub.base.progress import log

Skip = tuple[str, str, str]
"""An example's key, the kind of failure, and its cause and cure."""

_NAMED = 10


class Skips:
    def __init__(self, path: Path | None, totals: dict[str, int], most_share: float) -> None:
        """``totals`` has the number of utterances in each corpus, by the prefix of its keys.

        Without a file to list them in, all are named as they come.
        """
        self._path, self._totals, self._most_share = path, totals, most_share
        self._skips: dict[str, tuple[str, str]] = {}

    def __contains__(self, key: str) -> bool:
        return key in self._skips

    def recount(self, totals: dict[str, int]) -> None:
        """For corpora whose recordings have been cut."""
        self._totals = self._totals | totals

    @property
    def counts(self) -> dict[str, int]:
        return dict(Counter(kind for kind, _ in self._skips.values()).most_common())

    def add(self, skips: Iterable[Skip]) -> None:
        """Record these, and stop the run if too many of a corpus have failed."""
        for key, kind, detail in skips:
            self._skips[key] = kind, detail
            if len(self._skips) <= _NAMED or not self._path:
                log.warning("skipping %s: %s: %s", key, kind, detail)
        lines = (f"{key}\t{kind}\t{detail}\n" for key, (kind, detail) in self._skips.items())
        if self._path:
            write_text(self._path, "".join(lines))
        where = f"in {self._path}" if self._path else "above"
        for corpus, total in self._totals.items():
            kinds = [kind for key, (kind, _) in self._skips.items() if key.startswith(f"{corpus}/")]
            if len(kinds) > self._most_share * total or len(kinds) == total:
                raise HubbubError(
                    f"{len(kinds)} of the {total} {corpus} utterances cannot be used "
                    f"({_summary(Counter(kinds))}), and the limit is {self._most_share:.0%}: mend "
                    f"those listed {where}, or raise data.most_skipped with --set"
                )

    def report(self) -> None:
        if self._skips:
            summary = _summary(Counter(self.counts))
            log.warning("skipped %d utterances (%s): see %s", len(self._skips), summary, self._path)


def _summary(counts: Counter[str]) -> str:
    return ", ".join(f"{kind}: {count}" for kind, count in counts.most_common())
