"""``hubbub features`` against Kaldi's programs."""

import json
import subprocess

import numpy as np
import pytest
import soundfile

from hubbub import HubbubError, features
from hubbub.formats import read_kaldi
from support.commands import COMMAND, hubbub


@pytest.fixture
def corpus(tmp_path):
    rng = np.random.default_rng(0)
    for key, length in (("a", 16079), ("b", 8080)):
        soundfile.write(tmp_path / f"{key}.wav", rng.normal(0.01, [0.1, 0.01], (length, 2)), 16000)
    (tmp_path / "wav.scp").write_text("".join(f"{key} {tmp_path}/{key}.wav\n" for key in "ab"))
    return tmp_path


@pytest.mark.parametrize(
    ("kind", "options"),
    [
        ("fbank", ""),
        ("fbank", "--num-mel-bins=80 --snip-edges=false --window-type=hamming --channel=1"),
        ("fbank", "--use-energy --htk-compat --raw-energy=false --window-type=sine"),
        ("fbank", "--use-energy --energy-floor=1e10 --use-power=false --remove-dc-offset=false"),
        ("fbank", "--use-log-fbank=false --preemphasis-coefficient=0 --window-type=rectangular"),
        ("fbank", "--frame-length=20 --frame-shift=30 --snip-edges=false --window-type=hanning"),
        ("fbank", "--round-to-power-of-two=false --low-freq=100 --high-freq=-400 --subtract-mean"),
        ("fbank", "--vtln-warp=0.9 --window-type=blackman --blackman-coeff=0.4"),
        ("mfcc", ""),
        ("mfcc", "--use-energy=false --num-mel-bins=40 --num-ceps=40 --vtln-warp=1.1"),
        ("mfcc", "--use-energy=false --htk-compat --cepstral-lifter=0"),
        ("mfcc", "--htk-compat --high-freq=3700"),
    ],
)
def test_kaldis_options(kaldi, corpus, kind, options):
    (conf := corpus / "my.conf").write_text(
        "# mine\n" + "\n".join(["--dither=0", "--channel=0", *options.split()])
    )
    kaldi(
        f"compute-{kind}-feats", f"--config={conf}", f"scp:{corpus}/wav.scp", f"ark:{corpus}/theirs"
    )
    features.extract(corpus, corpus / "ours", kind=kind, config=conf)
    for (key, ours), (name, theirs) in zip(
        *map(read_kaldi, (corpus / "ours", corpus / "theirs")), strict=True
    ):
        assert (key, ours.shape) == (name, theirs.shape)
        np.testing.assert_allclose(ours, theirs, 1e-3, 5e-3)


def test_the_fixtures(fixtures, tmp_path):
    (tmp_path / "wav.scp").write_text(
        (fixtures / "audio/wav.scp").read_text().replace(" ", f" {fixtures}/")
    )
    features.extract(
        tmp_path, tmp_path / "a", kind="mfcc", options={"dither": 0, "use_energy": False}
    )
    for (_, ours), (_, theirs) in zip(
        *map(read_kaldi, (tmp_path / "a", fixtures / "feats/few.mfcc.ark")), strict=True
    ):
        np.testing.assert_allclose(ours, theirs, atol=5e-3)


def test_the_command_in_a_pipeline_with_segments_in_order(corpus):
    (corpus / "segments").write_text("x a 0 0.5\ny b 0 0.3\nz a 0.5 -1\n")
    flags = (
        "--num-mel-bins",
        30,
        corpus,
        "--use-energy",
        "--dither=0",
        "--out",
        "ark:-",
        "--workers",
        2,
    )
    first = subprocess.run(
        [*COMMAND, "features", *map(str, flags)], capture_output=True, check=True
    )
    (corpus / "out.ark").write_bytes(first.stdout)
    assert [(k, m.shape) for k, m in read_kaldi(corpus / "out.ark")] == [
        ("x", (48, 31)),
        ("y", (28, 31)),
        ("z", (48, 31)),
    ]
    second = [*COMMAND, "global-transform", "ark:-", "--out", corpus / "t.nerv", "--json"]
    assert json.loads(subprocess.check_output(second, input=first.stdout))["frames"] == 124


def test_commands_in_wav_scp_and_bad_files(corpus):
    (corpus / "wav.scp").write_text(f"a cat {corpus}/a.wav |\nb false |\nc missing.wav\n")
    command = "features", f"scp:{corpus}/wav.scp", "--out", corpus / "out.scp", "--compress"
    assert "--allow-pipes" in hubbub(*command, fails=True).stderr
    told = hubbub(*command, "--allow-pipes", fails=True).stderr
    assert all(
        part in told
        for part in ("b: failed command", "c: missing audio", "2 utterances were skipped")
    )
    assert [key for key, _ in read_kaldi(corpus / "out.scp")] == ["a"]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"num-ceps": 5}, "belongs to --kind mfcc"),
        ({"vtln-map": "x"}, "has no option 'vtln-map'"),
        ({"num-mel-bins": 500}, "too many"),
        ({"high-freq": 9000}, "half the rate"),
        ({"frame-length": 0.025}, "milliseconds"),
        ({"channel": 2}, "no utterance could be used"),
    ],
)
def test_options_that_cannot_work(corpus, options, message):
    with pytest.raises(HubbubError, match=message):
        features.extract(corpus, corpus / "out.ark", options=options)
    assert not (corpus / "out.ark").exists()
