"""Graphs in tables as data scientists have them."""

from datetime import date

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from scipy import sparse

from hubbub import HubbubError, gcn
from hubbub.formats.graphs.columns import Columns
from hubbub.formats.graphs.reading import read_graph
from support.graphs import planted, write

EDGES = pd.DataFrame({"source": [10, 11, 12], "target": [11, 12, 13]})
NODES = pd.DataFrame(
    {
        "id": [13, 12, 11, 10],
        "age": [1.5, None, 3, 4],
        "joined": pd.to_datetime(
            ["2000-01-03 12:00", "2000-02-01 00:00", None, "2001-01-01 06:00"]
        ),
        "city": pd.Categorical(["x", "y", None, "x"]),
        "label": [1, None, 0, 1],
        "split_1": ["train", "", "val", "test"],
        "split_2": ["test", "", "train", "val"],
    }
)
VALUES = [
    [4, 366.25, 0, 1, 6, 1, 0],
    [3, *4 * [np.nan], 0, 0],
    [np.nan, 31, 1, 32, 0, 0, 1],
    [1.5, 2.5, 0, 3, 12, 1, 0],
]


def dense(graph):
    return sparse.csr_array(graph.features.values).toarray()


def column(tmp_path, cells, role="features", **columns):
    table = write(tmp_path / "n.csv", [("node", "x"), *enumerate(cells)])
    return read_graph(
        {"edge_index": [], "num_nodes": len(cells)}, Columns(**columns), **{role: table}
    )


@pytest.mark.parametrize(
    "form", ["pandas", "indexed", "arrow", "parquet", "range", "feather", "csv"]
)
def test_every_form_of_a_frame_gives_one_graph(form, tmp_path):
    edges, nodes = EDGES.sample(frac=1, random_state=0), NODES
    if form in ("indexed", "parquet", "range"):
        nodes = nodes.set_index("id")
        nodes.index = pd.RangeIndex(13, 9, -1) if form == "range" else nodes.index
    if form == "arrow":
        edges, nodes = map(pa.table, (edges, nodes))
    elif form not in ("pandas", "indexed"):
        end = "parquet" if form == "range" else form
        for name, frame in (("e", edges), ("n", nodes)):
            getattr(frame, f"to_{end}")(tmp_path / f"{name}.{end}")
        edges, nodes = tmp_path / f"e.{end}", tmp_path / f"n.{end}"
    graph = read_graph(edges, Columns(fold=2), nodes, nodes)
    assert graph.nodes == list(map(str if form == "csv" else int, range(10, 14)))
    assert graph.labels.classes == (["0.0", "1.0"] if form == "csv" else [0, 1])
    assert graph.labels.values.tolist() == [1, 0, -1, 1] and graph.split.tolist() == [1, 0, -1, 2]
    assert graph.arcs.toarray().tolist() == np.eye(4, k=1).tolist()
    np.testing.assert_array_equal(dense(graph), VALUES)


@pytest.mark.parametrize("labels", ["y", ["y"], ["y", "z"]], ids=str)
def test_labels_cut_from_the_features_frame_are_no_features(labels):
    nodes = pd.DataFrame(
        {"x": [0.5, 1.5, 2, 3], "y": [0, 1, 0, 1], "z": [1, 1, 0, 0]}, range(10, 14)
    )
    columns = Columns(labels=labels)
    found = read_graph(EDGES, columns, nodes, nodes[labels]).features.names
    assert found == (["x"] if len(labels) == 2 else ["x", "z"])


def test_frames_go_in_and_out_and_gaps_may_come_later(tmp_path):
    graph = planted()
    edges = pd.DataFrame(graph["edge_index"].T, columns=["a", "b"])
    features = pd.DataFrame({"x": graph["features"][:, 0], "v": list(graph["features"][:, 1:])})
    features.loc[::7, "x"], features["day"] = None, date(2020, 1, 1)
    labels = pd.Series(graph["labels"] == 0, name="banned")[::-1]
    options = {"overrides": ["training.epochs=40", "network.kind=residual"], "device": "cpu"}
    gcn.train(edges, tmp_path / "run", features=features, labels=labels, **options)
    found = gcn.predict(tmp_path / "run", edges, features=features)
    frame = found.to_pandas().set_index("node")
    assert (
        list(frame) == ["label", "p_False", "p_True"]
        and (frame.label == labels.sort_index()).mean() > 0.9
    )
    gcn.write_predictions(tmp_path / "run", edges, tmp_path / "out.parquet", features=features)
    assert pd.read_parquet(tmp_path / "out.parquet").equals(found.to_arrow().to_pandas())
    features["x"], features["day"] = graph["features"][:, 0], None
    assert (
        np.mean(gcn.predict(tmp_path / "run", edges, features=features).labels == frame.label) > 0.9
    )
    features["x"] = features.x.astype(object).mask(features.index == 4, "much")
    with pytest.raises(HubbubError, match="<features>, row 5: column 'x' holds 'much'"):
        gcn.predict(tmp_path / "run", edges, features=features)


@pytest.mark.parametrize(
    "cells",
    [
        ["2000-01-02", "2000-01-13T18:00:00Z"],
        ["2000/1/2", "2000-01-13 19:00+01:00"],
        ["2.1.2000", "13.01.2000 18:00"],
        ["02/01/2000", "13/01/2000 18:00:00"],
        ["2-Jan-2000", "January 13, 2000 18:00"],
        ["1/2/2000", "1/13/2000 6:00 PM"],
    ],
)
def test_dates_as_they_are_written(cells, tmp_path):
    assert dense(column(tmp_path, cells))[:, 0].tolist() == [1, 12.75]


def test_dates_and_gaps_in_doubt(tmp_path):
    swappable = [f"{1 + n % 12}/{1 + n % 11}/{1900 + n}" for n in range(150)]
    for cells, message in (
        (swappable, "day or the month first"),
        (["2000-01-02", "2000-02-30"], r"n\.csv:3: column 'x' holds '2000-02-30'"),
        (["1", "2", "n.k."], r"n\.csv:4: column 'x' holds 'n\.k\.'"),
    ):
        with pytest.raises(HubbubError, match=message):
            column(tmp_path, cells)
    assert column(tmp_path, ["1-2-3", "1-2-4"]).features.categorical == ["x"]
    assert column(tmp_path, ["2000-01-02", "2001-01-02"], dates=False).features.categorical == ["x"]
    assert column(tmp_path, [60 * "1111," + "x"]).features.categorical == ["x"]  # and in no time
    found = dense(column(tmp_path, ["1", "NA", "", "#N/A", "null", "2"]))[:, 0]
    assert np.isnan(found).tolist() == [False, *4 * [True], False]
    (tmp_path / "s.txt").write_text("node a b\n0 1 2\n1 3\n2 4 5")
    with pytest.raises(HubbubError, match="is empty"):
        read_graph({"edge_index": [[0], [2]]}, Columns(), tmp_path / "s.txt")


def test_dgls_folder(tmp_path):
    (tmp_path / "meta.yaml").write_text(
        "dataset_name: x\nedge_data:\n- file_name: e.csv\n  src_id_field: tail\n"
        "node_data:\n- file_name: n.csv\n"
    )
    write(tmp_path / "e.csv", [("dst_id", "tail", "label", "feat"), (1, 0, 5, "0.1, 0.2")])
    header = "node_id", "label", "train_mask", "val_mask", "test_mask", "feat"
    rows = (1, 2, False, False, True, "1,0,1"), (0, 1, True, False, False, "0.5, -1e-1, 3")
    write(tmp_path / "n.csv", [header, *rows])
    graph = read_graph(tmp_path, Columns())
    assert graph.split.tolist() == [0, 2] and graph.labels.classes == ["1", "2"]
    assert graph.arcs.toarray().tolist() == [[0, 1], [0, 0]]
    np.testing.assert_allclose(dense(graph), [[0.5, -0.1, 3], [1, 0, 1]])
    again = read_graph(tmp_path, Columns(), expected=dict.fromkeys(graph.features.names, False))
    assert again.features.names == graph.features.names and again.labels is None
    write(tmp_path / "n.csv", [header, rows[0], (0, 1, True, True, False, "1,1,1")])
    with pytest.raises(HubbubError, match=r"n\.csv:3: the masks put this node in two sets"):
        read_graph(tmp_path, Columns())


def test_several_splits_in_arrays():
    codes, edges = np.array([[0, 1, 2], [2, -1, 0]]), {"edge_index": [[0], [2]]}
    masks = {f"{name}_mask": code == codes.T for code, name in enumerate(("train", "val", "test"))}
    for arrays in ({"splits": codes}, masks):
        for fold, row in enumerate(codes, 1):
            assert read_graph(edges | arrays, Columns(fold=fold)).split.tolist() == row.tolist()
        with pytest.raises(HubbubError, match="has 2 splits"):
            read_graph(edges | arrays, Columns(fold=3))


RNG = np.random.default_rng(0)


@pytest.mark.parametrize(
    ("values", "numeric"),
    [
        (RNG.normal(size=500).round(1), True),
        (1000 * RNG.lognormal(3, 1, 2000).astype(int), True),
        (RNG.permutation(100), True),
        (np.r_[np.arange(172), RNG.integers(30, size=2000)], False),
        (RNG.integers(10_000, 99_999, 80)[RNG.zipf(1.5, 2000) % 80], False),
        (np.arange(500) % 5, False),
    ],
    ids=["fractions", "round prices", "all different", "rare classes", "postcodes", "few"],
)
def test_numbers_are_quantities_or_classes_in_tables_as_in_arrays(values, numeric, tmp_path):
    arrays = {"edge_index": [], "labels": values}
    for labels in (column(tmp_path, values, "labels").labels, read_graph(arrays, Columns()).labels):
        assert labels.numeric == numeric and labels.known.all()
    forced = column(tmp_path, values, "labels", task="regression").labels
    np.testing.assert_allclose(forced.values, values, rtol=1e-6)


def test_a_word_among_quantities_is_refused_with_its_line(tmp_path):
    with pytest.raises(HubbubError, match=r"n\.csv:32: column 'x' holds 'ask'"):
        column(tmp_path, [*np.arange(30) / 7, "ask"], "labels")
    with pytest.raises(HubbubError, match=r"n\.csv:32: '1,000.5' is an amount"):
        column(tmp_path, [*np.arange(30) / 7, "1,000.5"], "labels")
