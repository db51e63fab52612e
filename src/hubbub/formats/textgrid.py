"""Praat's TextGrids, in the long and the short text form."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import pairwise
from pathlib import Path

from hubbub.base.errors import HubbubError
from hubbub.base.problems import remark
from hubbub.base.text import raw_lines
from hubbub.formats.tier import Interval, Tier, layers_of

_INTERVALS = "IntervalTier"

# To Praat the file is its strings and its free-standing numbers. The rest is comment.
_TOKEN = re.compile(r'"((?:[^"]|"")*+)"|![^\n]*|(?<![^\s=])([-+]?\.?\d[\d.eE+-]*)(?!\S)|(")')
_SIZE = re.compile(r"^[ \t]*(?:intervals|points): size = (\d{1,18})", re.M)
_ENTRY = re.compile(r"^[ \t]*(?:intervals|points) ?\[\d+\]:", re.M)


def read_textgrid(path: Path) -> list[Tier]:
    """The tiers of intervals."""
    tiers = _grid(path)[1]
    for tier in (tier for tier in tiers if tier.kind != _INTERVALS and tier.has_text):
        remark(f"{path}: the tier '{tier.name}' has points and no intervals, and is not used")
    return [tier for tier in tiers if tier.kind == _INTERVALS]


def _grid(path: Path) -> tuple[tuple[float, float], list[Tier]]:
    """The span of time, and all tiers. A point is an interval without length."""
    text = "\n".join(row for _, row in raw_lines(path))
    if "chronological TextGrid" in text[:100]:
        raise HubbubError(f"{path} is in Praat's chronological form: use 'Save as text file' there")
    _check_counts(path, text)
    tokens, line = _tokens(text), 1

    def take(string: bool) -> str:
        nonlocal line
        line, kind, value = next(tokens, (line, None, ""))
        if kind != string:
            raise ValueError
        return value

    def number() -> float:
        return float(take(False))

    try:
        if not take(True).startswith("ooTextFile") or take(True) != "TextGrid":
            raise ValueError
        whole, tiers = (number(), number()), []
        for _ in range(int(number())):
            kind, name, _, _ = take(True), take(True), number(), number()
            intervals, places = [], []
            for _ in range(int(number())):
                span = [number() for _ in range(2 if kind == _INTERVALS else 1)]
                intervals.append((span[0], span[-1], take(True)))
                places.append(f"{path}:{line}")
            tiers.append(Tier(name, intervals, kind=kind, places=places))
        if next(tokens, None):
            raise ValueError
    except (ValueError, OverflowError):
        raise HubbubError(
            f"{path}:{line}: this is not a whole TextGrid: save it again from Praat, as a text file"
        ) from None
    return whole, tiers


def _check_counts(path: Path, text: str) -> None:
    """Praat reads only as many intervals as a tier says, so saving it there would lose the rest."""
    for stated, following in pairwise([*_SIZE.finditer(text), None]):
        assert stated
        held = len(
            _ENTRY.findall(text, stated.end(), following.start() if following else len(text))
        )
        if held > int(stated[1]):
            raise HubbubError(
                f"{path}:{text.count(chr(10), 0, stated.start()) + 1}: the tier's count is "
                f"{stated[1]} and it has {held} entries: correct that number in a text editor"
            )


def textgrid_text(tiers: Mapping[str, Sequence[Interval]], seconds: float) -> str:
    """A TextGrid's text. A tier whose intervals overlap, as Praat's cannot, becomes several."""
    layers: dict[tuple[str, int], list[Interval]] = {}
    for name, intervals in tiers.items():
        ordered = sorted((round(a, 3), round(b, 3), text) for a, b, text in intervals)
        layers[name, 0] = []
        for number, interval in zip(layers_of(own[:2] for own in ordered), ordered, strict=True):
            layers.setdefault((name, number), []).append(interval)
    seconds = max(round(seconds, 3), 0.001, *(own[-1][1] for own in layers.values() if own))
    whole = [
        Tier(f"{name} {n + 1}" if n else name, _tiled(own, 0, seconds), kind=_INTERVALS)
        for (name, n), own in layers.items()
    ]
    return _text((0, seconds), whole)


def filled_textgrid(path: Path, texts: Mapping[str, Sequence[Interval]]) -> str:
    """A copy in which blank intervals take the texts that lie in them, by the names of tiers."""

    def filled(tier: Tier) -> Iterator[Interval]:
        for start, end, old in tier.intervals:
            own = [new for new in texts.get(tier.name, ()) if start <= new[0] < end and new[2]]
            own = [(a, min(b, end), text) for a, b, text in own if not old.strip()]
            yield from _tiled(own, start, end) if own else [(start, end, old)]

    span, tiers = _grid(path)
    return _text(span, [replace(tier, intervals=list(filled(tier))) for tier in tiers])


def _tiled(intervals: Sequence[Interval], first: float, last: float) -> list[Interval]:
    """With blank intervals between them."""
    found, reached = [], first
    for start, end, text in (*intervals, (last, last, "")):
        found += [part for part in ((reached, start, ""), (start, end, text)) if part[0] < part[1]]
        reached = end
    return found


def _text(span: tuple[float, float], tiers: list[Tier]) -> str:
    rows = ['File type = "ooTextFile"', 'Object class = "TextGrid"', "", f"xmin = {span[0]}"]
    rows += [f"xmax = {span[1]}", "tiers? <exists>", f"size = {len(tiers)}", "item []:"]
    for number, tier in enumerate(tiers, 1):
        entries = "intervals" if tier.kind == _INTERVALS else "points"
        own = [f"class = {_quoted(tier.kind)}", f"name = {_quoted(tier.name)}"]
        own += [
            f"xmin = {span[0]}",
            f"xmax = {span[1]}",
            f"{entries}: size = {len(tier.intervals)}",
        ]
        for index, (start, end, text) in enumerate(tier.intervals, 1):
            fields = [f"xmin = {start}", f"xmax = {end}", f"text = {_quoted(text)}"]
            if entries == "points":
                fields = [f"number = {start}", f"mark = {_quoted(text)}"]
            own += [f"{entries} [{index}]:", *(f"    {field}" for field in fields)]
        rows += [f"    item [{number}]:", *(f"        {row}" for row in own)]
    return "\n".join(rows) + "\n"


def _quoted(text: str) -> str:
    return '"{}"'.format(text.replace('"', '""'))


def _tokens(text: str) -> Iterator[tuple[int, bool, str]]:
    """Each token's line, whether it is a string, and its value."""
    line, counted = 1, 0
    for match in _TOKEN.finditer(text):
        line, counted = line + text.count("\n", counted, match.start()), match.start()
        if match[1] is not None:
            yield line, True, match[1].replace('""', '"')
        elif match[2]:
            yield line, False, match[2]
        elif match[3]:  # a quote that is not closed
            raise ValueError
