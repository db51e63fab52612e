import re

import numpy as np
import pytest

from hubbub import HubbubError
from hubbub.formats.kaldi.lattice import read_lattice
from hubbub.formats.kaldi.table import read_table
from hubbub.formats.kaldi.transitions import read_transition_model
from hubbub.formats.kaldi.values import read_alignment, read_matrix
from hubbub.search.lattice import best_path, ordered


@pytest.mark.parametrize("suffix", ["ark", "scp"])
@pytest.mark.parametrize("kind", ["text", "double", "cm", "cm2", "cm3"])
def test_matrices_are_what_kaldi_reads(fixtures, monkeypatch, kind, suffix):
    monkeypatch.chdir(fixtures)
    truth = f"few.{kind}.decoded.ark" if kind.startswith("cm") else "few.float.ark"
    expected = dict(read_table(fixtures / "feats" / truth, read_matrix))
    found = dict(read_table(fixtures / "feats" / f"few.{kind}.{suffix}", read_matrix))
    assert list(found) == list(expected) != []
    for key, matrix in expected.items():
        np.testing.assert_allclose(found[key], matrix, atol=2e-5)


def test_a_cut_archive_is_refused(fixtures, tmp_path):
    (path := tmp_path / "cut.ark").write_bytes((fixtures / "feats/few.float.ark").read_bytes()[:-9])
    with pytest.raises(HubbubError, match=r"cut\.ark"):
        list(read_table(path, read_matrix))


@pytest.mark.parametrize(
    ("model", "table"), [("final.mdl", "ali.ark"), ("final.mdl.txt", "ali.txt")]
)
def test_transition_ids_mean_what_kaldi_says(fixtures, model, table):
    transitions = read_transition_model(fixtures / "model" / model)
    pdfs = dict(read_table(fixtures / "model/ali.pdf.txt", read_alignment))
    for key, tids in read_table(fixtures / "model" / table, read_alignment):
        assert transitions.pdf[tids].tolist() == pdfs.pop(key).tolist()
    assert not pdfs
    listed = re.findall(
        r"Transition-id = \d+ p = (\S+)(.*)", (fixtures / "model/transitions.txt").read_text()
    )
    probabilities = [float(p) for p, _ in listed]
    np.testing.assert_allclose(np.exp(transitions.log_probs[1:]), probabilities, rtol=1e-4)
    assert transitions.is_self_loop[1:].tolist() == ["self-loop" in rest for _, rest in listed]


@pytest.mark.parametrize("name", ["den.txt", "den.noncompact.ark"])
def test_every_form_of_a_lattice_has_the_same_best_path(fixtures, name):
    expected = dict(read_table(fixtures / "lat/den.ark", read_lattice))
    for key, lattice in read_table(fixtures / "lat" / name, read_lattice):
        path, truth = best_path(ordered(lattice), 0.1), best_path(ordered(expected.pop(key)), 0.1)
        assert path.tids.tolist() == truth.tids.tolist()
        assert path.graph_cost == pytest.approx(truth.graph_cost, abs=1e-2)
    assert not expected
