"""Reading SubRip and WebVTT."""

import html
import re
from itertools import groupby
from pathlib import Path

from hubbub.base.errors import HubbubError
from hubbub.base.text import raw_lines
from hubbub.formats.tier import Interval

SUFFIXES = ".srt", ".vtt"

_CLOCK = r"(?:(\d{1,3}):)?(\d\d?):(\d\d?)[.,](\d{1,3})"
_TIMES = re.compile(rf"{_CLOCK}\s*-->\s*{_CLOCK}(?!\S)")
_NO_CUE = re.compile(r"(WEBVTT|NOTE|STYLE|REGION)\b")
_STYLE = re.compile(r"</?(?:[ibuv]|c|font|lang|ruby|rt)\b[^<>]*>|<[\d:.]+>|\{\\[^{}]*\}", re.I)


def read_subtitles(path: Path) -> list[Interval]:
    """The cues in the order of their times, without styles."""
    rows = [(number, line.strip()) for number, line in raw_lines(path)]
    cues: list[tuple[float, float, list[str]]] = []
    for block in (list(own) for filled, own in groupby(rows, lambda row: bool(row[1])) if filled):
        timed = [at for at, (_, line) in enumerate(block) if _TIMES.match(line)]
        if not timed and _NO_CUE.match(block[0][1]):
            continue
        for at, (number, line) in enumerate(block):
            if times := _TIMES.match(line):
                cues.append((_seconds(*times.groups()[:4]), _seconds(*times.groups()[4:]), []))
            elif at + 1 in timed and (not at or line.isdecimal()):  # a cue's name or number
                continue
            elif cues and not re.match(r"\d+:\d+.*->", line):
                cues[-1][2].append(html.unescape(_STYLE.sub("", line)))
            elif not _NO_CUE.match(block[0][1]):
                raise HubbubError(
                    f"{path}:{number}: found '{line[:40]}' where a subtitle's times belong: write "
                    "them as 00:01:02,500 --> 00:01:04,000"
                )
    return sorted((start, end, " ".join(texts)) for start, end, texts in cues)


def _seconds(hours: str | None, minutes: str, seconds: str, fraction: str) -> float:
    return 3600 * int(hours or 0) + 60 * int(minutes) + float(f"{seconds}.{fraction}")
