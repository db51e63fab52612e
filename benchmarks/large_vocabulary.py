"""The default recipe on Mini LibriSpeech, and what its shortcuts, workers and remedies are worth.

On two cores the recipe takes up to an hour, and the trials that start from it nearly as long.
"""

from dataclasses import asdict
from pathlib import Path
from statistics import mean
from typing import Any

from _common import parser, report, set_up
from _trials import DEFAULT, FOLDER, default_run, files, trials

from hubbub import asr
from hubbub.base.files import read_json, write_json
from hubbub.features.augment import Augmentation
from hubbub.formats.corpora.kaldi_folder import read_transcripts
from hubbub.scoring import wer_gain, word_errors

# Recorded, not run here: the best of _kaldi_baseline.py, which is its cross-entropy model.
KALDI_WER = {"dev": 36.7, "test": 62.8}
DENSE = [
    f"sequence.{change}"
    for change in (
        "sparse_outputs=false",
        "skip_uncontested=false",
        "least_gradient=0",
        "staleness=0",
    )
]
CLEAN = [f"lattices.augmentation.{name}=0" for name in Augmentation.model_fields]
STORED, UNSMOOTHED = ["sequence.lattices=once"], ["sequence.smoothing=0"]
PLAIN, HASTY = [*CLEAN, *STORED, *UNSMOOTHED, "sequence.dropout=0"], ["sequence.rate=4e-4"]
REMEDIES = {
    "all": [],
    "stored-lattices": STORED,
    "no-smoothing": UNSMOOTHED,
    "none": PLAIN,
    "all-at-a-high-rate": HASTY,
    "none-at-a-high-rate": PLAIN + HASTY,
}
EVERY = 4


def heard(model: Path, corpus: Path) -> dict[str, dict[str, str]]:
    """For dev and for test. It is kept in the model's folder, so that it goes when that does."""
    if not (path := model / "heard.json").exists():
        write_json(
            path,
            {
                part: {t.id: t.text for t in asr.transcribe(model, corpus / part)}
                for part in KALDI_WER
            },
        )
    return read_json(path)


def compared(model: Path, baseline: Path, data: Path) -> dict[str, Any]:
    corpus = files(data)["corpus"].parent
    said = {part: read_transcripts(corpus / part / "text") for part in KALDI_WER}
    sides = [said, heard(model, corpus), heard(baseline, corpus)]
    sets = {part: [side[part] for side in sides] for part in KALDI_WER}
    sets["both"] = [side["dev"] | side["test"] for side in sides]
    return {
        part: word_errors(*three[:2]).to_dict() | {"gain": asdict(wer_gain(*three))}
        for part, three in sets.items()
    }


def recipe(data: Path) -> tuple[dict[str, float], dict[str, Any]]:
    summary = default_run(data)
    errors = compared(DEFAULT / "model", DEFAULT / "ce", data)
    passes = summary["sequence"]["passes"]
    with trials(data) as bench:
        stored = bench.run("remedies-stored-lattices", STORED, EVERY)
        frames = sum(example.frames for example in bench.ctx.train[::EVERY])
    rates = {
        "ce": summary["ce"]["rate"],
        "smbr_with_lattices": mean(entry["rate"] for entry in passes),
        "smbr_on_stored_lattices": stored["rate"],
        "making_lattices": frames / stored["lattice_seconds"],
    }
    ratios = {f"{name}_vs_ce": rate / rates["ce"] for name, rate in list(rates.items())[1:]}
    ratios |= {f"wer_{part}_vs_kaldi": wer / errors[part]["wer"] for part, wer in KALDI_WER.items()}
    seconds = summary["stage_seconds"]
    minutes = sum(seconds.values()) / 60
    return ratios, {"minutes": minutes, "stage_seconds": seconds, "rates": rates, "wer": errors}


def shortcuts(data: Path) -> tuple[dict[str, float], dict[str, Any]]:
    """One whole pass each. The gain of the dense model is what the shortcuts cost."""
    with trials(data) as bench:
        runs = {"shortcuts": bench.run("shortcuts", []), "dense": bench.run("dense", DENSE)}
    cost = compared(FOLDER / "dense/model", FOLDER / "shortcuts/model", data)
    ratios = {"shortcuts_gain_vs_dense": runs["shortcuts"]["gain"] / runs["dense"]["gain"]}
    return ratios, runs | {"dense_over_shortcuts": cost}


def workers(data: Path) -> tuple[dict[str, float], dict[str, Any]]:
    runs = {}
    for count in (1, 8):
        with trials(data, count) as bench:
            runs[str(count)] = bench.run(f"workers-{count}", [], EVERY, tuned=False)
    return {"gain_of_8_workers_vs_1": runs["8"]["gain"] / runs["1"]["gain"]}, runs


def remedies(data: Path) -> tuple[dict[str, float], dict[str, Any]]:
    with trials(data) as bench:
        return {}, {
            name: bench.run(f"remedies-{name}", changes, EVERY)
            for name, changes in REMEDIES.items()
        }


def main() -> None:
    parts = {part.__name__: part for part in (recipe, shortcuts, workers, remedies)}
    arguments = parser(__doc__)
    arguments.add_argument("--only", nargs="+", choices=parts, default=parts, help="these parts")
    options, data = arguments.parse_args(), set_up(kaldi=False)
    ratios, details = {}, {}
    for name in options.only:
        found, details[name] = parts[name](data)
        ratios |= found
    report(ratios, details, options.json)


if __name__ == "__main__":
    main()
