"""Word boundaries beside Montreal Forced Aligner's, on synthetic speech whose times are known.

Both train on the corpus that they align, with one lexicon. HUBBUB_MFA names the folder of ``mfa``,
such as ``bin`` of conda-forge's ``montreal-forced-aligner``. Runs are made once and kept, by their
number of cores. Delete ``.cache/alignment`` to measure anew.
"""

import os
import sys
from argparse import Namespace
from dataclasses import replace
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import soundfile
from _common import CACHE, kept, measure, parser, run_parts
from _runs import Results, trained
from _timed_speech import RATE, in_noise, phones_of, sentences, spoken
from numpy.random import default_rng

from hubbub import asr, scoring
from hubbub.base.files import write_text
from hubbub.formats.timed import ctm_text
from hubbub.runtime.local import usable_cores

WORK, TEXT, MINUTES = CACHE / "alignment", "data/english_text/novels.txt.xz", 30
DECIBELS = {"clean": (50, 60), "noisy": (5, 15)}
RUNS = WORK / f"{usable_cores()}-cores"


def write_lexicon(path: Path, words: set[str]) -> None:
    write_text(path, "".join(f"{word}\t{' '.join(phones_of(word))}\n" for word in sorted(words)))


def corpus_of(data: Path, condition: str) -> Path:
    """A folder of ``audio``, ``truth.ctm`` and ``lexicon.txt``. All conditions say the same."""
    if not ((home := WORK / condition) / "lexicon.txt").exists():
        said, rng = spoken(sentences(data / TEXT), MINUTES, default_rng(0)), default_rng(1)
        truth, known = "", set()
        for number, (voice, sound, words) in enumerate(said):
            path = home / "audio" / voice / f"{voice}-{number:04}.wav"
            write_text(path.with_suffix(".lab"), " ".join(word.text for word in words))
            soundfile.write(path, in_noise(sound, DECIBELS[condition], rng), RATE)
            truth, known = truth + ctm_text(path.stem, words), known | {w.text for w in words}
        write_text(home / "truth.ctm", truth)
        write_lexicon(home / "lexicon.txt", known)
    return home


def peer(home: Path) -> dict[str, Any]:
    """Its training ends by aligning the corpus."""

    def run() -> dict[str, float]:
        if not (programs := os.environ.get("HUBBUB_MFA")):
            sys.exit("error: set HUBBUB_MFA to the folder of Montreal Forced Aligner's programs")
        path = f"PATH={Path(programs).resolve()}{os.pathsep}{os.environ['PATH']}"
        done = measure(
            "env", "-u", "PYTHONPATH", path, f"MFA_ROOT_DIR={out / 'work'}", "mfa", "train",
            home / "audio", home / "lexicon.txt", out / "model.zip", "--output_directory",
            out / "grids", "--num_jobs", usable_cores(), "--clean", "--no_use_postgres",
        )  # fmt: skip
        return {"seconds": done.wall_seconds, "cpu_seconds": done.cpu_seconds}

    costs = kept((out := RUNS / f"mfa-{home.name}") / "costs.json", run)
    return costs | scoring.boundary_errors(home / "truth.ctm", out / "grids").to_dict()


def ours(home: Path, name: str, *options: object) -> dict[str, Any]:
    run, lexicon = RUNS / f"{name}-{home.name}", home / "lexicon.txt"
    costs = trained(run, home / "audio", "--lexicon", lexicon, "--device=cpu", *options)
    command = sys.executable, "-m", "hubbub", "asr", "align", run, home / "audio"
    done = measure(*command, "--out", out := run.with_name(f"{run.name}-aligned"))
    return scoring.boundary_errors(home / "truth.ctm", out).to_dict() | {
        "seconds": 60 * costs["minutes"] + done.wall_seconds,
        "cpu_seconds": 60 * costs["cpu_minutes"] + done.cpu_seconds,
    }


def mfa(data: Path, _: Namespace) -> Results:
    ratios, details = {}, {}
    for condition in DECIBELS:
        theirs, own = peer(home := corpus_of(data, condition)), ours(home, "mlp")
        ratios[f"boundaries_vs_mfa_{condition}"] = theirs["mean_ms"] / own["mean_ms"]
        ratios[f"time_vs_mfa_{condition}"] = theirs["cpu_seconds"] / own["cpu_seconds"]
        details[condition] = {"ours": own, "mfa": theirs}
    return ratios, details


def gap(data: Path, _: Namespace) -> Results:
    """An hour of new sentences in one recording, whose transcript lacks a minute."""
    if not ((home := WORK / "hour") / "lexicon.txt").exists():
        texts, rng = islice(sentences(data / TEXT), 5000, None), default_rng(2)
        sounds, words, whole, at = [], [], [], 0
        for _voice, sound, own in spoken(texts, 60, rng):
            whole += [word.text for word in own]
            if not 1800 <= (start := at / RATE) < 1860:
                words += [replace(w, start=w.start + start, end=w.end + start) for w in own]
            sounds.append(in_noise(sound, DECIBELS["noisy"], rng))
            at += len(sound)
        write_text(home / "hour.lacking", " ".join(word.text for word in words))
        write_text(home / "hour.whole", " ".join(whole))
        soundfile.write(home / "hour.wav", np.concatenate(sounds), RATE)
        write_text(home / "truth.ctm", ctm_text("hour", words))
        write_lexicon(home / "lexicon.txt", set(whole))
    ours(corpus_of(data, "noisy"), "mlp")
    for name in ("lacking", "whole"):
        terms = {"lexicon": home / "lexicon.txt", "transcripts": f"{{stem}}.{name}"}
        asr.write(asr.align(RUNS / "mlp-noisy", home / "hour.wav", **terms), RUNS / f"{name}.ctm")
    return {}, {
        "beside_the_truth": scoring.boundary_errors(
            home / "truth.ctm", RUNS / "lacking.ctm"
        ).to_dict(),
        "beside_the_whole": scoring.boundary_errors(
            RUNS / "whole.ctm", RUNS / "lacking.ctm"
        ).to_dict(),
    }


def kinds(data: Path, _: Namespace) -> Results:
    """The networks whose frames are longer than 10 ms."""
    home, brief = corpus_of(data, "noisy"), "--set=sequence.passes=0"
    return {}, {
        "tdnnf": ours(home, "tdnnf", "--network=tdnnf", "--set=ce.epochs=10", brief),
        "encoder": ours(
            home, "encoder", "--encoder=openai/whisper-tiny", "--set=encoder.copies=0", brief
        ),
    }


if __name__ == "__main__":
    run_parts({part.__name__: part for part in (mfa, gap, kinds)}, parser(__doc__), WORK)
