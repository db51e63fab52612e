"""ELAN's annotation format (EAF 3.0): reading tiers, writing them, and filling blanks in a copy."""

import math
import mimetypes
import os
import re
from collections.abc import Iterator, Mapping, Sequence
from datetime import UTC, datetime
from itertools import chain
from pathlib import Path
from urllib.parse import unquote
from xml.etree import ElementTree
from xml.etree.ElementTree import Element, SubElement

from hubbub.base.errors import HubbubError
from hubbub.base.text import composed, raw_lines
from hubbub.formats.corpora.utterance import locate
from hubbub.formats.tier import Interval, Tier

_SCHEMA = {
    "{http://www.w3.org/2001/XMLSchema-instance}noNamespaceSchemaLocation": (
        "http://www.mpi.nl/tools/elan/EAFv3.0.xsd"
    )
}
_NOT_XML = re.compile("[\x00-\x08\x0b-\x1f\ud800-\udfff\ufffe\uffff]")


def read_elan(path: Path, audio: object = None) -> list[Tier]:
    """Times count from the start of ``audio``."""
    return [tier for tier, _ in _tiers(path, _document(path), audio)]


def linked_media(path: Path) -> Path | None:
    """The file that an ELAN document names, if it is there. Sound goes before video."""
    if path.suffix.lower() != ".eaf":
        return None
    return next(filter(None, (_file_of(own, path) for own in _media(_document(path)))), None)


def elan_text(tiers: Sequence[Tier], audio: Path | None, folder: Path) -> str:
    """A document for ``folder``. No tier's intervals may overlap."""
    now = datetime.now(UTC).isoformat(timespec="seconds")
    root = Element("ANNOTATION_DOCUMENT", _SCHEMA, AUTHOR="", DATE=now, FORMAT="3.0", VERSION="3.0")
    header = SubElement(root, "HEADER", MEDIA_FILE="", TIME_UNITS="milliseconds")
    if audio:
        kind = "audio/x-wav" if audio.suffix.lower() == ".wav" else mimetypes.guess_type(audio)[0]
        _link(SubElement(header, "MEDIA_DESCRIPTOR", MIME_TYPE=kind or "audio/*"), audio, folder)
    order, times = SubElement(root, "TIME_ORDER"), list[int]()
    for tier in tiers:
        own = SubElement(root, "TIER", LINGUISTIC_TYPE_REF=tier.kind, TIER_ID=tier.name)
        own.attrib |= {"PARTICIPANT": tier.participant} if tier.participant else {}
        for start, end, text in tier.intervals:
            times += round(1000 * start), max(round(1000 * end), round(1000 * start) + 1)
            annotation = SubElement(
                SubElement(own, "ANNOTATION"), "ALIGNABLE_ANNOTATION",
                ANNOTATION_ID=f"a{len(times) // 2}", TIME_SLOT_REF1=f"ts{len(times) - 1}",
                TIME_SLOT_REF2=f"ts{len(times)}",
            )  # fmt: skip
            SubElement(annotation, "ANNOTATION_VALUE").text = text
    for number, time in sorted(enumerate(times, 1), key=lambda slot: slot[1]):
        SubElement(order, "TIME_SLOT", TIME_SLOT_ID=f"ts{number}", TIME_VALUE=str(time))
    SubElement(header, "PROPERTY", NAME="lastUsedAnnotationId").text = str(len(times) // 2)
    for kind in dict.fromkeys(tier.kind for tier in tiers):
        SubElement(
            root, "LINGUISTIC_TYPE", GRAPHIC_REFERENCES="false", LINGUISTIC_TYPE_ID=kind,
            TIME_ALIGNABLE="true",
        )  # fmt: skip
    ElementTree.indent(root, "    ")
    return _text(root)


def filled_elan(
    path: Path, texts: Mapping[str, Sequence[Interval]], audio: Path | None, folder: Path
) -> str:
    """A copy for ``folder``, in which blank annotations take the texts that begin with them."""
    root = _document(path)
    for tier, annotations in list(_tiers(path, root, audio)):
        new = {start: text for start, _, text in texts.get(tier.name, ())}
        for (start, _, old), annotation in zip(tier.intervals, annotations, strict=True):
            if new.get(start) and not old.strip():
                values = annotation.findall("ANNOTATION_VALUE")
                (values or [SubElement(annotation, "ANNOTATION_VALUE")])[0].text = new[start]
    for media in _media(root):
        if file := _file_of(media, path):
            _link(media, file, folder)
    return _text(root)


def _text(root: Element) -> str:
    text = _NOT_XML.sub(" ", ElementTree.tostring(root, "unicode"))
    return f'<?xml version="1.0" encoding="UTF-8"?>\n{text}\n'


def _link(media: Element, file: Path, folder: Path) -> None:
    """ELAN writes paths into its URLs as they are, without escapes."""
    whole = file.parent.resolve() / file.name
    relative = os.path.relpath(whole, folder.resolve())
    media.set("MEDIA_URL", f"file://{whole}")
    media.set("RELATIVE_MEDIA_URL", relative if relative.startswith("../") else f"./{relative}")


def _file_of(media: Element, path: Path) -> Path | None:
    found = (locate(name, path.parent) for name in _names(media))
    return next((file for file in found if file.name and file.is_file()), None)


def _names(media: Element) -> Iterator[str]:
    for url in (media.get(name, "") for name in ("RELATIVE_MEDIA_URL", "MEDIA_URL")):
        for own in (url, unquote(url)):
            yield from (own.removeprefix("file://").removeprefix("file:"), own.rpartition("/")[2])


def _document(path: Path) -> Element:
    text = "\n".join(line for _, line in raw_lines(path)).lstrip()
    builder = ElementTree.TreeBuilder(insert_comments=True, insert_pis=True)
    try:
        if "<!ENTITY" in text:  # which can blow a small file up
            raise ElementTree.ParseError("it declares entities")
        return ElementTree.fromstring(text, ElementTree.XMLParser(target=builder))
    except ElementTree.ParseError as error:
        raise HubbubError(f"{path} is not an ELAN file ({error}): save it again") from None


def _media(document: Element) -> list[Element]:
    found = document.iter("MEDIA_DESCRIPTOR")
    return sorted(found, key=lambda media: not media.get("MIME_TYPE", "").startswith("audio"))


def _times(path: Path, document: Element, audio: object) -> dict[str | None, float]:
    name = composed(audio.name) if isinstance(audio, Path) else ""
    media = sorted(_media(document), key=lambda each: name not in map(composed, _names(each)))
    units = next(document.iter("HEADER"), document).get("TIME_UNITS", "milliseconds")
    if units != "milliseconds":
        raise HubbubError(f"{path} counts time in {units}: save it again from ELAN")
    try:
        origin = int(media[0].get("TIME_ORIGIN", 0)) if media else 0
        return {
            slot.get("TIME_SLOT_ID"): (origin + int(value)) / 1000
            for slot in document.iter("TIME_SLOT")
            if (value := slot.get("TIME_VALUE"))
        }
    except ValueError as error:
        raise HubbubError(f"{path}: a time is no number ({error}): save it again") from None


def _tiers(path: Path, document: Element, audio: object) -> Iterator[tuple[Tier, list[Element]]]:
    """With each interval's first annotation. Those that share one stretch of time are joined."""
    times = _times(path, document, audio)
    by_id = {each.get("ANNOTATION_ID"): each for each in _annotations(document)}
    for tier in document.iter("TIER"):
        intervals, firsts, last = list[Interval](), [], None
        for annotation in _in_order(_annotations(tier)):
            root, value = annotation, annotation.find("ANNOTATION_VALUE")
            text = (
                "" if value is None else (value.text or "") + "".join(c.tail or "" for c in value)
            )
            for _ in range(16):  # references may go round in a damaged file
                root = by_id.get(root.get("ANNOTATION_REF", ""), root)
            start, end = (times.get(root.get(f"TIME_SLOT_REF{n}"), math.nan) for n in (1, 2))
            if intervals and (root is last or (math.isnan(start) and math.isnan(intervals[-1][1]))):
                start, _, before = intervals.pop()
                text = f"{before} {text}"
            else:
                firsts.append(annotation)
            intervals.append((start, end, text))
            last = root
        places = [f"{path}: annotation {each.get('ANNOTATION_ID')}" for each in firsts]
        name, who, kind = (
            tier.get(n, "") for n in ("TIER_ID", "PARTICIPANT", "LINGUISTIC_TYPE_REF")
        )
        yield Tier(name, intervals, who, kind, "PARENT_REF" in tier.attrib, places), firsts


def _annotations(parent: Element) -> list[Element]:
    return [each for each in parent.iterfind(".//ANNOTATION/*") if isinstance(each.tag, str)]


def _in_order(annotations: list[Element]) -> list[Element]:
    """Each subdivision after the one that it names as its previous, wherever the file has it."""
    following = {each.get("PREVIOUS_ANNOTATION"): each for each in annotations}
    found: dict[Element, None] = {}
    firsts = (each for each in annotations if not each.get("PREVIOUS_ANNOTATION"))
    for each in chain(firsts, annotations):
        while each not in found:
            found[each] = None
            each = following.get(each.get("ANNOTATION_ID", ""), each)
    return list(found)
