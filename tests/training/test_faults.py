"""A few of the faults of benchmarks/faults.py. test_training.py has the recognizer's."""

from _faults import ON_TRAINER, ON_WORKERS, Ordeal, same_weights
from _graphs import path_of

from hubbub import gcn


def test_gossip_outlives_each_kind_of_fault(data, tmp_path):
    settings = "training.epochs=150", "training.patience=150", "clusters.parts=16"
    settings += ("network.kind=plain",)
    arguments = "gcn", "train", path_of(data, "cora"), "--workers=2"
    ordeal = Ordeal(
        [*arguments, *(f"--set={each}" for each in settings)], tmp_path / "run", 0, 0.05
    )
    summary = ordeal.endure(iter([*ON_WORKERS, "torn checkpoint"]))
    assert ordeal.struck.total() == 4 and summary["val"]["accuracy"] > 75


def test_a_lone_process_that_is_killed_ends_with_the_same_weights(data, tmp_path):
    graph = path_of(data, "cora")
    settings = "training.epochs=150", "training.patience=150", "clusters.parts=16"
    settings += ("network.kind=plain",)
    gcn.train(graph, tmp_path / "whole", overrides=settings, device="cpu")
    arguments = "gcn", "train", graph, "--device=cpu", *(f"--set={each}" for each in settings)
    ordeal = Ordeal(arguments, tmp_path / "broken", 0, 0.05)
    ordeal.endure(iter(ON_TRAINER))
    assert ordeal.struck.total() == 3
    assert "stopping at a checkpoint" in (tmp_path / "broken.log").read_text()
    assert same_weights(*(tmp_path / run / "model.safetensors" for run in ("whole", "broken")))
