"""Building a 4-gram of 13.5 million words, and decoding with it unpruned.

KenLM's Python module reads the model, beside ``lm score``, and must agree. The decoding part
needs a recognizer of Mini LibriSpeech: ``--model``, or else that of the training part, which takes
most of an hour the first time.
"""

import json
import lzma
import os
import shutil
import sys
import time
from argparse import Namespace
from collections import Counter
from pathlib import Path
from typing import Any

import kaldialign
import kenlm
import numpy as np
from _common import CACHE, Measured, measure, parser, run_parts

from hubbub import asr
from hubbub.formats.corpora.kaldi_folder import read_transcripts
from hubbub.formats.corpus import read_corpus
from hubbub.formats.lexicon import read_lexicon
from hubbub.scoring import word_errors

WORK, HOT = CACHE / "lm", 100
Results = tuple[dict[str, float], dict[str, Any]]


def hubbub(*arguments: object) -> Measured:
    return measure(sys.executable, "-m", "hubbub", *arguments)


def costs(done: Measured) -> dict[str, float]:
    return {"seconds": done.wall_seconds, "cpu_seconds": done.cpu_seconds, "gib": done.peak_gib}


def build_mixture(data: Path) -> Measured:
    corpus = data / "data/librispeech_mini"
    for part in ("train", "dev"):
        lines = (
            " ".join(words) + "\n" for words in read_transcripts(corpus / part / "text").values()
        )
        (WORK / f"{part}.txt").write_text("".join(lines))
    texts = data / "data/english_text/novels.txt.xz", corpus / "lm_text.txt", WORK / "train.txt"
    more = "--order", 4, "--dev", WORK / "dev.txt", "--json"
    return hubbub("lm", "build", *texts, "--out", WORK / "mixed.arpa", *more)


def build(data: Path, _: Namespace) -> Results:
    mixture, dev, started = build_mixture(data), WORK / "dev.txt", time.perf_counter()
    reader = kenlm.Model(str(WORK / "mixed.arpa"))
    scores = (each for line in dev.read_text().splitlines() for each in reader.full_scores(line))
    theirs = 10 ** -np.mean([log10 for log10, _, unknown in scores if not unknown])
    summary, seconds = json.loads(mixture.output), time.perf_counter() - started
    scored = hubbub("lm", "score", WORK / "mixed.arpa", dev, "--json")
    for ours in (summary["dev"], json.loads(scored.output)):
        assert abs(ours["perplexity"] / theirs - 1) < 1e-3, (ours, theirs)
    details = {"score": costs(scored), "kenlm": {"perplexity": theirs, "seconds": seconds}}
    return {"score_vs_kenlm": seconds / scored.wall_seconds}, summary | costs(mixture) | details


def trained(data: Path) -> Path:
    """The default recipe, with the novels, their lexicon and eSpeak NG for other words."""
    corpus, text = data / "data/librispeech_mini", data / "data/english_text"
    if not (run := WORK / "librispeech").joinpath("summary.json").exists():
        asr.train(
            corpus / "train", run, dev=corpus / "dev", lexicon=text / "lexicon.txt.gz",
            language="en", lm=[text / "novels.txt.xz", corpus / "lm_text.txt"],
        )  # fmt: skip
    return run


def train(data: Path, _: Namespace) -> Results:
    run, test = trained(data), data / "data/librispeech_mini/test"
    summary = json.loads((run / "summary.json").read_text())
    found = {"dev": {"ce": summary["ce"]["wer"], "model": summary["wer"]}, "test": {}}
    for name in found["dev"]:
        texts = {each.id: each.text for each in asr.transcribe(run / name, test)}
        found["test"][name] = word_errors(test, texts).wer
    return {}, found | {"stage_seconds": summary["stage_seconds"]}


def decode(data: Path, options: Namespace) -> Results:
    model = options.model or trained(data)
    corpus, large = data / "data/librispeech_mini", WORK / "mixed.arpa"
    if not large.exists():
        build_mixture(data)
    os.environ["HUBBUB_CACHE"] = str(WORK / "cache")
    said, lexicon = read_transcripts(corpus / "dev/text"), data / "data/english_text/lexicon.txt.gz"
    one = sorted((corpus / "dev/audio").iterdir(), key=lambda file: file.stat().st_size)[0]

    def transcribe(audio: Path, *more: object) -> tuple[dict[str, float], dict[str, list[str]]]:
        done = hubbub("asr", "transcribe", model, audio, "--lexicon", lexicon, *more)
        found = {
            key: text.upper().split()
            for key, _, text in (line.partition(" ") for line in done.output.splitlines())
        }
        return costs(done) | ({"wer": word_errors(said, found).wer} if audio != one else {}), found

    runs = {}
    for name, arpa in (("small", corpus / "lm.arpa"), ("large", large)):
        runs[f"{name}_first"], runs[f"{name}_start"] = (
            transcribe(one, "--lm", arpa)[0] for _ in range(2)
        )
        runs[name], plain = transcribe(corpus / "dev", "--lm", arpa)

    # The rarest are by the novels' counts, so many are new to the model.
    with lzma.open(data / "data/english_text/novels.txt.xz", "rt") as novels:
        counts = Counter(word for line in novels for word in line.split())
    spoken = {word for words in said.values() for word in words}
    rarest = sorted(spoken, key=lambda word: (counts[word], word))[:HOT]
    others = sorted(
        word for word in read_lexicon(lexicon) if counts[word] < 3 and word not in spoken
    )
    absent = np.random.default_rng(0).choice(others, HOT, replace=False)
    (WORK / "hotwords.txt").write_text("\n".join([*rarest, *absent]))
    runs["hot"], hot = transcribe(
        corpus / "dev", "--lm", large, "--hotwords", WORK / "hotwords.txt"
    )
    for name, found in (("large", plain), ("hot", hot)):
        pairs = (pair for key in said for pair in kaldialign.align(said[key], found[key], "*"))
        runs[name]["missed"] = sum(true in rarest and true != ours for true, ours in pairs)
    return {
        "large_vs_small_speed": runs["small"]["seconds"] / runs["large"]["seconds"],
        "hotwords_vs_none_speed": runs["large"]["seconds"] / runs["hot"]["seconds"],
        "misses_without_hotwords_vs_with": runs["large"]["missed"] / runs["hot"]["missed"],
    }, runs


def open_vocabulary(data: Path, options: Namespace) -> Results:
    """The default recipe on Mboshi, and its last two stages again with a closed vocabulary."""
    corpus, found = data / "data/mboshi", {}
    said = read_transcripts(corpus / "test/text")
    trained = {u.speaker for u in read_corpus(corpus / "train")}
    same = [u.key for u in read_corpus(corpus / "test") if u.speaker in trained]
    for kind in ("auto", "closed"):
        if not (run := WORK / f"mboshi-{kind}").exists() and found:
            shutil.copytree(WORK / "mboshi-auto", run)
        changes = [f"decoding.vocabulary={kind}", *options.set]
        summary = asr.train(corpus / "train", run, dev=corpus / "dev", overrides=changes, redo=True)
        texts = {each.id: each.text for each in asr.transcribe(run, corpus / "test")}
        found[kind] = {
            "open": summary["ce"]["open_vocabulary"],
            "dev_wer": summary["wer"],
            "dev_cer": summary["dev"]["cer"],
            "wer": word_errors(said, texts).wer,
            "cer": word_errors(said, texts, characters=True).wer,
            "same_speakers_wer": word_errors(
                *({k: own[k] for k in same} for own in (said, texts))
            ).wer,
        }
    return {
        f"closed_{n}_vs_open": found["closed"][n] / found["auto"][n] for n in ("wer", "cer")
    }, found


def main() -> None:
    parts = {"build": build, "train": train, "decode": decode, "open": open_vocabulary}
    arguments = parser(__doc__)
    arguments.add_argument("--model", type=Path, help="a recognizer of Mini LibriSpeech")
    arguments.add_argument("--set", nargs="+", default=[], help="settings for Mboshi")
    run_parts(parts, arguments, WORK)


if __name__ == "__main__":
    main()
