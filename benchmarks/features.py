"""Features and their statistics beside Kaldi's programs: whole commands, each on one core.

The transform reads a 2 GB archive from the page cache. Filter banks are of 16-bit WAV files, and
without dither, which would slow Kaldi much more than us.
"""

import os
import statistics
import sys
from pathlib import Path

import numpy as np
import soundfile
from _common import CACHE, measure, parser, report, set_up
from _kaldi import kaldi

from hubbub.base.files import atomic_folder
from hubbub.formats import read_kaldi, write_kaldi
from hubbub.formats.corpus import read_corpus

HOME = CACHE / "features"
HUBBUB = sys.executable, "-m", "hubbub"
UTTERANCES, FRAMES, BINS, ROUNDS = 12_500, 1000, 40, 3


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


def in_turns(ours: tuple[object, ...], theirs: tuple[object, ...]) -> dict[str, float]:
    """Median seconds, after a first round that fills the caches."""
    peak = measure(*ours).peak_gib
    rounds = [(kaldi(*ours)[1], kaldi(*theirs)[1]) for _ in range(ROUNDS)]
    seconds = map(statistics.median, zip(*rounds, strict=True))
    return dict(zip(("hubbub", "kaldi"), seconds, strict=True)) | {"hubbub_peak_gib": peak}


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
    if hasattr(os, "sched_setaffinity"):
        os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])
    ours, theirs, table = HOME / "ours.ark", HOME / "theirs.ark", f"ark:{HOME}/big.ark"
    transform = in_turns(
        (*HUBBUB, "global-transform", table, "--out", ours), ("compute-cmvn-stats", table, theirs)
    )
    transform["largest_difference"] = difference(ours, theirs, relative=True)
    options = f"--num-mel-bins={BINS}", "--dither=0", f"scp:{HOME}/wav.scp"
    fbank = in_turns(
        (*HUBBUB, "features", *options, "--out", ours),
        ("compute-fbank-feats", *options, f"ark:{theirs}"),
    )
    fbank["largest_difference"] = difference(ours, theirs, relative=False)
    if not (transform["largest_difference"] < 1e-6 and fbank["largest_difference"] < 0.05):
        sys.exit(f"error: the answers differ from Kaldi's: {transform}, {fbank}")
    seconds = {"transform": transform, "fbank": fbank}
    report(
        {f"{n}_vs_kaldi": s["kaldi"] / s["hubbub"] for n, s in seconds.items()}, seconds, given.json
    )


if __name__ == "__main__":
    main()
