"""The sparse, asynchronous path against dense, plain sMBR and against finite differences."""

from dataclasses import replace

import numpy as np
import pytest
import torch

from hubbub.asr.models.acoustic import AcousticModel
from hubbub.asr.models.mlp import Mlp, Scorer, initial_layers
from hubbub.asr.sequence.criterion import Criterion
from hubbub.asr.sequence.learner import SequenceLearner, sequence_loss
from hubbub.asr.sequence.minibatch import remixed
from hubbub.asr.sequence.worker import LatticeWorker
from hubbub.asr.settings import Sequence
from hubbub.features.transform import InputTransform
from hubbub.formats.kaldi.lattice import read_lattice
from hubbub.formats.kaldi.table import read_table
from hubbub.formats.kaldi.transitions import read_transition_model
from hubbub.formats.kaldi.values import read_alignment, read_matrix, read_posterior
from hubbub.runtime.local import LocalTeam
from hubbub.search.lattice import ordered
from hubbub.training.compute import Compute
from hubbub.training.feed import Feed
from hubbub.training.step import Stepper
from support.sequence import PDF, PHONE, SCALE, dense_objective, random_batch, together

EXACT = Sequence(dropout=0, smoothing=0, least_gradient=1e-12, randomization="none")
DENSE = EXACT.model_copy(
    update={"sparse_outputs": False, "skip_uncontested": False, "least_gradient": 0}
)
FLOAT32 = Compute()


def random_model(rng):
    transform = InputTransform(np.arange(-1, 2), *rng.uniform(0.5, 1, (2, 12)).astype("f4"))
    layers = [
        (3 * w, rng.normal(size=b.shape).astype("f4"))
        for w, b in initial_layers([12, 16, 16, PDF.max() + 1], rng)
    ]
    return AcousticModel(None, transform, None, layers, rng.normal(size=PDF.max() + 1).astype("f4"))


def lattice_worker(settings):
    return LatticeWorker(Criterion.of(settings, SCALE, PDF, PHONE, (1,)))


def gradient(model, cases, settings, compute=FLOAT32, seed=0):
    module = Mlp(model.layers, compute, 0, None)
    scorer = Scorer.of(module, model, compute)
    minibatches, stats = lattice_worker(settings)(scorer, (seed, together(cases)))
    for minibatch in minibatches:
        sequence_loss(module, minibatch, settings).backward()
    return torch.cat([p.grad.flatten() for p in module.parameters()]), stats


@pytest.mark.parametrize(
    "changes",
    [
        {},
        {"silence": "plain"},
        {"silence": "ignored"},
        {"criterion": "mpe"},
        {"criterion": "mmi", "drop_frames": False},
        {"criterion": "mmi", "drop_frames": False, "boost": 0.4},
        {"smoothing": 0.5, "skip_uncontested": False, "least_gradient": 0},
    ],
)
def test_the_gradient_equals_finite_differences_of_the_objective(changes):
    rng, settings = np.random.default_rng(0), EXACT.model_copy(update=changes)
    model, cases = random_model(rng), [random_batch(rng) for _ in range(3)]
    module = Mlp(model.layers, FLOAT32, 0, None).double()
    weights = torch.nn.utils.parameters_to_vector(module.parameters()).detach()

    def objective(step):
        torch.nn.utils.vector_to_parameters(weights + step, module.parameters())
        return sum(dense_objective(module, model, case, settings) for case in cases).item()

    found, stats = gradient(model, cases, settings)
    if settings.criterion != "mmi" and not settings.smoothing:
        assert stats.correct == pytest.approx(objective(0), rel=1e-5)
    for direction in torch.from_numpy(rng.normal(size=(3, len(weights)))):
        slope = (objective(1e-7 * direction) - objective(-1e-7 * direction)) / 2e-7
        assert -SCALE * (found.double() @ direction).item() == pytest.approx(slope, rel=2e-3)


@pytest.mark.parametrize(
    ("changes", "compute", "tolerance"),
    [
        ({"randomization": "buffer", "minibatch": 5}, FLOAT32, 1e-5),
        ({"randomization": "utterance", "minibatch": 5}, FLOAT32, 1e-5),
        ({"sparse_outputs": True}, FLOAT32, 1e-5),
        ({"skip_uncontested": True}, FLOAT32, 1e-5),
        ({"least_gradient": 1e-3}, FLOAT32, 1e-2),
        ({}, Compute(bf16=True), 0.15),
    ],
)
@pytest.mark.parametrize("criterion", ["smbr", "mpe", "mmi"])
def test_each_shortcut_keeps_the_dense_gradient(criterion, changes, compute, tolerance):
    rng, dense = np.random.default_rng(0), DENSE.model_copy(update={"criterion": criterion})
    model, cases = random_model(rng), [random_batch(rng) for _ in range(20)]
    expected, stats = gradient(model, cases, dense)
    assert stats.kept == stats.scored == stats.frames
    found, _ = gradient(model, cases, dense.model_copy(update=changes), compute)
    assert (found - expected).norm() < tolerance * expected.norm()


@pytest.mark.parametrize("criterion", ["smbr", "mmi"])
def test_thinning_drops_most_frames_and_is_right_on_average(criterion):
    rng, dense = np.random.default_rng(0), DENSE.model_copy(update={"criterion": criterion})
    model, cases = random_model(rng), [random_batch(rng) for _ in range(20)]
    expected, whole = gradient(model, cases, dense)
    thin = dense.model_copy(update={"least_gradient": 2.5})
    draws = [gradient(model, cases, thin, seed=seed) for seed in range(200)]
    assert all(0 < stats.kept < whole.kept / 2 for _, stats in draws)
    assert {stats.correct for _, stats in draws} == {whole.correct}
    errors = torch.stack([found for found, _ in draws]) - expected
    assert errors.mean(dim=0).norm() < 0.15 * errors.norm(dim=1).mean()


def test_a_team_too_large_for_the_staleness_is_told_what_would_suit_it():
    advice = Sequence().advice_for(100, 1000)
    assert "about 17 of the 100" in advice and "202000" in advice
    assert not Sequence(staleness=202000).advice_for(100, 1000)
    assert not Sequence().advice_for(16, 1000)


def test_each_randomization_mixes_what_it_says():
    rng = np.random.default_rng(0)
    model, cases = random_model(rng), [random_batch(rng) for _ in range(8)]
    scorer = Scorer.of(Mlp(model.layers, FLOAT32, 0, None), model, FLOAT32)

    def minibatches(randomization, cases):
        settings = DENSE.model_copy(update={"randomization": randomization, "minibatch": 10})
        return lattice_worker(settings)(scorer, (0, together(cases)))[0]

    def rows(minibatches):
        return [
            (*each.inputs[row], *each.labels[slice(*each.offsets[row : row + 2])])
            for each in minibatches
            for row in np.flatnonzero(each.targets >= 0)
        ]

    in_order, length = rows(minibatches("none", cases)), len(cases[0].reference)
    halves = minibatches("buffer", cases[:4]) + minibatches("buffer", cases[4:])
    for mixed, reach in [
        (minibatches("utterance", cases), length),
        (halves, 4 * length),
        (remixed(halves, 10, rng), 8 * length),
    ]:
        places = np.array([in_order.index(row) for row in rows(mixed)])
        assert sorted(places) == list(range(len(in_order)))
        assert (places // reach == np.arange(len(places)) // reach).all()
        assert np.abs(places - np.arange(len(places))).max() > reach / 2


def test_mmi_with_dropped_frames_is_kaldis(fixtures):
    transitions = read_transition_model(fixtures / "model/final.mdl")
    settings = Sequence(criterion="mmi")
    criterion = Criterion.of(settings, 0.1, transitions.pdf, transitions.phone, (1,))
    loglik = dict(read_table(fixtures / "nnet/loglik.ark", read_matrix))
    references = dict(read_table(fixtures / "model/ali.ark", read_alignment))
    wanted = dict(read_table(fixtures / "post/mmi_gradient.pdf.ark", read_posterior))
    for key, lattice in read_table(fixtures / "lat/den.ark", read_lattice):
        cells, difference = criterion.cells(ordered(lattice)), np.zeros(loglik[key].shape)
        found = criterion(
            cells, loglik[key][cells.frames[cells.rows], cells.labels], references[key]
        )
        difference[np.repeat(cells.frames, found.counts), found.labels] = found.values
        theirs = wanted.pop(key)
        frames = np.repeat(np.arange(len(difference)), np.diff(theirs.offsets))
        np.subtract.at(difference, (frames, theirs.ids), theirs.weights)
        assert np.abs(difference).max() < 2e-5
    assert not wanted


def test_frames_on_which_all_paths_agree_cost_nothing():
    rng = np.random.default_rng(0)
    model, case = random_model(rng), random_batch(rng)
    lattice = replace(case.lattice, tids=np.ones_like(case.lattice.tids))
    scorer = Scorer.of(Mlp(model.layers, FLOAT32, 0, None), model, FLOAT32)
    agreed = replace(case, reference=np.ones_like(case.reference), lattice=lattice)
    minibatches, stats = lattice_worker(EXACT)(scorer, (0, agreed))
    assert (minibatches, stats.scored, stats.accuracy) == ([], 0, pytest.approx(1))


def fed(team, model, cases, settings, staleness, compute=FLOAT32):
    """The layers after plain SGD, through the feed, an utterance at a time."""
    learner = SequenceLearner(model, settings, 1, compute, FLOAT32, None)
    optimiser = torch.optim.SGD(learner.module.parameters(), 0.01 * settings.minibatch)
    learner.stepper = Stepper(learner.module, optimiser)
    feed = Feed(
        team,
        lattice_worker(settings),
        learner,
        size_of=lambda case: len(case.reference),
        load=lambda case: (0, case),
        staleness=staleness,
    )
    list(feed.run(cases))
    return learner.module.layers()


def test_the_feed_with_one_worker_no_shuffling_and_no_staleness_is_plain_sgd():
    rng = np.random.default_rng(0)
    model, cases = random_model(rng), [random_batch(rng) for _ in range(12)]

    plain = Mlp(model.layers, FLOAT32, 0, None).double()
    optimiser = torch.optim.SGD(plain.parameters(), 0.01)
    for case in cases:
        optimiser.zero_grad()
        (-dense_objective(plain, model, case, EXACT) / SCALE).backward()
        optimiser.step()

    def distance(staleness):
        pairs = zip(fed(team, model, cases, EXACT, staleness), plain.layers(), strict=True)
        return max(np.abs(ours[n] - theirs[n]).max() for ours, theirs in pairs for n in (0, 1))

    with LocalTeam(1) as team:
        assert distance(0) < 1e-5
        assert distance(10**6) > 1e-4  # so the comparison does notice stale weights


@pytest.mark.cuda
@pytest.mark.parametrize("smoothing", [0, 0.5])
@pytest.mark.parametrize(("precision", "tolerance"), [("float32", 1e-3), ("bf16", 0.2)])
def test_a_gpu_fed_by_cpu_workers_learns_what_a_cpu_does(smoothing, precision, tolerance):
    rng, settings = np.random.default_rng(0), EXACT.model_copy(update={"smoothing": smoothing})
    model, cases = random_model(rng), [random_batch(rng) for _ in range(12)]
    start = np.concatenate([weight.ravel() for weight, _ in model.layers])
    with LocalTeam(1) as team:
        on_cpu, on_gpu = (
            np.concatenate([w.ravel() for w, _ in fed(team, model, cases, settings, 0, compute)])
            for compute in (FLOAT32, Compute.choose("cuda", precision))
        )
    assert np.linalg.norm(on_gpu - on_cpu) < tolerance * np.linalg.norm(on_cpu - start)
