"""Audio files to mono samples, refusing those that were cut short."""

import io
import math
import re
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass
from itertools import chain
from pathlib import Path
from typing import BinaryIO, NamedTuple, Self

import numpy as np
import soundfile
import soxr

from hubbub.base.arrays import Array
from hubbub.base.errors import HubbubError, UtteranceError
from hubbub.base.guard import protect
from hubbub.base.problems import remark
from hubbub.formats import mp3
from hubbub.formats.containers import UNKNOWN_LENGTH, converted, with_true_length
from hubbub.formats.pipes import Command

Audio = Path | Command

_OWN = ".wav .wave .flac .ogg .oga .opus .mp3 .sph .aif .aiff .au .caf .w64"
FFMPEGS = frozenset(
    {".m4a", ".m4b", ".aac", ".amr", ".wma", ".webm", ".mp4", ".mov", ".mkv", ".3gp"}
)
AUDIO_SUFFIXES = FFMPEGS.union(_OWN.split())
FULL_SCALE = 32768.0
"""Samples are floats in the range of 16-bit integers, as Kaldi's features expect."""
LOWEST_RATE, HIGHEST_RATE = 4000, 384_000
LONGEST_HOURS = 12

_BLOCK = 1 << 18  # a damaged header may claim any length
_HEAD, _TAIL, _NO_COUNT = 1 << 13, 1 << 17, 1 << 62
_SHORT_CHUNK = re.compile(r"^\s*(?:data|SSND|Data Size)\s*: (\d+) \(should be (\d+)\)", re.M)
_SPHERE_COUNT = re.compile(rb"sample_count -i (\d+)")
_SLIGHT_LOSS = 0.1  # seconds
_CANCELLED = 0.1  # of the power that the mean of unrelated channels has
_PROBE, _FEWEST_PROBED = 7, 64  # every so many samples are looked at
_LARGE_FILE = 1 << 26
_MP3_SLACK = 4608  # samples: decoders differ over the padding at either end


@dataclass(frozen=True)
class AudioFile:
    """A file's bytes, which can go to a worker that does not see the disk."""

    name: str
    content: bytes


def read_audio_file(path: Audio) -> AudioFile:
    with _opened(path) as file:
        if file.seek(0, io.SEEK_END) > _LARGE_FILE and (header := _header(file)):
            check_length(str(path), header.seconds)
        file.seek(0)
        return AudioFile(str(path), file.read())


def check_length(name: str, seconds: float) -> None:
    if seconds > LONGEST_HOURS * 3600:
        detail = f"{name} lasts over {LONGEST_HOURS} hours: cut it into parts"
        raise UtteranceError("audio too long", detail)


def _opened(path: Audio) -> BinaryIO:
    try:
        if isinstance(path, Command):
            with path.output() as output:
                return io.BytesIO(output.read())
        protect(path)
        if (file := path.open("rb")).seekable():
            return file
        with file:
            return io.BytesIO(file.read())
    except HubbubError as error:
        raise UtteranceError("failed command", str(error)) from None
    except FileNotFoundError:
        raise UtteranceError("missing audio", f"{path} does not exist: correct the path") from None
    except OSError as error:
        raise UtteranceError("unreadable audio", f"{path}: {error.strerror}") from None


class Header(NamedTuple):
    rate: int
    seconds: float
    """The duration, or 0 if the header does not say."""


def header_of(path: Audio) -> Header | None:
    """The file's rate and duration, or None if only decoding can tell."""
    with _opened(path) as file:
        return _header(file)


def channels_of(file: AudioFile) -> int:
    with closing(AudioReader(file.name, io.BytesIO(file.content))) as reader:
        return reader.channels


def sample_rate_of(path: Audio) -> int | None:
    with suppress(UtteranceError), open_audio(path) as reader:
        return reader.rate
    return None


def _header(file: BinaryIO) -> Header | None:
    with suppress(soundfile.SoundFileError, _Joined), _Stream.of(file) as sound:
        return Header(sound.samplerate, sound.seconds)
    return None


class _Joined(Exception):
    """The file is several recordings end to end, of which libsndfile would read the first."""


class _Stream(soundfile.SoundFile):  # type: ignore[misc]
    @classmethod
    def of(cls, file: BinaryIO) -> Self:
        if not (file := with_true_length(file)):
            raise _Joined
        size, _ = file.seek(0, io.SEEK_END), file.seek(0)
        head, _ = file.read(_HEAD), file.seek(0)
        if (sound := cls(file)).format != "MP3" or mp3.is_counted(head, size):
            return sound
        stated, _, _ = sound.frames, sound.close(), file.seek(0)
        if not (found := mp3.recounted(content := file.read())):
            raise _Joined
        return cls(io.BytesIO(found[0] if found[1] > stated + _MP3_SLACK else content))

    @property
    def seconds(self) -> float:
        return self.frames / max(self.samplerate, 1) if self.frames < _NO_COUNT else 0.0

    def seekable(self) -> bool:
        """Deny seeking, or soundfile seeks after each block and an MP3 loses its bit reservoir."""
        return False


class AudioReader:
    """An open file, to be decoded once, a block at a time."""

    def __init__(self, name: str, file: BinaryIO) -> None:
        size = file.seek(0, io.SEEK_END)
        file.seek(max(size - _TAIL, 0))
        self.name, self._tail = name, file.read()
        file.seek(0)
        self._head = file.read(_HEAD)
        self._copy: BinaryIO | None = None
        self._cancelling = False
        try:
            last = self._tail.rfind(b"OggS\0")
            if self._head.startswith(b"OggS") and _other_serial(self._head, self._tail[last:]):
                self._convert(file, "it has several streams")
            else:
                self._sound = _Stream.of(file)
        except _Joined:
            detail = f"{name} is several files joined end to end: join them in an audio editor"
            raise UtteranceError("corrupt audio", detail) from None
        except soundfile.LibsndfileError as error:
            if not size:
                detail = f"{name}: the file is empty: copy it again"
                raise UtteranceError("corrupt audio", detail) from None
            self._convert(file, error.error_string.rstrip("."))
        self.rate: int = self._sound.samplerate
        self.channels: int = self._sound.channels
        if not LOWEST_RATE <= self.rate <= HIGHEST_RATE:
            self.close()
            raise UtteranceError(
                "corrupt audio",
                f"{name} claims {self.rate} samples a second, outside {LOWEST_RATE} to "
                f"{HIGHEST_RATE}: save it again",
            )

    def blocks(self, channel: int | None = None) -> Iterator[Array]:
        """Blocks of one channel or of the mean of all, as floats or as 16-bit integers."""
        if not 0 <= (channel or 0) < self.channels:
            detail = f"{self.name} has {self.channels}, counted from 0: choose one of them"
            raise UtteranceError("no such channel", detail)
        channel, decoded = 0 if self.channels == 1 else channel, 0
        check_length(self.name, self._sound.seconds)
        whole = self._sound.subtype == "PCM_16"  # much faster to read unconverted
        while len(block := self._read("int16" if whole else "float32")):
            block = self._mixed(block) if channel is None else block[:, channel]
            if not whole and not np.isfinite(block).all():
                detail = f"{self.name} holds samples that are not numbers: save it again"
                raise UtteranceError("corrupt audio", detail)
            decoded += len(block)
            check_length(self.name, decoded / self.rate)
            yield block if whole else block * np.float32(FULL_SCALE)
        if 0 < (lost := _lacking(self._sound, self._head, self._tail, decoded)) <= _SLIGHT_LOSS:
            remark(f"{self.name} lacks its last {1000 * lost:.0f} ms, and is read without them")
        elif lost:
            detail = f"{self.name} breaks off after {decoded / self.rate:.2f} s: copy it again"
            raise UtteranceError("truncated audio", detail)

    def blocks_at(self, rate: int, channel: int | None = None) -> Iterator[Array]:
        """Blocks of float32 samples, resampled to ``rate`` Hz as they come."""
        stream = soxr.ResampleStream(self.rate, rate, 1) if rate != self.rate else None
        for block in self.blocks(channel):
            block = block.astype(np.float32)
            yield stream.resample_chunk(block) if stream else block
        if stream:
            yield stream.resample_chunk(np.zeros(0, np.float32), last=True)

    def close(self) -> None:
        self._sound.close()
        if self._copy:
            self._copy.close()

    def _convert(self, file: BinaryIO, cause: str) -> None:
        if isinstance(found := converted(file, LONGEST_HOURS * 3600 + 1), str):
            raise UtteranceError("corrupt audio", f"{self.name}: {cause}: {found}") from None
        self._copy, self._sound = found, _Stream.of(found)

    def _mixed(self, block: Array) -> Array:
        """The mean of the channels or, where they cancel, the loudest of them."""
        mean, sample = block.mean(1, np.float32), block[::_PROBE].astype(np.float64)
        powers, left = sample.var(0), sample.mean(1).var()
        if len(sample) < _FEWEST_PROBED or not left * self.channels < _CANCELLED * powers.mean():
            return mean
        if not self._cancelling:
            self._cancelling = True
            remark(f"{self.name}: its channels cancel each other, so one is taken, not their mean")
        return block[:, powers.argmax()].astype(np.float32)

    def _read(self, kind: str) -> Array:
        try:
            return self._sound.read(_BLOCK, kind, always_2d=True)
        except soundfile.LibsndfileError as error:
            cause = error.error_string.rstrip(".")
            detail = f"{self.name} is cut or damaged ({cause}): copy it again"
            raise UtteranceError("truncated audio", detail) from None


@contextmanager
def open_audio(path: Audio) -> Iterator[AudioReader]:
    with _opened(path) as file, closing(AudioReader(str(path), file)) as reader:
        yield reader


def decode_audio(file: AudioFile, rate: int, channel: int | None = None) -> tuple[Array, int]:
    """The samples at ``rate``, of one channel or the mean of all, and the file's own rate."""
    # Once it has freed a block so large, glibc keeps one file's memory for the next. Otherwise
    # each is faulted in anew, which takes a tenth of the time that filter banks do.
    np.empty(1 << 24, np.uint8)
    with closing(AudioReader(file.name, io.BytesIO(file.content))) as reader:
        blocks = reader.blocks_at(rate, channel)
        samples = next(blocks, np.zeros(0, np.float32))  # for most files, all of them
        if (second := next(blocks, None)) is not None:
            grown = bytearray()  # it grows in place, where joining would take twice the memory
            for block in chain([samples, second], blocks):
                grown += block.data
            samples = np.frombuffer(grown, np.float32)
    return samples, reader.rate


def mono_samples(samples: Array, rate: int) -> Array:
    """Mono at 16-bit scale, from floats within ±1 or int16, of shape (samples[, channels])."""
    samples = np.asarray(samples)
    known = samples.dtype == np.int16 or samples.dtype.kind == "f"
    if not known or samples.ndim not in (1, 2) or not np.isfinite(samples).all():
        raise HubbubError("samples must be finite floats or int16, with a row for each instant")
    if samples.ndim == 2 and samples.shape[1] > len(samples) > 0:
        raise HubbubError("the samples have more channels than instants: transpose them")
    if not LOWEST_RATE <= rate <= HIGHEST_RATE:
        raise HubbubError(f"the sample rate must be {LOWEST_RATE} to {HIGHEST_RATE} Hz")
    scaled = samples.astype(np.float32) * (1 if samples.dtype == np.int16 else FULL_SCALE)
    return scaled if scaled.ndim == 1 else scaled.mean(axis=1)


def resample(samples: Array, rate: int, new_rate: int) -> Array:
    return samples if rate == new_rate else soxr.resample(samples, rate, new_rate)


def _lacking(sound: soundfile.SoundFile, head: bytes, tail: bytes, decoded: int) -> float:
    """The seconds that were cut off, or infinity if unknown. libsndfile reports no error."""
    stated = sound.frames if sound.frames < _NO_COUNT else decoded
    if sound.format == "OGG":
        return 0 if _ends_with_last_ogg_page(tail) else math.inf
    if sound.format == "MP3":
        counted = b"Xing" in head or b"Info" in head  # else the length is a guess
        stated = stated if counted and decoded + _MP3_SLACK < stated else decoded
    elif sound.format == "NIST" and (count := _SPHERE_COUNT.search(head[:1024])):
        stated = int(count[1])
    elif chunk := _SHORT_CHUNK.search(sound.extra_info):
        promised, held = int(chunk[1]), int(chunk[2])
        cut = held + 1 < promised < UNKNOWN_LENGTH
        stated = max(decoded, 1) * promised / max(held, 1) if cut else decoded
    lost = max(stated - decoded, 0) / sound.samplerate
    return math.inf if lost and not decoded else lost


def _other_serial(page: bytes, other: bytes) -> bool:
    return len(other) >= 18 and page[14:18] != other[14:18]


def _ends_with_last_ogg_page(content: bytes) -> bool:
    page = len(content)
    while (page := content.rfind(b"OggS\0", 0, page)) >= 0:
        header = content[page : page + 27]
        if len(header) == 27 and header[5] & 4:  # the end-of-stream flag
            body = page + 27 + header[26]
            return body + sum(content[page + 27 : body]) <= len(content)
    return False
