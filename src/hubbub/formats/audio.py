"""Audio files to mono samples, refusing those that were cut short."""

import io
import re
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import soundfile
import soxr

from hubbub.base.arrays import Array
from hubbub.base.errors import HubbubError, UtteranceError
from hubbub.formats.pipes import Command

Audio = Path | Command

AUDIO_SUFFIXES = frozenset({".wav", ".flac", ".ogg", ".opus", ".mp3", ".sph", ".aif", ".aiff"})
FULL_SCALE = 32768.0
"""Samples are floats in the range of 16-bit integers, as Kaldi's features expect."""
LOWEST_RATE, HIGHEST_RATE = 4000, 384_000

_BLOCK = 1 << 18
_SHORT_CHUNK = re.compile(r"^\s*(?:data|SSND|Data Size)\s*: (\d+) \(should be (\d+)\)", re.M)
_SPHERE_COUNT = re.compile(rb"sample_count -i (\d+)")
_UNKNOWN_LENGTH = 0x7FFF0000  # programs that write WAV to a pipe claim about 2 or 4 GiB
_MP3_SLACK = 4608  # samples: decoders differ over the padding at either end


@dataclass(frozen=True)
class AudioFile:
    """A file's bytes, which can go to a worker that does not see the disk."""

    name: str
    content: bytes


def read_audio_file(path: Audio) -> AudioFile:
    try:
        if isinstance(path, Command):
            with path.output() as output:
                return AudioFile(str(path), output.read())
        return AudioFile(str(path), path.read_bytes())
    except HubbubError as error:
        raise UtteranceError("failed command", str(error)) from None
    except FileNotFoundError:
        raise UtteranceError("missing audio", f"{path} does not exist: correct the path") from None
    except OSError as error:
        raise UtteranceError("unreadable audio", f"{path}: {error.strerror}") from None


def sample_rate_of(path: Audio) -> int | None:
    """The rate in the file's header, if it has one."""
    try:
        if isinstance(path, Command):
            return int(soundfile.info(io.BytesIO(read_audio_file(path).content)).samplerate)
        with path.open("rb") as file:
            return int(soundfile.info(file).samplerate)
    except (OSError, UtteranceError, soundfile.SoundFileError):
        return None


def decode_audio(file: AudioFile, rate: int, channel: int | None = None) -> tuple[Array, int]:
    """The samples at ``rate``, of one channel or the mean of all, and the file's own rate."""
    try:
        sound = soundfile.SoundFile(io.BytesIO(file.content))
    except soundfile.LibsndfileError as error:
        cause = error.error_string.rstrip(".") if file.content else "the file is empty"
        raise UtteranceError(
            "corrupt audio", f"{file.name}: {cause}: save it again as WAV or FLAC"
        ) from None
    with sound:
        if not LOWEST_RATE <= sound.samplerate <= HIGHEST_RATE:
            raise UtteranceError(
                "corrupt audio",
                f"{file.name} claims {sound.samplerate} samples a second, outside "
                f"{LOWEST_RATE} to {HIGHEST_RATE}: save it again",
            )
        if (channel or 0) >= sound.channels:
            detail = f"{file.name} has {sound.channels}, counted from 0: choose one of them"
            raise UtteranceError("no such channel", detail)
        channel, blocks = 0 if sound.channels == 1 else channel, [np.zeros(0, np.float32)]
        whole = sound.subtype == "PCM_16"  # much faster to read unconverted
        try:
            # In blocks, because a damaged header may claim any length.
            while len(block := sound.read(_BLOCK, "int16" if whole else "float32", always_2d=True)):
                blocks.append(block.mean(1, np.float32) if channel is None else block[:, channel])
        except soundfile.LibsndfileError as error:
            raise UtteranceError(
                "truncated audio",
                f"{file.name} is cut or damaged ({error.error_string.rstrip('.')}): copy it again",
            ) from None
        samples = np.concatenate(blocks, dtype=np.float32)
        if _is_truncated(sound, file.content, len(samples)):
            raise UtteranceError(
                "truncated audio",
                f"{file.name} breaks off after {len(samples) / sound.samplerate:.2f} s: "
                "copy it again",
            )
        if not whole and not np.isfinite(samples).all():
            raise UtteranceError(
                "corrupt audio", f"{file.name} holds samples that are not numbers: save it again"
            )
        if not whole:
            samples *= FULL_SCALE
        return resample(samples, sound.samplerate, rate), sound.samplerate


def resample(samples: Array, rate: int, new_rate: int) -> Array:
    return samples if rate == new_rate else soxr.resample(samples, rate, new_rate)


def _is_truncated(sound: soundfile.SoundFile, content: bytes, decoded: int) -> bool:
    """libsndfile reads what there is of a cut file and reports no error."""
    if sound.format == "OGG":
        return not _ends_with_last_ogg_page(content)
    if sound.format == "MP3":
        counted = b"Xing" in content[:8192] or b"Info" in content[:8192]
        return counted and decoded + _MP3_SLACK < sound.frames  # else the length is a guess
    if sound.format == "NIST" and (count := _SPHERE_COUNT.search(content[:1024])):
        return decoded < int(count[1])
    if chunk := _SHORT_CHUNK.search(sound.extra_info):
        return int(chunk[2]) + 1 < int(chunk[1]) < _UNKNOWN_LENGTH
    return decoded < sound.frames < 1 << 62


def _ends_with_last_ogg_page(content: bytes) -> bool:
    page = len(content)
    while (page := content.rfind(b"OggS\0", max(0, len(content) - (1 << 17)), page)) >= 0:
        header = content[page : page + 27]
        if len(header) == 27 and header[5] & 4:  # the end-of-stream flag
            body = page + 27 + header[26]
            return body + sum(content[page + 27 : body]) <= len(content)
    return False
