"""Kaldi's tables and models, both ways, against its programs."""

import gzip
import shutil

import numpy as np
import pytest

from hubbub import HubbubError
from hubbub.formats import allowing_pipes, read_kaldi, write_kaldi
from hubbub.formats.kaldi.nnet import nnet_bytes, read_nnet
from hubbub.formats.kaldi.sink import Sink
from hubbub.formats.kaldi.transitions import read_transition_model, write_transition_model
from hubbub.search.lattice import ordered
from support.brute_force import lattice_walks
from support.parsers import random_nnet, random_value

COPIERS = {
    "matrix": "copy-feats",
    "vector": "copy-vector",
    "alignment": "copy-int-vector",
    "posterior": "copy-post",
    "lattice": "lattice-copy",
    "plain-lattice": "lattice-copy",
}


def table(kind, seed=0):
    rng = np.random.default_rng(seed)
    return {f"ké{number:02}": random_value(kind, rng) for number in range(40)}


def assert_same(path, expected, kind, tolerance=0.0):
    found = dict(read_kaldi(path, kind.removeprefix("plain-")))
    assert list(found) == list(expected)
    for ours, truth in zip(found.values(), expected.values(), strict=True):
        if kind.endswith("lattice"):
            ours, truth = (
                sorted(
                    (tuple(w.words), tuple(w.tids), w.graph, w.acoustic)
                    for w in lattice_walks(ordered(each))
                )
                for each in (ours, truth)
            )
            assert [walk[:2] for walk in ours] == [walk[:2] for walk in truth]
            np.testing.assert_allclose([w[2:] for w in ours], [w[2:] for w in truth], atol=1e-4)
        else:
            parts = (
                vars(each).values() if kind == "posterior" else [each] for each in (ours, truth)
            )
            for one, other in zip(*parts, strict=True):
                np.testing.assert_allclose(one, other, tolerance)
                assert one.shape == other.shape


@pytest.mark.parametrize("name", ["t.ark", "t.txt", "t.ark.gz", "t.txt.gz", "t.scp"])
@pytest.mark.parametrize("kind", COPIERS)
def test_round_trips(tmp_path, kind, name):
    write_kaldi(tmp_path / name, expected := table(kind, len(name)), kind)
    assert_same(tmp_path / name, expected, kind)


@pytest.mark.parametrize("text", ["", ",t"])
@pytest.mark.parametrize("kind", COPIERS)
def test_kaldi_reads_ours_through_a_script_and_we_read_its_copy(kaldi, tmp_path, kind, text):
    write_kaldi(f"ark,scp{text}:{tmp_path}/a.ark,{tmp_path}/a.scp", expected := table(kind), kind)
    plain = ["--write-compact=false"] * (kind == "plain-lattice")
    kaldi(
        COPIERS[kind],
        *plain,
        f"scp:{tmp_path}/a.scp",
        f"ark,scp{text}:{tmp_path}/b.ark,{tmp_path}/b.scp",
    )
    for name in ("b.ark", "b.scp"):
        assert_same(tmp_path / name, expected, kind, 1e-6)


@pytest.mark.parametrize(("kind", "steps"), [("cm", 120), ("cm2", 130_000), ("cm3", 500)])
def test_compressed_matrices_are_close_and_mean_the_same_to_kaldi(kaldi, tmp_path, kind, steps):
    matrices = table("matrix") | {"same": np.full((20, 2), 3, "f4"), "empty": np.zeros((0, 0))}
    write_kaldi(tmp_path / "a.ark", matrices, kind)
    kaldi("copy-feats", f"ark:{tmp_path}/a.ark", f"ark:{tmp_path}/b.ark")
    theirs = dict(read_kaldi(tmp_path / "b.ark"))
    for key, ours in read_kaldi(tmp_path / "a.ark"):
        span = np.ptp(matrices[key]) + 1e-2 * np.abs(ours).max() if ours.size else 0
        np.testing.assert_allclose(ours, matrices[key], atol=1.1 * span / steps)
        np.testing.assert_allclose(ours, theirs[key], atol=1e-6 * span)


def test_kinds_mixed_in_one_archive_and_a_bare_matrix(kaldi, fixtures, tmp_path):
    parts = [fixtures / f"feats/few.{kind}.ark" for kind in ("cm", "text", "double", "cm3", "cm2")]
    (tmp_path / "mixed").write_bytes(b"".join(part.read_bytes() for part in parts))
    found = [matrix for _, matrix in read_kaldi(tmp_path / "mixed")]
    assert len(found) == 10
    np.testing.assert_array_equal(np.vstack(found), np.vstack([m for _, m in read_kaldi(parts)]))
    for binary in ("true", "false"):
        kaldi("compute-cmvn-stats", f"--binary={binary}", f"ark:{parts[2]}", tmp_path / "cmvn.ark")
        ((key, statistics),) = read_kaldi(tmp_path / "cmvn.ark")
        assert key == ""
        np.testing.assert_allclose(statistics[0, :-1], np.vstack(found[4:6]).sum(0), 1e-5)


def test_every_fixture_table_is_what_kaldi_prints(kaldi, fixtures, tmp_path):
    kinds = {
        "feats/*.ark": "matrix",
        "nnet/*.ark": "matrix",
        "post/*.ark": "posterior",
        "model/*.ark": "alignment",
    }
    files = [(file, kind) for pattern, kind in kinds.items() for file in fixtures.glob(pattern)]
    assert len(files) > 25
    for file, kind in files:
        kaldi(COPIERS[kind], f"ark:{file}", f"ark,t:{tmp_path}/copy")
        assert_same(
            tmp_path / "copy",
            dict(read_kaldi(file, kind)),
            kind,
            3e-3 if ".cm" in file.name else 1e-6,
        )
    for file in [
        *fixtures.glob("lat/*.ark"),
        fixtures / "lat/den.txt",
        fixtures / "lat/few.noncompact.txt",
    ]:
        write_kaldi(tmp_path / "ours", read_kaldi(file, "lattice"), "lattice")
        totals = [
            kaldi("lattice-to-post", f"ark:{f}", "ark:/dev/null", "ark,t:-").split()
            for f in (file, tmp_path / "ours")
        ]
        assert totals[0][::2] == totals[1][::2] != []
        np.testing.assert_allclose(*(np.array(each[1::2], float) for each in totals), 1e-5)


def test_ranges_are_kaldis(kaldi, tmp_path):
    write_kaldi(tmp_path / "a.scp", {"k": np.arange(60, dtype="f4").reshape(10, 6)})
    place = (tmp_path / "a.scp").read_text().split()[1]
    ranges = "2:4", "0:9,1:1", ":,3:5", "8:11"
    (tmp_path / "r.scp").write_text("".join(f"k{n} {place}[{r}]\n" for n, r in enumerate(ranges)))
    kaldi("copy-feats", f"scp:{tmp_path}/r.scp", f"ark:{tmp_path}/b.ark")
    assert_same(tmp_path / "r.scp", dict(read_kaldi(tmp_path / "b.ark")), "matrix")
    (tmp_path / "r.scp").write_text(f"k {place}[8:20]\n")
    with pytest.raises(HubbubError, match="the range 8:20 is outside"):
        list(read_kaldi(tmp_path / "r.scp"))


def test_a_script_in_any_order_into_a_moved_and_gzipped_archive(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_kaldi("ark,scp:a b.ark,a.scp", expected := table("matrix"))
    (folder := tmp_path / "moved").mkdir()
    (folder / "a b.ark").write_bytes(gzip.compress((tmp_path / "a b.ark").read_bytes()))
    (tmp_path / "a b.ark").unlink()
    lines = (tmp_path / "a.scp").read_text().splitlines()[::-1]
    (folder / "a.scp").write_text("\r\n".join(lines), "utf-16")
    assert_same(folder / "a.scp", dict(reversed(expected.items())), "matrix")


def test_shards_go_by_number(tmp_path):
    for number in (10, 2, 1):
        write_kaldi(tmp_path / f"ali.{number}.gz", {f"k{number}": [number]}, "alignment")
    assert [key for key, _ in read_kaldi(f"ark,s,cs:{tmp_path}/ali.*.gz", "alignment")] == [
        "k1",
        "k2",
        "k10",
    ]
    with pytest.raises(HubbubError, match="no file matches"):
        list(read_kaldi(f"{tmp_path}/lat.*.gz"))


def test_typed_pipes_run_and_their_failures_are_noticed(tmp_path):
    write_kaldi(f"ark:| gzip -c > {tmp_path}/a.gz", expected := table("matrix"))
    assert_same(f"ark:gunzip -c {tmp_path}/a.gz |", expected, "matrix")
    for command in (
        f"gunzip -c {tmp_path}/none | cat",
        f"cat {tmp_path}/a.gz; exit 3",
        "echo k [; false",
    ):
        with pytest.raises(HubbubError, match="failed with status"):
            list(read_kaldi(f"ark:{command} |"))
    with pytest.raises(HubbubError, match="failed with status 3"):
        write_kaldi("ark:| exit 3", expected)


def test_a_pipe_in_a_data_file_runs_only_with_leave(tmp_path):
    (tmp_path / "a.scp").write_text(f"k touch {tmp_path}/ran; echo [ 1 2 ] |\n")
    with pytest.raises(HubbubError, match=r"a\.scp:1: 'k' is a command.*--allow-pipes"):
        list(read_kaldi(tmp_path / "a.scp"))
    with pytest.raises(HubbubError, match="No such file"):
        list(read_kaldi(tmp_path / f"x; touch {tmp_path.name} |"))
    assert not (tmp_path / "ran").exists()
    with allowing_pipes():
        assert dict(read_kaldi(tmp_path / "a.scp"))["k"].tolist() == [[1, 2]]


def test_a_failed_write_leaves_the_old_table(tmp_path):
    write_kaldi(tmp_path / "a.ark", old := table("matrix"))
    for entries, message in (({"a b": [[1.0]]}, "no spaces"), ({"a": [1.0]}, "not a matrix")):
        with pytest.raises(HubbubError, match=message):
            write_kaldi(tmp_path / "a.ark", entries)
    assert_same(tmp_path / "a.ark", old, "matrix")


def test_a_last_line_may_lack_its_end(tmp_path):
    (tmp_path / "ali.txt").write_bytes(b"\xef\xbb\xbfa 1 2\r\n\r\nb 3")
    assert {k: v.tolist() for k, v in read_kaldi(tmp_path / "ali.txt", "alignment")} == {
        "a": [1, 2],
        "b": [3],
    }


CHAIN = """<Topology> <TopologyEntry> <ForPhones> 1 2 </ForPhones> <State> 0 <ForwardPdfClass> 0
<SelfLoopPdfClass> 1 <Transition> 0 0.5 <Transition> 1 0.5 </State> <State> 1 </State>
</TopologyEntry> </Topology>"""


@pytest.mark.parametrize("binary", [True, False])
@pytest.mark.parametrize("chain", [True, False])
def test_transition_models(kaldi, fixtures, tmp_path, binary, chain):
    source = shutil.copy(fixtures / "model/final.mdl", tmp_path / "theirs")
    if chain:
        (tmp_path / "topo").write_text(CHAIN)
        source.unlink()
        kaldi("gmm-init-mono", tmp_path / "topo", 2, source, tmp_path / "tree")
        with pytest.raises(HubbubError, match="a chain model"):
            read_transition_model(source, nnet1=True)
    write_transition_model(sink := Sink(binary), read_transition_model(source))
    (tmp_path / "ours").write_bytes(sink.data)
    truth = kaldi("copy-transition-model", "--binary=true", source, "-")
    assert kaldi("copy-transition-model", "--binary=true", tmp_path / "ours", "-") == truth
    write_transition_model(sink := Sink(True), read_transition_model(tmp_path / "ours"))
    assert sink.data == truth


@pytest.mark.parametrize("binary", [True, False])
def test_networks_survive_kaldis_copy(kaldi, tmp_path, binary):
    components = random_nnet(np.random.default_rng(1))
    (tmp_path / "ours").write_bytes(nnet_bytes(components, binary))
    kaldi("nnet-copy", f"--binary={str(binary).lower()}", tmp_path / "ours", tmp_path / "theirs")
    for name in ("ours", "theirs"):
        for found, truth in zip(read_nnet(tmp_path / name), components, strict=True):
            assert (found.kind, found.inputs, found.outputs) == (
                truth.kind,
                truth.inputs,
                truth.outputs,
            )
            assert found.numbers.items() >= truth.numbers.items()
            for one, other in zip(found.arrays, truth.arrays, strict=True):
                np.testing.assert_allclose(one, other, 1e-6)
