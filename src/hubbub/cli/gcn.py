"""``hubbub gcn``."""

import json
import shlex
from enum import StrEnum
from pathlib import Path
from typing import Annotated, Any

import typer

from hubbub import gcn
from hubbub.cli import options

app = options.command_group("Learn classes or quantities of a graph's nodes.")


_NAMES = {
    "accuracy": "accuracy", "roc_auc": "ROC AUC", "micro_f1": "micro-F1", "macro_f1": "macro-F1",
    "average_precision": "average precision", "precision": "precision", "recall": "recall",
    "r2": "R²", "mean_error": "mean error",
}  # fmt: skip


class Task(StrEnum):
    classification = "classification"
    regression = "regression"


def _column(flag: str, description: str) -> Any:
    return typer.Option(flag, metavar="COLUMN", help=description)


Graph = Annotated[Path, typer.Argument(help="An edge list, an .npz file, an OGB or DGL folder.")]
Features = Annotated[
    Path | None, typer.Option(metavar="FILE", help="A row a node, or node,feature,value triples.")
]
Source = Annotated[str | None, _column("--source", "Edge sources: a name, or a number from 1.")]
Target = Annotated[str | None, _column("--target", "The edge list's column of targets.")]
Weight = Annotated[str | None, _column("--weight", "The edge list's column of weights, or 'none'.")]
Node = Annotated[str | None, _column("--node", "The ids in the other tables.")]


@app.command()
def train(
    graph: Graph,
    out: options.Out,
    features: Features = None,
    labels: Annotated[
        Path | None, typer.Option(metavar="FILE", help="node,label rows, for some of the nodes.")
    ] = None,
    split: Annotated[
        Path | None, typer.Option(metavar="FILE", help="node,set rows: train, val or test.")
    ] = None,
    source: Source = None,
    target: Target = None,
    weight: Weight = None,
    node: Node = None,
    label: Annotated[list[str] | None, _column("--label", "A label column. Repeatable.")] = None,
    categorical: Annotated[
        list[str] | None, _column("--categorical", "Numbers that are categories. Repeatable.")
    ] = None,
    ignore: Annotated[list[str] | None, _column("--ignore", "Not a feature. Repeatable.")] = None,
    task: Annotated[Task | None, typer.Option(help="What labels that are numbers mean.")] = None,
    fold: Annotated[
        int | None, typer.Option(min=1, metavar="N", help="Which of several splits is used.")
    ] = None,
    config: options.Config = None,
    overrides: options.Overrides = None,
    workers: Annotated[
        int | None,
        typer.Option(min=1, max=256, metavar="N", help="By default as many as the graph can use."),
    ] = None,
    sync: options.Sync = None,
    device: options.Devices = "auto",
    cluster: options.Cluster = None,
    seed: options.Seed = None,
    redo: options.Redo = False,
    as_json: options.Json = False,
) -> None:
    """Find and train the network that suits a graph in which some nodes are labelled."""
    named = _as_overrides(
        source=source, target=target, weight=weight, node=node, labels=label,
        categorical=categorical, ignored=ignore, task=task, fold=fold,
    )  # fmt: skip
    summary = gcn.train(
        graph, out, features=features, labels=labels, split=split, config=config,
        overrides=[*(overrides or ()), *named], workers=workers, sync=sync and sync.value,
        device=device, cluster=cluster, seed=seed, redo=redo,
    )  # fmt: skip
    use = ["hubbub gcn predict", shlex.join(map(str, (out, graph)))]
    use += ["--features", shlex.quote(str(features))] if features else []
    lines = [
        *_trials(summary),
        *_scores(summary),
        f"To use the model: {' '.join(use)} --out predictions.csv",
    ]
    options.show(summary, as_json, "\n".join(lines))


@app.command()
def predict(
    model: Annotated[Path, typer.Argument(help="A run folder.")],
    graph: Graph,
    out: Annotated[Path, typer.Option(metavar="FILE", help="A .csv, .tsv or .parquet file.")],
    features: Features = None,
    labels: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Known labels, in place of the training's.")
    ] = None,
    embeddings: Annotated[
        bool, typer.Option("--embeddings", help="Add the last hidden layer's columns.")
    ] = False,
    exact_ids: Annotated[
        bool, typer.Option("--exact-ids", help="Put no apostrophe before ids such as =1+1.")
    ] = False,
    source: Source = None,
    target: Target = None,
    weight: Weight = None,
    node: Node = None,
    overrides: Annotated[
        list[str] | None, typer.Option("--set", metavar="columns.KEY=VALUE", help="As in training.")
    ] = None,
    device: options.Device = "auto",
) -> None:
    """Write every node's label and probabilities. The graph may be a new one."""
    named = _as_overrides(source=source, target=target, weight=weight, node=node)
    gcn.write_predictions(
        model, graph, out, features=features, labels=labels, overrides=[*(overrides or ()), *named],
        embeddings=embeddings, device=device, exact_ids=exact_ids,
    )  # fmt: skip


def _as_overrides(**columns: Any) -> list[str]:
    given = {key: value for key, value in columns.items() if value}
    return [
        f"columns.{key}={json.dumps(value, ensure_ascii=False)}" for key, value in given.items()
    ]


def _score(key: str, value: float) -> str:
    return f"{_NAMES[key]} " + (f"{value:.4g}" if key in ("r2", "mean_error") else f"{value:.2f}%")


def _trials(summary: dict[str, Any]) -> list[str]:
    metric, lines = summary["metric"], ["Forms of network, each trained briefly, on val:"]
    for trial in summary["trials"]:
        name = "features alone" if trial["name"] == "features" else trial["name"]
        score = _score(metric, trial["val"][metric]) if trial["val"] else "diverged"
        lines.append(f"  {name:15} {score}" + "  (chosen)" * (trial["name"] == summary["form"]))
    return lines if summary["trials"] else []


def _scores(summary: dict[str, Any]) -> list[str]:
    keys = dict.fromkeys([summary["metric"], *_NAMES])
    lines = [
        f"{name} ({summary['split'][name]} nodes): "
        + ", ".join(_score(key, scores[key]) for key in keys if key in scores)
        for name in ("val", "test")
        if (scores := summary[name])
    ]
    if lines and (positive := summary.get("positive_class")) is not None:
        threshold = summary["val"].get("threshold", 0.5)
        lines.append(f"Precision and recall are of '{positive}', given above p = {threshold:.3g}.")
    return lines
