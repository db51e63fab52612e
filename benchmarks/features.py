"""Features and their statistics beside Kaldi's programs.

The transform reads a 2 GB archive from the page cache. That takes less time than Python needs to
start, so it is timed as a call, and also as a whole command. Filter banks are timed as a whole
command on one core, from 16-bit WAV files, and without dither, which would slow Kaldi much more.
"""

import os
import statistics
import sys
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
import soundfile
from _common import CACHE, measure, parser, report, set_up
from _kaldi import kaldi

from hubbub import features
from hubbub.base.files import atomic_folder
from hubbub.formats import read_kaldi, write_kaldi
from hubbub.formats.corpus import read_corpus

HOME = CACHE / "features"
HUBBUB = sys.executable, "-m", "hubbub"
UTTERANCES, FRAMES, BINS = 12_500, 1000, 40


def prepare(data: Path) -> None:
    with atomic_folder(HOME) as made:
        rows = np.random.default_rng(0).normal(12, 3, (FRAMES + UTTERANCES, BINS)).astype("f4")
        write_kaldi(
            made / "big.ark", ((f"u{n:05}", rows[n : n + FRAMES]) for n in range(UTTERANCES))
        )
        utterances = read_corpus(data / "data/librispeech_mini/train")
        for each in utterances:
            soundfile.write(made / f"{each.key}.wav", *soundfile.read(each.audio, dtype="int16"))
        (made / "wav.scp").write_text("".join(f"{u.key} {HOME}/{u.key}.wav\n" for u in utterances))


def in_turns(calls: dict[str, Callable[[], object]], rounds: int) -> dict[str, float]:
    """Median seconds. A first round fills the caches, and is not counted."""
    times: dict[str, list[float]] = {name: [] for name in calls}
    for _ in range(1 + rounds):
        for name, call in calls.items():
            started = time.perf_counter()
            call()
            times[name].append(time.perf_counter() - started)
    return {name: statistics.median(each[1:]) for name, each in times.items()}


def difference(ours: Path, theirs: Path, relative: bool) -> float:
    pairs = zip(read_kaldi(ours), read_kaldi(theirs), strict=True)
    return max(
        float(np.abs((a - b) / (np.abs(b) + 1 if relative else 1)).max())
        for (_, a), (_, b) in pairs
    )


def main() -> None:
    given = parser(__doc__).parse_args()
    data = set_up()
    if not HOME.is_dir():
        prepare(data)
    ours, theirs, table = HOME / "ours.ark", HOME / "theirs.ark", f"ark:{HOME}/big.ark"
    command = *HUBBUB, "global-transform", table, "--out", ours
    calls = {
        "call": lambda: features.global_transform(table, ours),
        "call_on_one_core": lambda: features.global_transform(table, ours, workers=1),
        "command": lambda: kaldi(*command),
        "kaldi": lambda: kaldi("compute-cmvn-stats", table, theirs),
    }
    transform = in_turns(calls, 7) | {"peak_gib": measure(*command).peak_gib}
    errors = {"transform": difference(ours, theirs, relative=True)}

    pipe = f"ark:splice-feats --left-context=5 --right-context=5 {table} ark:- |"
    spliced = {
        "command": kaldi(*command, "--splice", 5)[1],
        "kaldi": kaldi("compute-cmvn-stats", pipe, theirs)[1],
    }
    errors["spliced"] = difference(ours, theirs, relative=True)

    if hasattr(os, "sched_setaffinity"):
        os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])
    options = f"--num-mel-bins={BINS}", "--dither=0", f"scp:{HOME}/wav.scp"
    calls = {
        "command": lambda: kaldi(*HUBBUB, "features", *options, "--workers", 1, "--out", ours),
        "kaldi": lambda: kaldi("compute-fbank-feats", *options, f"ark:{theirs}"),
    }
    fbank = in_turns(calls, 2)
    errors["fbank"] = difference(ours, theirs, relative=False)
    if not (max(errors["transform"], errors["spliced"]) < 1e-6 and errors["fbank"] < 0.05):
        sys.exit(f"error: the answers differ from Kaldi's: {errors}")
    ratios = {
        "transform_vs_kaldi": transform["kaldi"] / transform["call"],
        "transform_one_core_vs_kaldi": transform["kaldi"] / transform["call_on_one_core"],
        "transform_command_vs_kaldi": transform["kaldi"] / transform["command"],
        "spliced_command_vs_kaldi": spliced["kaldi"] / spliced["command"],
        "fbank_vs_kaldi": fbank["kaldi"] / fbank["command"],
    }
    seconds = {"transform": transform, "spliced": spliced, "fbank": fbank}
    report(ratios, {"seconds": seconds, "largest_difference": errors}, given.json)


if __name__ == "__main__":
    main()
