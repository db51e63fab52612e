"""The page: results, curves, errors and the timeline. It holds no script and fetches nothing."""

from collections.abc import Iterator, Mapping
from importlib.resources import files
from pathlib import Path
from typing import Any

from hubbub.base import activity
from hubbub.base.errors import HubbubError
from hubbub.base.files import StrPath, check_stamp, damaged, read_json, read_json_lines, write_text
from hubbub.base.foreign import check_ending
from hubbub.base.guard import guarded, protect
from hubbub.formats.run_files import ACTIVITY, MANIFEST, METRICS, read_manifest
from hubbub.report.curves import curves
from hubbub.report.listening import whose_errors, worst_utterances
from hubbub.report.markup import Markup, table, tag
from hubbub.report.timeline import timeline

_POLICY = "default-src 'none'; style-src 'unsafe-inline'; media-src data:"
_MOST_SKIPS = 200
_NODE_SCORES = {"accuracy": "Accuracy", "roc_auc": "ROC AUC", "micro_f1": "Micro-F1"}
_RESULTS = {  # by their places in a summary
    "wer": "Word error rate on dev, %",
    "ce.wer": "Word error rate before sequence training, %",
    "dev.words": "Words in dev",
    "train_hours": "Hours of training audio",
    "dev_accuracy_before": "Expected frame accuracy before",
    "dev_accuracy": "Expected frame accuracy after",
    "der": "Diarization error rate on dev, %",
    "nearest_profile_der": "Diarization error rate of the nearest profile, %",
    **{
        f"{part}.{key}": f"{name} on {label} nodes, %"
        for part, label in (("val", "validation"), ("test", "test"))
        for key, name in _NODE_SCORES.items()
    },
    "best_epoch": "Best epoch",
    "workers": "Workers",
}
_KINDS_OF_DER = {"miss": "Missed speech", "false_alarm": "False alarms", "confusion": "Confusion"}


@guarded()
def write_report(run: StrPath, out: StrPath | None = None) -> Path:
    """Write a page on any run, finished or not. Returns its path, by default ``report.html``."""
    folder, path = Path(run), Path(out) if out else Path(run) / "report.html"
    if not (folder / MANIFEST).is_file():
        raise HubbubError(f"{folder} is not a run: name the folder that a training command wrote")
    check_ending(path, (".html", ".htm"))
    protect(*(file for file in folder.rglob("*") if file.suffix.lower() not in (".html", ".htm")))
    try:
        body = tag("body", *_sections(folder))
    except (KeyError, TypeError, ValueError, AttributeError) as error:
        raise damaged(folder, f"its records are not as Hubbub wrote them: {error!r}") from None
    style = Markup((files(__package__) / "style.css").read_text())
    head = (
        '<meta charset="utf-8"><meta name="viewport" content="width=device-width">'
        f'<meta http-equiv="Content-Security-Policy" content="{_POLICY}">'
    )
    page = tag(
        "html",
        tag("head", Markup(head), tag("title", _name(folder)), tag("style", style)),
        body,
        lang="en",
    )
    write_text(path, f"<!doctype html>\n{page}\n".encode(errors="replace").decode())
    return path


def _name(folder: Path) -> str:
    return folder.resolve().name


def _sections(folder: Path) -> Iterator[Markup]:
    manifest, metrics = read_manifest(folder), list(read_json_lines(folder / METRICS))
    for line in (samples := list(read_json_lines(folder / ACTIVITY))):
        check_stamp(folder / ACTIVITY, line, activity.KIND, activity.VERSION)
    summary = read_json(path) if (path := folder / "summary.json").exists() else {}
    stages = [stage["name"] for stage in manifest["stages"]]
    yield tag("h1", _name(folder))
    yield tag("p", f"A run of hubbub {manifest['task']}{'' if summary else ', not yet finished'}")
    results = [
        (label, value)
        for key, label in _RESULTS.items()
        if (value := _at(summary, key)) is not None
    ]
    figures = [
        f for s in stages for f in curves(s, [line for line in metrics if line["stage"] == s])
    ]
    times = ((stage["name"], stage.get("seconds", "unfinished")) for stage in manifest["stages"])
    dev = summary["dev"] if isinstance(summary.get("dev"), Mapping) else {}
    for title, parts in {
        "Results": [table(("", ""), results)] if results else [],
        "Learning curves": [tag("div", *figures, class_="figures")] if figures else [],
        "Commonest errors": _errors(summary),
        "Errors by speaker and by word": list(whose_errors(dev)),
        "Worst utterances of dev": list(worst_utterances(dev, summary.get("dev_audio", {}))),
        "Timeline": [*timeline(samples), table(("Stage", "Seconds"), times)],
        "Skipped": _skips(folder / "skipped.tsv"),
    }.items():
        yield from [tag("h2", title), *parts] if parts else []
    if (path := folder / "config.yaml").exists():
        yield tag(
            "details", tag("summary", "Settings"), tag("pre", path.read_text("utf-8", "replace"))
        )


def _at(values: Any, place: str) -> Any:
    for key in place.split("."):
        values = values.get(key) if isinstance(values, Mapping) else None
    return values


def _errors(summary: Mapping[str, Any]) -> list[Markup]:
    if words := _at(summary, "dev.commonest_errors"):
        rows = ((ref or "(nothing)", hyp or "(nothing)", count) for ref, hyp, count in words)
        return [table(("Reference", "Hypothesis", "Times on dev"), rows)]
    if classes := summary.get("commonest_errors"):
        rows = ((true or "(none)", found or "(none)", count) for true, found, count in classes)
        return [table(("Label", "Predicted", "Validation nodes"), rows)]
    stages = {name: own for name, own in summary.get("stages", {}).items() if "miss" in own}
    shares = (
        [label, *(own[key] for own in stages.values())] for key, label in _KINDS_OF_DER.items()
    )
    return [table(("% of the speech in dev, after", *stages), shares)] if stages else []


def _skips(path: Path) -> list[Markup]:
    lines = path.read_text("utf-8", "replace").splitlines() if path.exists() else []
    rows = [line.split("\t", 2) for line in lines[:_MOST_SKIPS]]
    more = [tag("p", f"{path.name} lists all {len(lines)}.")] if lines[_MOST_SKIPS:] else []
    return [table(("Utterance", "Reason", "Detail"), rows), *more] if rows else []
