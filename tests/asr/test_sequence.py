"""The sparse, asynchronous path against dense, plain sMBR and against finite differences."""

from dataclasses import replace

import numpy as np
import pytest
import torch

from hubbub.asr.acoustic import AcousticModel
from hubbub.asr.network import Perceptron, Scorer, initial_layers
from hubbub.asr.sequence.lattices import Case
from hubbub.asr.sequence.learner import SequenceLearner, sequence_loss
from hubbub.asr.sequence.worker import LatticeWorker
from hubbub.asr.settings import Sequence
from hubbub.features.transform import InputTransform
from hubbub.runtime.local import LocalTeam
from hubbub.search.criteria import Accuracy
from hubbub.training.arithmetic import Arithmetic
from hubbub.training.feed import Feed
from hubbub.training.step import Stepper
from support.sequence import PDF, SCALE, dense_objective, random_case

EXACT = Sequence(dropout=0, smoothing=0, least_gradient=0, randomization="none", rate=0.01)
FLOAT32 = Arithmetic()


def random_model(rng):
    transform = InputTransform(np.arange(-1, 2), *rng.uniform(0.5, 1, (2, 12)).astype("f4"))
    layers = [
        (3 * w, rng.normal(size=b.shape).astype("f4"))
        for w, b in initial_layers([12, 16, 16, PDF.max() + 1], rng)
    ]
    return AcousticModel(None, transform, None, layers, rng.normal(size=PDF.max() + 1).astype("f4"))


def lattice_worker(settings):
    return LatticeWorker(PDF, Accuracy.of("smbr", PDF, PDF), SCALE, settings)


def gradient(model, cases, settings, arithmetic=FLOAT32):
    module = Perceptron(model.layers, arithmetic, 0, None)
    minibatches, tally = lattice_worker(settings)(Scorer.of(module, model, arithmetic), (0, cases))
    for minibatch in minibatches:
        sequence_loss(module, minibatch, settings.smoothing).backward()
    return torch.cat([p.grad.flatten() for p in module.parameters()]), tally


@pytest.mark.parametrize("seed", range(4))
def test_the_gradient_equals_finite_differences_of_the_objective(seed):
    rng = np.random.default_rng(seed)
    model, cases = random_model(rng), [random_case(rng) for _ in range(3)]
    module = Perceptron(model.layers, FLOAT32, 0, None).double()
    weights = torch.nn.utils.parameters_to_vector(module.parameters()).detach()

    def objective(step):
        torch.nn.utils.vector_to_parameters(weights + step, module.parameters())
        return sum(dense_objective(module, model, case) for case in cases).item()

    found, tally = gradient(model, cases, EXACT)
    assert tally.correct == pytest.approx(objective(0), rel=1e-5)
    for direction in torch.from_numpy(rng.normal(size=(3, len(weights)))):
        slope = (objective(1e-7 * direction) - objective(-1e-7 * direction)) / 2e-7
        assert -SCALE * (found.double() @ direction).item() == pytest.approx(slope, rel=2e-3)


@pytest.mark.parametrize(
    ("changes", "arithmetic", "tolerance"),
    [
        ({"randomization": "buffer", "minibatch": 5}, FLOAT32, 1e-5),
        ({"smoothing": 1e-9}, FLOAT32, 1e-5),
        ({"least_gradient": 1e-3}, FLOAT32, 1e-2),
        ({}, Arithmetic(bf16=True), 0.15),
    ],
)
def test_shuffling_the_dense_layer_and_shortcuts_keep_the_gradient(changes, arithmetic, tolerance):
    rng = np.random.default_rng(0)
    model, cases = random_model(rng), [random_case(rng) for _ in range(20)]
    expected, _ = gradient(model, cases, EXACT)
    found, _ = gradient(model, cases, EXACT.model_copy(update=changes), arithmetic)
    assert (found - expected).norm() < tolerance * expected.norm()


def test_frames_on_which_all_paths_agree_cost_nothing():
    rng = np.random.default_rng(0)
    model, case = random_model(rng), random_case(rng)
    lattice = replace(case.lattice, tids=np.ones_like(case.lattice.tids))
    scorer = Scorer.of(Perceptron(model.layers, FLOAT32, 0, None), model, FLOAT32)
    agreed = Case(case.centred, np.ones_like(case.reference), lattice)
    minibatches, tally = lattice_worker(EXACT)(scorer, (0, [agreed]))
    assert (minibatches, tally.scored, tally.accuracy) == ([], 0, pytest.approx(1))


def test_the_feed_with_one_worker_no_shuffling_and_no_staleness_is_plain_sgd():
    rng = np.random.default_rng(0)
    model, cases = random_model(rng), [random_case(rng) for _ in range(12)]

    plain = Perceptron(model.layers, FLOAT32, 0, None).double()
    optimiser = torch.optim.SGD(plain.parameters(), 0.01)
    for case in cases:
        optimiser.zero_grad()
        (-dense_objective(plain, model, case) / SCALE).backward()
        optimiser.step()

    def fed(staleness):
        learner = SequenceLearner(model, EXACT, FLOAT32, FLOAT32, rng)
        optimiser = torch.optim.SGD(learner.module.parameters(), 0.01 * EXACT.minibatch)
        learner.stepper = Stepper(learner.module, optimiser)
        feed = Feed(
            team,
            lattice_worker(EXACT),
            learner,
            size_of=lambda case: len(case.reference),
            load=lambda case: (0, [case]),
            staleness=staleness,
        )
        list(feed.run(cases))
        pairs = zip(learner.module.parameters(), plain.parameters(), strict=True)
        return max((ours - theirs).abs().max().item() for ours, theirs in pairs)

    with LocalTeam(1) as team:
        assert fed(0) < 1e-5
        assert fed(10**6) > 1e-4  # so the comparison does notice stale weights
