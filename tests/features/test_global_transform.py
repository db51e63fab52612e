import numpy as np
import pytest
from safetensors.numpy import load_file

from hubbub import HubbubError, features
from hubbub.formats import read_kaldi, read_nerv, write_kaldi
from support.htk import htk_bytes

RNG = np.random.default_rng(0)
TABLE = {
    f"u{n:03}": RNG.normal([60, -3, 0], [1, 1e-3, 50], (1 + n % 23, 3)).astype("f4")
    for n in range(200)
}


def spliced(rows, k, start=0, end=None):
    places = np.arange(len(rows))[start:end, None] + np.arange(-k, k + 1)
    return rows[places.clip(0, len(rows) - 1)].reshape(len(places), -1)


def assert_nerv(path, frames, order=slice(None)):
    """Against two passes in float64."""
    frames, found = frames.astype(np.float64)[:, order], read_nerv(path)
    np.testing.assert_allclose(found["bias0"][0], -frames.mean(0), 1e-6)
    np.testing.assert_allclose(
        found["window0"][0], 1 / (np.sqrt(frames.var(0) + 1e-7) + 1e-7), 1e-6
    )


@pytest.mark.parametrize("name", ["t.ark", "t.scp", "t.txt.gz"])
@pytest.mark.parametrize("splice", [0, 5])
def test_the_transform_whatever_the_threads(tmp_path, name, splice):
    write_kaldi(tmp_path / name, TABLE)
    for workers in (1, 3):
        summary = features.global_transform(
            tmp_path / name, tmp_path / f"{workers}.nerv", splice=splice, workers=workers
        )
    assert_nerv(
        tmp_path / "1.nerv", frames := np.vstack([spliced(rows, splice) for rows in TABLE.values()])
    )
    assert (tmp_path / "1.nerv").read_bytes() == (tmp_path / "3.nerv").read_bytes()
    assert summary == {"utterances": 200, "frames": len(frames), "width": 3 + 6 * splice}


def test_thirty_million_frames_far_from_zero(tmp_path):
    rows = RNG.normal(60, 1, (30, 1_000_000, 1)).astype("f4")
    write_kaldi(tmp_path / "t.ark", {f"u{n}": part for n, part in enumerate(rows)})
    features.global_transform(tmp_path / "t.ark", tmp_path / "t.nerv")
    assert_nerv(tmp_path / "t.nerv", rows.reshape(-1, 1))


def test_by_coefficient(tmp_path):
    write_kaldi(tmp_path / "t.ark", TABLE)
    features.global_transform(
        tmp_path / "t.ark", tmp_path / "t.nerv", splice=2, by_coefficient=True
    )
    order = [j // 5 + j % 5 * 3 for j in range(15)]
    assert_nerv(
        tmp_path / "t.nerv", np.vstack([spliced(rows, 2) for rows in TABLE.values()]), order
    )


def test_htk_ranges_take_their_context_from_the_file(tmp_path):
    rows = RNG.normal(4, 2, (30, 3)).astype("f4")
    (tmp_path / "a.fea").write_bytes(htk_bytes(rows))
    (tmp_path / "x=y b.fea").write_bytes(htk_bytes(rows[:9], "<"))
    (tmp_path / "t.scp").write_text("one=a.fea[1,10]\ntwo.plp=a.fea[20,29]{1.0}\nx=y b.fea\n")
    features.global_transform(tmp_path / "t.scp", tmp_path / "t.nerv", splice=3)
    assert_nerv(
        tmp_path / "t.nerv",
        np.vstack([spliced(rows, 3, 1, 11), spliced(rows, 3, 20), spliced(rows[:9], 3)]),
    )


def test_kaldi_uses_what_is_written_for_it(kaldi, fixtures, tmp_path):
    table = f"ark:{fixtures}/feats/fbank.ark"
    for name in ("t.nnet", "t.nnet.txt", "cmvn.ark", "cmvn.txt"):
        network = "nnet" in name
        features.global_transform(table, tmp_path / name, splice=2 * network)
        program = ["nnet-forward"] if network else ["apply-cmvn", "--norm-vars=true"]
        kaldi(*program, tmp_path / name, table, f"ark:{tmp_path}/out")
        frames = np.vstack([rows for _, rows in read_kaldi(tmp_path / "out")]).astype(float)
        assert frames.shape[1] == (200 if network else 40)
        np.testing.assert_allclose([frames.mean(0), frames.std(0) - 1], 0, atol=1e-5)
    features.global_transform(table, tmp_path / "t.safetensors")
    ours, ((_, sums),) = load_file(tmp_path / "t.safetensors"), read_kaldi(tmp_path / "cmvn.ark")
    np.testing.assert_allclose(-ours["shift"], sums[0, :-1] / 1566, 1e-6)


@pytest.mark.parametrize(
    ("extra", "message"),
    [
        (np.zeros((0, 0)), "'zz' has no frames"),
        (np.array([[1, 2, 3], [1, np.nan, 3]]), "'zz' has NaN or infinity in frame 1"),
        (np.array([[np.inf, 2, 3]], "f4"), "'zz' has NaN or infinity in frame 0"),
        (np.ones((4, 2)), "'zz' has 2 values a frame, and 'u.*' has 3"),
        (None, "has no frames"),
    ],
)
@pytest.mark.parametrize("others", [128, 130])
def test_refusals_name_the_utterance(tmp_path, extra, message, others):
    write_kaldi(
        tmp_path / "t.scp", [] if extra is None else [*list(TABLE.items())[:others], ("zz", extra)]
    )
    with pytest.raises(HubbubError, match=message):
        features.global_transform(tmp_path / "t.scp", tmp_path / "t.nerv", splice=1)
    assert not (tmp_path / "t.nerv").exists()


def test_an_unknown_extension_is_refused_before_any_reading(tmp_path):
    with pytest.raises(HubbubError, match=r"no known extension: use \.nerv"):
        features.global_transform(tmp_path / "missing.ark", tmp_path / "t.json")


@pytest.mark.parametrize(
    "fault", [None, "NaN or infinity in frame 7", "has 4 values", "the file ends"]
)
def test_a_large_archive_of_mixed_kinds(tmp_path, fault):
    sizes = RNG.integers(8, 9000, 90)
    table = {
        f"u{n}": RNG.normal(9, 2, (size, 13)).astype("f8" if n == 40 else "f4")
        for n, size in enumerate(sizes)
    }
    table["u89"][7, 3] = np.nan if fault and "NaN" in fault else 0
    table["u89"] = table["u89"][:, : 4 if fault == "has 4 values" else None]
    write_kaldi(path := tmp_path / "t.ark", table)
    path.write_bytes(path.read_bytes()[: -5 if fault == "the file ends" else None])
    if fault:
        with pytest.raises(HubbubError, match=f"'u89'.*{fault}"):
            features.global_transform(path, tmp_path / "t.nerv", splice=1)
    else:
        assert features.global_transform(path, tmp_path / "t.nerv", splice=1)["utterances"] == 90
        assert_nerv(tmp_path / "t.nerv", np.vstack([spliced(rows, 1) for rows in table.values()]))
