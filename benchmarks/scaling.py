"""Time a frame and peak private memory of the whole recipe, on AN4 and on ten copies of it.

Every size that the amount of audio would decide is fixed, so that only the utterances differ.
"""

import json
import sys
import tempfile
from pathlib import Path
from typing import Any

from _common import measure, parser, report, set_up

from hubbub.formats.corpus import read_corpus

HOUR = 360_000  # frames
CONFIG = {
    "inputs": {"context": 5},
    "hmm": {"states": 250},
    "network": {"layers": 2, "width": 128, "last_width": 128},
    "ce": {"epochs": 2, "minibatch": 1024, "rate": 0.005, "realignments": 0},
    "sequence": {"passes": 1, "rate": 1e-4, "least_gradient": 4},
}


def train(an4: Path, work: Path, copies: int) -> dict[str, Any]:
    (corpus := work / "train").mkdir(parents=True)
    utterances = [(f"{n}-", each) for n in range(copies) for each in read_corpus(an4 / "train")]
    for name, line in {
        "wav.scp": lambda mark, u: u.audio,
        "text": lambda mark, u: " ".join(u.words),
        "utt2spk": lambda mark, u: mark + u.speaker,
    }.items():
        (corpus / name).write_text("".join(f"{m}{u.key} {line(m, u)}\n" for m, u in utterances))
    (work / "config.yaml").write_text(json.dumps(CONFIG))
    done = measure(
        sys.executable, "-m", "hubbub", "asr", "train", corpus, "--out", work / "run", "--json",
        "--dev", an4 / "dev", "--lexicon", an4 / "lexicon.txt", "--config", work / "config.yaml",
    )  # fmt: skip
    summary = json.loads(done.output)
    return {
        "utterances": summary["train_utterances"],
        "stage_seconds": summary["stage_seconds"],
        "whole_seconds_a_frame": done.wall_seconds / (summary["train_hours"] * HOUR),
        "ce_seconds_a_frame": 1 / summary["ce"]["rate"],
        "smbr_seconds_a_frame": 1 / summary["sequence"]["passes"][0]["rate"],
        "private_gib": done.peak_private_gib,
    }


def main() -> None:
    options, an4 = parser(__doc__).parse_args(), set_up(kaldi=False) / "data" / "an4"
    with tempfile.TemporaryDirectory() as folder:
        one, ten = (train(an4, Path(folder) / str(copies), copies) for copies in (1, 10))
    ratios = {f"{name}_at_10x": ten[name] / one[name] for name in list(one)[2:]}
    report(ratios, {"one": one, "ten": ten}, options.json)


if __name__ == "__main__":
    main()
