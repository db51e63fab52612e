import io
import shutil
import subprocess

import numpy as np
import pytest
import soundfile

from hubbub.base.errors import UtteranceError
from hubbub.formats.audio import FULL_SCALE, AudioFile, decode_audio


def tone(rate):
    return 0.5 * np.sin(2 * np.pi * 440 * np.arange(3 * rate) / rate)


def encoded(samples, rate, kind, subtype=None):
    soundfile.write(buffer := io.BytesIO(), samples, rate, subtype, format=kind)
    return buffer.getvalue()


@pytest.mark.parametrize(
    ("rate", "kind", "subtype", "channels"),
    [
        (16000, "WAV", "PCM_16", 1),
        (16000, "WAV", "FLOAT", 1),
        (44100, "WAV", "PCM_24", 2),
        (8000, "FLAC", None, 1),
        (16000, "NIST", None, 1),
    ],
)
def test_every_encoding_gives_the_same_samples(rate, kind, subtype, channels):
    content = encoded(np.tile(tone(rate)[:, None], channels), rate, kind, subtype)
    samples, found_rate = decode_audio(AudioFile("f", content), 16000)
    assert found_rate == rate
    np.testing.assert_allclose(samples[200:-200] / FULL_SCALE, tone(16000)[200:-200], atol=1e-3)


@pytest.mark.parametrize("kind", ["WAV", "FLAC", "OGG", "MP3", "NIST", "AIFF"])
def test_a_cut_file_is_refused_and_a_whole_one_is_not(kind):
    noise = np.random.default_rng(0).uniform(-0.5, 0.5, 48000)
    content = encoded(noise, 16000, kind)
    assert len(decode_audio(AudioFile("f", content), 16000)[0]) >= 48000
    with pytest.raises(UtteranceError, match="truncated audio"):
        decode_audio(AudioFile("f", content[: len(content) * 2 // 3]), 16000)


@pytest.mark.parametrize(
    "content",
    [b"", b"not audio" * 99, encoded(np.full(99, np.nan), 16000, "WAV", "FLOAT")],
    ids=["empty", "text", "nan"],  # the last has the time in it
)
def test_what_is_not_audio_is_refused(content):
    with pytest.raises(UtteranceError, match="corrupt audio"):
        decode_audio(AudioFile("f", content), 16000)


def test_an_mp3_has_no_seams_between_blocks(tmp_path):
    instants = np.arange(600_000)
    soundfile.write(path := tmp_path / "a.mp3", 0.5 * np.sin(instants / 9) ** 9, 16000)
    samples, _ = decode_audio(AudioFile("a.mp3", path.read_bytes()), 16000)
    np.testing.assert_allclose(samples / 32768, soundfile.read(path)[0], atol=1e-5)


@pytest.mark.parametrize("claimed", [0, 1000, 10**6, 2**32 - 1, None])
def test_a_wav_with_a_wrong_length_or_more_chunks_is_read_whole(claimed):
    content = bytearray(encoded(tone(16000), 16000, "WAV"))
    if claimed is None:
        content[12:12] = b"bext\3\0\0\0abc\0"
        content += b"LIST" + (900).to_bytes(4, "little") + 900 * b"x"
        content[4:8] = (len(content) - 8).to_bytes(4, "little")
    else:
        content[40:44] = claimed.to_bytes(4, "little")
    samples, _ = decode_audio(AudioFile("f", bytes(content)), 16000)
    np.testing.assert_allclose(samples / FULL_SCALE, tone(16000), atol=1e-4)


@pytest.mark.skipif(not shutil.which("ffmpeg"), reason="there is no ffmpeg")
def test_ffmpeg_reads_other_formats_but_follows_no_playlist(tmp_path, monkeypatch):
    soundfile.write(tmp_path / "a.wav", tone(16000), 16000)
    subprocess.run(["ffmpeg", "-i", "a.wav", "-c:a", "alac", "a.m4a"], cwd=tmp_path, check=True)
    whole = AudioFile("a.m4a", (tmp_path / "a.m4a").read_bytes())
    np.testing.assert_allclose(decode_audio(whole, 16000)[0] / FULL_SCALE, tone(16000), atol=1e-4)
    listing = f"#EXTM3U\n#EXT-X-TARGETDURATION:3\n#EXTINF:3,\n{tmp_path}/a.m4a\n#EXT-X-ENDLIST\n"
    for content in (listing.encode(), whole.content[:9000]):
        with pytest.raises(UtteranceError, match="nor can ffmpeg"):
            decode_audio(AudioFile("b.m4a", content), 16000)
    monkeypatch.setenv("PATH", "")
    with pytest.raises(UtteranceError, match="install ffmpeg"):
        decode_audio(whole, 16000)


def decoded(content):
    return decode_audio(AudioFile("f", content), 16000)[0]


def by_ffmpeg(*options):
    """Noise, and then a near silence that takes few bits."""
    if not shutil.which("ffmpeg"):
        pytest.skip("ffmpeg is not installed")
    samples = np.random.default_rng(0).uniform(-0.5, 0.5, 96000) * np.repeat([1, 0], [8000, 88000])
    command = ["ffmpeg", "-v", "error", "-i", "-", *options, "-"]
    return subprocess.check_output(command, input=encoded(samples, 16000, "WAV"))


@pytest.mark.parametrize(
    "options", ["-q:a 2", "-q:a 5 -ar 44100 -ac 2", "-q:a 0 -ar 8000", "-b:a 32k"]
)
def test_an_mp3_without_a_count_of_its_frames_is_read_to_its_end(options):
    content = by_ffmpeg(*options.split(), "-f", "mp3")
    assert b"Xing" not in content and 6 <= len(decoded(content)) / 16000 < 6.3


def test_an_mp3_within_a_wav_is_read():
    content = by_ffmpeg("-c:a", "libmp3lame", "-q:a", "2", "-f", "wav")
    assert 6 <= len(decoded(content)) / 16000 < 6.3


@pytest.mark.parametrize("kind", ["MP3", "OGG", "WAV"])
def test_files_that_are_joined_are_read_whole_or_refused(kind):
    content = encoded(tone(16000), 16000, kind) + encoded(tone(16000)[::-1], 16000, kind)
    try:
        assert len(decoded(content)) / 16000 == pytest.approx(6, abs=0.3)
    except UtteranceError as error:
        assert kind != "MP3" and "several" in str(error)


def test_a_few_lost_milliseconds_are_noted(caplog):
    content = encoded(tone(16000), 16000, "WAV")
    assert len(decoded(content[: -2 * 368])) == 48000 - 368 and "last 23 ms" in caplog.text
    with pytest.raises(UtteranceError, match="breaks off"):
        decoded(content[: -2 * 3200])


def test_channels_that_cancel_are_noticed(caplog):
    plain, noise = tone(16000), np.random.default_rng(0).uniform(-0.5, 0.5, 48000)
    for other in (noise, 0 * noise):
        found = decoded(encoded(np.c_[plain, other], 16000, "WAV")) / FULL_SCALE
        np.testing.assert_allclose(found, (plain + other) / 2, atol=1e-4)
    assert not caplog.text
    found = decoded(encoded(np.c_[plain, -0.9 * plain], 16000, "WAV")) / FULL_SCALE
    np.testing.assert_allclose(found, plain, atol=1e-4)
    assert "channels cancel" in caplog.text
