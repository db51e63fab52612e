"""Audio that libsndfile would misread or cannot open: WAV with a wrong length, and ffmpeg's."""

import io
import re
import shutil
import struct
import subprocess
import tempfile
from pathlib import Path
from typing import Any, BinaryIO

UNKNOWN_LENGTH = 0x7FFF0000  # programs that write WAV to a pipe claim about 2 or 4 GiB

_CHUNK = struct.Struct("<4sI")
_NAME = re.compile(rb"[A-Za-z_][\w ]{3}")
_MP3 = b"\x55\0"
_MOST_CHUNKS, _TRAILING_BYTES = 1000, 512
# No playlists, which would have ffmpeg open other files and addresses.
_CONTAINERS = "mov,matroska,aac,ac3,amr,asf,avi,caf,ape,wv,flv,mpeg,mpegts,nistsphere,wav,ogg,shn"


def with_true_length(file: BinaryIO) -> Any:
    """The file, with a WAV's wrong data length patched. One that was cut stays as it is.

    An MP3 within a WAV comes out of it. None if a second WAV follows the first.
    """
    size, at, mp3 = file.seek(0, io.SEEK_END), 12, False
    name, whole = _chunk(file, 0)
    for _ in range(_MOST_CHUNKS if name == b"RIFF" else 0):
        name, length = _chunk(file, at)
        mp3 = file.read(2) == _MP3 if name == b"fmt " else mp3
        if name == b"data" and mp3 and not size - at - 8 < length < UNKNOWN_LENGTH:
            return io.BytesIO(file.read(min(length, size) or size))
        if name == b"data":
            rest = size - at - 8 - length
            following, its_length = _chunk(file, at + 8 + length + length % 2)
            if b"RIFF" in (following, _chunk(file, whole + 8)[0]):
                return None
            more = _NAME.fullmatch(following) and its_length <= rest
            short = rest > _TRAILING_BYTES and not more and not following.startswith(b"ID3")
            if short or (rest < 0 and whole + 8 <= size):
                return _Patched(file, at + 4, struct.pack("<I", min(length + rest, 2**32 - 1)))
        if name in (b"data", b""):
            break
        at += 8 + length + length % 2
    return file


def converted(file: BinaryIO, seconds: float) -> BinaryIO | str:
    """The file converted by ffmpeg to a WAV of at most ``seconds``, or why that failed."""
    if not (ffmpeg := shutil.which("ffmpeg")):
        return "save it as WAV or FLAC, or install ffmpeg"
    with tempfile.TemporaryDirectory(prefix="hubbub-") as folder:
        source, target = Path(folder, "source"), Path(folder, "target.wav")
        with source.open("wb") as copy:
            file.seek(0)
            shutil.copyfileobj(file, copy)
        command = [ffmpeg, "-nostdin", "-v", "error", "-xerror", "-protocol_whitelist", "file"]
        command += ["-format_whitelist", _CONTAINERS, "-i", str(source), "-vn", "-t", str(seconds)]
        done = subprocess.run([*command, "-rf64", "auto", str(target)], capture_output=True)
        if done.returncode or re.search(rb"partial file|ended prematurely", done.stderr):
            return "nor can ffmpeg read all of it, so save it again as WAV or FLAC"
        return target.open("rb")  # which outlasts its name


def _chunk(file: BinaryIO, at: int) -> tuple[bytes, int]:
    file.seek(at)
    return _CHUNK.unpack(head) if len(head := file.read(8)) == 8 else (b"", 0)


class _Patched:
    def __init__(self, file: Any, at: int, patch: bytes) -> None:
        self._file, self._at, self._patch = file, at, patch
        self.seek, self.tell = file.seek, file.tell

    def read(self, size: int = -1) -> bytes:
        start, content = self._file.tell(), bytearray(self._file.read(size))
        for place, byte in enumerate(self._patch, self._at - start):
            if 0 <= place < len(content):
                content[place] = byte
        return bytes(content)
