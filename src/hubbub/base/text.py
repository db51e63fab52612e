"""Text files as people save them: common Unicode encodings, any line ending, maybe compressed."""

import codecs
import gzip
import io
import lzma
import re
import unicodedata
import zlib
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from hubbub.base.errors import HubbubError

_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
)
_COMPRESSIONS = {b"\x1f\x8b": "gzip", b"\xfd7": "xz"}
_OPENERS: dict[str, Any] = {"gzip": gzip.open, "xz": lzma.open}
_NOT_TEXT = re.compile("[\x00\udc80-\udcff]")
# Byte-order marks of joined files, zero-width spaces, and the end-of-file mark of DOS.
_INVISIBLE = re.compile("[\ufeff\u200b\x1a]")


def _encoding(head: bytes) -> str:
    for mark, name in _MARKS:
        if head.startswith(mark):
            return name
    if len(head) >= 4 and head[0::2].count(0) == 0 and head[1] == head[3] == 0:
        return "utf-16-le"
    if len(head) >= 4 and head[1::2].count(0) == 0 and head[0] == head[2] == 0:
        return "utf-16-be"
    return "utf-8"


def raw_lines(path: Path) -> Iterator[tuple[int, str]]:
    """Every line with its number, counted from 1, and its indentation."""
    try:
        with path.open("rb") as file:
            yield from decoded_lines(file, str(path))
    except OSError as error:
        raise HubbubError(f"{path}: {error.strerror}: check the path") from None


def decoded_lines(file: Any, name: str) -> Iterator[tuple[int, str]]:
    """Each line of a buffered binary file, with its number from 1. The file is left open."""
    number, text = 0, None
    try:
        kind = _COMPRESSIONS.get(file.peek(2)[:2])
        stream: Any = _OPENERS[kind](file) if kind else file
        text = io.TextIOWrapper(stream, _encoding(stream.peek(4)[:4]), "surrogateescape")
        for number, line in enumerate(text, 1):
            if not line.isascii() or "\0" in line or "\x1a" in line:
                if _NOT_TEXT.search(line):
                    raise UnicodeError
                line = _INVISIBLE.sub("", line)
            yield number, line.rstrip("\n")
    except UnicodeError:
        raise HubbubError(
            f"{name}:{max(number, 1)}: this is not UTF-8 or UTF-16 text: save the file as UTF-8"
        ) from None
    except (EOFError, zlib.error, gzip.BadGzipFile, lzma.LZMAError) as error:
        raise HubbubError(f"{name}: the {kind} data is damaged ({error}): copy it again") from None
    finally:
        if text and not text.closed:
            text.detach()


def lines(path: Path) -> Iterator[tuple[int, str]]:
    """The lines that are not blank, stripped, each with its number."""
    for number, line in raw_lines(path):
        if stripped := line.strip():
            yield number, stripped


def composed(text: str) -> str:
    """The text in Unicode's NFC form, so that equal words compare equal."""
    return unicodedata.normalize("NFC", text)


def tokens(text: str) -> list[str]:
    return composed(text).split()


def names(given: str | Sequence[str]) -> list[str]:
    return [given] if isinstance(given, str) else list(given)


def some(names: list[str], most: int = 5) -> str:
    """The first few names, for a message."""
    rest = f" and {len(names) - most} more" if len(names) > most else ""
    return ", ".join(names[:most]) + rest
