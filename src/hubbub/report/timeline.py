"""What the trainer and each worker were doing, with the queue and the staleness, as SVG."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from itertools import groupby
from typing import Any

from hubbub.base.activity import TRAINER
from hubbub.report.markup import Markup, shown, tag

_LEFT, _COLUMNS, _COLUMN, _ROW, _GAUGE = 120, 300, 3, 18, 44
_WIDTH, _MOST_LANES, _COLOURS = _LEFT + _COLUMNS * _COLUMN, 64, 6
_GAUGES = {"queue": "queue, items", "staleness": "staleness, frames"}


@dataclass
class _Column:
    stage: str = ""
    doing: str = ""
    seconds: float = 0.0
    busy: Counter[str] = field(default_factory=Counter)
    gauges: dict[str, float] = field(default_factory=dict)
    lost: list[str] = field(default_factory=list)


def timeline(lines: Sequence[Mapping[str, Any]]) -> list[Markup]:
    if not (total := sum(line["seconds"] for line in lines)):
        return []
    columns, stages = _columns(lines, total), list(dict.fromkeys(line["stage"] for line in lines))
    colours = {stage: f"c{number % _COLOURS}" for number, stage in enumerate(stages)}
    lanes = sorted({n for c in columns for n in c.busy}, key=lambda n: (n != TRAINER, len(n), n))
    parts, top = [], 0
    for lane in lanes[:_MOST_LANES]:
        parts += _lane(lane, columns, colours, top)
        top += _ROW
    for key, name in _GAUGES.items():
        if any(key in column.gauges for column in columns):
            parts += _gauge(name, [column.gauges.get(key) for column in columns], top + 8)
            top += _GAUGE + 12
    unit, size = ("s", 1) if total < 300 else ("min", 60) if total < 18000 else ("h", 3600)
    for step, anchor in enumerate(("start", "middle", "middle", "middle", "end")):
        x, label = _LEFT + step * (_WIDTH - _LEFT) / 4, f"{step * total / 4 / size:.3g} {unit}"
        parts.append(tag("text", label, x=x, y=top + 14, class_=anchor))
    caption = "A full bar is work, and grey is waiting. Point at a bar to see the task."
    if len(lanes) > _MOST_LANES:
        caption += f" Of {len(lanes) - 1} workers, the first {_MOST_LANES - 1} are shown."
    keys = (tag("span", stage, class_=f"key {colour}") for stage, colour in colours.items())
    svg = tag("svg", *parts, viewBox=f"0 0 {_WIDTH} {top + 20}", role="img", aria_label=caption)
    return [tag("p", caption), tag("p", *keys), tag("div", svg, class_="wide")]


def _columns(lines: Sequence[Mapping[str, Any]], total: float) -> list[_Column]:
    columns, width, start = [_Column() for _ in range(_COLUMNS)], total / _COLUMNS, 0.0
    for line in lines:
        end = start + line["seconds"]
        first = min(int(start / width), _COLUMNS - 1)
        for at in range(first, min(int(end / width) + 1, _COLUMNS)):
            column, share = columns[at], min(end, (at + 1) * width) - max(start, at * width)
            if share > column.seconds:
                column.stage, column.doing, column.seconds = line["stage"], line["doing"], share
            column.busy.update({n: busy * share / width for n, busy in line["busy"].items()})
            column.gauges |= line["gauges"]
        columns[first].lost += line["lost"]
        start = end
    return columns


def _lane(lane: str, columns: list[_Column], colours: Mapping[str, str], top: int) -> list[Markup]:
    name, height = lane if lane == TRAINER else f"worker {lane}", _ROW - 3
    parts, x = [tag("text", name, x=_LEFT - 6, y=top + 12, class_="end")], _LEFT
    for (stage, doing, present), run in groupby(
        columns, lambda c: (c.stage, c.doing, lane in c.busy)
    ):
        shares = [min(column.busy[lane], 1) for column in run]
        if present:
            edge = "".join(f"V{top + height * (1 - share):.1f}h{_COLUMN}" for share in shares)
            caption = f"{name}: {doing or stage}, busy {sum(shares) / len(shares):.0%}"
            ground = tag(
                "rect", x=x, y=top, width=_COLUMN * len(shares), height=height, class_="idle"
            )
            bar = tag(
                "path",
                d=f"M{x} {top + height}{edge}V{top + height}z",
                class_=f"bar {colours.get(stage)}",
            )
            parts.append(tag("g", tag("title", caption), ground, bar))
        x += _COLUMN * len(shares)
    for at in (at for at, column in enumerate(columns) if lane in column.lost):
        place = {"x": _LEFT + at * _COLUMN, "y": top + 12}
        parts.append(
            tag("text", tag("title", f"{name} was lost"), "\N{MULTIPLICATION X} lost", **place)
        )
    return parts


def _gauge(name: str, values: list[float | None], top: int) -> list[Markup]:
    most = max(*(value or 0 for value in values), 1)
    edge = "".join(f"V{top + _GAUGE * (1 - (value or 0) / most):.1f}h{_COLUMN}" for value in values)
    return [
        tag("text", name, x=_LEFT - 6, y=top + 18, class_="end"),
        tag("text", f"0 to {shown(most)}", x=_LEFT - 6, y=top + 33, class_="end"),
        tag("path", d=f"M{_LEFT} {top + _GAUGE}H{_WIDTH}", class_="grid"),
        tag("path", d=f"M{_LEFT} {top + _GAUGE}{edge}V{top + _GAUGE}z", class_="gauge"),
    ]
