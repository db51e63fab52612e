"""Long recordings with ELAN or TextGrid tiers. Only what is annotated becomes an utterance."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase
from itertools import chain
from pathlib import Path
from urllib.parse import unquote
from xml.etree import ElementTree

from hubbub.base.errors import HubbubError
from hubbub.base.problems import complain, remark
from hubbub.base.text import composed, raw_lines, some, tokens
from hubbub.formats.corpora.utterance import Utterance, as_id, locate, part_id
from hubbub.formats.textgrid import Interval, read_textgrid

SUFFIXES = ".eaf", ".textgrid"


@dataclass(frozen=True)
class _Tier:
    name: str
    participant: str
    entries: list[tuple[Interval, str]]
    """Each interval, with its place in the file for messages."""


def read_tiers(
    path: Path, whole: Utterance, wanted: Sequence[str], blanks: bool = False
) -> list[Utterance]:
    """The annotated parts of ``whole``, in the tiers whose names match one of the patterns.

    ``blanks`` adds ELAN's segments without text. A TextGrid's blank intervals are its pauses.
    """
    if elan := path.suffix.lower() == ".eaf":
        tiers = list(_elan_tiers(path, _elan_document(path), whole.audio))
    else:
        tiers = [
            _Tier(name, "", [(interval, f"{path}:{line}") for interval, line in entries])
            for name, entries in read_textgrid(path)
        ]
    chosen, found = _chosen(path, tiers, wanted, blanks := blanks and elan), []
    for tier in chosen:
        own = [tier.name] if len(chosen) > 1 else []
        speaker = as_id(tier.participant or "-".join([whole.speaker, *own]))
        for (start, end, text), where in tier.entries:
            if not (words := tuple(tokens(text))) and not (blanks and start < end):
                continue
            if 0 <= start < end < math.inf:
                key = part_id(whole.key, start, *own)
                found.append(
                    Utterance(key, whole.audio, speaker, words, start, end, whole.key, where)
                )
            else:
                complain(f"{where}: '{text[:40]}' has no stretch of time: align it")
    return found


def linked_media(path: Path) -> Path | None:
    """The file that an ELAN document names, if it is there. Sound goes before video."""
    if path.suffix.lower() != ".eaf":
        return None
    found = (
        locate(name, path.parent) for own in _media(_elan_document(path)) for name in _names(own)
    )
    return next((file for file in found if file.name and file.is_file()), None)


def _names(media: ElementTree.Element) -> Iterator[str]:
    for url in (unquote(media.get(name, "")) for name in ("RELATIVE_MEDIA_URL", "MEDIA_URL")):
        yield from (url.removeprefix("file://").removeprefix("file:"), url.rpartition("/")[2])


def _chosen(path: Path, tiers: list[_Tier], wanted: Sequence[str], blanks: bool) -> list[_Tier]:
    used = [
        tier for tier in tiers if any(blanks or text.strip() for (_, _, text), _ in tier.entries)
    ]
    names = some([f"'{tier.name}'" for tier in used or tiers], 12)
    if not used:
        remark(f"{path} has no annotation, so none of its recording is used")
    elif wanted:
        patterns = [composed(pattern).casefold() for pattern in wanted]
        folded = ((tier, composed(tier.name).casefold()) for tier in tiers)
        if not (
            used := [t for t, n in folded if any(n == p or fnmatchcase(n, p) for p in patterns)]
        ):
            raise HubbubError(
                f"{path} has no tier {some(list(wanted))}, only {names}: check --tier"
            )
    elif len(used) > 1:
        raise HubbubError(f"{path} has the tiers {names}: name that of the transcripts with --tier")
    return used


def _elan_document(path: Path) -> ElementTree.Element:
    text = "\n".join(line for _, line in raw_lines(path)).lstrip()
    try:
        if "<!ENTITY" in text:  # which can blow a small file up
            raise ElementTree.ParseError("it declares entities")
        return ElementTree.fromstring(text)
    except ElementTree.ParseError as error:
        raise HubbubError(f"{path} is not an ELAN file ({error}): save it again") from None


def _media(document: ElementTree.Element) -> list[ElementTree.Element]:
    found = document.iter("MEDIA_DESCRIPTOR")
    return sorted(found, key=lambda media: not media.get("MIME_TYPE", "").startswith("audio"))


def _elan_tiers(path: Path, document: ElementTree.Element, audio: object) -> Iterator[_Tier]:
    """An ELAN document's tiers. Annotations that share one stretch of time are joined."""
    name = composed(audio.name) if isinstance(audio, Path) else ""
    media = sorted(_media(document), key=lambda each: name not in map(composed, _names(each)))
    if (
        units := next(document.iter("HEADER"), document).get("TIME_UNITS", "milliseconds")
    ) != "milliseconds":
        raise HubbubError(f"{path} counts time in {units}: save it again from ELAN")
    try:
        origin = int(media[0].get("TIME_ORIGIN", 0)) if media else 0
        times = {
            slot.get("TIME_SLOT_ID"): (origin + int(value)) / 1000
            for slot in document.iter("TIME_SLOT")
            if (value := slot.get("TIME_VALUE"))
        }
    except ValueError as error:
        raise HubbubError(f"{path}: a time is no number ({error}): save it again") from None
    by_id = {each.get("ANNOTATION_ID"): each for each in document.iterfind("TIER/ANNOTATION/*")}
    for tier in document.iter("TIER"):
        entries: list[tuple[Interval, str]] = []
        last = None
        for annotation in _in_order(tier.findall("ANNOTATION/*")):
            root, text = annotation, annotation.findtext("ANNOTATION_VALUE") or ""
            for _ in range(16):  # references may go round in a damaged file
                root = by_id.get(root.get("ANNOTATION_REF", ""), root)
            start, end = (times.get(root.get(f"TIME_SLOT_REF{n}"), math.nan) for n in (1, 2))
            where = f"{path}: annotation {annotation.get('ANNOTATION_ID')}"
            if entries and (root is last or (math.isnan(start) and math.isnan(entries[-1][0][1]))):
                (start, _, before), where = entries.pop()
                text = f"{before} {text}"
            entries.append(((start, end, text), where))
            last = root
        yield _Tier(tier.get("TIER_ID", ""), tier.get("PARTICIPANT", ""), entries)


def _in_order(annotations: list[ElementTree.Element]) -> list[ElementTree.Element]:
    """Each subdivision after the one that it names as its previous, wherever the file has it."""
    following = {each.get("PREVIOUS_ANNOTATION"): each for each in annotations}
    found: dict[ElementTree.Element, None] = {}
    firsts = (each for each in annotations if not each.get("PREVIOUS_ANNOTATION"))
    for each in chain(firsts, annotations):
        while each not in found:
            found[each] = None
            each = following.get(each.get("ANNOTATION_ID", ""), each)
    return list(found)
