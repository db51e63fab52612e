"""Recognizers on pretrained encoders, beside CTC fine-tuning, faster-whisper and transformers.

Trained runs are kept, and on two cores the first time takes hours. The peers need
``pip install faster-whisper kenlm pygtrie`` and ``pip install --no-deps pyctcdecode``.
"""

import time
from argparse import Namespace
from dataclasses import asdict
from functools import cache
from itertools import accumulate
from pathlib import Path
from typing import Any

import numpy as np
import soundfile
import threadpoolctl
import torch
import transformers
from _common import CACHE, parser, run_parts
from _ctc_peer import (
    FineTuned,
    Weights,
    best_weights,
    fastest_whisper,
    samples_of,
    with_kenlm,
)
from _runs import Results, english, errors, heard, manifest, trained

from hubbub import asr, lm
from hubbub.base.files import read_json, write_json
from hubbub.formats.corpus import read_corpus
from hubbub.runtime.local import usable_cores
from hubbub.scoring import wer_gain

WORK, BASE, ENGLISH = CACHE / "pretrained", "openai/whisper-base", "facebook/wav2vec2-base-960h"
PEER_RATES = 1e-4, 3e-4


def tested(name: str, home: Path, with_first: bool = False) -> dict[str, Any]:
    """A run's errors on test, and maybe those before sMBR with the gain over them."""
    if not (kept := WORK / f"{name}-test.json").exists():
        stages = ("model", "ce")[: 1 + with_first]
        write_json(kept, {stage: heard(WORK / name / stage, home / "test") for stage in stages})
    found, test = read_json(kept), home / "test"
    result = {"test": errors(test, found["model"])}
    result["unseen_speakers"] = errors(test, found["model"], home / "train")
    if with_first:
        result["first_stage"] = errors(test, found["ce"])
        result["smbr_gain"] = asdict(wer_gain(test, found["model"], found["ce"]))
    return result


def some_minutes(corpus: Path, minutes: float) -> Path:
    """A manifest of a random part of the corpus."""
    parts = read_corpus(corpus)
    parts = [parts[n] for n in np.random.default_rng(0).permutation(len(parts))]
    ends = accumulate(soundfile.info(u.audio).duration for u in parts)
    kept = (u for u, end in zip(parts, ends, strict=True) if end <= 60 * minutes)
    return manifest(WORK / f"{corpus.parent.name}-{minutes}.jsonl", kept)


def on_mboshi(data: Path, size: str = "base", minutes: int | None = None) -> dict[str, Any]:
    home, name = data / "data/mboshi", f"mboshi-{size}" + (f"-{minutes}" if minutes else "")
    train = some_minutes(home / "train", minutes) if minutes else home / "train"
    run = trained(WORK / name, train, "--dev", home / "dev", "--encoder", f"openai/whisper-{size}")
    return run | tested(name, home, name == "mboshi-base")


def mboshi(data: Path, _: Namespace) -> Results:
    return {}, on_mboshi(data)


def sizes(data: Path, _: Namespace) -> Results:
    return {}, {size: on_mboshi(data, size) for size in ("tiny", "small")}


def amounts(data: Path, _: Namespace) -> Results:
    return {}, {f"{minutes} minutes": on_mboshi(data, minutes=minutes) for minutes in (10, 30)}


def librispeech(data: Path, _: Namespace) -> Results:
    home = data / "data/librispeech_mini"
    run = trained(WORK / "librispeech", home / "train", "--encoder", BASE, *english(data))
    return {}, run | tested("librispeech", home, True)


def fine_tuning(data: Path, options: Namespace) -> Results:
    """Each rate gets the CPU seconds that all cores have in twice our time.

    Dev chooses the rate and the decoder's weights, for WER and for CER.
    """
    home, ours, scores = data / "data/mboshi", on_mboshi(data), {}
    train, dev, test = (read_corpus(home / part) for part in ("train", "dev", "test"))
    for rate in options.rates:
        if not (kept := WORK / f"peer-{rate}.npz").exists():
            seconds = 2 * 60 * ours["minutes"] * usable_cores()
            np.savez(kept, **FineTuned(BASE, train).fit(train, rate, seconds).scores(dev + test))
        scores[rate] = dict(np.load(kept))
    (WORK / "train.txt").write_text("".join(" ".join(u.words) + "\n" for u in train))
    lm.build(WORK / "train.txt", WORK / "train.arpa", order=3)
    decode, parts = with_kenlm(train, WORK / "train.arpa"), {"dev": dev, "test": test}

    @cache
    def scored(part: str, rate: float, weights: Weights) -> dict[str, float]:
        found = {u.key: decode(weights, scores[rate][u.key]) for u in parts[part]}
        return errors(home / part, found)

    def chosen(by: str) -> dict[str, Any]:
        tuned = [(r, best_weights(lambda w, r=r: scored("dev", r, w)[by])) for r in scores]
        best = min(tuned, key=lambda each: scored("dev", *each)[by])
        return {"rate_and_weights": best} | {part: scored(part, *best) for part in parts}

    peer = {by: chosen(by) for by in ("wer", "cer")}
    ratios = {by: peer[by]["test"][by] / ours["test"][by] for by in peer}
    return {
        "errors_vs_ctc_finetuning": ratios["wer"],
        "letter_errors_vs_ctc_finetuning": ratios["cer"],
    }, {"ours": ours["test"], "peer": peer}


def speed(data: Path, _: Namespace) -> Results:
    """Every tenth utterance of Mboshi's test, one by one on one core, with the models loaded."""
    on_mboshi(data)
    parts = read_corpus(data / "data/mboshi/test")[::10]
    recognizer = asr.Recognizer(WORK / "mboshi-base")
    with threadpoolctl.threadpool_limits(1):
        recognizer.words(samples_of(parts[0]), 16000)
        started = time.process_time()
        for part in parts:
            recognizer.words(samples_of(part), 16000)
        ours = time.process_time() - started
    theirs = fastest_whisper(BASE, WORK / "faster-whisper", parts)
    audio = sum(len(samples_of(part)) for part in parts) / 16000
    details = {"audio_seconds": audio, "cpu_seconds": ours, "peer_cpu_seconds": theirs}
    return {"transcribe_vs_whisper": min(theirs.values()) / ours}, details


def hub_model(data: Path, _: Namespace) -> Results:
    dev, an4 = data / "data/librispeech_mini/dev", data / "data/an4"
    model = transformers.Wav2Vec2ForCTC.from_pretrained(ENGLISH).eval()
    processor, theirs = transformers.Wav2Vec2Processor.from_pretrained(ENGLISH), {}
    with torch.no_grad():
        for u in read_corpus(dev):
            given = processor(samples_of(u), sampling_rate=16000, return_tensors="pt").input_values
            theirs[u.key] = processor.decode(model(given).logits[0].argmax(1))
    found = {"transformers": errors(dev, theirs), "ours": errors(dev, heard(ENGLISH, dev))}
    assert abs(found["ours"]["wer"] - found["transformers"]["wer"]) <= 0.2, found
    return {}, found | adapting(an4, dev)


def adapting(an4: Path, general: Path) -> dict[str, Any]:
    (text := WORK / "an4.txt").write_text(
        "".join(" ".join(u.words) + "\n" for u in read_corpus(an4 / "train"))
    )
    run = trained(WORK / "an4-init", some_minutes(an4 / "train", 5), "--init", ENGLISH)
    test = an4 / "test"
    return {
        "an4": errors(test, heard(ENGLISH, test)),
        "an4_with_lm": errors(test, heard(ENGLISH, test, lm=text)),
        "an4_adapted": errors(test, heard(WORK / "an4-init", test)) | run,
        "librispeech_after_adapting": errors(general, heard(WORK / "an4-init", general)),
    }


def main() -> None:
    every = mboshi, speed, fine_tuning, sizes, amounts, librispeech, hub_model
    parts = {part.__name__: part for part in every}
    arguments = parser(__doc__)
    arguments.add_argument("--rates", nargs="+", type=float, default=PEER_RATES, help="the peer's")
    run_parts(parts, arguments, WORK)


if __name__ == "__main__":
    main()
