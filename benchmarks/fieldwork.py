"""The loop of transcribing, correcting and training again, played on Mboshi.

Its utterances are joined into long recordings, and its transcripts stand in for the corrections.
Runs are made once and kept, by their number of cores. Delete ``.cache/fieldwork`` to measure anew.
"""

import sys
from argparse import Namespace
from collections import defaultdict
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pympi
import soundfile
from _common import CACHE, kept, measure, parser, run_parts
from _runs import Results, errors, heard, manifest, trained

from hubbub import asr
from hubbub.base.files import read_json, read_json_lines, write_json, write_text
from hubbub.formats.audio import decode_audio, read_audio_file
from hubbub.formats.corpus import read_corpus
from hubbub.runtime.local import usable_cores

WORK, RATE, MINUTES, PAUSE = CACHE / "fieldwork", 16000, 5, 0.3
RUNS, ROUNDS = WORK / f"{usable_cores()}-cores", (slice(2), slice(2, 6), slice(6, None))


def recordings(data: Path) -> list[Path]:
    """Each has a JSON file beside it, of the true starts, ends, speakers and texts."""
    if not (done := WORK / "recordings.json").exists():
        utterances, names, sounds, truth = read_corpus(data / "data/mboshi/train"), [], [], []
        for count, n in enumerate(np.random.default_rng(0).permutation(len(utterances)), 1):
            u, start = utterances[n], sum(map(len, sounds)) / RATE
            sound = decode_audio(read_audio_file(u.audio), RATE)[0]
            sound = sound[round(u.start * RATE) : u.end and round(u.end * RATE)]
            truth.append((start, start + len(sound) / RATE, u.speaker, " ".join(u.words)))
            sounds += [sound, np.random.default_rng(n).normal(0, 3, round(PAUSE * RATE))]
            if truth[-1][1] >= 60 * MINUTES or count == len(utterances):
                write_json(path := WORK / "audio" / f"{len(names):02}.json", truth)
                soundfile.write(path.with_suffix(".wav"), np.concatenate(sounds) / 2**15, RATE)
                names, sounds, truth = [*names, f"{path.stem}.wav"], [], []
        write_json(done, names)
    return [WORK / "audio" / name for name in read_json(done)]


def write_elan(audio: Path, folder: Path, blank: bool) -> Path:
    """As a person would segment it, with a tier for each speaker."""
    document = pympi.Eaf()
    document.remove_tier("default")
    document.add_linked_file(str(audio.resolve()))
    for start, end, speaker, text in read_json(audio.with_suffix(".json")):
        if speaker not in document.tiers:
            document.add_tier(speaker, part=speaker)
        document.add_annotation(speaker, round(1000 * start), round(1000 * end), (not blank) * text)
    folder.mkdir(parents=True, exist_ok=True)
    (path := folder / f"{audio.stem}.eaf").unlink(missing_ok=True)
    document.to_file(path)
    return path


def correct(draft: Path, audio: Path, folder: Path) -> None:
    document = pympi.Eaf(draft)
    truth = {round(1000 * own[0]): own[3] for own in read_json(audio.with_suffix(".json"))}
    for annotations, *_ in document.tiers.values():
        for name, (start, end, _, link) in annotations.items():
            annotations[name] = start, end, truth[document.timeslots[start]], link
    folder.mkdir(parents=True, exist_ok=True)
    (folder / draft.name).unlink(missing_ok=True)
    document.to_file(folder / draft.name)


def figures(data: Path, run: Path, *arguments: object) -> dict[str, Any]:
    test, dev = data / "data/mboshi/test", data / "data/mboshi/dev"
    costs = trained(run, *arguments, "--dev", dev, "--device=cpu")
    found = kept(run / "test.json", lambda: errors(test, heard(run, test)))
    return costs | {"test_cer": found["cer"], "test_wer": found["wer"]}


def at_once(data: Path) -> dict[str, Any]:
    for audio in recordings(data):
        write_elan(audio, WORK / "all", blank=False)
    return figures(data, RUNS / "at-once", WORK / "all", "--tier=*")


def loop(data: Path, _: Namespace) -> Results:
    rounds, folders, model = [], [], None
    for number, part in enumerate(ROUNDS, 1):
        folders.append(folder := RUNS / f"corrected-{number}")
        for audio in [] if folder.exists() else recordings(data)[part]:
            if model:
                blanks, draft = write_elan(audio, WORK / "blank", True), RUNS / f"{audio.stem}.eaf"
                measure(
                    sys.executable,
                    "-m",
                    "hubbub",
                    "asr",
                    "transcribe",
                    model,
                    blanks,
                    "--out",
                    draft,
                )
                correct(draft, audio, folder)
            else:
                write_elan(audio, folder, blank=False)
        start = ["--init", model] if model else []
        rounds.append(
            figures(data, model := RUNS / f"round-{number}", *folders, "--tier=*", *start)
        )
    whole = at_once(data)
    ratios = {"last_round_vs_at_once": whole["cpu_minutes"] / rounds[-1]["cpu_minutes"]}
    return ratios, {"rounds": rounds, "at_once": whole}


def suspects(data: Path, _: Namespace) -> Results:
    """A twentieth of the transcripts is swapped, or loses a quarter to a half of its words."""
    utterances, rng, spoilt = read_corpus(data / "data/mboshi/train"), np.random.default_rng(0), {}
    chosen = rng.permutation([n for n, u in enumerate(utterances) if len(u.words) > 1])
    for count, n in enumerate(chosen[: len(utterances) // 20]):
        words = utterances[n].words
        cut = words[: min(max(round(len(words) * rng.uniform(0.5, 0.75)), 1), len(words) - 1)]
        spoilt[utterances[n].key] = "swapped" if count % 2 else "cut_short"
        other = utterances[chosen[-count]].words
        utterances[n] = replace(utterances[n], words=other if count % 2 else cut)
    corpus = manifest(WORK / "spoilt.jsonl", utterances)
    quick = "--dev", data / "data/mboshi/dev", "--device=cpu", "--set=sequence.passes=0"
    trained(run := RUNS / "spoilt", corpus, *quick)
    ranked = [row["id"] for row in asr.check(corpus, model=run)["suspects"]]
    worst, found = set(ranked[: len(ranked) // 10]), defaultdict(list)
    for key, kind in spoilt.items():
        found[kind].append(key in worst)
        found["all"].append(key in worst)
    return {}, {f"{kind}_in_worst_tenth": float(np.mean(own)) for kind, own in found.items()}


def plain(data: Path, _: Namespace) -> Results:
    """The same recordings with a text each, and no times. A word is right in its own utterance."""
    for audio in recordings(data):
        text = " ".join(own[3] for own in read_json(audio.with_suffix(".json")))
        write_text(audio.with_suffix(".words"), text)
    found = figures(data, run := RUNS / "plain", WORK / "audio", "--transcripts={stem}.words")
    right, total = 0, 0
    for line in read_json_lines(run / "cut.jsonl"):
        truth = read_json(Path(line["audio"]).with_suffix(".json"))
        near = {
            w
            for a, b, _, text in truth
            if a < line["end"] and line["start"] < b
            for w in text.split()
        }
        right, total = (
            right + sum(w in near for w in line["text"].split()),
            total + len(line["text"].split()),
        )
    return {}, {"plain": found | {"words": total, "right": right / total}, "timed": at_once(data)}


if __name__ == "__main__":
    run_parts({part.__name__: part for part in (loop, suspects, plain)}, parser(__doc__), WORK)
