"""Frame randomization, buffer size and staleness: dev objective, dev WER and speed, over seeds.

Each trial is one pass of the default sequence training over a sixth of Mini LibriSpeech.
"""

from pathlib import Path
from statistics import mean
from typing import Any

from _common import parser, report, set_up
from _trials import trials

EVERY = 6
VARIANTS = {
    "none": {"randomization": "none"},
    "utterance": {"randomization": "utterance"},
    "buffer": {"randomization": "buffer"},
    "trainer": {"randomization": "trainer"},
    "small-buffer": {"randomization": "buffer", "buffer": 2048},
    "large-buffer": {"randomization": "buffer", "buffer": 20480, "staleness": 131072},
    "synchronous": {"randomization": "buffer", "buffer": 5461, "staleness": 0},
}
PANELS = {
    "gain": "Gain in expected frame accuracy\non dev (points)",
    "wer": "Dev WER (%)",
    "rate": "Frames a second",
}

Results = dict[str, dict[str, list[float]]]


def plot(results: Results, path: Path) -> None:
    from matplotlib import rc_context
    from matplotlib.figure import Figure

    figure = Figure(figsize=(9, 3), layout="constrained")
    panels = figure.subplots(1, len(PANELS), sharey=True)
    for axes, (measure, label) in zip(panels, PANELS.items(), strict=True):
        for row, found in enumerate(results.values()):
            values = found[measure]
            axes.plot(values, len(values) * [row], "o", color="tab:blue", alpha=0.5)
            axes.plot(mean(values), row, "|", color="black", markersize=14)
        axes.set_xlabel(label)
        axes.grid(axis="y", alpha=0.3)
    panels[0].set_yticks(range(len(results)), [name.replace("-", " ") for name in results])
    panels[0].invert_yaxis()
    with rc_context({"svg.fonttype": "none", "svg.hashsalt": "hubbub"}):
        figure.savefig(path, metadata={"Date": None})


def main() -> None:
    arguments = parser(__doc__)
    arguments.add_argument("--seeds", type=int, default=3, help="seeds 1 to this")
    arguments.add_argument("--plot", type=Path, help="an SVG file to draw")
    options, data = arguments.parse_args(), set_up(kaldi=False)
    runs: dict[str, list[dict[str, Any]]] = {name: [] for name in VARIANTS}
    with trials(data) as bench:
        for seed in range(1, options.seeds + 1):
            for name, changes in VARIANTS.items():
                overrides = [f"seed={seed}", *(f"sequence.{k}={v}" for k, v in changes.items())]
                found = bench.run(f"randomization-{name}-{seed}", overrides, EVERY, tuned=False)
                runs[name].append(found | {"wer": found["dev"]["wer"]})
    measures = *PANELS, "mean_staleness"
    results = {n: {m: [run[m] for run in each] for m in measures} for n, each in runs.items()}
    if options.plot:
        plot(results, options.plot)
    ratios = {
        f"{name}_{measure}_vs_none": mean(found[measure]) / mean(results["none"][measure])
        for name, found in list(results.items())[1:]
        for measure in ("gain", "rate")
    }
    report(ratios, {"results": results}, options.json)


if __name__ == "__main__":
    main()
