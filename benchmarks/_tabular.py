"""What a data scientist would try first: logistic regression and boosting, on neighbours' means."""

import warnings
from collections.abc import Iterator

import numpy as np
from scipy import sparse
from sklearn import ensemble, linear_model, metrics
from sklearn.decomposition import TruncatedSVD
from sklearn.exceptions import ConvergenceWarning
from sklearn.preprocessing import MaxAbsScaler, StandardScaler, normalize

from hubbub.formats.graphs.graph import TEST, TRAIN, VALIDATION, Graph

warnings.filterwarnings("ignore", category=ConvergenceWarning)

ROUNDS, LEAF = 300, 20
# Training nodes times features times classes. Above this, boosting gets leading components.
MOST_WORK, COMPONENTS = 2e7, 128


def peers(graph: Graph, metric: str) -> dict[str, dict[str, float]]:
    """The val and test score of each, with the options that val prefers."""
    found = {}
    for name, tried in (("logistic", _linear), ("boosting", _boosted)):
        best = max(
            (_scores(graph, metric, outputs) for outputs in tried(graph)), key=lambda s: s["val"]
        )
        found[name] = best
    return found


def _columns(graph: Graph, own) -> list:
    """Own features, their means at one and two hops in each direction, and degrees."""
    directions = [graph.edges] if graph.arcs is graph.edges else [graph.arcs, graph.arcs.T.tocsr()]
    blocks = [own]
    for edges in directions:
        mean = normalize(edges, "l1")
        blocks += [first := mean @ own, mean @ first, np.log1p(np.diff(edges.indptr))[:, None]]
    return blocks


def _own(graph: Graph):
    """Without features, the leading components of the edges stand in for them."""
    if graph.features:
        return graph.features.values
    return TruncatedSVD(COMPONENTS // 4, random_state=0).fit_transform(normalize(graph.edges))


def _dense(blocks: list) -> np.ndarray:
    return np.hstack([b.toarray() if sparse.issparse(b) else b for b in blocks]).astype("f4")


def _linear(graph: Graph) -> Iterator[np.ndarray]:
    """On own features, and on those with the first means."""
    own, labels, taught = _own(graph), graph.labels, graph.split == TRAIN
    if sparse.issparse(own):
        own = MaxAbsScaler().fit_transform(own)
        sets = own, sparse.hstack([own, normalize(graph.edges, "l1") @ own], "csr")
    else:
        sets = [StandardScaler().fit_transform(x) for x in (own, _dense(_columns(graph, own)))]
    for inputs in sets:
        for strength in (0.1, 1, 10):
            if labels.numeric:
                yield (
                    linear_model.Ridge(strength)
                    .fit(inputs[taught], labels.values[taught])
                    .predict(inputs)
                )
                continue
            model = linear_model.LogisticRegression(C=1 / strength, max_iter=200)
            each = labels.values.T if labels.multi else [labels.values]
            outputs = [model.fit(inputs[taught], y[taught]).decision_function(inputs) for y in each]
            yield np.stack(outputs, 1) if labels.multi else outputs[0]


def _boosted(graph: Graph) -> Iterator[np.ndarray]:
    """After every tenth round, of large trees and of small ones."""
    own, labels, taught = _own(graph), graph.labels, graph.split == TRAIN
    work = taught.sum() * own.shape[1] * max(len(labels.classes), 1)
    if work > MOST_WORK and own.shape[1] > COMPONENTS:
        own = TruncatedSVD(COMPONENTS, random_state=0).fit_transform(own)
    inputs = _dense(_columns(graph, own))
    inputs = inputs[:, np.count_nonzero(inputs[taught], axis=0) >= LEAF]  # no tree could use others
    judged = graph.split == VALIDATION
    kind = ensemble.HistGradientBoostingClassifier
    kind = ensemble.HistGradientBoostingRegressor if labels.numeric else kind
    for leaves in (31, 6):
        stages = []
        for y in labels.values.T if labels.multi else [labels.values]:
            model = kind(
                max_iter=ROUNDS, max_leaf_nodes=leaves, min_samples_leaf=LEAF, early_stopping=True,
                n_iter_no_change=30, random_state=0,
            )  # fmt: skip
            model.fit(inputs[taught], y[taught], X_val=inputs[judged], y_val=y[judged])
            staged = model.staged_predict if labels.numeric else model.staged_decision_function
            stages.append([each.squeeze() for each in staged(inputs)])
            if labels.multi:  # each label at its own lowest loss on val
                stages[-1] = stages[-1][max(model.validation_score_.argmax() - 1, 0)]
        yield from [np.stack(stages, 1)] if labels.multi else stages[0][::-10]


def _scores(graph: Graph, metric: str, outputs: np.ndarray) -> dict[str, float]:
    labels, sets = (
        graph.labels.values,
        {"val": graph.split == VALIDATION, "test": graph.split == TEST},
    )
    if metric == "micro_f1":
        on_val = labels[sets["val"]].ravel(), outputs[sets["val"]].ravel()
        precision, recall, thresholds = metrics.precision_recall_curve(*on_val)
        f1 = precision * recall / np.maximum(precision + recall, 1e-9)
        outputs = outputs >= thresholds[f1[:-1].argmax()]
    score = {
        "accuracy": lambda y, found: 100 * np.mean(found.argmax(1) == y),
        "roc_auc": lambda *pair: 100 * metrics.roc_auc_score(*pair),
        "average_precision": lambda *pair: 100 * metrics.average_precision_score(*pair),
        "micro_f1": lambda *pair: 100 * metrics.f1_score(*pair, average="micro"),
        "r2": metrics.r2_score,
    }[metric]
    return {name: float(score(labels[own], outputs[own])) for name, own in sets.items()}
