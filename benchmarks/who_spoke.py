"""``diar run`` on real meeting clips beside a plain pipeline, and on simulated conversations.

The model is that of sond_accuracy.py, which is trained first if need be. ``--long`` measures the
time and memory of hours of audio instead.
"""

import sys
import time
from pathlib import Path
from typing import Any

import numpy as np
import soundfile
import soxr
from _common import measure, parser, report, set_up
from _plain import Plain
from sond_accuracy import HOME, simulated, trained, turn_files

from hubbub import diarization
from hubbub.formats.rttm import read_rttm, read_uem
from hubbub.scoring import diarization_errors

COPIES = {"mp3": (16000, 1), "stereo.wav": (16000, 2), "8k.wav": (8000, 1), "48k.flac": (48000, 1)}


def scores(folder: Path, turns: dict[str, Any]) -> dict[str, Any]:
    reference = read_rttm(folder)
    errors = diarization_errors(reference, turns, uem=read_uem(folder)).to_dict()
    counts = [len({t[2] for t in turns[k]}) - len({t[2] for t in v}) for k, v in reference.items()]
    kept = "der", "miss", "false_alarm", "confusion", "jer"
    return {name: round(errors[name], 2) for name in kept} | {
        "count_right": 100 * np.mean(np.equal(counts, 0)),
        "too_many": 100 * np.mean(np.greater(counts, 0)),
    }


def ours(inputs: Any, **terms: Any) -> dict[str, Any]:
    return {timeline.id: timeline.turns for timeline in diarization.diarize(inputs, **terms)}


def copies_of(clips: list[Path], kind: str) -> Path:
    (folder := HOME / "copies" / kind).mkdir(parents=True, exist_ok=True)
    rate, channels = COPIES[kind]
    for clip in clips:
        samples = soxr.resample(*soundfile.read(clip), rate)[:, None] * [1, 0.6][:channels]
        soundfile.write(folder / f"{clip.stem}.{kind.rpartition('.')[2]}", samples, rate)
    return folder


def on_meetings(ami: Path, model: Path) -> tuple[dict[str, float], dict[str, Any]]:
    clips = sorted(ami.rglob("*.flac"))
    plains = Plain(), Plain(threshold=0.25, min_silence_duration_ms=500, speech_pad_ms=50)
    theirs = [scores(ami, {clip.stem: plain.turns(clip) for clip in clips}) for plain in plains]
    results = {
        "plain": min(theirs, key=lambda found: found["der"]),  # with Silero's settings, or ours
        "first_pass": scores(ami, ours(clips)),
        "sond": scores(ami, ours(clips, model=model)),
        "copies": {kind: scores(ami, ours(copies_of(clips, kind)))["der"] for kind in COPIES},
    }
    return {"plain_der_vs_ours": results["plain"]["der"] / results["first_pass"]["der"]}, results


def speeds(recording: Path, model: Path) -> dict[str, float]:
    """Seconds of audio a second. Ours includes loading the weights."""
    plain, seconds, found = Plain(), soundfile.info(recording).duration, {}
    for name, work in (
        ("plain", lambda: plain.turns(recording)),
        ("first_pass", lambda: ours(recording)),
        ("both_passes", lambda: ours(recording, model=model)),
    ):
        started = time.perf_counter()
        work()
        found[name] = seconds / (time.perf_counter() - started)
    return found


def joined(folder: Path, minutes: int) -> Path:
    if not (path := HOME / f"{minutes}-minutes.flac").exists():
        clips = sorted((folder / "audio").iterdir())
        with soundfile.SoundFile(path, "w", 16000, 1) as file:
            for clip in np.resize(clips, minutes):
                file.write(soundfile.read(clip, dtype="int16")[0])
    return path


def on_hours(folder: Path, model: Path) -> tuple[dict[str, float], dict[str, Any]]:
    ratios, results = {}, {}
    for name, flags in (("first_pass", ()), ("both_passes", ("--model", model))):
        command = sys.executable, "-m", "hubbub", "diar", "run", *flags
        short, long = (measure(*command, joined(folder, minutes)) for minutes in (24, 240))
        ratios[f"{name}_vs_linear"] = 10 * short.wall_seconds / long.wall_seconds
        results[name] = {
            "seconds": [short.wall_seconds, long.wall_seconds],
            "peak_gib": [short.peak_gib, long.peak_gib],
            "speakers": [
                len({row.split()[7] for row in m.output.splitlines()}) for m in (short, long)
            ],
        }
    return ratios, results


def main() -> None:
    options = parser(__doc__)
    options.add_argument("--long", action="store_true", help="24 minutes, and 4 hours")
    given = options.parse_args()
    data = set_up(kaldi=False) / "data"
    training_turns, turns = turn_files(data)
    model, corpus = trained(data, training_turns), data / "librispeech_mini/dev"
    sets = simulated(data, corpus, "minute-", count=50, seconds=60)
    if given.long:
        report(*on_hours(sets["minute-clean"], model), given.json)
        return
    ratios, results = on_meetings(data / "meetings/ami", model)
    results["speed"] = speed = speeds(joined(sets["minute-clean"], 5), model)
    ratios["speed_vs_plain"] = speed["first_pass"] / speed["plain"]
    sets["clean"] = simulated(data, corpus, turns=turns, count=100, seconds=30)["clean"]
    for name, folder in sets.items():
        first, second = (scores(folder, ours(folder, model=m)) for m in (None, model))
        results[name] = {"first_pass": first, "sond": second}
        ratios[f"{name}_first_pass_vs_sond"] = first["der"] / second["der"]
    report(ratios, results, given.json)


if __name__ == "__main__":
    main()
