"""AN4 as a newcomer would have it, beside the prepared corpus; and an hour of it in one file.

The first run trains three models. The folder has only audio, and capitalised, punctuated text.
"""

import json
import shutil
import sys
from itertools import cycle
from pathlib import Path

import numpy as np
import soundfile
from _common import CACHE, measure, parser, report, set_up

from hubbub import asr
from hubbub.formats.corpus import read_corpus
from hubbub.scoring import word_errors

HOME = CACHE / "own-recordings"
HUBBUB = sys.executable, "-m", "hubbub", "asr"


def sentence(words: tuple[str, ...]) -> str:
    return ", ".join(words).capitalize() + "."


def bare_folder(corpus: Path) -> Path:
    (folder := HOME / "folder").mkdir(parents=True, exist_ok=True)
    for utterance in read_corpus(corpus):
        shutil.copyfile(utterance.audio, folder / utterance.audio.name)
        (folder / f"{utterance.audio.stem}.txt").write_text(sentence(utterance.words))
    return folder


def error_rates(an4: Path) -> dict[str, dict[str, float]]:
    folder, found = bare_folder(an4 / "train"), {}
    for name, arguments in {
        "prepared": [an4 / "train", "--dev", an4 / "dev", "--lexicon", an4 / "lexicon.txt"],
        "letters": [folder],
        "language": [folder, "--language", "en"],
    }.items():
        measure(*HUBBUB, "train", *arguments, "--out", HOME / name)
        heard = {each.id: each.text for each in asr.transcribe(HOME / name, an4 / "test")}
        errors = word_errors(an4 / "test", heard)
        found[name] = {"wer": errors.wer, "interval": errors.interval}
    return found


def in_one_file(model: Path, corpus: Path, seconds: float) -> dict:
    """The corpus's files, in their order and over again."""
    alone = {each.id: each for each in asr.align(model, corpus)}
    heard = {each.id: each for each in asr.transcribe(model, corpus)}
    (path := HOME / "long/all.wav").parent.mkdir(parents=True, exist_ok=True)
    parts, expected = [], []
    with soundfile.SoundFile(path, "w", 16000, 1) as file:
        for part in cycle(read_corpus(corpus)):
            if (start := file.tell() / 16000) >= seconds:
                break
            parts.append(part)
            expected += [(start + w.start, start + w.end) for w in alone[part.key].words]
            file.write(soundfile.read(part.audio, dtype="int16")[0])
    path.with_suffix(".txt").write_text("\n".join(sentence(part.words) for part in parts))
    aligning = measure(*HUBBUB, "align", model, path, "--out", HOME / "aligned")
    spans = np.loadtxt(HOME / "aligned/words.ctm", usecols=(2, 3)).cumsum(axis=1)
    transcribing = measure(*HUBBUB, "transcribe", model, path, "--format", "json")
    said = {n: part.words for n, part in enumerate(parts)}
    whole = {"all": [word for words in said.values() for word in words]}
    right = [
        (
            any(w.text == own.text and abs(w.start - own.start) < 0.2 for w in alone[key].words),
            own.confidence,
        )
        for key, each in heard.items()
        for own in each.words
    ]
    return {
        "boundaries_within_40_ms": 100 * np.mean(np.abs(spans - expected) <= 0.0401),
        "wer_in_one_file": word_errors(
            whole, {"all": json.loads(transcribing.output)[0]["text"]}
        ).wer,
        "wer_file_by_file": word_errors(
            said, {n: heard[p.key].text for n, p in enumerate(parts)}
        ).wer,
        "mean_confidence": {
            name: np.mean([sure for kind, sure in right if kind == wanted])
            for name, wanted in (("right", True), ("wrong", False))
        },
        "align": {"seconds": aligning.wall_seconds, "peak_gib": aligning.peak_gib},
        "transcribe": {"seconds": transcribing.wall_seconds, "peak_gib": transcribing.peak_gib},
    }


def main() -> None:
    given, an4 = parser(__doc__).parse_args(), set_up(kaldi=False) / "data/an4"
    rates = error_rates(an4)
    ratios = {
        f"prepared_vs_{n}": rates["prepared"]["wer"] / rates[n]["wer"] for n in list(rates)[1:]
    }
    hour = in_one_file(HOME / "prepared", an4 / "test", 3600)
    report(ratios, {"test": rates, "an_hour": hour}, given.json)


if __name__ == "__main__":
    main()
