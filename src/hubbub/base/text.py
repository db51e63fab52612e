"""Text files as people save them: common Unicode encodings, any line ending, maybe compressed."""

import codecs
import gzip
import io
import lzma
import re
import unicodedata
import zlib
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, islice
from pathlib import Path
from typing import Any

from hubbub.base.errors import HubbubError
from hubbub.base.foreign import binary_kind, check_readable
from hubbub.base.guard import protect
from hubbub.base.problems import remark

_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
)
_COMPRESSIONS = {b"\x1f\x8b": "gzip", b"\xfd7": "xz"}
_OPENERS: dict[str, Any] = {"gzip": gzip.open, "xz": lzma.open}
_NOT_TEXT = re.compile("[\x00\udc80-\udcff]")
_BLOCK = 1 << 14
_LONE_RETURN = re.compile(rb"\r(?!\0*[\r\n])")
# Byte-order marks of joined files, zero-width spaces, and the end-of-file mark of DOS.
_INVISIBLE = "\ufeff\u200b\x1a"
_CLEANED = str.maketrans("\r", " ", _INVISIBLE)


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

    def blocks() -> Iterator[list[str]]:
        protect(path)
        try:
            with path.open("rb") as file:
                yield from _blocks(file, str(path))
        except OSError as error:
            raise HubbubError(f"{path}: {error.strerror}: check the path") from None

    return enumerate(chain.from_iterable(blocks()), 1)


def decoded_lines(file: Any, name: str) -> Iterator[tuple[int, str]]:
    """Each line of a buffered binary file, with its number from 1. The file is left open."""
    return enumerate(chain.from_iterable(_blocks(file, name)), 1)


def _blocks(file: Any, name: str) -> Iterator[list[str]]:
    number, text, noted = 0, None, False
    try:
        kind = _COMPRESSIONS.get(file.peek(2)[:2])
        stream: Any = _OPENERS[kind](file) if kind else file
        if other := binary_kind(head := stream.peek(4)):
            cure = "in Praat, use 'Save as text file'" if "Praat" in other else "save it as text"
            raise HubbubError(f"{name} is {other}, which is not read here: {cure}")
        by_feeds = 0 < head.count(b"\n") >= len(_LONE_RETURN.findall(head))
        encoding = _encoding(head[:4])
        text = io.TextIOWrapper(stream, encoding, "surrogateescape", "\n" if by_feeds else None)
        while block := text.read(_BLOCK) + text.readline():
            block = block.replace("\r\n", "\n").removesuffix("\n")
            if _is_clean(block):
                number += len(found := block.split("\n"))
                yield found
                continue
            for line in block.split("\n"):
                number, line = number + 1, line.strip("\r")
                if _NOT_TEXT.search(line):
                    raise UnicodeError
                if "\r" in line and not noted:
                    noted = True
                    remark(f"{name}:{number}: a carriage return (CR) in a line is read as a space")
                yield [line.translate(_CLEANED)]
    except UnicodeError:
        raise HubbubError(
            f"{name}:{max(number, 1)}: this is not UTF-8 or UTF-16 text: save the file as UTF-8"
        ) from None
    except (EOFError, zlib.error, gzip.BadGzipFile, lzma.LZMAError) as error:
        raise HubbubError(f"{name}: the {kind} data is damaged ({error}): copy it again") from None
    finally:
        if text and not text.closed:
            text.detach()


def _is_clean(block: str) -> bool:
    return not any(map(block.__contains__, f"\0\r{_INVISIBLE}")) and (
        block.isascii() or not _NOT_TEXT.search(block)
    )


def own_lines(path: Path, cure: str) -> Iterator[tuple[int, str]]:
    """``raw_lines`` of a plain list or text. A file of a format that has a name is refused."""
    check_readable(path, cure)
    rows = raw_lines(path)
    first = list(islice(rows, 1))
    check_readable(path, cure, first[0][1].strip() if first else "")
    return chain(first, rows)


def lines(path: Path) -> Iterator[tuple[int, str]]:
    """The lines that are not blank, stripped, each with its number."""
    for number, line in raw_lines(path):
        if stripped := line.strip():
            yield number, stripped


def note_stray_quotes(path: Path, found: Iterable[str]) -> None:
    """A name with half a pair of quotes is another name than the one that was meant."""
    if odd := [name for name in dict.fromkeys(found) if '"' in name and name.count('"') % 2]:
        remark(f"{path}: a lone quote is taken as a part of {some(odd)}: if it is none, remove it")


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
