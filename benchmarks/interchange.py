"""Accuracy across the border, on AN4: Kaldi's network trained here, and ours decoded by Vosk.

The first run makes Kaldi's recipe and our default model, which takes a quarter of an hour.
"""

import importlib.util
import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
from _common import CACHE, parser, report, set_up
from _systems import KALDI_RECIPE

from hubbub import asr
from hubbub.asr.decoding.recognizer import Decoder
from hubbub.formats.audio import decode_audio, read_audio_file
from hubbub.formats.corpus import read_corpus
from hubbub.scoring import word_errors

sys.path.append(str(Path(__file__).parents[1] / "tests"))
from support.onnx_runtime import onnx_scores
from support.real_vosk import vosk_words


def sequence_training(data: Path, scratch: Path, overrides: list[str]) -> dict[str, Any]:
    """Kaldi's own script decodes and scores the network, as it does its own."""
    script = Path(__file__).with_name("_kaldi_baseline.py")
    command = [sys.executable, script, data / "data/an4", KALDI_RECIPE]
    stages = json.loads(subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout)[
        "stages"
    ]
    os.chdir(KALDI_RECIPE)
    tables = "feats/train.fbank.ark", "lattices/train.ali", "lattices/train.lat"
    files = {"feature_transform": "ce/input.nnet", "class_frame_counts": "ce/pdf.counts"}
    summary = asr.sequence_train(
        "ce/final.nnet", "tri/final.mdl", *tables, scratch, overrides=overrides, **files
    )
    spec = importlib.util.spec_from_file_location("baseline", script)
    sys.modules["baseline"] = baseline = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(baseline)
    found = baseline.evaluate_net(str(scratch / "final.nnet"), baseline.Settings().decode_beam)

    def rates(result: dict[str, Any]) -> dict[str, float]:
        return {
            f"{lm} {part}": result[lm][part]["wer"] for lm in result for part in ("dev", "test")
        }

    kaldis = sum(iteration["wall_s"] for iteration in stages["smbr"]["iterations"])
    return {
        "ce": rates(stages["ce"]["wer"]),
        "kaldi": rates(stages["smbr"]["wer"]) | {"seconds": kaldis},
        "hubbub": rates(found) | {"seconds": summary["seconds"]},
    }


def exports(an4: Path, scratch: Path) -> dict[str, Any]:
    run, test = CACHE / "an4-default", an4 / "test"
    asr.train(an4 / "train", run, dev=an4 / "dev", lexicon=an4 / "lexicon.txt", lm=an4 / "lm.arpa")
    found = {"hubbub": word_errors(test, {t.id: t.text for t in asr.transcribe(run, test)}).wer}
    for name in ("vosk", "vosk_every_frame"):
        asr.export(run, "vosk", scratch / name, every_frame=name != "vosk")
        heard = vosk_words(scratch / name, test)
        found[name] = word_errors(
            test, {k: [w["word"] for w in words] for k, words in heard.items()}
        ).wer
    asr.export(run, "onnx", scratch / "model.onnx")
    scores, model = onnx_scores(scratch / "model.onnx"), Decoder.load(run).model
    audio = (
        decode_audio(read_audio_file(u.audio), model.front_end.sample_rate)[0]
        for u in read_corpus(test)
    )
    gaps = (scores(rows) - model.scores(rows) for rows in map(model.front_end, audio))
    return {"wer": found, "onnx_largest_difference": max(float(np.abs(gap).max()) for gap in gaps)}


def main() -> None:
    options = parser(__doc__)
    options.add_argument("--set", action="append", default=[], help="a setting of sequence-train")
    given, data = options.parse_args(), set_up()
    with tempfile.TemporaryDirectory() as scratch:
        exported = exports(data / "data/an4", Path(scratch))
        trained = sequence_training(data, Path(scratch) / "run", given.set)
    ratios = {
        "sequence_train_wer_vs_kaldi": trained["kaldi"]["shipped test"]
        / trained["hubbub"]["shipped test"],
        "vosk_wer_vs_hubbub": exported["wer"]["hubbub"] / exported["wer"]["vosk"],
    }
    report(ratios, {"sequence_train": trained, "exports": exported}, given.json)


if __name__ == "__main__":
    main()
