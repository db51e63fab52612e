"""The sequence criteria by listing every path, through a dense network and autograd."""

import numpy as np
import torch

from hubbub.asr.sequence.lattices import LatticeBatch
from hubbub.search.lattice import ordered, state_times
from support.brute_force import lattice_walks, random_lattice

PDF = np.array([0, 0, 0, 1, 1, 2, 3, 4, 5], np.int32)
PHONE = np.array([0, 1, 1, 1, 1, 2, 2, 3, 3], np.int32)  # the first is silence
SCALE = 0.3


def random_batch(rng, subsampling=1):
    lattice = ordered(random_lattice(rng, len(PDF) - 1))
    frames = state_times(lattice)[-1]
    reference = rng.integers(1, len(PDF), frames).astype(np.int32)
    frames = frames * subsampling - (subsampling > 1)
    cmvn_feats = rng.normal(size=(frames, 4)).astype("f4")
    return LatticeBatch(cmvn_feats, np.array([0, frames]), reference, lattice)


def together(cases):
    return LatticeBatch.of(
        *zip(*((c.cmvn_feats, c.reference, c.lattice) for c in cases), strict=True)
    )


def dense_objective(module, model, case, settings):
    """What the criterion maximises."""
    values = torch.from_numpy(model.transform.of_cmvn(case.cmvn_feats)).double()
    for index, (weight, bias) in enumerate(zip(module.weights, module.biases, strict=True)):
        values = (values.relu() if index else values) @ weight.T + bias
    return objective_of(values, model.log_priors, case, settings)


def objective_of(logits, log_priors, case, settings):
    log_posteriors = logits.log_softmax(dim=1)
    loglik = log_posteriors - torch.from_numpy(log_priors)
    reference, frames = case.reference, np.arange(len(case.reference))
    unit = PHONE if settings.criterion == "mpe" else PDF
    scores, correct = [], []
    for walk in lattice_walks(case.lattice):
        tids = list(walk.tids)
        silent, right = PHONE[tids] == 1, unit[tids] == unit[reference]
        boost = settings.boost * ((PHONE[tids] != PHONE[reference]) & ~silent).sum()
        scores.append(SCALE * loglik[frames, PDF[tids]].sum() - walk.graph + boost)
        if settings.silence == "one-class":
            right |= silent & (PHONE[reference] == 1)
        elif settings.silence == "ignored":
            right &= ~silent
        correct.append(float(right.sum()))
    scores = torch.stack(scores)
    if settings.criterion == "mmi":
        objective = SCALE * loglik[frames, PDF[reference]].sum() - scores.logsumexp(dim=0)
    else:
        objective = scores.softmax(dim=0) @ torch.tensor(correct, dtype=torch.float64)
    return objective + SCALE * settings.smoothing * log_posteriors[frames, PDF[reference]].sum()
