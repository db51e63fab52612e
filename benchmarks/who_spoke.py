"""``diar run`` on real recordings and on simulated conversations, by both first passes.

The parts ``sond`` and ``adapted`` take sond_accuracy.py's model, which is trained if need be.
"""

import sys
import time
from argparse import Namespace
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np
import soundfile
import soxr
from _common import measure, parser, run_parts
from _plain import Plain
from _runs import Results
from sond_accuracy import HOME, simulated, trained, turn_files

from hubbub import diarization
from hubbub.base.files import write_text
from hubbub.formats.corpus import whole_recordings
from hubbub.formats.rttm import Turn, read_rttm, read_uem, rttm_text
from hubbub.scoring import diarization_errors

PASSES, REAL = ("segmenter", "vad"), ("ami", "harper_valley", "voxconverse")
COPIES = {"mp3": (16000, 1), "stereo.wav": (16000, 2), "8k.wav": (8000, 1), "48k.flac": (48000, 1)}


def voices(turns: Any) -> np.ndarray:
    """How many speak in each 10 ms of the first ten minutes."""
    counts = np.zeros(60_000, np.int8)
    for start, end, _ in turns:
        counts[round(100 * start) : round(100 * end)] += 1
    return counts


def scores(folder: Path, turns: dict[str, Any]) -> dict[str, Any]:
    reference = read_rttm(folder)
    errors = diarization_errors(reference, turns, uem=read_uem(folder)).to_dict()
    counts = [len({t[2] for t in turns[k]}) - len({t[2] for t in v}) for k, v in reference.items()]
    kept = "der", "miss", "false_alarm", "confusion", "jer"
    true, found = (
        np.concatenate([voices(own[k]) for k in reference]) for own in (reference, turns)
    )
    return {name: round(errors[name], 2) for name in kept} | {
        "seconds_of_three": {
            "true": np.sum(true > 2) / 100,
            "found": np.sum(found > 2) / 100,
            "both": np.sum((true > 2) & (found > 2)) / 100,
        },
        "count_right": 100 * np.mean(np.equal(counts, 0)),
        "most_found": max(len({t[2] for t in own}) for own in turns.values()),
        "too_many": 100 * np.mean(np.greater(counts, 0)),
    }


def ours(inputs: Any, first_pass: str = "segmenter", **terms: Any) -> dict[str, Any]:
    terms["overrides"] = [f"first_pass={first_pass}"]
    return {timeline.id: timeline.turns for timeline in diarization.diarize(inputs, **terms)}


def copies_of(clips: list[Path], kind: str) -> Path:
    (folder := HOME / "copies" / kind).mkdir(parents=True, exist_ok=True)
    rate, channels = COPIES[kind]
    for clip in clips:
        samples = soxr.resample(*soundfile.read(clip), rate)[:, None] * [1, 0.6][:channels]
        soundfile.write(folder / f"{clip.stem}.{kind.rpartition('.')[2]}", samples, rate)
    return folder


def end_to_end(folder: Path, name: str) -> Path:
    """A folder of one recording. A speaker's name holds in all its parts."""
    if not ((home := HOME / name) / "all.uem").exists():
        turns, regions, sounds, audio = [], "", [], whole_recordings([folder])
        reference, scored = read_rttm(folder), read_uem(folder)
        for key in reference:
            at = sum(map(len, sounds)) / 16000
            turns += [Turn(at + start, at + end, who) for start, end, who in reference[key]]
            regions += "".join(f"all 1 {at + start} {at + end}\n" for start, end in scored[key])
            sounds.append(soundfile.read(audio[key])[0])
        write_text(home / "all.rttm", rttm_text({"all": turns}))
        soundfile.write(home / "all.flac", np.concatenate(sounds), 16000)
        write_text(home / "all.uem", regions)
    return home


def conversations(data: Path) -> dict[str, Path]:
    data /= "data"
    return simulated(data, data / "librispeech_mini/dev", "minute-", count=50, seconds=60)


def sets_of(data: Path, wanted: list[str] | None) -> dict[str, Path]:
    real = {name: data / "data/meetings" / name for name in REAL}
    whole = {f"{name}_joined": end_to_end(real[name], name) for name in ("ami", "harper_valley")}
    sets = real | whole | conversations(data)
    return {name: sets[name] for name in wanted or sets}


def accuracy(data: Path, options: Namespace) -> Results:
    sets, passes = sets_of(data, options.sets), options.passes
    return {}, {
        name: {own: scores(folder, ours(folder, own, embedder=options.embedder)) for own in passes}
        for name, folder in sets.items()
    }


def plain(data: Path, _: Namespace) -> Results:
    clips = sorted((ami := data / "data/meetings/ami").rglob("*.flac"))
    plains = Plain(), Plain(threshold=0.25, min_silence_duration_ms=500, speech_pad_ms=50)
    theirs = [scores(ami, {clip.stem: each.turns(clip) for clip in clips}) for each in plains]
    results = {
        "plain": min(theirs, key=lambda found: found["der"]),  # with Silero's settings, or ours
        "first_pass": scores(ami, ours(clips)),
        "copies": {kind: scores(ami, ours(copies_of(clips, kind)))["der"] for kind in COPIES},
    }
    return {"plain_der_vs_ours": results["plain"]["der"] / results["first_pass"]["der"]}, results


def sond(data: Path, options: Namespace) -> Results:
    model, ratios, results = trained(data / "data", turn_files(data / "data")[0]), {}, {}
    for (name, folder), own in product(sets_of(data, options.sets).items(), options.passes):
        first, second = (scores(folder, ours(folder, own, model=m)) for m in (None, model))
        results[f"{name}_{own}"] = {"first_pass": first, "sond": second}
        ratios[f"{name}_{own}_vs_sond"] = first["der"] / second["der"]
    return ratios, results


def adapted(data: Path, options: Namespace) -> Results:
    """The model adapts to each real set's own audio, without its references."""
    model, results = trained(data / "data", turn_files(data / "data")[0]), {}
    for name, folder in sets_of(data, options.sets or list(REAL)).items():
        run = HOME / f"adapted-{name}"
        diarization.train((), run, init=model, unlabelled=folder)
        results[name] = scores(folder, ours(folder, model=run))
    return {}, results


def repeated(data: Path, minutes: int) -> Path:
    if not (path := HOME / f"{minutes}-minutes.flac").exists():
        clips = sorted((conversations(data)["minute-clean"] / "audio").iterdir())
        with soundfile.SoundFile(path, "w", 16000, 1) as file:
            for clip in np.resize(clips, minutes):
                file.write(soundfile.read(clip, dtype="int16")[0])
    return path


def speed(data: Path, _: Namespace) -> Results:
    """Seconds of audio a second. Ours includes loading the weights."""
    recording, peer, found = repeated(data, 5), Plain(), {}
    for name, work in (
        ("plain", lambda: peer.turns(recording)),
        ("vad", lambda: ours(recording, "vad")),
        ("segmenter", lambda: ours(recording)),
    ):
        started = time.perf_counter()
        work()
        found[name] = soundfile.info(recording).duration / (time.perf_counter() - started)
    return {f"{name}_speed_vs_plain": found[name] / found["plain"] for name in PASSES}, found


def hours(data: Path, _: Namespace) -> Results:
    command = sys.executable, "-m", "hubbub", "diar", "run"
    short, long = (measure(*command, repeated(data, minutes)) for minutes in (24, 240))
    return {"hours_vs_linear": 10 * short.wall_seconds / long.wall_seconds}, {
        "seconds": [short.wall_seconds, long.wall_seconds],
        "peak_gib": [short.peak_gib, long.peak_gib],
        "speakers": [len({row.split()[7] for row in m.output.splitlines()}) for m in (short, long)],
    }


if __name__ == "__main__":
    arguments = parser(__doc__)
    arguments.add_argument("--passes", nargs="+", choices=PASSES, default=PASSES)
    arguments.add_argument("--sets", nargs="+", help="for accuracy and sond: only these")
    arguments.add_argument("--embedder", help="for accuracy: an ONNX file")
    run_parts(
        {part.__name__: part for part in (accuracy, plain, speed, hours, sond, adapted)},
        arguments,
        HOME,
    )
