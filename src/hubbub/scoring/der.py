"""Diarization error rate as NIST's md-eval counts it, and the Jaccard error rate of DIHARD."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from os import PathLike
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
from scipy.optimize import linear_sum_assignment
from scipy.sparse import csr_array

from hubbub.base.arrays import Array
from hubbub.base.errors import HubbubError
from hubbub.base.progress import log
from hubbub.base.text import some
from hubbub.formats.rttm import Region, merged, read_rttm, read_uem

Turns: TypeAlias = Mapping[str, Sequence[tuple[float, float, str]]] | str | PathLike[str]
Regions: TypeAlias = Mapping[str, Sequence[Region]] | str | PathLike[str]


@dataclass(frozen=True)
class DiarizationErrors:
    """Rates are in percent of ``seconds``, and None where there is no reference speech."""

    der: float | None
    miss: float | None
    false_alarm: float | None
    confusion: float | None
    jer: float | None
    """The Jaccard error rate: a mean over reference speakers, with overlap and no collar."""
    seconds: float
    """The scored speech, counted once for each speaker."""
    overlap_precision: float | None
    """The percentage of the hypothesis's overlap that is overlap in the reference."""
    overlap_recall: float | None
    files: dict[str, "DiarizationErrors"] = field(default_factory=dict)

    def to_dict(self) -> dict[str, Any]:
        files = {name: errors._totals() for name, errors in self.files.items()}
        return self._totals() | {"files": files}

    def _totals(self) -> dict[str, Any]:
        return {
            "der": self.der, "miss": self.miss, "false_alarm": self.false_alarm,
            "confusion": self.confusion, "jer": self.jer, "seconds": self.seconds,
            "overlap_precision": self.overlap_precision, "overlap_recall": self.overlap_recall,
        }  # fmt: skip

    def __str__(self) -> str:
        rows = [["", "DER", "miss", "false alarm", "confusion", "JER", "speech (s)"]]
        for name, errors in [*self.files.items(), ("total", self)]:
            rates = errors.der, errors.miss, errors.false_alarm, errors.confusion, errors.jer
            shown = ("-" if rate is None else f"{rate:.2f}" for rate in rates)
            rows.append([name, *shown, f"{errors.seconds:.2f}"])
        first, *widths = (max(map(len, column)) for column in zip(*rows, strict=True))
        return "\n".join(
            "  ".join([row[0].ljust(first), *map(str.rjust, row[1:], widths)]) for row in rows
        )


def diarization_errors(
    reference: Turns,
    hypothesis: Turns,
    *,
    uem: Regions | None = None,
    collar: float = 0.0,
    skip_overlap: bool = False,
) -> DiarizationErrors:
    """Score RTTM files or folders, or mappings from recording to ``(start, end, speaker)``.

    ``collar`` is the seconds left out on each side of every reference boundary. Only what ``uem``
    lists is scored; without one, all of the reference's recordings are.
    """
    if not 0 <= collar < math.inf:
        raise HubbubError(f"the collar cannot be {collar}: give seconds, 0 or more")
    true = reference if isinstance(reference, Mapping) else read_rttm(Path(reference))
    found = hypothesis if isinstance(hypothesis, Mapping) else read_rttm(Path(hypothesis))
    regions = uem if uem is None or isinstance(uem, Mapping) else read_uem(Path(uem))
    names = _recordings(true, found, regions)
    each = {}
    for name in names:
        within = None if regions is None else regions[name]
        each[name] = _sums(true.get(name, ()), found.get(name, ()), within, collar, skip_overlap)
    files = {name: _rates(sums, {}) for name, sums in each.items()}
    total = _rates(np.sum(list(each.values()), axis=0), files)
    if total.der is None:
        raise HubbubError("no reference speech is left to score: check the UEM and the collar")
    return total


def _recordings(true: Mapping[str, Any], found: Mapping[str, Any], regions: Any) -> list[str]:
    if not true:
        raise HubbubError("the reference has no SPEAKER lines: check the path")
    if regions is None and (strays := sorted(found.keys() - true.keys())):
        raise HubbubError(
            f"the hypothesis has {some(strays)}, and the reference only {some(sorted(true))}: use "
            "the same ids in both, or list the recordings to score in a UEM"
        )
    known = true.keys() | found.keys()
    names = sorted(known if regions is None else known & regions.keys())
    if not true.keys() & names:
        raise HubbubError(f"the UEM lists none of {some(sorted(true))}: use the reference's ids")
    if outside := sorted(known.difference(names)):
        log.warning("not in the UEM, and so not scored: %s", some(outside))
    if silent := sorted(set(names) - true.keys()):
        log.warning("no reference, so all speech is a false alarm: %s", some(silent))
    if absent := sorted((true.keys() & names) - found.keys()):
        log.warning("no hypothesis, so all speech is missed: %s", some(absent))
    return names


def _sums(true: Any, found: Any, regions: Any, collar: float, skip_overlap: bool) -> Array:
    """One recording's totals for ``_rates``, from the pieces between all boundaries."""
    speakers, guesses = _by_speaker(true), _by_speaker(found)
    edges = [edge for turns in speakers for turn in turns for edge in turn]
    collars = merged((edge - collar, edge + collar) for edge in edges)
    lists = [*speakers, *guesses, collars, merged(regions or ())]
    cuts = np.unique([0.0, *(edge for spans in lists for span in spans for edge in span)])
    lengths = np.diff(cuts)
    if regions is not None:
        lengths = lengths * _activity([lists[-1]], cuts).sum(0)
    active, guessed = _activity(speakers, cuts), _activity(guesses, cuts)
    together = ((active * lengths) @ guessed.T).toarray()
    # As in md-eval, speakers are paired before the collars and overlaps are taken out.
    rows, columns = linear_sum_assignment(together, maximize=True)
    ref, hyp, right = active.sum(0), guessed.sum(0), (active[rows] * guessed[columns]).sum(0)
    scored = lengths * (1 - _activity([collars], cuts).sum(0)) * ((ref < 2) | (not skip_overlap))

    spoken = active @ lengths
    jaccard = together / np.maximum(spoken[:, None] + guessed @ lengths - together, 1e-9)
    matched = jaccard[linear_sum_assignment(jaccard, maximize=True)].sum()
    counts = (
        ref, np.maximum(ref - hyp, 0), np.maximum(hyp - ref, 0),
        np.minimum(ref, hyp) - right, ref > 1, hyp > 1, (ref > 1) & (hyp > 1),
    )  # fmt: skip
    return np.array([*(scored @ count for count in counts), np.count_nonzero(spoken), matched])


def _by_speaker(turns: Iterable[tuple[float, float, str]]) -> list[list[Region]]:
    spans: dict[str, list[Region]] = {}
    for start, end, speaker in turns:
        if not 0 <= start <= end < math.inf:
            raise HubbubError(f"'{speaker}' speaks from {start} to {end}: give a start and an end")
        spans.setdefault(speaker, []).append((start, end))
    return [merged(own, touching=False) for own in spans.values()]


def _activity(lists: list[list[Region]], cuts: Array) -> Any:
    """A sparse row for each list, with 1 for the pieces that it covers."""
    covered = [
        [piece for span in np.searchsorted(cuts, spans).tolist() for piece in range(*span)]
        for spans in lists
    ]
    pieces = np.array([piece for row in covered for piece in row], np.int64)
    starts = np.cumsum([0, *map(len, covered)])
    return csr_array((np.ones(len(pieces)), pieces, starts), (len(lists), len(cuts) - 1))


def _rates(sums: Array, files: dict[str, DiarizationErrors]) -> DiarizationErrors:
    seconds, missed, false, confused, overlap, guessed, both, speakers, matched = sums.tolist()

    def percent(part: float, whole: float) -> float | None:
        return 100 * max(part, 0.0) / whole if whole > 1e-9 else None

    return DiarizationErrors(
        der=percent(missed + false + confused, seconds),
        miss=percent(missed, seconds),
        false_alarm=percent(false, seconds),
        confusion=percent(confused, seconds),
        jer=percent(speakers - matched, speakers),
        seconds=seconds,
        overlap_precision=percent(both, guessed),
        overlap_recall=percent(both, overlap),
        files=files,
    )
