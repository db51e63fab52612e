"""The whole default recipe on AN4 beside Kaldi's: time, memory and word errors.

Kaldi's recipe runs once and ours twice a seed, which takes about 20 minutes for three seeds.
"""

import json
import sys
import tempfile
from pathlib import Path
from statistics import mean
from typing import Any

from _common import measure, parser, report, set_up

from hubbub import asr
from hubbub.formats.corpus import read_corpus
from hubbub.scoring import word_errors


def ours(an4: Path, run: Path, seed: int, lm: str) -> dict[str, Any]:
    given = ["--dev", an4 / "dev", "--lexicon", an4 / "lexicon.txt", "--seed", seed, "--json"]
    given += ["--lm", an4 / "lm.arpa"] if lm == "shipped" else []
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
    with tempfile.TemporaryDirectory() as folder:
        work = Path(folder)
        kaldi = measure(sys.executable, data / "kaldi" / "kaldi_baseline.py", an4, work / "kaldi")
        runs = {
            lm: [ours(an4, work / f"{lm}{n}", n, lm) for n in range(1, options.seeds + 1)]
            for lm in ("shipped", "estimated")
        }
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
    every = runs["shipped"] + runs["estimated"]
    ratios = {
        "recipe_vs_kaldi": kaldi.wall_seconds / mean(run["wall_seconds"] for run in every),
        "recipe_cpu_vs_kaldi": kaldi.cpu_seconds / mean(run["cpu_seconds"] for run in every),
        "smbr_with_lattices_vs_ce": mean(run["smbr_rate"] / run["ce_rate"] for run in every),
        **{f"wer_{lm}_vs_kaldi": found["kaldi"] / found["final"] for lm, found in wer.items()},
    }
    cost = {name: value for name, value in vars(kaldi).items() if name != "output"}
    report(ratios, {"wer": wer, "kaldi": cost, "runs": runs}, options.json)


if __name__ == "__main__":
    main()
