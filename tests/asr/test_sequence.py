"""The sparse, asynchronous path against dense, plain sMBR and against finite differences."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from torch import nn

from hubbub.asr.models.acoustic import AcousticModel
from hubbub.asr.models.kinds import trainable
from hubbub.asr.models.mlp import Mlp
from hubbub.asr.models.network import Network
from hubbub.asr.models.scorer import Scorer
from hubbub.asr.models.trained import MlpLayers
from hubbub.asr.sequence.criterion import Criterion
from hubbub.asr.sequence.minibatch import remixed
from hubbub.asr.sequence.trainer import Buffer, Round, SequenceTrainer
from hubbub.asr.sequence.worker import LatticeWorker
from hubbub.asr.settings import NetworkSettings, Sequence
from hubbub.features.transform import InputTransform
from hubbub.formats.kaldi.lattice import read_lattice
from hubbub.formats.kaldi.table import read_table
from hubbub.formats.kaldi.transitions import read_transition_model
from hubbub.formats.kaldi.values import read_alignment, read_matrix, read_posterior
from hubbub.runtime.local import LocalTeam
from hubbub.runtime.wire import Cached
from hubbub.search.lattice import ordered
from hubbub.training.compute import Compute
from hubbub.training.flat import FlatParameters
from hubbub.training.step import Stepper
from support.sequence import (
    PDF,
    PHONE,
    SCALE,
    dense_objective,
    objective_of,
    random_batch,
    together,
)

EXACT = Sequence(dropout=0, smoothing=0, least_gradient=1e-12, randomization="none")
DENSE = EXACT.model_copy(
    update={"sparse_outputs": False, "skip_uncontested": False, "least_gradient": 0}
)
FLOAT32, SIZES = Compute(), NetworkSettings(layers=2, width=16, last_width=16)


def random_model(rng):
    transform = InputTransform(np.arange(-1, 2), *rng.uniform(0.5, 1, (2, 12)).astype("f4"))
    layers = [
        (3 * w, rng.normal(size=b.shape).astype("f4"))
        for w, b in Mlp.initial(SIZES, 12, PDF.max() + 1, rng).trained().layers
    ]
    return AcousticModel(
        None, transform, None, MlpLayers(layers), rng.normal(size=PDF.max() + 1).astype("f4")
    )


def lattice_worker(settings):
    return LatticeWorker(Criterion.of(settings, SCALE, PDF, PHONE, (1,)))


def scorer_of(model, compute=FLOAT32):
    network = trainable(model.network)
    return Scorer.of(network, network.batcher(model.transform), model.log_priors, compute)


def gradient(model, cases, settings, compute=FLOAT32, seed=0):
    module = trainable(model.network).use(compute)
    scorer = scorer_of(model, compute)
    minibatches, stats = lattice_worker(settings)(scorer, (seed, together(cases)))
    for minibatch in minibatches:
        minibatch.loss(module, settings).backward()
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
    module = trainable(model.network).double()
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
    scorer = scorer_of(model)

    def minibatches(randomization, cases):
        settings = DENSE.model_copy(update={"randomization": randomization, "minibatch": 10})
        return lattice_worker(settings)(scorer, (0, together(cases)))[0]

    def rows(minibatches):
        return [
            (*each.inputs[row, 0], *each.labels[slice(*each.offsets[row : row + 2])])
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
    scorer = scorer_of(model)
    agreed = replace(case, reference=np.ones_like(case.reference), lattice=lattice)
    minibatches, stats = lattice_worker(EXACT)(scorer, (0, agreed))
    assert (minibatches, stats.scored, stats.accuracy) == ([], 0, pytest.approx(1))


class Plain(SequenceTrainer):
    """One pass of plain SGD, an utterance at a time."""

    decays = False

    def __init__(self, team, model, cases, settings, compute=FLOAT32):
        network, self.cases = trainable(model.network).use(compute), cases
        stepper = Stepper(network, torch.optim.SGD(network.parameters(), 0.01))
        super().__init__(team, network, stepper, scorer_of(model), settings)
        self.rounds = 1

    def round(self, index, done):
        buffers = [
            Buffer((n,), 0, len(case.reference), "", Cached(0, n, lambda case=case: case))
            for n, case in enumerate(self.cases)
        ]
        rng, frames = np.random.default_rng(0), sum(buffer.frames for buffer in buffers)
        return Round(lattice_worker(self.settings), buffers, frames, rng, rng)

    held_out = after_epoch = lambda *_: None


def fed(team, model, cases, settings, staleness, compute=FLOAT32):
    settings = settings.model_copy(update={"staleness": staleness})
    (trainer := Plain(team, model, cases, settings, compute)).fit()
    return trainer.network.trained().layers


def test_the_feed_with_one_worker_no_shuffling_and_no_staleness_is_plain_sgd():
    rng = np.random.default_rng(0)
    model, cases = random_model(rng), [random_batch(rng) for _ in range(12)]

    plain = trainable(model.network).double()
    optimiser = torch.optim.SGD(plain.parameters(), 0.01)
    for case in cases:
        optimiser.zero_grad()
        (-dense_objective(plain, model, case, EXACT) / SCALE).backward()
        optimiser.step()

    def distance(staleness):
        pairs = zip(fed(team, model, cases, EXACT, staleness), plain.trained().layers, strict=True)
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
    start = np.concatenate([weight.ravel() for weight, _ in model.network.layers])
    with LocalTeam(1) as team:
        on_cpu, on_gpu = (
            np.concatenate([w.ravel() for w, _ in fed(team, model, cases, settings, 0, compute)])
            for compute in (FLOAT32, Compute.choose("cuda", precision))
        )
    assert np.linalg.norm(on_gpu - on_cpu) < tolerance * np.linalg.norm(on_cpu - start)


class Strided(Network):
    subsampling, context, chunk_frames = 3, (2, 1), 6

    def __init__(self):
        super().__init__()
        self.body, self.output = nn.Conv1d(12, 8, 6, stride=3), nn.Linear(8, PDF.max() + 1)

    def hidden(self, feats, lengths):
        return self.body(feats.mT).tanh().mT

    @property
    def head(self):
        return self.output.weight, self.output.bias


class Unbounded(Strided):
    """Every output sees the mean of its utterance, which padding would spoil."""

    context = None

    def hidden(self, feats, lengths):
        real = torch.arange(feats.shape[1])[:, None] < lengths[:, None, None]
        feats = (feats + (feats * real).sum(1, keepdim=True) / lengths[:, None, None]) * real
        return super().hidden(nn.functional.pad(feats, (0, 0, 2, 1)), lengths)


@pytest.mark.parametrize("kind", [Strided, Unbounded])
@pytest.mark.parametrize(
    "changes", [{}, {"sparse_outputs": False}, {"smoothing": 0.5, "skip_uncontested": False}]
)
def test_chunks_and_padded_utterances_give_the_gradient_of_whole_ones(kind, changes):
    torch.manual_seed(0)
    rng, network = np.random.default_rng(0), kind()
    settings = EXACT.model_copy(update={"minibatch": 20, "least_gradient": 0} | changes)
    model, cases = replace(random_model(rng), network=network), []
    for count in (1, 2, 1, 3):  # of different lengths
        joined = together([random_batch(rng, 3) for _ in range(count)])
        feats = rng.normal(size=(3 * len(joined.reference) - count % 3, 4)).astype("f4")
        cases.append(replace(joined, cmvn_feats=feats, bounds=np.array([0, len(feats)])))

    for case in cases:
        left, right = network.context or (0, 0)
        inputs = model.transform.of_cmvn(case.cmvn_feats)
        inputs = np.pad(inputs, ((left, -len(inputs) % 3 + right), (0, 0)), "edge")
        logits = network(torch.from_numpy(inputs)[None], torch.tensor([len(inputs)]))[0]
        scores = logits.detach().numpy() - model.log_priors
        np.testing.assert_allclose(model.scores(case.cmvn_feats), scores, atol=1e-5)
        (-objective_of(logits.double(), model.log_priors, case, settings) / SCALE).backward()
    expected = FlatParameters(network).gradient()
    network.zero_grad()

    worker, scorer = lattice_worker(settings), scorer_of(model)
    made = [b for part in (cases[:2], cases[2:]) for b in worker(scorer, (0, together(part)))[0]]
    for minibatch in remixed(made, 3, rng):
        minibatch.loss(network, settings).backward()
    assert (FlatParameters(network).gradient() - expected).norm() < 1e-4 * expected.norm()
