"""Training and predicting as users do."""

import json
import logging

import numpy as np
import pytest
import torch

from hubbub import HubbubError, gcn
from hubbub.formats.graphs.graph import undirected
from hubbub.gcn import evaluation, partition
from support.commands import hubbub
from support.graphs import planted, read, write

QUICK = {"training": {"epochs": 60}, "network": {"kind": "plain"}}


def train(graph, out, *overrides, **options):
    return gcn.train(graph, out, config=QUICK, overrides=overrides, **{"device": "cpu"} | options)


def share_right(run, graph):
    return np.mean(np.array(gcn.predict(run, graph).labels) == graph["labels"])


def test_from_tables_to_predictions_with_ids_unchanged(caplog, tmp_path):
    graph, kinds = planted(), ["cat", "dog, large", "=fox"]
    ids = ["007", "7", "=1+1", "@ann", "@SUM(1)", "-1+1", " a,b ", 'q"q', "é\nè"]
    ids += [f"user {n}" for n in range(len(ids), 120)]
    edges = [("p", "q", "n"), *((ids[a], ids[b], 2) for a, b in graph["edge_index"].T)]
    rows = [(ids[n], *graph["features"][n], n % 5, kinds[n % 3] * (n < 90)) for n in range(120)]
    header = ("key", *"abcdef", "zip", "kind")
    files = write(tmp_path / "e.tsv", edges, delimiter="\t", quoting=1), "--features"
    files += (write(tmp_path / "n.csv", [header, *rows], quoting=1),)
    columns = (
        "--source",
        "p",
        "--target",
        "q",
        "--weight",
        "n",
        "--label",
        "kind",
        "--categorical",
        "zip",
    )
    done = hubbub(
        "gcn", "train", *files, "--labels", files[2], *columns, "--out", tmp_path / "r", "--json"
    )
    assert "there is no split" in done.stderr and "not taken as features: kind" in done.stderr
    assert sum(json.loads(done.stdout)["split"].values()) == 90

    run, out = (tmp_path / "r").rename(tmp_path / "moved"), tmp_path / "out.csv"
    hubbub("gcn", "predict", run, *files, "--out", out, "--embeddings", "--exact-ids")
    found = {row["node"]: row for row in read(out)}
    assert sorted(found) == sorted(ids)
    assert np.mean([found[ids[n]]["label"] == kinds[n % 3] for n in range(90, 120)]) > 0.85
    for row in found.values():
        chances = {kind: float(row[f"p_{kind}"]) for kind in kinds}
        assert sum(chances.values()) == pytest.approx(1, abs=1e-5) and "e_63" in row
        assert max(chances, key=chances.get) == row["label"]

    # Columns are matched by name, and a category that is new has no effect on the others.
    write(files[2], [row[::-1] for row in [header, *rows, ("new", *6 * [0], 9, "")]], quoting=1)
    gcn.write_predictions(run, files[0], out, features=files[2], overrides=["columns.node=key"])
    again = {row["node"]: row for row in read(out)}
    assert again["007"]["p_cat"] == found["007"]["p_cat"] and "new" in again
    assert again["'=1+1"]["label"] == "'=fox" and "--exact-ids leaves it out" in caplog.text
    assert {"@ann", "'@SUM(1)", "'-1+1"} < set(again)
    write(files[2], [row[:1] + row[2:] for row in [header, *rows]], quoting=1)
    with pytest.raises(HubbubError, match="the features lack a:"):
        gcn.predict(run, files[0], features=files[2])


@pytest.mark.parametrize(
    "overrides",
    [
        ["clusters.parts=1"],
        ["clusters.parts=1000", "clusters.per_batch=60"],
        ["clusters.parts=50", "clusters.per_batch=25", "adjacency.precompute=false"],
        ["network.layers=1"],
        [
            "network.kind=residual",
            "network.labels=true",
            "clusters.parts=30",
            "clusters.per_batch=15",
        ],
        ["network.layers=6", "adjacency.normalisation=row", "adjacency.diagonal=1"],
    ],
)
def test_any_number_of_parts_or_layers_learns(tmp_path, overrides, capfd):
    graph = planted()
    graph["edge_index"] = graph["edge_index"][:, (graph["edge_index"] > 2).all(axis=0)]  # isolated
    summary = train(graph, tmp_path, *overrides)
    found = gcn.predict(tmp_path, graph)
    assert np.mean(np.array(found.labels) == graph["labels"]) > 0.85 and summary["test"]
    assert not capfd.readouterr().out  # METIS complains there


def test_batches_with_no_label_are_passed_over(tmp_path):
    graph = planted() | {"train_idx": np.arange(3), "val_idx": np.arange(3, 60)}
    train(graph, tmp_path, "clusters.parts=12", "clusters.per_batch=1")
    lines = [json.loads(line) for line in (tmp_path / "metrics.jsonl").read_text().splitlines()]
    assert all(1 <= line["steps"] <= 3 and np.isfinite(line["loss"]) for line in lines)


def test_the_smallest_graphs(tmp_path):
    graph = {
        "edge_index": [],
        "features": [[0.0], [1.0]],
        "labels": ["no", "yes"],
        "nodes": ["a", "b"],
    }
    assert train(graph, tmp_path)["split"] == {"train": 2, "val": 0, "test": 0}
    found = gcn.predict(tmp_path, graph)
    assert (found.nodes, found.labels) == (["a", "b"], ["no", "yes"])


@pytest.mark.parametrize(("most", "kind"), [(1000, "plain"), (100, "plain"), (1000, "null")])
def test_without_features_the_edges_decide(tmp_path, caplog, monkeypatch, most, kind):
    monkeypatch.setattr("hubbub.gcn.encoding._MOST_EMBEDDINGS", most)
    monkeypatch.setattr("hubbub.gcn.encoding._NODES_AN_EMBEDDING", 10)
    graph = planted(300) | {"features": None}
    with caplog.at_level(logging.INFO, "hubbub"):
        assert train(graph, tmp_path, f"network.kind={kind}")["test"]["accuracy"] > 85
    assert "there are no features" in caplog.text
    grown = {"edge_index": np.hstack([graph["edge_index"], [[300] * 3, [1, 4, 7]]])}
    assert gcn.predict(tmp_path, grown).labels[300] == 1


@pytest.mark.parametrize("form", [[], ["network.kind=residual", "network.labels=true"]])
def test_multi_label_from_pygs_data(pyg, tmp_path, form):
    graph = planted(300)
    labels = np.array([[1, 0, 0, 1], [0, 1, 0, 1], [0, 0, 1, 0]])[graph["labels"]]
    test = torch.arange(300) >= 200
    data = pyg.data.Data(
        *map(torch.tensor, (graph["features"], graph["edge_index"])),
        y=torch.tensor(labels),
        train_mask=~test,
        test_mask=test,
    )
    summary = train(data, tmp_path, *form)
    found = gcn.predict(tmp_path, data)
    chosen = np.array([[label in own for label in found.classes] for own in found.labels])[200:]
    f1 = 200 * np.sum(chosen * labels[200:]) / (chosen.sum() + labels[200:].sum())
    assert summary["test"]["micro_f1"] == pytest.approx(f1) and f1 > 90


def test_test_labels_have_no_effect_and_a_seed_repeats(tmp_path, monkeypatch):
    monkeypatch.setitem(QUICK, "network", {"kind": "residual", "labels": True})
    graph = planted() | {"train_idx": np.arange(60), "test_idx": np.arange(60, 120)}
    train(graph, tmp_path / "a")
    graph["labels"][60:] = 0
    train(graph, tmp_path / "b")
    train(graph, tmp_path / "c", seed=1)
    a, b, c = (gcn.predict(tmp_path / name, graph).probabilities for name in "abc")
    assert np.array_equal(a, b) and not np.array_equal(a, c)


def test_a_run_resumes_is_done_once_and_refuses_another_graph(tmp_path, monkeypatch):
    graph, scores, calls = planted(), evaluation.Evaluator.scores, iter(range(10**6))

    def interrupted(*arguments):
        if next(calls) == 5:
            raise KeyboardInterrupt
        return scores(*arguments)

    monkeypatch.setattr(evaluation.Evaluator, "scores", interrupted)
    with pytest.raises(KeyboardInterrupt):
        train(graph, tmp_path)
    with pytest.raises(HubbubError, match="holds no graph model"):
        gcn.predict(tmp_path, graph)
    summary = train(graph, tmp_path)
    assert gcn.train(graph, tmp_path, config=tmp_path / "config.yaml")["test"] == summary["test"]
    lines = [json.loads(line) for line in (tmp_path / "metrics.jsonl").read_text().splitlines()]
    assert [line["epoch"] for line in lines] == list(range(1, summary["epochs"] + 1))
    assert lines[5]["loss"] < lines[2]["loss"]
    with pytest.raises(HubbubError, match="the graph changed"):
        train(planted(seed=1), tmp_path)
    assert share_right(tmp_path, graph) > 0.85


def test_parts_follow_the_communities_and_are_cached_by_content(monkeypatch, tmp_path):
    monkeypatch.setenv("HUBBUB_CACHE", str(tmp_path))
    graph = planted(300)
    edges = undirected(300, *graph["edge_index"])
    parts = partition.parts_of(edges, 3)
    assert np.mean(parts == parts[graph["labels"]]) > 0.9
    (cached,) = tmp_path.glob("parts/*")
    cached.write_bytes(b"damaged")
    assert np.array_equal(partition.parts_of(edges, 3), parts)
    monkeypatch.setattr(partition, "_metis", lambda *_: pytest.fail("not cached"))
    assert np.array_equal(partition.parts_of(undirected(300, *graph["edge_index"][::-1]), 3), parts)
    with pytest.raises(pytest.fail.Exception):
        partition.parts_of(undirected(300, *graph["edge_index"][:, 1:]), 3)


@pytest.mark.parametrize(
    "options",
    [
        {"workers": 3, "sync": "allreduce"},
        {"device": "cpu,cpu"},
        pytest.param({"device": "cuda"}, marks=pytest.mark.cuda),
        pytest.param({"device": "cuda:0,cuda:0"}, marks=pytest.mark.cuda),
        pytest.param({"device": "cuda:0,cuda:0", "sync": "allreduce"}, marks=pytest.mark.cuda),
    ],
)
def test_more_workers_than_batches(tmp_path, options):
    train(planted(), tmp_path, "clusters.parts=1", **options)
    assert share_right(tmp_path, planted()) > 0.85


def test_four_gossiping_workers_learn_cora(data, tmp_path):
    cora = data / "data/graphs/planetoid/cora.npz"
    summary = json.loads(
        hubbub(
            *("gcn", "train", cora, "--out", tmp_path, "--workers", 4, "--device", "cpu", "--json"),
            "--set=network.kind=plain",
        ).stdout
    )
    assert summary["test"]["accuracy"] > 79 and 0 < summary["replica_distance"] < 0.5
    arrays, labels = np.load(cora), np.array(gcn.predict(tmp_path, cora).labels)
    right = (labels == arrays["labels"])[arrays["test_idx"]]
    assert 100 * right.mean() == pytest.approx(summary["test"]["accuracy"])


def test_a_refusal_is_one_line_and_leaves_no_run(tmp_path):
    edges = write(tmp_path / "edges.csv", [(0, 1), (1, 2)])
    features = write(tmp_path / "features.csv", [(0, 0.5), (1, 0.7)])
    done = hubbub(
        "gcn", "train", edges, "--features", features, "--out", tmp_path / "r", fails=True
    )
    assert done.stderr.startswith(f"error: {edges}:2: node '2'") and done.stderr.count("\n") == 1
    assert not (tmp_path / "r").exists()
