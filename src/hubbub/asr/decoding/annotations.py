"""A recording's transcripts as an ELAN file or a TextGrid."""

from bisect import bisect_right
from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path

from hubbub.asr.decoding.transcription import Transcript
from hubbub.formats.elan import elan_text, filled_elan
from hubbub.formats.textgrid import filled_textgrid, textgrid_text
from hubbub.formats.tier import UTTERANCES, Interval, Tier, detail_name, layers_of
from hubbub.formats.timed import Word

_DETAILS = "words", "phones"

_Segment = tuple[Word, dict[str, list[Word]]]
"""With its words and its phones."""


def annotations_text(parts: list[Transcript], suffix: str, folder: Path, detailed: bool) -> str:
    """A copy of the file whose blanks they fill, or else a new one with tiers for each speaker.

    ``detailed`` adds those of the words and the phones.
    """
    name, *origin = parts[0].source or ("",)
    audio, elan = Path(name) if name else None, suffix == ".eaf"
    if origin and (path := Path(origin[0])).suffix.lower() == suffix.lower():
        texts = defaultdict[str, list[Interval]](list)
        for part in parts:
            texts[part.source[2]] += _intervals(part.segments)
        return filled_elan(path, texts, audio, folder) if elan else filled_textgrid(path, texts)
    tiers = _tiers([own for part in parts for own in _segments(part)], detailed)
    if elan:
        return elan_text(tiers, audio, folder)
    return textgrid_text({t.name: t.intervals for t in tiers}, parts[0].recording_seconds)


def _segments(part: Transcript) -> list[_Segment]:
    """A transcript that a program has made may have only words, and then each is a segment."""
    segments = part.segments or part.words
    found: list[_Segment] = [(own, {name: [] for name in _DETAILS}) for own in segments]
    starts = [segment.start for segment in segments]
    for name in _DETAILS if segments else ():
        for word in getattr(part, name):
            found[max(bisect_right(starts, (word.start + word.end) / 2) - 1, 0)][1][name].append(
                word
            )
    return found


def _tiers(segments: list[_Segment], detailed: bool) -> list[Tier]:
    by_speaker: defaultdict[str, list[_Segment]] = defaultdict(list)
    for each in sorted(segments, key=lambda own: own[0].start):
        by_speaker[each[0].speaker or ""].append(each)
    tiers: dict[str, Tier] = {}
    for speaker, own in sorted(by_speaker.items()) or [("", [])]:
        layers = layers_of((segment.start, segment.end) for segment, _ in own)
        for layer in range(max(layers, default=0) + 1):
            chosen = [each for each, n in zip(own, layers, strict=True) if n == layer]
            name = _unused(speaker if speaker and len(by_speaker) > 1 else UTTERANCES, tiers)
            tiers[name] = Tier(name, _intervals(s for s, _ in chosen), speaker, UTTERANCES)
            for kind in _DETAILS if detailed else ():
                words = _intervals(word for _, details in chosen for word in details[kind])
                detail = _unused(detail_name(name, kind), tiers)
                tiers[detail] = Tier(detail, words, speaker, kind)
    return list(tiers.values())


def _unused(name: str, taken: dict[str, Tier]) -> str:
    names = (f"{name} {number}" for number in range(2, len(taken) + 3))
    return name if name not in taken else next(own for own in names if own not in taken)


def _intervals(words: Iterable[Word]) -> list[Interval]:
    return [(word.start, word.end, word.text) for word in words]
