"""Damaged files give one quick error, and never a crash, a hang or a huge allocation."""

import struct
import tracemalloc

import numpy as np
import pytest

from hubbub import HubbubError
from hubbub.formats import read_kaldi, write_kaldi
from hubbub.formats.kaldi.fst import header_bytes
from support.parsers import PARSERS, random_value

HUGE = b"\4" + struct.pack("<i", 2**31 - 1)
LARGE = b"\4" + struct.pack("<i", 20_000)

pytestmark = pytest.mark.filterwarnings("error")


@pytest.mark.parametrize("name", PARSERS)
def test_random_damage(name):
    (parse, seeds), rng, refused = PARSERS[name], np.random.default_rng(0), 0
    for number in range(300):
        data = bytearray(seeds[number % len(seeds)])
        at = rng.integers(min(len(data), 80) if number % 2 else len(data))
        data[at : at + rng.integers(5)] = (
            rng.choice([0, 255, 127, 32, 45, 57], rng.integers(5)).astype("u1").data
        )
        try:
            parse(bytes(data[: None if number % 7 else at]))
        except HubbubError:
            refused += 1
    assert refused > 20


@pytest.mark.parametrize("suffix", [".ark", ".ark.gz"])
@pytest.mark.parametrize("kind", ["matrix", "cm", "vector", "alignment", "posterior", "lattice"])
def test_a_cut_anywhere_in_a_value_names_the_file_key_and_offset(tmp_path, kind, suffix):
    path = tmp_path / f"cut{suffix}"
    write_kaldi(path, {"key": random_value(kind, np.random.default_rng(3))}, kind)
    whole, expected = (
        path.read_bytes(),
        r"cut\.ark" + (r"\.gz.*byte" if "gz" in suffix else ", key 'key', byte"),
    )
    for length in range(7, len(whole), len(whole) // 40 + 1):
        path.write_bytes(whole[:length])
        with pytest.raises(HubbubError, match=expected):
            list(read_kaldi(path, "matrix" if kind == "cm" else kind))


@pytest.mark.parametrize("piped", [False, True])
@pytest.mark.parametrize(
    ("kind", "header"),
    [
        ("matrix", b"\0BFM " + HUGE + HUGE),
        ("matrix", b"\0BFM " + LARGE + LARGE),
        ("matrix", b"\0BCM " + struct.pack("<ffii", 0, 1, 2**30, 2**30)),
        ("vector", b"\0BDV " + HUGE),
        ("alignment", b"\0B" + HUGE),
        ("posterior", b"\0B" + HUGE + HUGE),
        ("lattice", header_bytes("vector", "compactlattice44", 0, 2**31 - 1, 0)),
    ],
)
def test_absurd_sizes(tmp_path, kind, header, piped):
    (path := tmp_path / "absurd.ark").write_bytes(b"key " + header + bytes(100))
    entries = read_kaldi(f"ark:cat {path} |" if piped else path, kind)
    tracemalloc.start()
    try:
        with pytest.raises(HubbubError, match=r"absurd\.ark.*, key 'key', byte \d+: "):
            next(entries)
        assert tracemalloc.get_traced_memory()[1] < 10 << 20
    finally:
        tracemalloc.stop()
