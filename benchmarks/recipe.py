"""The whole default recipe on AN4 beside Kaldi's: time, memory and word errors.

Both sides' times are for the same work: training, and decoding dev with one language model. Kaldi's
recipe uses one core and ours all, so CPU seconds are the fair comparison, not wall time. Dev
chooses both sides' models, so test is the fair WER.

Kaldi's recipe runs the first time, and is cached with its times. Ours runs once a seed. Its last
two stages are then repeated, untimed, for the other language model.
"""

import json
import shutil
import sys
import tempfile
from pathlib import Path
from statistics import mean
from typing import Any

from _common import measure, parser, report, set_up
from _systems import KALDI_RECIPE

from hubbub import asr
from hubbub.formats.corpus import read_corpus
from hubbub.scoring import word_errors

KALDI_LMS = {"shipped": "shipped", "estimated": "bigram"}
PARTS = "dev", "test"


def kaldi(an4: Path) -> tuple[dict[str, float], dict[str, Any]]:
    """The costs of Kaldi's recipe, and its report's stages."""
    if not (saved := KALDI_RECIPE / "measured.json").exists():
        script = Path(__file__).with_name("_kaldi_baseline.py")
        saved.write_text(json.dumps(vars(measure(sys.executable, script, an4, KALDI_RECIPE))))
    cost = json.loads(saved.read_text())
    stages = json.loads(cost.pop("output"))["stages"]
    for clock in ("wall", "cpu"):  # by stage, since a stopped recipe resumes
        whole = sum(stage[f"{clock}_s"] for stage in stages.values())
        extra = sum(stage["extra"][f"{clock}_s"] for stage in stages.values())
        cost |= {f"{clock}_seconds": whole - extra, f"extra_{clock}_seconds": extra}
    return cost, stages


def ours(an4: Path, run: Path, seed: int, lm: str) -> dict[str, Any]:
    given = ["--dev", an4 / "dev", "--lexicon", an4 / "lexicon.txt", "--seed", seed, "--json"]
    given += ["--lm", an4 / "lm.arpa"] if lm == "shipped" else ["--redo"]
    done = measure(
        sys.executable, "-m", "hubbub", "asr", "train", an4 / "train", "--out", run, *given
    )
    summary = json.loads(done.output)
    said = {part: {u.key: u.words for u in read_corpus(an4 / part)} for part in PARTS}
    said["both"] = said["dev"] | said["test"]

    def errors(model: Path) -> dict[str, dict[str, Any]]:
        found = {t.id: t.text for t in asr.transcribe(model, [an4 / part for part in PARTS])}
        return {
            part: word_errors(words, {key: found[key] for key in words}).to_dict()
            for part, words in said.items()
        }

    ce, final = errors(run / "ce"), errors(run)
    alone = {u.key: next(asr.transcribe(run, u.audio)).text for u in read_corpus(an4 / "test")}
    return {
        "seed": seed,
        "wall_seconds": done.wall_seconds,
        "cpu_seconds": done.cpu_seconds,
        "peak_gib": done.peak_gib,
        "stage_seconds": summary["stage_seconds"],
        "chosen": summary["chosen"],
        "epochs": summary["ce"]["epochs"],
        "passes": len(summary["sequence"]["passes"]),
        "ce_rate": summary["ce"]["rate"],
        "smbr_rate": mean(entry["rate"] for entry in summary["sequence"]["passes"]),
        "dev_accuracy_before": summary["sequence"]["dev_accuracy_before"],
        "dev_accuracy_by_pass": [entry["dev_accuracy"] for entry in summary["sequence"]["passes"]],
        "ce": ce["both"],
        "final": final["both"],
        **{part: {"ce": ce[part], "final": final[part]} for part in PARTS},
        "test_wer": final["test"]["wer"],
        "test_wer_one_by_one": word_errors(an4 / "test", alone).wer,
    }


def stage_ratio(run: dict[str, Any]) -> float:
    """An epoch's time over a pass's, with realignment, checks on dev and tuning counted."""
    seconds = run["stage_seconds"]
    return (seconds["cross-entropy"] / run["epochs"]) / (seconds["sequence"] / run["passes"])


def compared(runs: list[dict[str, Any]], stages: dict[str, Any], lm: str) -> dict[str, Any]:
    """WER over dev and test together, and under ``dev`` and ``test`` that of each alone."""

    def rates(parts: tuple[str, ...]) -> dict[str, float]:
        def wer(counts: list[dict[str, Any]]) -> float:
            return sum(c["wer"] * c["words"] for c in counts) / sum(c["words"] for c in counts)

        return {
            "kaldi_ce": wer([stages["ce"]["wer"][lm][part] for part in parts]),
            "kaldi": wer([stages["smbr"]["wer"][lm][part] for part in parts]),
            "ce": wer([run[part]["ce"] for run in runs for part in parts]),
            "final": wer([run[part]["final"] for run in runs for part in parts]),
        }

    for part in PARTS:
        words = stages["smbr"]["wer"][lm][part]["words"]
        assert all(run[part]["final"]["words"] == words for run in runs), "the sets differ"
    return rates(PARTS) | {part: rates((part,)) for part in PARTS}


def main() -> None:
    arguments = parser(__doc__)
    arguments.add_argument("--seeds", type=int, default=1, help="seeds 1 to this")
    arguments.add_argument("--redo", action="store_true", help="run Kaldi's recipe again")
    options, data = arguments.parse_args(), set_up()
    an4 = data / "data" / "an4"
    if options.redo:
        shutil.rmtree(KALDI_RECIPE, ignore_errors=True)
    cost, stages = kaldi(an4)
    runs: dict[str, list[dict[str, Any]]] = {lm: [] for lm in KALDI_LMS}
    for seed in range(1, options.seeds + 1):
        with tempfile.TemporaryDirectory() as folder:
            for lm, found in runs.items():
                found.append(ours(an4, Path(folder), seed, lm))
    wer = {lm: compared(runs[lm], stages, name) for lm, name in KALDI_LMS.items()}
    whole = runs["shipped"]
    ratios = {
        "recipe_vs_kaldi": cost["wall_seconds"] / mean(run["wall_seconds"] for run in whole),
        "recipe_cpu_vs_kaldi": cost["cpu_seconds"] / mean(run["cpu_seconds"] for run in whole),
        "smbr_with_lattices_vs_ce": mean(run["smbr_rate"] / run["ce_rate"] for run in whole),
        "smbr_stage_vs_ce_stage": mean(map(stage_ratio, whole)),
    }
    for lm, found in wer.items():
        ratios[f"wer_{lm}_vs_kaldi"] = found["kaldi"] / found["final"]
        ratios[f"test_wer_{lm}_vs_kaldi"] = found["test"]["kaldi"] / found["test"]["final"]
    report(ratios, {"wer": wer, "kaldi": cost, "runs": runs}, options.json)


if __name__ == "__main__":
    main()
