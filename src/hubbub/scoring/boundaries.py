"""How far the boundaries of aligned words, or phones, lie from those of a reference."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass
from difflib import SequenceMatcher
from pathlib import Path
from typing import Any

import numpy as np

from hubbub.base.errors import HubbubError
from hubbub.base.files import StrPath
from hubbub.base.progress import log
from hubbub.base.text import names, some
from hubbub.base.words import words_of
from hubbub.formats.corpora.tiers import named_tiers
from hubbub.formats.corpora.utterance import files_under, ids_of
from hubbub.formats.textgrid import read_textgrid
from hubbub.formats.tier import Interval
from hubbub.formats.timed import read_ctm

_TOLERANCES = 10, 20, 40, 100  # ms
_PAUSES = "", "sil", "sp", "<sil>", "<eps>", "<p:>", "!sil", "h#", "pau"
_WORDS = "words", "word", "* - words", "ort-mau"


@dataclass(frozen=True)
class BoundaryErrors:
    mean_ms: float
    """Over the starts and the ends of the matched words."""
    median_ms: float
    bias_ms: float
    """How much later than the reference's they lie on average."""
    within: dict[int, float]
    """By milliseconds, the percentage of all the reference's boundaries that are found so near."""
    words: int
    missing: int
    """The reference's words that the hypothesis lacks."""
    extra: int

    def to_dict(self) -> dict[str, Any]:
        return asdict(self)

    def __str__(self) -> str:
        near = ", ".join(f"{share:.1f}% within {ms} ms" for ms, share in self.within.items())
        return (
            f"Boundary error {self.mean_ms:.1f} ms (median {self.median_ms:.1f}, bias "
            f"{self.bias_ms:+.1f}): {near}\nOf {self.words} labels, {self.missing} are missing, "
            f"and the hypothesis has {self.extra} more"
        )


def boundary_errors(
    reference: StrPath, hypothesis: StrPath, *, tier: str | Sequence[str] = ()
) -> BoundaryErrors:
    """Each side is a CTM file, a TextGrid, or a folder of TextGrids. Words are matched by text.

    ``tier`` has patterns for the tiers of both sides. By default they are those called ``words``.
    """
    wanted, found = (_read(Path(side), names(tier)) for side in (reference, hypothesis))
    if len(wanted) == len(found) == 1:
        found = dict(zip(wanted, found.values(), strict=True))
    if unknown := [key for key in found if key not in wanted]:
        log.warning("%s has no reference for %s: not scored", reference, some(unknown))
    if lacking := [key for key in wanted if key not in found]:
        log.warning("%s lacks %s: counted as missing", hypothesis, some(lacking))
    pairs = [pair for key, own in wanted.items() for pair in _matched(own, found.get(key, []))]
    if not pairs:
        raise HubbubError(
            f"{reference} and {hypothesis} have no word in common: check that they are of the same "
            "recordings, and name their tiers with --tier"
        )
    late = (1000 * np.array([np.subtract(b[:2], a[:2]) for a, b in pairs])).round(3)
    words, heard = (sum(len(side.get(key, ())) for key in wanted) for side in (wanted, found))
    within = {ms: 50 * int((np.abs(late) <= ms).sum()) / words for ms in _TOLERANCES}
    figures = np.abs(late).mean(), np.median(np.abs(late)), late.mean()
    mean, median, bias = map(float, figures)
    return BoundaryErrors(mean, median, bias, within, words, words - len(pairs), heard - len(pairs))


def _matched(ours: list[Interval], theirs: list[Interval]) -> list[tuple[Interval, Interval]]:
    a, b = ([words_of(text.casefold()) or text for _, _, text in own] for own in (ours, theirs))
    if a == b:
        return list(zip(ours, theirs, strict=True))
    blocks = SequenceMatcher(None, a, b, autojunk=False).get_matching_blocks()
    return [(ours[i + n], theirs[j + n]) for i, j, size in blocks for n in range(size)]


def _read(path: Path, tiers: list[str]) -> dict[str, list[Interval]]:
    files = files_under(path) if path.is_dir() else [path]
    if grids := [file for file in files if file.suffix.lower() == ".textgrid"]:
        found = {key: _intervals(file, tiers) for file, key in ids_of(grids).items()}
    elif path.is_dir():
        raise HubbubError(f"{path} holds no TextGrid: name a folder of them, or a CTM file")
    else:
        found = {k: [(w.start, w.end, w.text) for w in own] for k, own in read_ctm(path).items()}
    return {
        key: sorted(each for each in own if each[2].strip().lower() not in _PAUSES)
        for key, own in found.items()
    }


def _intervals(path: Path, wanted: list[str]) -> list[Interval]:
    if len(tiers := read_textgrid(path)) > 1:
        tiers = named_tiers(path, tiers, wanted or _WORDS)
    return [interval for tier in tiers for interval in tier.intervals]
