"""sMBR by listing every path, through a dense network and autograd."""

import numpy as np
import torch

from hubbub.asr.sequence.lattices import Case
from hubbub.search.lattice import ordered, state_times
from support.brute_force import lattice_walks, random_lattice

PDF = np.array([0, 0, 0, 1, 1, 2, 3, 4, 5], np.int32)
SCALE = 0.3


def random_case(rng):
    lattice = ordered(random_lattice(rng, len(PDF) - 1))
    frames = state_times(lattice)[-1]
    reference = rng.integers(1, len(PDF), frames).astype(np.int32)
    return Case(rng.normal(size=(frames, 4)).astype("f4"), reference, lattice)


def dense_objective(module, model, case):
    """The expected number of correct frames."""
    values = torch.from_numpy(model.transform.of_centred(case.centred)).double()
    for index, (weight, bias) in enumerate(zip(module.weights, module.biases, strict=True)):
        values = (values.relu() if index else values) @ weight.T + bias
    loglik = values.log_softmax(dim=1) - torch.from_numpy(model.log_priors)
    scores, correct = [], []
    for walk in lattice_walks(case.lattice):
        pdfs = PDF[list(walk.tids)]
        scores.append(SCALE * loglik[np.arange(len(pdfs)), pdfs].sum() - walk.graph)
        correct.append(float((pdfs == PDF[case.reference]).sum()))
    return torch.stack(scores).softmax(dim=0) @ torch.tensor(correct, dtype=torch.float64)
