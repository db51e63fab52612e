"""Timelines drawn, each over its reference."""

import warnings
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from scipy.optimize import linear_sum_assignment

from hubbub.base.errors import HubbubError, missing_extra
from hubbub.base.files import StrPath, atomic_file
from hubbub.base.guard import guarded
from hubbub.diarization.pipeline.running import Timeline
from hubbub.formats.rttm import Turn, read_rttm

MOST_RECORDINGS = 50
_KINDS = ".png", ".svg", ".pdf"
_ROW, _PANEL, _WIDTH = 0.26, 0.9, 11  # inches
_LONGEST_NAME, _UNMATCHED = 40, "0.55"


def check_plot(out: Path, recordings: int) -> None:
    if out.suffix.lower() not in _KINDS:
        raise HubbubError(f"--plot {out}: end the name with {', '.join(_KINDS)}")
    if recordings > MOST_RECORDINGS:
        raise HubbubError(f"--plot draws up to {MOST_RECORDINGS} recordings: name fewer")
    try:
        import matplotlib  # noqa: F401
    except ImportError:
        raise missing_extra("plot", "--plot") from None


@guarded()
def plot(timelines: Sequence[Timeline], out: StrPath, *, reference: StrPath | None = None) -> None:
    """Draw a PNG, SVG or PDF. A speaker of the RTTM ``reference`` has the colour of their match."""
    check_plot(out := Path(out), len(timelines))
    from matplotlib import rc_context
    from matplotlib.figure import Figure

    true = read_rttm(Path(reference)) if reference else {}
    rows = [(_by_speaker(t.turns), _by_speaker(true.get(t.id, []))) for t in timelines]
    heights = [len(found) + len(truth) + 1.5 for found, truth in rows]
    size = _WIDTH, _ROW * sum(heights) + _PANEL * len(rows)
    # Names are text, whatever they hold. A font that lacks their letters draws boxes.
    with rc_context({"text.parse_math": False, "svg.fonttype": "none"}), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph")
        figure = Figure(size, layout="constrained")
        panels = figure.subplots(len(rows), squeeze=False, height_ratios=heights)[:, 0]
        for panel, timeline, (found, truth) in zip(panels, timelines, rows, strict=True):
            _draw(panel, timeline, found, truth)
        with atomic_file(out) as file:
            figure.savefig(file, format=out.suffix[1:].lower())


def _draw(
    panel: Any, timeline: Timeline, found: Mapping[str, Any], truth: Mapping[str, Any]
) -> None:
    together = np.array([[_together(a, b) for b in found.values()] for a in truth.values()])
    pairs = zip(*linear_sum_assignment(together.reshape(len(truth), len(found)), True), strict=True)
    match = {true: f"C{guess}" for true, guess in pairs if together[true, guess] > 0}
    colours = [f"C{n}" for n in range(len(found))]
    colours += [match.get(n, _UNMATCHED) for n in range(len(truth))]
    places = [*range(len(found)), *(len(found) + 0.5 + np.arange(len(truth)))]
    for place, spans, colour in zip(
        places, [*found.values(), *truth.values()], colours, strict=True
    ):
        panel.broken_barh([(a, b - a) for a, b in spans], (place - 0.4, 0.8), facecolor=colour)
    names = [*found, *(f"reference: {name}" for name in truth)]
    panel.set_yticks(places, [name[:_LONGEST_NAME] for name in names])
    if truth:
        panel.axhline(len(found) - 0.25, color=_UNMATCHED, linewidth=0.8)
    panel.set(xlim=(0, max(timeline.seconds, 0.1)), ylim=(max(places, default=0) + 0.7, -0.7))
    panel.set_xlabel("seconds", loc="right")
    panel.set_title(timeline.id[: 2 * _LONGEST_NAME], loc="left")
    panel.spines[["top", "right"]].set_visible(False)


def _by_speaker(turns: Sequence[Turn]) -> dict[str, list[tuple[float, float]]]:
    spans: dict[str, list[tuple[float, float]]] = {}
    for start, end, speaker in sorted(turns):
        spans.setdefault(speaker, []).append((start, end))
    return spans


def _together(one: Any, other: Any) -> float:
    one, other = np.array(one)[:, None], np.array(other)
    shared = np.minimum(one[..., 1], other[:, 1]) - np.maximum(one[..., 0], other[:, 0])
    return float(shared.clip(0).sum())
