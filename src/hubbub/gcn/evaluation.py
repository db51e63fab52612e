"""Scoring weights on the whole graph."""

from collections import Counter
from typing import Any

import numpy as np
import torch
from scipy import special

from hubbub.base.arrays import Array
from hubbub.gcn.inference import Inference
from hubbub.gcn.objective import losses, quantities_of
from hubbub.gcn.preparation import Prepared
from hubbub.scoring import classes as scoring
from hubbub.training.flat import FlatParameters

_COMMONEST = 12
_BOOSTS = 0.0, 0.25, 0.5, 0.75, 1.0
_SUREST = 30  # a logit whose probability float64 can tell from 1

Scores = dict[str, float]


class Evaluator:
    """What decides between classes is among the scores: a ``threshold``, or a ``boost``.

    Each is found for the set that is scored, unless it is taken from the ``chosen`` scores.
    """

    def __init__(self, prepared: Prepared, device: str) -> None:
        problem, self.network = prepared.problem, prepared.job.network(device)
        self._labels, self._split = problem.labels, problem.split
        self._objective, self.metric = prepared.job.objective, problem.metric
        self.flat = FlatParameters(self.network)
        self._inference = Inference(self.network, prepared.view)

    def scores(self, weights: Array, of: int, chosen: Scores | None = None) -> Scores:
        """On one set of the split; none if it is empty."""
        if not (members := self._split == of).any():
            self.flat.write(weights)
            return {}
        outputs, truth = self._outputs(weights, members), self._labels.values[members]
        loss = losses(*map(torch.from_numpy, (outputs, self._objective.truth[members]))).mean()
        if units := self._objective.units:
            found = quantities_of(outputs, units)
            error = float(np.abs(found - truth).mean())
            scores = {"r2": scoring.r_squared(found, truth), "mean_error": error}
        elif self._labels.multi:
            threshold = (
                scoring.best_threshold(outputs, truth) if chosen is None else self.threshold(chosen)
            )
            scores = {"micro_f1": scoring.micro_f1(outputs, truth, threshold)}
            scores, loss = scores | {"threshold": threshold}, loss / truth.shape[1]
        else:
            scores = self._class_scores(outputs, truth, chosen)
        return scores | {"loss": float(loss)}

    def threshold(self, chosen: Scores) -> float:
        """For several labels, the logit above which one is given."""
        return chosen.get("threshold", 0.0)

    def offsets(self, chosen: Scores) -> Array:
        """For one label: what is added to the logits before the largest wins."""
        offsets = -chosen.get("boost", 0.0) * np.log(self._objective.shares)
        offsets[self._objective.positive] -= special.logit(chosen.get("threshold", 0.5))
        return offsets

    def errors(self, weights: Array, of: int, chosen: Scores) -> list[list[Any]]:
        """A label, what was predicted in its place, and how often. One of the two may be empty."""
        if self._labels.numeric or not (members := self._split == of).any():
            return []
        logits, truth = self._outputs(weights, members), self._labels.values[members]
        names, counts = list(map(str, self._labels.classes)), Counter[tuple[str, str]]()
        if self._labels.multi:
            given = self.threshold(chosen) < logits.T
            for name, true, found in zip(names, truth.T > 0, given, strict=True):
                counts[name, ""] = int((true > found).sum())
                counts["", name] = int((found > true).sum())
        else:
            best = (logits + self.offsets(chosen)).argmax(axis=1)
            pairs = zip(truth.tolist(), best.tolist(), strict=True)
            counts.update((names[true], names[found]) for true, found in pairs if true != found)
        return [[*pair, count] for pair, count in counts.most_common(_COMMONEST) if count]

    def _class_scores(self, logits: Array, truth: Array, chosen: Scores | None) -> Scores:
        rare, count, scores = self._objective.positive, logits.shape[1], dict[str, float]()
        odds = logits[:, rare] - logits[:, rare - 1]

        def macro_f1(rule: Scores) -> float:
            f1 = scoring.by_class((logits + self.offsets(rule)).argmax(axis=1), truth, count)[2]
            return float(f1[np.unique(truth)].mean())

        if chosen is not None:
            scores = {key: chosen[key] for key in ("threshold", "boost") if key in chosen}
        elif self.metric == "average_precision":
            best = np.clip(scoring.best_threshold(odds, truth == rare), -_SUREST, _SUREST)
            scores = {"threshold": float(special.expit(best))}
        elif self.metric == "macro_f1":
            scores = max(({"boost": boost} for boost in _BOOSTS), key=macro_f1)
        decisive = logits + self.offsets(scores)
        precision, recall, f1 = scoring.by_class(decisive.argmax(axis=1), truth, count)
        if self.metric == "macro_f1":
            scores |= {"macro_f1": macro_f1(scores), "recall": recall[np.unique(truth)].mean()}
        if count == 2:
            scores["average_precision"] = scoring.average_precision(odds, truth == rare)
            scores |= {"precision": precision[rare], "recall": recall[rare], "f1": f1[rare]}
            scores["roc_auc"] = scoring.roc_auc(odds, truth == rare)
        scores["accuracy"] = scoring.accuracy(decisive, truth)
        return {key: float(value) for key, value in scores.items()}

    def _outputs(self, weights: Array, members: Array) -> Array:
        self.flat.write(weights)
        found = [outputs[members[at]] for at, outputs, _ in self._inference.blocks()]
        return np.concatenate(found) - self._objective.lean
