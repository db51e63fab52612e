import io

import numpy as np
import pytest

from hubbub import HubbubError
from hubbub.formats import read_kaldi, read_nerv
from hubbub.formats.htk import HtkEntry, read_htk
from hubbub.formats.nerv import nerv_bytes, parse_nerv
from support.htk import htk_bytes


def chunk(metadata, body="1 2\n1 2\n"):
    text = f"{metadata}\n{body}"
    return f"[{len(text) + 16:013}]\n{text}".encode()


def test_the_bytes_that_nervs_own_writer_gives():
    vectors = {"bias0": np.array([-1.5, 0, 0.1]), "window0": np.array([2, 0.25, 1e-9])}
    assert nerv_bytes(vectors, decimals=8) == (
        b'[0000000000090]\n{type="nerv.BiasParam",id="bias0"}\n1 3\n'
        b"-1.50000000 0.00000000 0.10000000 \n"
        b'[0000000000091]\n{type="nerv.BiasParam",id="window0"}\n1 3\n'
        b"2.00000000 0.25000000 0.00000000 \n"
    )


@pytest.mark.parametrize("seed", range(5))
@pytest.mark.parametrize("ending", [b"\n", b"\r\n"])
def test_nerv_keeps_float32_exactly(tmp_path, seed, ending):
    rng = np.random.default_rng(seed)
    vectors = {
        n: (rng.normal(size=50) * 10.0 ** rng.integers(-20, 20, 50)).astype("f4") for n in "ab"
    }
    (tmp_path / "a.nerv").write_bytes(nerv_bytes(vectors).replace(b"\n", ending))
    assert {n: m.tolist() for n, m in read_nerv(tmp_path / "a.nerv").items()} == {
        n: [v.tolist()] for n, v in vectors.items()
    }


def test_any_order_of_keys_nested_tables_and_unknown_types(caplog):
    data = chunk(
        """{id='say"a"',info={id="inner",n={1,2}},type="nerv.LinearTransParam"}""",
        "2 1\n1e0 \n-2 \n",
    )
    found = parse_nerv(chunk('{type="my.Pair",id="p"}', "anything") + data, "file")
    assert {name: matrix.tolist() for name, matrix in found.items()} == {'say"a"': [[1], [-2]]}
    assert "leaving out 'p'" in caplog.text


GOOD = '{type="nerv.BiasParam",id="a"}'


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (b"[0000000000000]\n", "claims 0 bytes"),
        (chunk(GOOD)[:-3], "claims 55 bytes"),
        (chunk(GOOD) + b"[000", "byte 55: a chunk must begin"),
        (chunk(GOOD, "1 2\n1 2 3\n"), "that many numbers"),
        (chunk(GOOD, "99999999999 99999999999\n1\n"), "that many numbers"),
        (chunk(GOOD) * 2, "twice"),
        (chunk('{type="nerv.BiasParam",id=os.execute("x")}'), "not a plain table"),
        (chunk(GOOD + ' or {id="b"}'), "not a plain table"),
        (b"", "empty"),
    ],
)
def test_bad_nerv_files(data, message):
    with pytest.raises(HubbubError, match=message):
        parse_nerv(data, "file")


@pytest.mark.parametrize("order", "<>")
@pytest.mark.parametrize("compressed", [False, True])
@pytest.mark.parametrize("checksum", [False, True])
def test_htk_round_trips(order, compressed, checksum):
    rng = np.random.default_rng(0)
    for _ in range(30):
        rows = rng.normal(5, 3, rng.integers((4, 1), (300, 130))).astype("f4")
        file = io.BytesIO(htk_bytes(rows, order, compressed, checksum))
        np.testing.assert_allclose(read_htk(file, "file")[0], rows, atol=4e-4 * compressed)
        part, start, end = read_htk(file, "file", (1, 3), margin=2)
        np.testing.assert_allclose(part, rows[:5], atol=4e-4 * compressed)
        assert (start, end) == (1, 3)


def test_htk_files_of_kaldis_making(kaldi, fixtures, tmp_path):
    archive = fixtures / "feats/few.float.ark"
    kaldi("copy-feats-to-htk", f"--output-dir={tmp_path}", "--output-ext=fea", f"ark:{archive}")
    for key, matrix in read_kaldi(archive):
        np.testing.assert_array_equal(HtkEntry(key, tmp_path / f"{key}.fea").read()[0], matrix)


@pytest.mark.parametrize(
    ("data", "span", "message"),
    [
        (
            htk_bytes(np.ones((5, 3)))[:-1],
            None,
            "byte 71: the file ends here, and its header needs 72",
        ),
        (htk_bytes(np.ones((5, 3))), (2, 6), r"\[2,5\] is outside its 5 frames"),
        (b"\0\0\0\1\0\0\2\x71\0\2\0\0ab", None, "a waveform"),
        (b"RIFF", None, "not an HTK feature file"),
    ],
)
def test_bad_htk_files(data, span, message):
    with pytest.raises(HubbubError, match=message):
        read_htk(io.BytesIO(data), "file", span)
