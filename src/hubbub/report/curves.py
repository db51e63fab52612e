"""Learning curves, as SVG."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

from hubbub.report.markup import Markup, shown, tag

Points = list[tuple[float, float]]

_COUNTERS = "epoch", "round", "pass"
_CHARTS = {  # a title, and each metric's name and factor
    "Loss": {"loss": ("training", 1), "dev_loss": ("dev", 1), "val_loss": ("validation", 1)},
    "Frame accuracy, %": {"train_accuracy": ("training", 100), "dev_accuracy": ("dev", 100)},
    "Word error rate, %": {"dev_wer": ("dev", 1)},
    "Diarization error rate, %": {"dev_der": ("dev", 100)},
    "Equal error rate of voices, %": {"dev_eer": ("dev", 100)},
    "Validation score, %": {
        "val_accuracy": ("accuracy", 1),
        "val_roc_auc": ("ROC AUC", 1),
        "val_micro_f1": ("micro-F1", 1),
    },
    "Distance between replicas, %": {"replica_distance": ("from their mean", 100)},
}
_WIDTH, _HEIGHT, _LEFT, _BOTTOM, _MARGIN = 320, 180, 46, 34, 10
_MOST_POINTS, _MOST_DOTS = 400, 40


def curves(stage: str, lines: Sequence[Mapping[str, Any]]) -> list[Markup]:
    figures = []
    for title, metrics in _CHARTS.items():
        series, counter = {}, ""
        for key, (name, factor) in metrics.items():
            if own := [
                n for n in lines if isinstance(n.get(key), int | float) and math.isfinite(n[key])
            ]:
                counter = next((each for each in _COUNTERS if each in own[0]), "")
                points = [(line.get(counter, 0), factor * line[key]) for line in own]
                series[name] = points[:: -(len(points) // _MOST_POINTS + 1)][::-1]
        if series:
            figures.append(_figure(f"{stage}: {title[0].lower()}{title[1:]}", counter, series))
    return figures


def _figure(title: str, counter: str, series: Mapping[str, Points]) -> Markup:
    xs, ys = zip(*(point for points in series.values() for point in points), strict=True)
    across, up = _ticks(min(xs), max(xs), 1), _ticks(min(ys), max(ys), 0)

    def x_of(value: float) -> float:
        return _LEFT + (_WIDTH - _LEFT - _MARGIN) * (value - across[0]) / (across[-1] - across[0])

    def y_of(value: float) -> float:
        return _MARGIN + (_HEIGHT - _BOTTOM - _MARGIN) * (up[-1] - value) / (up[-1] - up[0])

    parts = [tag("text", counter, x=(_LEFT + _WIDTH) / 2, y=_HEIGHT - 3, class_="middle")]
    for value in up:
        parts.append(tag("path", d=f"M{_LEFT} {y_of(value):.1f}H{_WIDTH - _MARGIN}", class_="grid"))
        parts.append(tag("text", value, x=_LEFT - 5, y=y_of(value) + 4, class_="end"))
    parts += [tag("text", v, x=x_of(v), y=_HEIGHT - _BOTTOM + 15, class_="middle") for v in across]
    for number, points in enumerate(series.values()):
        path = " ".join(f"{x_of(x):.1f},{y_of(y):.1f}" for x, y in points)
        parts.append(tag("polyline", points=path, class_=f"line c{number}"))
        for x, y in points if len(points) <= _MOST_DOTS else ():
            tooltip = tag("title", f"{counter} {x}: {shown(y)}")
            parts.append(tag("circle", tooltip, cx=x_of(x), cy=y_of(y), r=2.5, class_=f"c{number}"))
    keys = (tag("span", name, class_=f"key c{number}") for number, name in enumerate(series))
    svg = tag("svg", *parts, viewBox=f"0 0 {_WIDTH} {_HEIGHT}", role="img", aria_label=title)
    return tag("figure", tag("figcaption", title, tag("div", *keys)), svg)


def _ticks(low: float, high: float, least_step: float) -> list[float]:
    """A few round numbers that span the range."""
    estimate = max((high - low) / 4 or abs(high) / 10 or 1, least_step)
    power = 10.0 ** math.floor(math.log10(estimate))
    step = next(power * digit for digit in (1, 2, 5, 10) if power * digit >= estimate)
    first = math.floor(low / step)
    return [step * count for count in range(first, max(math.ceil(high / step), first + 1) + 1)]
