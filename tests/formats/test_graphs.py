import gzip
from itertools import pairwise

import numpy as np
import pytest
import torch
from scipy import sparse

from hubbub import HubbubError
from hubbub.formats.graphs.columns import Columns
from hubbub.formats.graphs.graph import natural_order
from hubbub.formats.graphs.reading import read_graph
from support.graphs import planted, write

EDGES = "source,target\na,b\nb,c\nc,d\n"
FEATURES = "node,age,city\na,1.5,Oslo\nb,2,Lima\nc,3,\nd,4,Oslo\n"
LABELS = "node,label\na,x\nb,y\nc,\n"
PATH = [[0, 1, 0, 0], [1, 0, 1, 0], [0, 1, 0, 1], [0, 0, 1, 0]]


@pytest.fixture
def read(tmp_path):
    def read(edges=EDGES, features=FEATURES, labels=LABELS, split=None, label=(), **columns):
        paths = []
        texts = {"edges": edges, "features": features, "labels": labels, "split": split}
        for name, text in texts.items():
            paths.append(text and tmp_path / f"{name}.csv")
            if text:
                paths[-1].write_bytes(text if isinstance(text, bytes) else text.encode())
        return read_graph(paths[0], Columns(labels=label, **columns), *paths[1:])

    return read


def dense(values):
    return sparse.csr_array(values).toarray().tolist()


def assert_is_the_example(graph):
    assert graph.nodes == ["a", "b", "c", "d"]
    assert dense(graph.edges) == PATH
    assert graph.features.names == ["age", "city=Lima", "city=Oslo"]
    assert dense(graph.features.values) == [[1.5, 0, 1], [2, 1, 0], [3, 0, 0], [4, 0, 1]]
    assert graph.labels.classes == ["x", "y"]
    assert graph.labels.values.tolist() == [0, 1, -1, -1]


@pytest.mark.parametrize(
    "saved",
    [
        lambda text: text,
        lambda text: text.replace(",", "\t").replace("\n", "\r\n").encode("utf-16"),
        lambda text: "sep=;\n" + text.replace(",", ";").replace("1.5", "1,5"),
        lambda text: (
            "\ufeffExported today\n\n" + text.replace(",", " , ").replace("\n", ",,\n,,\n")
        ),
        lambda text: gzip.compress(("# a comment\n" + text).encode()),
        lambda text: '"' + text.strip().replace(",", '","').replace("\n", '"\n"') + '"',
        lambda text: "\n".join([text.split()[0], *reversed(text.split()[1:])]),
        lambda text: "".join(f"{n - 1 if n else ''},{row}\n" for n, row in enumerate(text.split())),
    ],
)
def test_tables_as_people_save_them(read, saved):
    assert_is_the_example(read(*map(saved, (EDGES, FEATURES, LABELS))))


@pytest.mark.parametrize(
    "edges",
    [
        "a b\nb  c\nc d\n",
        "follower,followed\na,b\nb,c\nc,d\n",
        "kind,to,from\nk,a,b\nk,b,c\nk,c,d\n",
        "About,Ends,\nkind,to,from\nk,a,b\nk,b,c\nk,c,d\n",
        "a,b\nc,d\nb,a\nb,c\nb,c\nd,d\n",
        "a,b,1\nb,c,0.5\nc,b,1\nc,d,1\na,d,0\n",
    ],
)
def test_edges_with_any_header_direction_repeats_and_loops(read, edges):
    assert_is_the_example(read(edges))


def test_a_first_edge_is_not_taken_for_a_header(read):
    assert dense(read("a,b\nc,d\n", None, None, header=False).edges)[0] == [0, 1, 0, 0]
    assert dense(read("a,b\nc,d\n", None).edges)[0] == [0, 1, 0, 0]
    assert read("to,be\nbe,or\nor,to\n", None, None).edges.nnz == 6
    assert read(labels="a,x\nb,y\nc,y\n").labels.values.tolist() == [0, 1, 1, -1]


def test_columns_by_name_and_one_table_for_features_labels_and_split(read):
    nodes = "zip,key,note,churn,split\n10,a,hi,x,train\n20,b,ho,y,Valid\n10,c,,,\n30,d,,x,test\n"
    graph = read(
        "n,p,q\n2,a,b\n3,b,c\n4,c,d\n", nodes, nodes, source="p", target="q", weight="n",
        node="key", label="churn", categorical="zip", ignored="note",
    )  # fmt: skip
    assert dense(graph.edges)[1] == [2, 0, 3, 0]
    assert graph.features.names == ["zip=10", "zip=20", "zip=30"]
    assert graph.labels.values.tolist() == [0, 1, -1, 0]
    assert graph.split.tolist() == [0, 1, -1, 2]


def test_a_feature_is_kept_that_only_shares_a_labels_short_name(read):
    features = "id,x,y\na,0,1\nb,1,2\nc,2,3\nd,3,4\n"
    assert read(features=features, labels="id,y\na,p\nb,q\n").features.names == ["x", "y"]


@pytest.mark.parametrize("first", [[0.5, 1.5, 2.5], [0, 0, 0]])
def test_a_matrix_without_ids(read, first):
    matrix = [[value, row, 7, 8] for row, value in enumerate(first)]
    graph = read("2,1\n1,0\n", "\n".join(" ".join(map(str, row)) for row in matrix), None)
    assert (graph.nodes, dense(graph.features.values)) == (["0", "1", "2"], matrix)


def test_lists_of_labels_do_not_pass_for_columns_or_for_classes(read, caplog):
    assert read(labels="node,label\na,x;y\nb,y;z\n").labels.classes == ["x", "y", "z"]
    commas = 'node,label\na,"x,y"\nb,y\nc,x\n'
    assert not read(labels=commas).labels.multi and "columns.separators" in caplog.text
    assert read(labels=commas, separators=",").labels.classes == ["x", "y"]


def test_both_spellings_of_an_accent_are_one_node_and_one_class(read):
    graph = read("from,to\ne\u0301,b\nc,\xe9\n", None, "b,\n\xe9,\xe9\nc,e\u0301\n")
    assert (graph.nodes, graph.labels.classes) == (["b", "c", "e\u0301"], ["\xe9"])


def test_any_string_is_an_id(tmp_path):
    ids = [
        "007",
        "7",
        "7.0",
        "NA",
        "a,b",
        'say "hi"',
        " padded ",
        "two\nlines",
        "#tag",
        "=1+1",
        "é",
        "-",
    ]
    edges = [("source", "target"), *pairwise(ids)]
    graph = read_graph(write(tmp_path / "edges.csv", edges, quoting=1), Columns())
    assert sorted(graph.nodes) == sorted(ids)
    assert graph.edges.nnz == 2 * (len(ids) - 1)


@pytest.mark.parametrize("header", ["", "node,feature,value\n"])
def test_triples(read, header):
    graph = read(features=header + "d,10,4\nd,2,1\nb,2,2\nb,10,0\nc,10,3\nc,2,1\nc,2,1\n")
    assert graph.features.names == ["2", "10"]
    assert dense(graph.features.values) == [[0, 0], [2, 0], [1, 3], [1, 4]]


@pytest.mark.parametrize(
    "labels",
    [
        "node,label\na,x\na,y\nb,y\nd,x\n",
        "node,label\na,x;y\nb,y\nc,NA\nd,x\n",
        "node,x,y\na,1,1\nb,0,1\nc,,\nd,TRUE,FALSE\n",
    ],
)
def test_several_labels_a_node(read, labels):
    found = read(labels=labels).labels
    assert found.classes == ["x", "y"]
    assert found.values.tolist() == [[1, 1], [0, 1], [0, 0], [1, 0]]
    assert found.known.tolist() == [True, True, False, True]


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"edges": EDGES + "\nd,e\n"}, "edges.csv:6: node 'e' is not in .*features.csv"),
        ({"edges": "e,a\n" + EDGES[14:]}, "edges.csv:1: node 'e' is not in"),
        ({"edges": EDGES + "d\n"}, "edges.csv:5: a node id is empty"),
        ({"edges": EDGES + "d,a,b\n"}, "edges.csv:5: this row has 3 cells"),
        ({"edges": EDGES + '"d,a\na,b\n'}, "edges.csv:5: a quote opens"),
        ({"edges": "from,to,weight\na,b,1\nb,c,-1\n"}, "edges.csv:3: the weight is negative"),
        ({"source": "origin"}, "no column 'origin', only source, target: check --source"),
        ({"features": FEATURES.replace("3", "inf")}, "features.csv:4: column 'age' holds 'inf'"),
        ({"features": FEATURES.replace("3", "1e99")}, "features.csv:4: column 'age' holds"),
        ({"features": FEATURES.replace("3", "three")}, "features.csv:4: .*--categorical"),
        ({"features": FEATURES.replace("3", '"1,234"')}, "features.csv:4: .* holds '1,234'"),
        ({"features": "id,pay\na,1\xa0200\nb,2\xa0300\n"}, "features.csv:2: column 'pay' holds"),
        ({"features": FEATURES + "a,1,Oslo\n"}, "features.csv:6: node 'a' has a row on line 2"),
        ({"features": "node,feature,value\na,f,1\nb,f,nan\n"}, "features.csv:3: .* holds 'nan'"),
        ({"features": "node,feature,value\na,f,1\na,f,2\n"}, "features.csv:3: line 2 gives"),
        ({"features": "node,feature,value\na,f,1\nc,f,2\n"}, "edges.csv:4: node 'd' is not in"),
        ({"labels": LABELS + "e,x\n"}, "labels.csv:5: node 'e' is not in"),
        ({"labels": "node,kind,size\na,x,big\n"}, "labels.csv:1: .*--label"),
        ({"split": "node,split\na,train\nb,trian\n"}, "split.csv:3: 'trian' is no set"),
        ({"split": "a,train\nb,val\na,test\n"}, "split.csv:3: an earlier line"),
        ({"split": "a,train\ne,val\n"}, "split.csv:2: node 'e' is not in the graph"),
    ],
)
def test_bad_tables_are_refused_with_their_line(read, given, message):
    with pytest.raises(HubbubError, match=message):
        read(**given)


def test_nodes_without_features_can_be_let_in(read):
    graph = read(EDGES + "d,e\n", missing="zeros")
    assert dense(graph.features.values)[4] == [0, 0, 0]


def test_arrays_pyg_data_npz_and_ogb_folders_give_one_graph(pyg, tmp_path):
    arrays = planted(30) | {"train_idx": np.arange(10), "val_idx": np.arange(10, 15)}
    arrays["labels"][-1] = -1
    matrix, labels = sparse.csr_array(arrays["features"]), arrays["labels"].astype(float)
    labels[-1] = np.nan
    parts = {
        f"feat_{name}": getattr(matrix, name) for name in ("data", "indices", "indptr", "shape")
    }
    np.savez(tmp_path / "g.npz", **{k: v for k, v in arrays.items() if k != "features"}, **parts)
    data = pyg.data.Data(
        torch.tensor(arrays["features"]).to_sparse(), torch.tensor(arrays["edge_index"]),
        y=torch.tensor(labels)[:, None], train_mask=torch.arange(30) < 10,
        val_mask=torch.arange(30) // 5 == 2,
    )  # fmt: skip
    tables = {
        "text/raw/edge": arrays["edge_index"].T,
        "text/raw/num-node-list": [30],
        "text/raw/node-feat": arrays["features"],
        "text/raw/node-label": labels,
    }
    for kind in ("text", "binary"):
        tables |= {f"{kind}/split/time/train": range(10), f"{kind}/split/time/valid": range(10, 15)}
    for name, table in tables.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        np.savetxt(tmp_path / f"{name}.csv.gz", table, "%g", ",")
    (raw := tmp_path / "binary/raw").mkdir()
    np.savez(
        raw / "data.npz",
        edge_index=arrays["edge_index"],
        node_feat=arrays["features"],
        num_nodes_list=[30],
    )
    np.savez(raw / "node-label.npz", node_label=labels[:, None])

    expected = np.zeros((30, 30))
    expected[tuple(arrays["edge_index"])] = expected[tuple(arrays["edge_index"][::-1])] = 1
    np.fill_diagonal(expected, 0)
    for source in (
        arrays,
        data,
        *(tmp_path / name for name in ("g.npz", "text", "text/raw", "binary")),
    ):
        graph = read_graph(source, Columns())
        assert dense(graph.edges) == expected.tolist()
        np.testing.assert_allclose(dense(graph.features.values), arrays["features"], rtol=1e-6)
        assert graph.labels.values.tolist() == arrays["labels"].tolist()
        assert graph.split.tolist() == 10 * [0] + 5 * [1] + 15 * [-1]

    np.savetxt(tmp_path / "text/raw/edge.csv.gz", [[0, 1], [2, 30]], "%d", ",")
    with pytest.raises(HubbubError, match=r"edge\.csv\.gz:2: '30' is not one of the nodes"):
        read_graph(tmp_path / "text", Columns())


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (
            {"edge_index": [[0, 1, 2], [1, 2, 9]]},
            r"edge 2 of edge_index, \[2, 9\], names an unknown",
        ),
        ({"features": np.array([[1.0], [np.inf], [2.0]])}, "node 1 has an infinite"),
        ({"labels": [0.5, 1, np.inf]}, "label of node 2 is infinite"),
        ({"labels": [0, 1]}, "for 2 and 3 nodes"),
        ({"train_idx": [0, 1], "test_idx": [1]}, "node 1 is in test_idx and in another"),
        ({"edge_weight": [1, -1]}, "edge 1 weighs -1"),
        ({"labels": np.array([{}, {}, {}])}, "pickled objects"),
        (
            {
                "features": None,
                "feat_data": [1.0],
                "feat_indices": [5],
                "feat_indptr": [0, 1, 1, 1],
                "feat_shape": [3, 2],
            },
            "no CSR matrix",
        ),
    ],
)
def test_bad_arrays_are_refused(tmp_path, change, message):
    arrays = {"edge_index": [[0, 1], [1, 2]], "features": np.ones((3, 2)), "labels": [0, 1, 0]}
    np.savez(tmp_path / "g.npz", **{k: v for k, v in (arrays | change).items() if v is not None})
    with pytest.raises(HubbubError, match=message):
        read_graph(tmp_path / "g.npz", Columns())


@pytest.mark.parametrize(
    "names",
    [
        [],
        ["-3", "2", "10"],
        ["007", "7", "10"],
        ["-0", "0"],
        ["9", "1" + "0" * 20],
        ["10", "9", "a"],
    ],
)
def test_ids_sort_as_numbers_if_all_are_and_then_as_text(names):
    given = names[::-1]
    assert [given[at] for at in natural_order(given)] == names
