"""An MP3's true length. Without a header that counts its frames, libsndfile stops at a guess."""

import re
import struct
from collections.abc import Iterator

_SYNC = re.compile(rb"\xff[\xfa\xfb\xf2\xf3\xe2\xe3]")  # layer III of MPEG 1, 2 and 2.5
_KILOBITS = (
    (0, 8, 16, 24, 32, 40, 48, 56, 64, 80, 96, 112, 128, 144, 160, 0),
    (0, 32, 40, 48, 56, 64, 80, 96, 112, 128, 160, 192, 224, 256, 320, 0),
)
_RATES, _DIVISORS = (44100, 48000, 32000, 0), {3: 1, 2: 2, 0: 4}
_COUNTS = re.compile(rb"(?:Xing|Info)\0\0\0[\x03\x07\x0b\x0f]....(....)", re.S)
_ROOMY, _TAG_BYTES = 9, 600  # a bit rate whose frames hold a Xing header; and ID3v1's size, or so


def is_counted(head: bytes, size: int) -> bool:
    """Whether a Xing header at the start accounts for all of the file."""
    at = _after_tag(head, 0)
    found = _COUNTS.search(head, at, at + 64)
    return bool(found and size - at - int.from_bytes(found[1]) < _TAG_BYTES)


def recounted(content: bytes) -> tuple[bytes, int] | None:
    """Every frame, under a Xing header that counts them, and how many samples that makes.

    None if the frames differ in rate or channels, as no decoder gives those as one recording.
    """
    frames = list(_frames(content))
    if len({(f[1] & 0x18, f[2] & 0x0C, f[3] >= 0xC0) for f in frames}) > 1:
        return None
    if not (frames := frames[bool(frames and _COUNTS.search(frames[0], 0, 64)) :]):
        return content, 0
    (_, kind, rate, mode), first = frames[0][:4], frames[0][1] & 0x18 == 0x18
    header = bytes([0xFF, kind | 1, _ROOMY << 4 | rate & 0x0C, mode])
    side = ((17, 9), (32, 17))[first][mode >= 0xC0]
    xing = header + bytes(side) + b"Xing" + struct.pack(">II", 1, len(frames))
    return b"".join([xing.ljust(_size(header, 0), b"\0"), *frames]), len(frames) * (576 << first)


def _frames(content: bytes) -> Iterator[bytes]:
    """After anything else, a header counts only if two more follow it."""
    at, in_step = 0, False
    while at < len(content):
        size = _size(content, at := _after_tag(content, at))
        second = _size(content, at + size)
        if size and (in_step or (second and _size(content, at + size + second))):
            yield content[at : (at := at + size)]
            in_step = True
        else:
            found = _SYNC.search(content, at + 1)
            at, in_step = found.start() if found else len(content), False


def _size(content: bytes, at: int) -> int:
    """Of the frame that begins there, or 0."""
    if at + 4 > len(content) or not _SYNC.match(content, at):
        return 0
    version, code = content[at + 1] >> 3 & 3, content[at + 2]
    rate = _RATES[code >> 2 & 3] // _DIVISORS[version]
    kilobits = _KILOBITS[version == 3][code >> 4]
    return rate and kilobits and (72_000 << (version == 3)) * kilobits // rate + (code >> 1 & 1)


def _after_tag(content: bytes, at: int) -> int:
    if not content.startswith(b"ID3", at):
        return at
    return at + 10 + sum(byte << 7 * (3 - n) for n, byte in enumerate(content[at + 6 : at + 10]))
