"""Graphs on a GPU, simulated or real."""

import numpy as np
import pytest

from hubbub import gcn
from support.commands import hubbub
from support.graphs import planted, read
from support.on_gpu import median, waiting


@pytest.mark.parametrize(
    ("sparse", "kind"), [(False, "plain"), (True, "plain"), (True, "residual")]
)
def test_a_whole_graph_stays_on_the_device_and_predicts_as_on_a_cpu(gpu, tmp_path, sparse, kind):
    graph, run = planted(), tmp_path / "run"
    if sparse:
        graph["features"] = np.eye(300, dtype="f4")[graph["labels"] + 3 * (np.arange(120) % 5)]
    np.savez(file := tmp_path / "graph.npz", **graph)
    changes = "training.epochs=40", "clusters.parts=1", f"network.kind={kind}"
    hubbub("gcn", "train", file, "--out", run, *(f"--set={each}" for each in changes))
    if gpu.simulated:
        steps, weights = gpu.steps(), (run / "model.safetensors").stat().st_size
        assert median(steps, "up") < 1.1 * weights  # the average goes up to be evaluated
        assert not [place for step in steps[1:] for place in step["waits"] if "network.py" in place]
    hubbub("gcn", "predict", run, file, "--out", tmp_path / "found.csv")
    found = [int(row["label"]) for row in read(tmp_path / "found.csv")]
    assert found == list(map(int, gcn.predict(run, file, device="cpu").labels))
    assert np.mean(found == graph["labels"]) > 0.85


def test_all_reduce_waits_for_no_device_within_an_epoch(gpu, tmp_path):
    np.savez(file := tmp_path / "graph.npz", **(graph := planted(1200)))
    changes = "training.epochs=4", "clusters.parts=40", "clusters.per_batch=1", "network.kind=plain"
    flags = (
        f"--device={gpu.name}:0,{gpu.name}:0",
        "--sync=allreduce",
        *(f"--set={each}" for each in changes),
    )
    hubbub("gcn", "train", file, "--out", tmp_path / "run", *flags)
    if gpu.simulated:
        assert waiting(gpu.steps()) < 0.2
    found = gcn.predict(tmp_path / "run", file, device="cpu").labels
    assert np.mean(np.array(found) == graph["labels"]) > 0.8


def test_the_search_runs_there(gpu, tmp_path):
    np.savez(file := tmp_path / "graph.npz", **planted())
    said = hubbub("gcn", "train", file, "--out", tmp_path / "run", "--set=training.epochs=3").stderr
    assert said.count(": val accuracy") == 8 and f"one worker on {gpu.name}" in said
