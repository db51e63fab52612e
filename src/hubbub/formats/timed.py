"""Words with their times, as CTM and as subtitles. Whatever they hold stays text."""

import html
import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from hubbub.base.errors import HubbubError
from hubbub.base.text import own_lines, tokens

_LINE, _LONGEST_CUE, _PAUSE = 42, 7.0, 0.6  # characters, and seconds


@dataclass(frozen=True)
class Word:
    text: str
    start: float
    end: float
    """Like ``start``, in seconds from the start of the recording."""
    confidence: float | None = None
    """The word's posterior, from 0 to 1."""
    speaker: str | None = None


def ctm_text(recording: str, words: Iterable[Word]) -> str:
    def line(word: Word) -> str:
        fields = [recording, "1", f"{word.start:.3f}", f"{word.end - word.start:.3f}", word.text]
        if word.confidence is not None or word.speaker:  # fields go by their place
            fields.append("NA" if word.confidence is None else f"{word.confidence:.2f}")
        return " ".join([*fields, "lex", word.speaker] if word.speaker else fields) + "\n"

    return "".join(map(line, words))


def srt_text(words: Sequence[Word]) -> str:
    def plain(text: str) -> str:
        """Escape angle brackets and braces, which players take for markup."""
        return text.replace("<", "&lt;").replace(">", "&gt;").replace("{", "(").replace("}", ")")

    return "".join(
        f"{number}\n{_span(cue, ',')}\n{plain(f'{cue[0].speaker}: ') if cue[0].speaker else ''}"
        f"{plain(_wrapped(cue))}\n\n"
        for number, cue in enumerate(_cues(words), 1)
    )


def vtt_text(words: Sequence[Word]) -> str:
    def voice(name: str | None) -> str:
        return f"<v {html.escape(name, quote=False)}>" if name else ""

    return "WEBVTT\n\n" + "".join(
        f"{_span(cue, '.')}\n{voice(cue[0].speaker)}{html.escape(_wrapped(cue), quote=False)}\n\n"
        for cue in _cues(words)
    )


def _cues(words: Sequence[Word]) -> Iterator[list[Word]]:
    cue: list[Word] = []
    for word in words:
        if cue and (
            word.speaker != cue[-1].speaker
            or word.start - cue[-1].end > _PAUSE
            or word.end - cue[0].start > _LONGEST_CUE
            or sum(len(each.text) + 1 for each in cue) + len(word.text) > 2 * _LINE - 8
        ):
            yield cue
            cue = []
        cue.append(word)
    if cue:
        yield cue


def _wrapped(cue: list[Word]) -> str:
    """The cue's text, on two lines of about equal length if one is too short."""
    if len(text := " ".join(word.text for word in cue)) <= _LINE or " " not in text:
        return text
    spaces = (at for at, letter in enumerate(text) if letter == " ")
    middle = min(spaces, key=lambda at: abs(2 * at - len(text)))
    return f"{text[:middle]}\n{text[middle + 1 :]}"


def _span(cue: list[Word], mark: str) -> str:
    def clock(seconds: float) -> str:
        whole, thousandths = divmod(round(1000 * seconds), 1000)
        return f"{whole // 3600:02}:{whole // 60 % 60:02}:{whole % 60:02}{mark}{thousandths:03}"

    return f"{clock(cue[0].start)} --> {clock(max(word.end for word in cue))}"


def read_ctm(path: Path) -> dict[str, list[Word]]:
    """Each recording's words. Comments begin with two semicolons."""
    found: dict[str, list[Word]] = {}
    for number, line in own_lines(path, "name a CTM file or a TextGrid"):
        if not (fields := tokens(line)) or fields[0].startswith(";;"):
            continue
        try:
            recording, _, start, length, text, *_ = fields
            if not (0 <= float(start) < math.inf and 0 <= float(length) < math.inf):
                raise ValueError
        except ValueError:
            raise HubbubError(
                f"{path}:{number}: found '{line.strip()[:60]}': write 'recording channel start "
                "duration word', in seconds"
            ) from None
        word = Word(text, float(start), float(start) + float(length))
        found.setdefault(recording, []).append(word)
    return found
