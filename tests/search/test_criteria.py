import numpy as np
import pytest

from hubbub.base.errors import UtteranceError
from hubbub.formats.kaldi.lattice import read_lattice
from hubbub.formats.kaldi.table import read_table
from hubbub.formats.kaldi.transitions import read_transition_model
from hubbub.formats.kaldi.values import read_alignment, read_matrix, read_posterior
from hubbub.search.criteria import Accuracy, Cells, expected_accuracy, posteriors
from hubbub.search.lattice import ordered
from support.brute_force import lattice_walks, random_lattice

PDF = np.array([0, 0, 0, 1, 2, 3, 3], np.int32)
PHONE = np.array([0, 1, 1, 1, 2, 3, 3], np.int32)
SCALE, LM_SCALE = 0.6, 0.8


def cell_index(cells):
    return cells.frames[cells.rows], cells.labels


def dense(cells, values, width):
    matrix = np.zeros((cells.length, width))
    matrix[cell_index(cells)] = values
    return matrix


def random_batch(seed):
    rng = np.random.default_rng(seed)
    lattice = random_lattice(rng, labels=6, extra_arcs=rng.integers(1, 9))
    return lattice, rng.normal(size=(7, 4)), rng.integers(1, 7, 7)


@pytest.mark.parametrize("criterion", ["smbr", "mpe"])
@pytest.mark.parametrize("one_class", [True, False])
@pytest.mark.parametrize("contested_only", [True, False])
def test_occupancies_equal_a_sum_over_all_paths(criterion, one_class, contested_only):
    unit = PDF if criterion == "smbr" else PHONE

    def correct(tid, wanted):
        if one_class:
            return unit[tid] == unit[wanted] or PHONE[tid] == PHONE[wanted] == 1
        return unit[tid] == unit[wanted] and PHONE[tid] != 1

    for seed in range(40):
        lattice, loglik, reference = random_batch(seed)
        walks, frames = lattice_walks(lattice), np.arange(7)
        scores = [SCALE * loglik[frames, PDF[[*w.tids]]].sum() - LM_SCALE * w.graph for w in walks]
        weights = np.exp(scores) / np.exp(scores).sum()
        accuracies = np.array([sum(map(correct, walk.tids, reference)) for walk in walks])
        mean, wanted, wanted_posterior = weights @ accuracies, np.zeros((7, 4)), np.zeros((7, 4))
        for walk, weight, accuracy in zip(walks, weights, accuracies, strict=True):
            wanted[frames, PDF[[*walk.tids]]] += weight * (accuracy - mean)
            wanted_posterior[frames, PDF[[*walk.tids]]] += weight

        cells = Cells.of(ordered(lattice), PDF, contested_only=contested_only)
        by_arc = Accuracy.of(criterion, PDF, PHONE, (1,), one_class).of_arcs(cells, reference)
        scored = loglik[cell_index(cells)]
        objective, occupancy = expected_accuracy(cells, scored, by_arc, SCALE, LM_SCALE)
        assert objective == pytest.approx(mean)
        np.testing.assert_allclose(dense(cells, occupancy, 4), wanted, atol=1e-9)
        if not contested_only:
            total, posterior = posteriors(cells, scored, SCALE, LM_SCALE)
            assert total == pytest.approx(np.log(np.exp(scores).sum()))
            np.testing.assert_allclose(dense(cells, posterior, 4), wanted_posterior, atol=1e-9)


@pytest.mark.parametrize("seed", range(10))
def test_occupancies_are_the_gradient_by_finite_differences(seed):
    lattice, loglik, reference = random_batch(seed)
    cells = Cells.of(ordered(lattice), PDF)
    by_arc = Accuracy.of("smbr", PDF, PHONE, (1,)).of_arcs(cells, reference)
    scored = loglik[cell_index(cells)]

    def objective(values):
        return expected_accuracy(cells, values, by_arc, SCALE)[0]

    slopes = [
        (objective(scored + h) - objective(scored - h)) / 2e-5 for h in 1e-5 * np.eye(len(scored))
    ]
    occupancy = expected_accuracy(cells, scored, by_arc, SCALE)[1]
    np.testing.assert_allclose(SCALE * occupancy, slopes, atol=1e-7)


def test_reference_of_another_length_is_refused():
    lattice, _, reference = random_batch(0)
    with pytest.raises(UtteranceError, match="7 frames and its alignment 6"):
        Accuracy.of("smbr", PDF, PHONE).of_arcs(Cells.of(ordered(lattice), PDF), reference[1:])


class KaldiCase:
    """The fixture lattices, with a cell for each transition-id, as Kaldi's posteriors have."""

    def __init__(self, folder, lattices="lat/den.ark"):
        self.folder, self.lattices = folder, lattices
        self.model = read_transition_model(folder / "model/final.mdl")
        self.tids = len(self.model.pdf)

    def utterances(self, answers):
        logliks = dict(read_table(self.folder / "nnet/loglik.ark", read_matrix))
        references = dict(read_table(self.folder / "model/ali.ark", read_alignment))
        lattices = dict(read_table(self.folder / self.lattices, read_lattice))
        wanted = dict(read_table(self.folder / "post" / answers, read_posterior))
        assert wanted
        assert wanted.keys() == lattices.keys()
        for key, posterior in wanted.items():
            cells = Cells.of(ordered(lattices[key]), np.arange(self.tids, dtype=np.int32))
            frames, tids = cell_index(cells)
            matrix = np.zeros((cells.length, self.tids))
            rows = np.repeat(np.arange(cells.length), np.diff(posterior.offsets))
            np.add.at(matrix, (rows, posterior.ids), posterior.weights)
            yield cells, logliks[key][frames, self.model.pdf[tids]], references[key], matrix


SILENCES = {
    "nosil": ((), False),
    "sil": ((1,), False),
    "onesil": ((1,), True),
    "multisil": ((1, 102, 103, 104, 105), True),
}


@pytest.mark.parametrize(
    ("name", "silence", "scales", "lattices"),
    [
        *(
            (f"{criterion}.{silence}.ark", silence, (0.1, 1.0), "lat/den.ark")
            for criterion in ("smbr", "mpe")
            for silence in SILENCES
        ),
        ("smbr.scaled.ark", "onesil", (0.2, 0.5), "lat/den.ark"),
        ("smbr.onesil.ark", "onesil", (0.1, 1.0), "lat/den.txt"),
        ("smbr.onesil.ark", "onesil", (0.1, 1.0), "lat/den.noncompact.ark"),
        ("few.smbr.raw.txt", "onesil", (0.1, 1.0), "lat/few.raw.ark"),
    ],
)
def test_occupancies_equal_kaldis(fixtures, name, silence, scales, lattices):
    case = KaldiCase(fixtures, lattices)
    criterion = "mpe" if "mpe" in name else "smbr"
    accuracy = Accuracy.of(criterion, case.model.pdf, case.model.phone, *SILENCES[silence])
    correct = frames = 0
    for cells, loglik, reference, wanted in case.utterances(name):
        mean, found = expected_accuracy(cells, loglik, accuracy.of_arcs(cells, reference), *scales)
        np.testing.assert_allclose(dense(cells, found, case.tids), wanted, atol=2e-4, rtol=0)
        correct, frames = correct + mean, frames + cells.length
    logged = (fixtures / "post" / name).with_suffix(".objective").read_text()
    assert correct / frames == pytest.approx(float(logged.split(" is ")[1].split()[0]), abs=1e-5)


@pytest.mark.parametrize(
    ("name", "boost", "silence"),
    [("den.ark", 0.0, ()), ("boosted.nosil.ark", 0.1, ()), ("boosted.sil.ark", 0.1, (1,))],
)
def test_posteriors_equal_kaldis(fixtures, name, boost, silence):
    case = KaldiCase(fixtures)
    phone = case.model.phone
    for cells, loglik, reference, wanted in case.utterances(name):
        lattice, lengths = cells.lattice, np.diff(cells.lattice.offsets)
        arcs = np.repeat(np.arange(len(lengths)), lengths)
        frames = cells.arc_start[arcs] + np.arange(len(arcs)) - lattice.offsets[arcs]
        phones = phone[lattice.tids]
        wrong = (phones != phone[reference[frames]]) & ~np.isin(phones, silence)
        _, found = posteriors(
            cells, loglik, 0.1, boost=boost * np.bincount(arcs, wrong, len(lengths))
        )
        np.testing.assert_allclose(dense(cells, found, case.tids), wanted, atol=2e-5, rtol=0)
