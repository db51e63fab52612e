"""Long recordings with ELAN or TextGrid tiers. Only what is annotated becomes an utterance."""

import math
import re
from collections.abc import Sequence
from dataclasses import replace
from fnmatch import fnmatchcase
from pathlib import Path

from hubbub.base.errors import HubbubError
from hubbub.base.problems import complain, remark
from hubbub.base.text import composed, some, tokens
from hubbub.formats.corpora.reading import Reading
from hubbub.formats.corpora.utterance import Utterance, as_id, part_id
from hubbub.formats.elan import read_elan
from hubbub.formats.textgrid import read_textgrid
from hubbub.formats.tier import UTTERANCES, Tier, owner_of

SUFFIXES = ".eaf", ".textgrid"

_SHORTEST_BLANK = 0.15  # seconds: in a TextGrid, a shorter one is only the space between two


def read_tiers(path: Path, whole: Utterance, reading: Reading) -> list[Utterance]:
    """The parts of ``whole`` in the tiers that are wanted."""
    elan = path.suffix.lower() == ".eaf"
    tiers = read_elan(path, whole.audio) if elan else read_textgrid(path)
    blanks = reading.fill or (elan and not reading.transcribed)  # in Praat, most are pauses
    chosen, found = _chosen(path, tiers, reading, blanks), []
    ours = _speakers_tiers(tiers)
    for tier in chosen:
        own = [tier.name] if len(chosen) > 1 else []
        named = tier.name if tier in ours and not tier.name.startswith(UTTERANCES) else ""
        if (first := re.sub(r" \d+\Z", "", named)) in (other.name for other in ours):
            named = first  # whose own segments overlap
        speaker = as_id(tier.participant or named or "-".join([whole.speaker, *own]))
        for (start, end, text), where in zip(tier.intervals, tier.places, strict=True):
            if words := tuple(tokens(text)):
                if reading.fill:
                    continue
            elif not (blanks and start < end and (elan or _is_open(start, end, chosen))):
                continue
            if 0 <= start < end < math.inf:
                key, source = part_id(whole.key, start, *own), (str(path.absolute()), tier.name)
                part = Utterance(key, whole.audio, speaker, words, start, end, whole.key, where)
                found.append(replace(part, blank_in=source if reading.fill else None))
            else:
                complain(f"{where}: '{text[:40]}' has no stretch of time: align it")
    return found


def named_tiers(path: Path, tiers: list[Tier], wanted: Sequence[str]) -> list[Tier]:
    """Those whose names match one of the patterns, in any case."""
    patterns = [composed(pattern).casefold() for pattern in wanted]
    folded = ((tier, composed(tier.name).casefold()) for tier in tiers)
    if found := [t for t, n in folded if any(n == p or fnmatchcase(n, p) for p in patterns)]:
        return found
    raise HubbubError(
        f"{path} has no tier {some(list(wanted))}, only {_listed(tiers)}: check --tier"
    )


def _chosen(path: Path, tiers: list[Tier], reading: Reading, blanks: bool) -> list[Tier]:
    if not (used := [tier for tier in tiers if tier.has_text or (blanks and tier.intervals)]):
        remark(f"{path} has no annotation, so none of its recording is used")
        return []
    if reading.tiers:
        return named_tiers(path, tiers, reading.tiers)
    if reading.fill and path.suffix.lower() == ".eaf":  # a blank in a dependent one is a gloss
        return [tier for tier in used if not tier.dependent]
    names, ours = {tier.name for tier in used}, _speakers_tiers(tiers)
    whole = [tier for tier in used if not owner_of(tier.name, names)]
    one_each = len({tier.participant for tier in whole if not tier.dependent} - {""}) == len(whole)
    if len(whole) > 1 and not one_each and not all(tier in ours for tier in whole):
        raise HubbubError(
            f"{path} has the tiers {_listed(used)}: name that of the transcripts with --tier"
        )
    return whole


def _speakers_tiers(tiers: list[Tier]) -> list[Tier]:
    """The tiers of utterances, as Hubbub writes them."""
    names = {tier.name for tier in tiers}
    owners = {owner_of(name, names) for name in names}
    return [tier for tier in tiers if tier.kind == UTTERANCES or tier.name in owners]


def _is_open(start: float, end: float, tiers: list[Tier]) -> bool:
    """Whether a TextGrid's blank interval may hold speech that no tier has the words of."""
    return end - start >= _SHORTEST_BLANK and not any(
        min(b, end) - max(a, start) > min(b - a, end - start) / 2 and text.strip()
        for tier in tiers
        for a, b, text in tier.intervals
    )


def _listed(tiers: list[Tier]) -> str:
    return some([f"'{tier.name}'" for tier in tiers], 12)
