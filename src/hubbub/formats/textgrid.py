"""Praat's TextGrids, in the long and the short text form."""

import re
from collections.abc import Iterator, Mapping, Sequence
from itertools import pairwise
from pathlib import Path

from hubbub.base.errors import HubbubError
from hubbub.base.problems import remark
from hubbub.base.text import raw_lines

Interval = tuple[float, float, str]

# To Praat the file is its strings and its free-standing numbers. The rest is comment.
_TOKEN = re.compile(r'"((?:[^"]|"")*+)"|![^\n]*|(?<![^\s=])([-+]?\.?\d[\d.eE+-]*)(?!\S)|(")')
_SIZE = re.compile(r"^[ \t]*(?:intervals|points): size = (\d{1,18})", re.M)
_ENTRY = re.compile(r"^[ \t]*(?:intervals|points) ?\[\d+\]:", re.M)


def read_textgrid(path: Path) -> Iterator[tuple[str, list[tuple[Interval, int]]]]:
    """Each interval tier's name, and its intervals with their lines."""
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
        number(), number()
        for _ in range(int(number())):
            kind, name, _, _ = take(True), take(True), number(), number()
            times, entries = 2 if kind == "IntervalTier" else 1, []
            for _ in range(int(number())):
                span = [number() for _ in range(times)]
                entries.append(((span[0], span[-1], take(True)), line))
            if kind == "IntervalTier":
                yield name, entries
            elif any(mark for (_, _, mark), _ in entries):
                remark(f"{path}: the tier '{name}' has points and no intervals, and is not used")
        if next(tokens, None):
            raise ValueError
    except (ValueError, OverflowError):
        raise HubbubError(
            f"{path}:{line}: this is not a whole TextGrid: save it again from Praat, as a text file"
        ) from None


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
    layers = [
        (f"{name} {number + 1}" if number else name, layer)
        for name, intervals in tiers.items()
        for number, layer in enumerate(_layers(intervals))
    ]
    seconds = max(round(seconds, 3), 0.001, *(own[-1][1] for _, own in layers if own))
    rows = ['File type = "ooTextFile"', 'Object class = "TextGrid"', "", "xmin = 0"]
    rows += [f"xmax = {seconds}", "tiers? <exists>", f"size = {len(layers)}", "item []:"]
    for number, (name, layer) in enumerate(layers, 1):
        filled, reached = [], 0.0
        for start, end, text in (*layer, (seconds, seconds, "")):
            filled += [
                part for part in ((reached, start, ""), (start, end, text)) if part[0] < part[1]
            ]
            reached = end
        rows += [f"    item [{number}]:", '        class = "IntervalTier"']
        rows += [f"        name = {_quoted(name)}", "        xmin = 0", f"        xmax = {seconds}"]
        rows.append(f"        intervals: size = {len(filled)}")
        for index, (start, end, text) in enumerate(filled, 1):
            rows += [f"        intervals [{index}]:", f"            xmin = {start}"]
            rows += [f"            xmax = {end}", f"            text = {_quoted(text)}"]
    return "\n".join(rows) + "\n"


def _layers(intervals: Sequence[Interval]) -> list[list[Interval]]:
    layers: list[list[Interval]] = [[]]
    for start, end, text in sorted((round(a, 3), round(b, 3), text) for a, b, text in intervals):
        if (layer := next((own for own in layers if not own or own[-1][1] <= start), None)) is None:
            layers.append(layer := [])
        layer.append((start, end, text))
    return layers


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
