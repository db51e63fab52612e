"""Word error rate, with its counts by kind and a bootstrap interval, alone or beside a baseline."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass
from os import PathLike
from pathlib import Path
from typing import Any, TypeAlias

import kaldialign
import numpy as np

from hubbub.base.arrays import Array
from hubbub.base.errors import HubbubError
from hubbub.base.progress import log
from hubbub.base.text import some, tokens
from hubbub.formats.corpus import read_transcripts

Transcripts: TypeAlias = Mapping[str, str | Sequence[str]] | str | PathLike[str]

_RESAMPLES = 10_000


@dataclass(frozen=True)
class WordErrors:
    wer: float
    """In percent."""
    interval: tuple[float, float]
    """The central 95% of the rate when utterances are drawn with replacement."""
    words: int
    substitutions: int
    deletions: int
    insertions: int
    utterances: int
    missing: int
    """Utterances with no hypothesis. Their words are among the deletions."""

    @property
    def errors(self) -> int:
        return self.substitutions + self.deletions + self.insertions

    def to_dict(self) -> dict[str, Any]:
        return asdict(self) | {"errors": self.errors}

    def __str__(self) -> str:
        return (
            f"WER {self.wer:.2f}% (95% interval {self.interval[0]:.2f} to {self.interval[1]:.2f}): "
            f"{self.errors} errors in {self.words} words: {self.substitutions} substituted, "
            f"{self.deletions} deleted, {self.insertions} inserted"
        )


@dataclass(frozen=True)
class WerGain:
    """How far one system's word error rate lies below another's on the same utterances."""

    baseline_wer: float
    points: float
    points_interval: tuple[float, float]
    """The central 95% when utterances are drawn with replacement, the same for both systems."""
    relative: float
    """In percent of the baseline's errors, or of one error if it has none."""
    relative_interval: tuple[float, float]

    def __str__(self) -> str:
        return (
            f"Gain over the baseline's {self.baseline_wer:.2f}%: {self.points:.2f} points "
            "(paired 95% interval {:.2f} to {:.2f}), ".format(*self.points_interval)
            + f"or {self.relative:.1f}% of its errors "
            + "({:.1f} to {:.1f})".format(*self.relative_interval)
        )


def word_errors(reference: Transcripts, hypothesis: Transcripts) -> WordErrors:
    """Score transcripts by id. Each side is a mapping, a file of ``id words``, or a corpus."""
    lengths, counts, missing = _compared(reference, hypothesis)
    errors = counts.sum(axis=1)
    substitutions, deletions, insertions = counts.sum(axis=0).tolist()
    return WordErrors(
        *_percentage(errors, lengths),
        int(lengths.sum()),
        substitutions,
        deletions,
        insertions,
        len(lengths),
        missing,
    )


def wer_gain(reference: Transcripts, hypothesis: Transcripts, baseline: Transcripts) -> WerGain:
    """The gain of ``hypothesis`` over ``baseline``. It is negative if that is the better."""
    lengths, ours, _ = _compared(reference, hypothesis)
    theirs = _compared(reference, baseline)[1].sum(axis=1)
    saved = theirs - ours.sum(axis=1)
    baseline_wer = float(100 * theirs.sum() / lengths.sum())
    return WerGain(baseline_wer, *_percentage(saved, lengths), *_percentage(saved, theirs))


def edits(reference: Sequence[str], hypothesis: Sequence[str]) -> tuple[int, int, int]:
    """The fewest substitutions, deletions and insertions."""
    if not reference:
        return 0, 0, len(hypothesis)
    counts = kaldialign.edit_distance(list(reference), list(hypothesis))
    return counts["sub"], counts["del"], counts["ins"]


def _compared(reference: Transcripts, hypothesis: Transcripts) -> tuple[Array, Array, int]:
    """By utterance its words and its edits, and the number that have no hypothesis."""
    (wanted, wanted_name), (found, found_name) = _read(reference), _read(hypothesis)
    if strangers := [key for key in found if key not in wanted]:
        raise HubbubError(
            f"{found_name or 'the hypothesis'} has ids that {wanted_name or 'the reference'} "
            f"lacks ({some(strangers)}): add their references, or remove them"
        )
    lengths = np.array([len(words) for words in wanted.values()], np.int64)
    if not lengths.any():
        raise HubbubError(f"{wanted_name or 'the reference'} has no words: write 'id words' lines")
    if missing := [key for key in wanted if key not in found]:
        where = f" in {found_name}" if found_name else ""
        log.warning("no hypothesis for %s%s: counted as deletions", some(missing), where)
    counts = np.array([edits(words, found.get(key, ())) for key, words in wanted.items()])
    return lengths, counts, len(missing)


def _percentage(parts: Array, wholes: Array) -> tuple[float, tuple[float, float]]:
    """Of the sums over utterances, with its bootstrap interval."""
    # Utterances with equal counts are drawn together, which keeps a large test set quick.
    kinds, sizes = np.unique(np.stack([parts, wholes], axis=1), axis=0, return_counts=True)
    draws = np.random.default_rng(0).multinomial(len(parts), sizes / len(parts), _RESAMPLES) @ kinds
    low, high = np.percentile(100 * draws[:, 0] / np.maximum(draws[:, 1], 1), [2.5, 97.5])
    return float(100 * parts.sum() / max(wholes.sum(), 1)), (float(low), float(high))


def _read(source: Transcripts) -> tuple[Mapping[str, Sequence[str]], str]:
    if isinstance(source, Mapping):
        return {
            k: tokens(text) if isinstance(text, str) else text for k, text in source.items()
        }, ""
    path = Path(source) / "text" if Path(source).is_dir() else Path(source)
    return read_transcripts(path), str(path)
