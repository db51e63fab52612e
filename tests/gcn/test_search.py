"""The defaults on graphs that a plain GCN does not suit, and on rare classes and quantities."""

import json

import numpy as np
import pytest
from sklearn import metrics

from hubbub import HubbubError, gcn
from hubbub.gcn import search
from support.commands import hubbub
from support.graphs import planted, read, write

NODES = 600
SPLIT = {
    "train_idx": np.arange(300),
    "val_idx": np.arange(300, 450),
    "test_idx": np.arange(450, 600),
}


def train(graph, out, *overrides, **options):
    return gcn.train(
        graph, out, overrides=["training.epochs=80", *overrides], device="cpu", **options
    )


def tried(summary):
    return {trial["name"]: trial["val"][summary["metric"]] for trial in summary["trials"]}


def random_graph(degree=3):
    rng = np.random.default_rng(0)
    edges = np.stack([np.arange(NODES).repeat(degree), rng.integers(NODES, size=degree * NODES)])
    return {"edge_index": edges, "features": rng.standard_normal((NODES, 3))} | SPLIT


def test_edges_that_mean_nothing_do_no_harm_and_the_summary_says_so(tmp_path):
    graph = random_graph()
    np.savez(tmp_path / "g.npz", **graph, labels=graph["features"].argmax(1))
    command = "gcn", "train", tmp_path / "g.npz", "--out", tmp_path / "run", "--device=cpu"
    said = hubbub(*command, "--set=training.epochs=60").stdout
    summary = json.loads((tmp_path / "run/summary.json").read_text())
    assert tried(summary)["features"] > 90 > 80 > tried(summary)["plain"]
    assert summary["test"]["accuracy"] > 88 and "features alone" in said and "(chosen)" in said
    again = hubbub(*command, "--config", tmp_path / "run/config.yaml").stderr
    assert "search: already done" in again and "training: already done" in again


def test_direction_is_used_where_it_matters_and_is_part_of_the_graph(tmp_path, caplog):
    graph = random_graph(1)
    graph["labels"] = graph["features"][graph["edge_index"][1]].argmax(1)
    summary = train(graph, tmp_path)
    assert summary["form"] in ("directed", "outgoing") and summary["test"]["accuracy"] > 85
    assert tried(summary)["incoming"] < 50
    with pytest.raises(HubbubError, match="the graph changed"):
        train(graph | {"edge_index": graph["edge_index"][::-1]}, tmp_path)
    gcn.predict(
        tmp_path, graph | {"edge_index": np.c_[graph["edge_index"], graph["edge_index"][::-1]]}
    )
    assert "these all go both ways" in caplog.text


def test_known_labels_go_with_their_own_graph_and_with_no_other(tmp_path, caplog):
    def share_right(graph, **options):
        found = gcn.predict(
            tmp_path, {"edge_index": graph["edge_index"], "features": noise}, **options
        )
        right = np.array(found.labels) == graph["labels"]
        return right[:300].mean(), right[450:].mean()

    noise, graph = random_graph()["features"], planted(NODES)
    summary = train(
        graph | SPLIT | {"features": noise},
        tmp_path,
        "network.kind=residual",
        "network.labels=true",
    )
    taught, tested = share_right(graph)
    assert (
        taught > 0.95
        and 100 * tested == pytest.approx(summary["test"]["accuracy"])
        and tested > 0.85
    )
    grown = graph | {"edge_index": np.c_[graph["edge_index"][:, 200:], [[0], [599]]]}
    assert share_right(grown)[1] > 0.8 and "another graph" not in caplog.text

    order, other = np.random.default_rng(0).permutation(NODES), planted(NODES, seed=1)
    other = {"edge_index": np.argsort(order)[other["edge_index"]], "labels": other["labels"][order]}
    assert share_right(other)[1] < 0.5 and "another graph" in caplog.text
    table = write(tmp_path / "known.csv", [("node", "label"), *enumerate(other["labels"][:300])])
    assert share_right(other, labels=table)[1] > 0.85
    with pytest.raises(HubbubError, match="no class 7"):
        share_right(other, labels=write(table, [("node", "label"), (0, 7)]))


def test_no_label_of_val_or_test_is_an_input(tmp_path):
    graph = random_graph() | {"labels": np.random.default_rng(1).integers(2, size=NODES)}
    summary = train(graph, tmp_path, "network.kind=residual", "network.labels=true")
    assert summary["val"]["roc_auc"] < 65 and summary["test"]["roc_auc"] < 65


def test_a_rare_class_is_flagged_and_scored_as_scikit_learn_does(tmp_path):
    graph = random_graph()
    risk = graph["features"][:, 0] + np.random.default_rng(1).normal(0, 0.7, NODES)
    graph["labels"] = np.where(risk > 1.7, "fraud", "fine")
    summary = train(graph, tmp_path, "network.kind=features")
    found, truth = gcn.predict(tmp_path, graph), graph["labels"][450:] == "fraud"
    flagged, chances = np.array(found.labels) == "fraud", found.probabilities[:, 1]
    assert (summary["metric"], summary["positive_class"]) == ("average_precision", "fraud")
    assert np.array_equal(flagged, chances > summary["val"]["threshold"])
    for name, given in (
        ("average_precision", chances),
        ("precision", flagged),
        ("recall", flagged),
    ):
        expected = 100 * getattr(metrics, f"{name}_score")(truth, given[450:])
        assert summary["test"][name] == pytest.approx(expected) and expected > 25
    assert chances.mean() == pytest.approx(np.mean(risk > 1.7), abs=0.04)  # the weights are undone


def test_several_rare_classes_are_scored_by_macro_f1(tmp_path):
    graph = random_graph()
    graph["labels"] = np.digitize(graph["features"][:, 0], [-1.7, 1.7])
    summary = train(graph, tmp_path, "network.kind=features")
    found = gcn.predict(tmp_path, graph).labels[450:]
    expected = 100 * metrics.f1_score(graph["labels"][450:], found, average="macro")
    assert summary["test"][summary["metric"]] == pytest.approx(expected) and expected > 75


def test_quantities_are_learnt_and_written_in_their_units(tmp_path):
    graph = random_graph()
    own = graph["features"][:, 0]
    truth = 100 * (own + own[graph["edge_index"][1]].reshape(-1, 3).mean(1)) - 50
    graph["labels"] = np.where(np.arange(NODES) < 10, np.nan, truth)
    summary = train(graph, tmp_path / "run")
    gcn.write_predictions(tmp_path / "run", graph, tmp_path / "out.csv")
    found = [float(row["label"]) for row in read(tmp_path / "out.csv")][450:]
    assert summary["test"]["r2"] == pytest.approx(metrics.r2_score(truth[450:], found))
    assert summary["test"]["mean_error"] == pytest.approx(np.abs(found - truth[450:]).mean())
    assert summary["test"]["r2"] > 0.9 and summary["split"]["train"] == 290


def test_a_described_network_is_plain_and_a_setting_without_use_is_refused(tmp_path):
    summary = train(planted(), tmp_path / "a", "network.width=8")
    assert (summary["form"], summary["trials"]) == ("plain", [])
    with pytest.raises(HubbubError, match=r"a plain network has no use for network\.labels"):
        train(planted(), tmp_path / "b", "network.width=8", "network.labels=true")
    summary = train(planted(), tmp_path / "c", "adjacency.directions=apart", "search.seconds=1e-9")
    assert "plain" not in tried(summary) and {trial["epochs"] for trial in summary["trials"]} <= {
        1,
        2,
    }


def test_workers_search_on_some_parts_of_a_large_graph(tmp_path, monkeypatch, caplog):
    monkeypatch.setattr(search, "_MOST_NODES", 1200)
    monkeypatch.setattr("hubbub.gcn.defaults._SMALL_UP_TO", 1200)
    with caplog.at_level("INFO", "hubbub"):
        summary = train(
            planted(2400), tmp_path, "training.epochs=25", "clusters.parts=8", workers=2
        )
    assert "of the nodes" in caplog.text and len(tried(summary)) == 8
    assert summary["test"]["accuracy"] > 90
