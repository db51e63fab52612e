"""Scoring weights on the whole graph."""

import numpy as np
import torch
from torch.nn.functional import binary_cross_entropy_with_logits, cross_entropy

from hubbub.base.arrays import Array
from hubbub.gcn.inference import Inference
from hubbub.gcn.preparation import Prepared
from hubbub.scoring.classes import accuracy, best_threshold, micro_f1, roc_auc
from hubbub.training.flat import Flat


class Judge:
    def __init__(self, prepared: Prepared, device: str) -> None:
        problem, self.network = prepared.problem, prepared.job.network(device)
        self._labels, self._split, self.flat = problem.labels, problem.split, Flat(self.network)
        mixed = problem.sizes.precompute
        self._inference = Inference(self.network, prepared.adjacency, prepared.inputs, mixed)
        two = len(self._labels.classes) == 2  # often one is rare, and then accuracy says little
        self.metric = "micro_f1" if self._labels.multi else "roc_auc" if two else "accuracy"
        """The score that chooses the model."""

    def scores(self, weights: Array, of: int, threshold: float | None = None) -> dict[str, float]:
        """On one set of the split; none if it is empty. Without a threshold, the best is found."""
        self.flat.write(weights)
        if not (members := self._split == of).any():
            return {}
        logits = np.concatenate([found[members[at]] for at, found, _ in self._inference.blocks()])
        truth = self._labels.values[members]
        tensors = torch.from_numpy(logits), torch.from_numpy(truth)
        if self._labels.multi:
            loss = binary_cross_entropy_with_logits(tensors[0], tensors[1].float())
            threshold = best_threshold(logits, truth) if threshold is None else threshold
            scores = {"micro_f1": micro_f1(logits, truth, threshold), "threshold": threshold}
        else:
            loss, scores = cross_entropy(*tensors), {"accuracy": accuracy(logits, truth)}
        if self.metric == "roc_auc":
            scores["roc_auc"] = roc_auc(logits[:, 1] - logits[:, 0], truth == 1)
        return scores | {"loss": float(loss)}
