"""Raw samples from a pipe."""

import re
from collections.abc import Iterator
from typing import Any

from hubbub.base.errors import HubbubError

_CONTAINER = re.compile(
    rb"RIFF....WAVE|RF64|fLaC|OggS\0|ID3[\2-\4]\0|NIST_1A|FORM....AIF|....ftyp", re.S
)
_HEAD, _BLOCK = 12, 1 << 16


def pcm_blocks(file: Any, name: str) -> Iterator[bytes]:
    """The bytes of 16-bit samples, as soon as any have come."""
    cure = "as 'ffmpeg -i FILE -f s16le -ac 1 -ar 16000 -' or 'arecord -t raw -f S16_LE' gives"
    if file.isatty():
        raise HubbubError(f"{name} is a terminal: pipe samples in, {cure}")
    if _CONTAINER.match(block := file.read(_HEAD)):
        raise HubbubError(f"{name} is an audio file with a header: give raw samples, {cure}")
    size = 0
    while block:
        size += len(block)
        yield block
        block = file.read1(_BLOCK)
    if size % 2:
        raise HubbubError(f"{name} ends within a sample: give 16-bit samples, {cure}")
