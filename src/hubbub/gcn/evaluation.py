"""Scoring weights on the whole graph."""

from collections import Counter
from typing import Any

import numpy as np
import torch
from torch.nn.functional import binary_cross_entropy_with_logits, cross_entropy

from hubbub.base.arrays import Array
from hubbub.gcn.inference import Inference
from hubbub.gcn.preparation import Prepared
from hubbub.scoring.classes import accuracy, best_threshold, micro_f1, roc_auc
from hubbub.training.flat import FlatParameters

_COMMONEST = 12


class Evaluator:
    def __init__(self, prepared: Prepared, device: str) -> None:
        problem, self.network = prepared.problem, prepared.job.network(device)
        self._labels = problem.labels
        self._split = problem.split
        self.flat = FlatParameters(self.network)
        mixed = problem.settings.adjacency.precompute
        self._inference = Inference(self.network, prepared.adjacency, prepared.inputs, mixed)
        two = len(self._labels.classes) == 2  # often one is rare, and then accuracy says little
        self.metric = "micro_f1" if self._labels.multi else "roc_auc" if two else "accuracy"
        """The score that chooses the model."""

    def scores(self, weights: Array, of: int, threshold: float | None = None) -> dict[str, float]:
        """On one set of the split; none if it is empty. Without a threshold, the best is found."""
        if not (members := self._split == of).any():
            self.flat.write(weights)
            return {}
        logits, truth = self._logits(weights, members), self._labels.values[members]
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

    def commonest_errors(self, weights: Array, of: int, threshold: float | None) -> list[list[Any]]:
        """A label, what was predicted in its place, and how often. One of the two may be empty."""
        if not (members := self._split == of).any():
            return []
        logits, truth = self._logits(weights, members), self._labels.values[members]
        names, counts = list(map(str, self._labels.classes)), Counter[tuple[str, str]]()
        if threshold is None:
            pairs = zip(truth.tolist(), logits.argmax(axis=1).tolist(), strict=True)
            counts.update((names[true], names[found]) for true, found in pairs if true != found)
        else:
            for name, true, found in zip(names, truth.T > 0, threshold < logits.T, strict=True):
                counts[name, ""] = int((true > found).sum())
                counts["", name] = int((found > true).sum())
        return [[*pair, count] for pair, count in counts.most_common(_COMMONEST) if count]

    def _logits(self, weights: Array, members: Array) -> Array:
        self.flat.write(weights)
        return np.concatenate([found[members[at]] for at, found, _ in self._inference.blocks()])
