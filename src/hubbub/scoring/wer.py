"""Word error rate, with its counts by kind and a bootstrap interval, alone or beside a baseline."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from os import PathLike
from pathlib import Path
from typing import Any, TypeAlias

import kaldialign
import numpy as np

from hubbub.base.arrays import Array
from hubbub.base.errors import HubbubError
from hubbub.base.progress import log
from hubbub.base.text import lines, names, some
from hubbub.base.words import cased_as, words_of
from hubbub.formats.corpora.kaldi_folder import read_transcripts
from hubbub.formats.corpora.manifest import names_audio
from hubbub.formats.corpora.reading import Reading
from hubbub.formats.corpus import read_corpus
from hubbub.scoring.speaker_words import dialogues_of, fewest_edits, read_dialogues

Transcripts: TypeAlias = Mapping[str, Any] | str | PathLike[str]

_RESAMPLES, _COMMONEST = 10_000, 12


@dataclass(frozen=True)
class WordErrors:
    wer: float
    """The word error rate, in percent."""
    interval: tuple[float, float]
    """The central 95% of the rate when utterances are drawn with replacement."""
    words: int
    substitutions: int
    deletions: int
    insertions: int
    utterances: int
    missing: int
    """Utterances with no hypothesis. Their words are among the deletions."""
    characters: bool = False
    """Whether all these count characters, and not words."""
    speakers: bool = False
    """Whether this is cpWER, in which a word must be of the right speaker."""

    @property
    def errors(self) -> int:
        return self.substitutions + self.deletions + self.insertions

    def to_dict(self) -> dict[str, Any]:
        return {
            "wer": self.wer, "interval": self.interval, "words": self.words,
            "substitutions": self.substitutions, "deletions": self.deletions,
            "insertions": self.insertions, "utterances": self.utterances, "missing": self.missing,
            "characters": self.characters, "errors": self.errors,
        } | ({"cer": self.wer} if self.characters else {})  # fmt: skip

    def __str__(self) -> str:
        (low, high), name = self.interval, "CER" if self.characters else "WER"
        name = f"cp{name}" if self.speakers else name
        units = "characters" if self.characters else "words"
        return (
            f"{name} {self.wer:.2f}% (95% interval {low:.2f} to {high:.2f}): "
            f"{self.errors} errors in {self.words} {units}: {self.substitutions} substituted, "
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
    """The gain in percent of the baseline's errors, or of one error if it has none."""
    relative_interval: tuple[float, float]

    def __str__(self) -> str:
        return (
            f"Gain over the baseline's {self.baseline_wer:.2f}%: {self.points:.2f} points "
            "(paired 95% interval {:.2f} to {:.2f}), ".format(*self.points_interval)
            + f"or {self.relative:.1f}% of its errors "
            + "({:.1f} to {:.1f})".format(*self.relative_interval)
        )


def word_errors(
    reference: Transcripts,
    hypothesis: Transcripts,
    *,
    characters: bool = False,
    tier: str | Sequence[str] = (),
    language: str | None = None,
    transcripts: str | None = None,
    speakers: bool = False,
) -> WordErrors:
    """Score transcripts by id. Each side is a mapping, a file of ``id words``, or a corpus.

    Case, punctuation and Unicode forms make no difference. ``characters`` counts those, without
    the spaces. ``tier`` names those of a corpus's tiers that hold the transcripts. With
    a ``language`` of ``tr`` or ``az``, the capital I is that of the dotless letter.
    ``transcripts`` is as for ``asr.train``. ``speakers`` gives cpWER over recordings: a mapping's
    values are then mappings from speakers, and a file has ``id speaker: words`` lines.
    """
    reading = Reading(names(tier), transcripts)
    lengths, counts, missing = _compared(
        reference, hypothesis, characters, reading, language, speakers
    )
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
        characters,
        speakers,
    )


def wer_gain(
    reference: Transcripts,
    hypothesis: Transcripts,
    baseline: Transcripts,
    *,
    characters: bool = False,
    tier: str | Sequence[str] = (),
    language: str | None = None,
    transcripts: str | None = None,
    speakers: bool = False,
) -> WerGain:
    """The gain of ``hypothesis`` over ``baseline``. It is negative if that is the better."""
    reading = Reading(names(tier), transcripts)
    lengths, ours, _ = _compared(reference, hypothesis, characters, reading, language, speakers)
    theirs = _compared(reference, baseline, characters, reading, language, speakers)[1].sum(axis=1)
    saved = theirs - ours.sum(axis=1)
    baseline_wer = float(100 * theirs.sum() / lengths.sum())
    return WerGain(baseline_wer, *_percentage(saved, lengths), *_percentage(saved, theirs))


def edits(reference: Sequence[str], hypothesis: Sequence[str]) -> tuple[int, int, int]:
    """The fewest substitutions, deletions and insertions."""
    if not reference:
        return 0, 0, len(hypothesis)
    counts = kaldialign.edit_distance(list(reference), list(hypothesis))
    return counts["sub"], counts["del"], counts["ins"]


def commonest_errors(pairs: Iterable[tuple[Sequence[str], Sequence[str]]]) -> list[list[Any]]:
    """Rows of reference word, hypothesis word and count. One of the two words may be empty."""
    aligned = (pair for ref, hyp in pairs for pair in kaldialign.align([*ref], [*hyp], ""))
    counts = Counter(pair for pair in aligned if pair[0] != pair[1])
    return [[*pair, count] for pair, count in counts.most_common(_COMMONEST)]


def _compared(
    reference: Transcripts,
    hypothesis: Transcripts,
    characters: bool,
    reading: Reading,
    language: str | None,
    speakers: bool,
) -> tuple[Array, Array, int]:
    """Word counts (utterances,), edits (utterances, 3), and how many have no hypothesis."""
    (wanted, wanted_name), (found, found_name) = (
        _read(side, characters, reading, language, speakers) for side in (reference, hypothesis)
    )
    if unknown := [key for key in found if key not in wanted]:
        raise HubbubError(
            f"{found_name or 'the hypothesis'} has ids that {wanted_name or 'the reference'} "
            f"lacks ({some(unknown)}): add their references, or remove them"
        )
    lengths = np.array([sum(map(len, own)) for own in wanted.values()], np.int64)
    if not lengths.any():
        raise HubbubError(f"{wanted_name or 'the reference'} has no words: write 'id words' lines")
    if missing := [key for key in wanted if key not in found]:
        where = f" in {found_name}" if found_name else ""
        log.warning("no hypothesis for %s%s: counted as deletions", some(missing), where)
    pairs = ((own, found.get(key, [()])) for key, own in wanted.items())
    counts = np.array([fewest_edits(a, b, edits) if speakers else edits(*a, *b) for a, b in pairs])
    return lengths, counts, len(missing)


def _percentage(parts: Array, wholes: Array) -> tuple[float, tuple[float, float]]:
    """The ratio of the sums over utterances in percent, and its bootstrap interval."""
    # Utterances with equal counts are drawn together, which keeps a large test set quick.
    kinds, sizes = np.unique(np.stack([parts, wholes], axis=1), axis=0, return_counts=True)
    draws = np.random.default_rng(0).multinomial(len(parts), sizes / len(parts), _RESAMPLES) @ kinds
    low, high = np.percentile(100 * draws[:, 0] / np.maximum(draws[:, 1], 1), [2.5, 97.5])
    return float(100 * parts.sum() / max(wholes.sum(), 1)), (float(low), float(high))


def _read(
    source: Transcripts, characters: bool, reading: Reading, language: str | None, speakers: bool
) -> tuple[Mapping[str, list[Sequence[str]]], str]:
    """By id, the units of each speaker, or of all as one. Also the source's name."""

    def units(text: str | Sequence[str]) -> Sequence[str]:
        words = words_of(cased_as(language, " ".join(names(text))).casefold())
        return tuple("".join(words)) if characters else words

    texts: Any
    if isinstance(source, Mapping):
        texts, name = source, ""
    else:
        kaldis = (Path(source) / "text").is_file() and not speakers
        name = str(path := Path(source) / "text" if kaldis else Path(source))
        if path.is_dir() or path.suffix.lower() in (".csv", ".jsonl") or _is_listing(path):
            known = [u for u in read_corpus(path, reading) if u.words is not None]
            texts = dialogues_of(known) if speakers else {u.key: u.words for u in known}
        else:
            texts = read_dialogues(path) if speakers else read_transcripts(path)
    if any(isinstance(text, Mapping) != speakers for text in texts.values()):
        raise HubbubError("each id maps its speakers to their words just when speakers=True")
    return {
        key: list(map(units, text.values() if speakers else [text])) for key, text in texts.items()
    }, name


def _is_listing(path: Path) -> bool:
    """Whether the file is a corpus. A .tsv may be a manifest, or hold ids and words."""
    if path.suffix.lower() == ".tsv":
        return names_audio(next(lines(path), (0, ""))[1].split("\t"))
    return path.suffix.lower() in (".json", ".eaf", ".textgrid")
