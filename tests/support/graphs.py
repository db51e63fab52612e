"""Small graphs whose classes can be learnt, as arrays and as tables."""

import csv

import numpy as np


def planted(nodes=120, classes=3, width=6, seed=0):
    """Most edges stay within a class, and features hint at it."""
    rng, labels = np.random.default_rng(seed), np.arange(nodes) % classes
    sources = rng.integers(nodes, size=4 * nodes)
    alike = (sources + classes * rng.integers(1, nodes // classes, len(sources))) % nodes
    targets = np.where(
        rng.random(len(sources)) < 0.9, alike, rng.integers(nodes, size=len(sources))
    )
    features = (rng.normal(size=(nodes, width)) + np.eye(classes, width)[labels]).round(3)
    return {"edge_index": np.stack([sources, targets]), "features": features, "labels": labels}


def write(path, rows, **dialect):
    with path.open("w", newline="", encoding="utf-8") as file:
        csv.writer(file, **dialect).writerows(rows)
    return path


def read(path):
    with path.open(newline="", encoding="utf-8") as file:
        return list(csv.DictReader(file))
