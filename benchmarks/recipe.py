"""The whole default recipe on AN4 beside Kaldi's: time, memory and word errors.

Kaldi's recipe runs once, and ours once a seed, which is what is timed. Our last two stages are
then repeated for the other language model. On two cores a seed takes 3 to 10 minutes.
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


def ours(an4: Path, run: Path, seed: int, lm: str) -> dict[str, Any]:
    given = ["--dev", an4 / "dev", "--lexicon", an4 / "lexicon.txt", "--seed", seed, "--json"]
    given += ["--lm", an4 / "lm.arpa"] if lm == "shipped" else ["--redo"]
    done = measure(
        sys.executable, "-m", "hubbub", "asr", "train", an4 / "train", "--out", run, *given
    )
    summary, test = json.loads(done.output), read_corpus(an4 / "test")
    dev = read_corpus(an4 / "dev")

    def errors(model: Path, parts: list[str]) -> dict[str, Any]:
        heard = {t.id: t.text for t in asr.transcribe(model, [an4 / part for part in parts])}
        return word_errors({u.key: u.words for u in dev + test if u.key in heard}, heard).to_dict()

    alone = {u.key: next(asr.transcribe(run, u.audio)).text for u in test}
    return {
        "seed": seed,
        "wall_seconds": done.wall_seconds,
        "cpu_seconds": done.cpu_seconds,
        "peak_gib": done.peak_gib,
        "stage_seconds": summary["stage_seconds"],
        "chosen": summary["chosen"],
        "ce_rate": summary["ce"]["rate"],
        "smbr_rate": mean(entry["rate"] for entry in summary["sequence"]["passes"]),
        "dev_accuracy_before": summary["sequence"]["dev_accuracy_before"],
        "dev_accuracy_by_pass": [entry["dev_accuracy"] for entry in summary["sequence"]["passes"]],
        "ce": errors(run / "ce", ["dev", "test"]),
        "final": errors(run, ["dev", "test"]),
        "test_wer": errors(run, ["test"])["wer"],
        "test_wer_one_by_one": word_errors(an4 / "test", alone).wer,
    }


def main() -> None:
    arguments = parser(__doc__)
    arguments.add_argument("--seeds", type=int, default=3, help="seeds 1 to this")
    options, data = arguments.parse_args(), set_up()
    an4 = data / "data" / "an4"
    shutil.rmtree(KALDI_RECIPE, ignore_errors=True)
    kaldi = measure(sys.executable, data / "kaldi" / "kaldi_baseline.py", an4, KALDI_RECIPE)
    runs: dict[str, list[dict[str, Any]]] = {"shipped": [], "estimated": []}
    for seed in range(1, options.seeds + 1):
        with tempfile.TemporaryDirectory() as folder:
            for lm, found in runs.items():
                found.append(ours(an4, Path(folder), seed, lm))
    theirs = json.loads(kaldi.output)["stages"]["smbr"]["wer"]
    wer = {}
    for lm, name in (("shipped", "shipped"), ("estimated", "bigram")):
        parts = theirs[name]["dev"], theirs[name]["test"]
        words = sum(part["words"] for part in parts)
        assert all(run["final"]["words"] == words for run in runs[lm]), "the sets differ"
        wer[lm] = {
            "kaldi": 100 * sum(part["errors"] for part in parts) / words,
            "ce": mean(run["ce"]["wer"] for run in runs[lm]),
            "final": mean(run["final"]["wer"] for run in runs[lm]),
        }
    whole = runs["shipped"]
    ratios = {
        "recipe_vs_kaldi": kaldi.wall_seconds / mean(run["wall_seconds"] for run in whole),
        "recipe_cpu_vs_kaldi": kaldi.cpu_seconds / mean(run["cpu_seconds"] for run in whole),
        "smbr_with_lattices_vs_ce": mean(run["smbr_rate"] / run["ce_rate"] for run in whole),
        **{f"wer_{lm}_vs_kaldi": found["kaldi"] / found["final"] for lm, found in wer.items()},
    }
    cost = {name: value for name, value in vars(kaldi).items() if name != "output"}
    report(ratios, {"wer": wer, "kaldi": cost, "runs": runs}, options.json)


if __name__ == "__main__":
    main()
