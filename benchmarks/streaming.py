"""The TDNN-F in rooms and noise, under a grammar, as a stream beside Vosk, and with a teacher.

Trained runs are kept, and on two cores the first time takes hours.
"""

import shutil
import sys
import time
from argparse import Namespace
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from itertools import cycle
from pathlib import Path
from typing import Any

import numpy as np
import psutil
import soundfile
import soxr
import threadpoolctl
from _common import CACHE, parser, run_parts
from _runs import Results, english, errors, heard, manifest, trained
from scipy.signal import fftconvolve

from hubbub import asr
from hubbub.asr.decoding.locating import model_folder
from hubbub.asr.decoding.recognizer import Decoder
from hubbub.asr.decoding.stored import save_model
from hubbub.asr.exports.fitting import fitted
from hubbub.asr.exports.vosk import vosk_graph
from hubbub.asr.lang.dictionary import Dictionary
from hubbub.formats.corpus import read_corpus
from hubbub.scoring import word_errors

sys.path.append(str(Path(__file__).parents[1] / "tests"))
from support.real_vosk import timed_vosk, vosk_results
from support.room_tone import room_tone

WORK, RATE, CHUNK = CACHE / "streaming", 16000, 1600
KINDS, COMMANDS = ("tdnnf", "mlp"), ["yes", "no", "stop", "start", "go", "help", "repeat"]
REJECTIONS = 0.0, 0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9
Finals = list[tuple[float, str]]
"""The seconds that had been fed at each final result with words, and its text."""


def on_an4(data: Path, kind: str) -> Path:
    home, run = data / "data/an4", WORK / f"an4-{kind}"
    files = "--dev", home / "dev", "--lexicon", home / "lexicon.txt"
    trained(run, home / "train", *files, "--network", kind)
    return run


def in_vosk(run: Path, **options: Any) -> Path:
    shutil.rmtree(folder := WORK / "vosk", ignore_errors=True)
    asr.export(run, "vosk", folder, **options)
    return folder


def texts_of(results: dict[str, list]) -> dict[str, str]:
    return {key: " ".join(own["text"] for _, own in found) for key, found in results.items()}


def sounds(folder: Path) -> list[np.ndarray]:
    return [soundfile.read(path)[0] for path in sorted(folder.glob("*.flac"))]


def changed(corpus: Path, name: str, change: Callable, rate: int = RATE) -> Path:
    (folder := WORK / f"{corpus.name}-{name}").mkdir(exist_ok=True)
    parts = read_corpus(corpus)
    for u in parts:
        samples = change(soundfile.read(u.audio)[0])
        soundfile.write(folder / f"{u.key}.wav", samples / max(abs(samples).max(), 1), rate)
    return manifest(
        folder / "all.jsonl", (replace(u, audio=folder / f"{u.key}.wav") for u in parts)
    )


def conditions(data: Path, corpus: Path) -> dict[str, Path]:
    """The rooms and the noises take turns. Neither model has heard any of them."""
    home, rng = data / "data/meetings/rir_noise", np.random.default_rng(0)
    rooms, noises = cycle(sounds(home / "rir")), cycle(sounds(home / "noise"))

    def in_a_room(samples: np.ndarray) -> np.ndarray:
        wet = fftconvolve(samples - samples.mean(), next(rooms))[: len(samples) + RATE // 4]
        return wet * samples.std() / wet.std()

    def in_noise(samples: np.ndarray) -> np.ndarray:
        noise = next(noises)
        noise = noise[rng.integers(len(noise) - len(samples)) :][: len(samples)]
        return samples + noise * samples.std() / noise.std() / 10**0.5

    return {
        "clean": corpus,
        "rooms": changed(corpus, "rooms", in_a_room),
        "noise": changed(corpus, "noise", in_noise),
        "8 kHz": changed(corpus, "8k", lambda samples: soxr.resample(samples, RATE, 8000), 8000),
    }


def robustness(data: Path, options: Namespace) -> Results:
    wers = {
        name: {kind: errors(own, heard(on_an4(data, kind), own))["wer"] for kind in KINDS}
        for name, own in conditions(data, data / "data/an4" / options.part).items()
    }
    return {f"errors_vs_mlp, {name}": own["mlp"] / own["tdnnf"] for name, own in wers.items()}, wers


def grammar(data: Path, options: Namespace) -> Results:
    """A command is missed unless just it is heard. The noises make clips of five seconds."""
    parts, run = read_corpus(data / "data/an4" / options.part), on_an4(data, "tdnnf")
    said = {u.key: " ".join(u.words).lower() for u in parts}
    said = {key: text for key, text in said.items() if text in COMMANDS}
    noise = np.concatenate(sounds(data / "data/meetings/rir_noise/noise"))
    for number, clip in enumerate(np.array_split(noise, len(noise) // (5 * RATE))):
        soundfile.write(path := WORK / f"noise-{number}.wav", clip, RATE)
        parts.append(replace(parts[0], key=path.stem, audio=path))
    corpus = manifest(WORK / "commands.jsonl", parts)

    def counts(found: dict[str, str]) -> dict[str, int]:
        found = {key: text.replace("[unk]", "").strip().lower() for key, text in found.items()}
        return {
            "missed": sum(found[key] != text for key, text in said.items()),
            "accepted": sum(bool(text) for key, text in found.items() if key not in said),
        }

    curve = {
        rejection: counts(heard(run, corpus, workers=1, grammar=COMMANDS, rejection=rejection))
        for rejection in REJECTIONS
    }
    vosk = counts(texts_of(vosk_results(in_vosk(run, grammar=COMMANDS), corpus, CHUNK)))
    sizes = {"commands": len(said), "others": len(parts) - len(said)}
    return {}, sizes | {"curve": curve, "vosk_by_default": vosk}


def finals(stream: asr.Stream, samples: np.ndarray, size: int = CHUNK) -> Finals:
    def results() -> Iterator[tuple[int, asr.StreamResult]]:
        for at in range(0, len(samples), size):
            yield from ((at + size, own) for own in stream.accept(samples[at : at + size]))
        yield from ((len(samples), own) for own in stream.finish())

    return [(fed / RATE, own.text) for fed, own in results() if own.final and own.text]


def joined(found: Finals) -> str:
    return " ".join(text for _, text in found)


def with_gaps(run: Path, corpus: Path, gap: float) -> dict[str, Any]:
    """Each speaker's utterances as one recording. A last word ends where it is aligned to."""
    rng, said, ends = np.random.default_rng(0), {}, {}
    last = {each.id: each.words[-1].end for each in asr.align(run, corpus) if each.words}
    shutil.rmtree(folder := WORK / "gaps", ignore_errors=True)
    folder.mkdir()
    parts, stream, ours = read_corpus(corpus), asr.Stream(asr.Recognizer(run), RATE), {}
    for speaker in sorted({u.speaker for u in parts}):
        samples, said[speaker], ends[speaker] = np.zeros(0, np.int16), [], []
        for u in (u for u in parts if u.speaker == speaker):
            clip = soundfile.read(u.audio, dtype="int16")[0]
            ends[speaker].append(len(samples) / RATE + last.get(u.key, len(clip) / RATE))
            said[speaker] += u.words
            samples = np.concatenate([samples, clip, room_tone(clip, RATE, gap, rng)])
        soundfile.write(folder / f"{speaker}.wav", samples, RATE)
        ours[speaker] = finals(stream, samples)
    theirs = {
        key: [(fed, own["text"]) for fed, own in found if own["text"]]
        for key, found in vosk_results(in_vosk(run), folder, CHUNK).items()
    }

    def figures(found: dict[str, Finals]) -> dict[str, Any]:
        waits = [
            min((fed - end for fed, _ in found[key] if fed > end), default=np.nan)
            for key in said
            for end in ends[key]
        ]
        wer = word_errors(said, {key: joined(found[key]) for key in said}).wer
        median, most = np.nanpercentile(waits, [50, 95]).round(2).tolist()
        return {"wer": wer, "median_wait": median, "95th_percentile": most}

    return {"hubbub": figures(ours), "vosk": figures(theirs)}


def streams(data: Path, options: Namespace) -> Results:
    corpus, found = data / "data/an4" / options.part, {}
    clips = {u.key: soundfile.read(u.audio, dtype="int16")[0] for u in read_corpus(corpus)}
    for kind in KINDS:
        stream = asr.Stream(asr.Recognizer(run := on_an4(data, kind)), RATE)
        found[kind] = own = {"whole files": errors(corpus, heard(run, corpus))["wer"]}
        for size in (160, CHUNK, 10 * RATE):
            texts = {key: joined(finals(stream, clip, size)) for key, clip in clips.items()}
            own[f"chunks of {size}"] = errors(corpus, texts)["wer"]
        own |= {f"gaps of {gap} s": with_gaps(run, corpus, gap) for gap in (1, 15)}
    return {}, found


def memory(data: Path, options: Namespace) -> Results:
    stream, sizes = asr.Stream(asr.Recognizer(on_an4(data, "tdnnf")), RATE), []
    parts = read_corpus(data / "data/an4" / options.part)
    talk = np.concatenate([soundfile.read(u.audio, dtype="int16")[0] for u in parts])
    for start in range(0, 3600 * RATE, CHUNK):
        stream.accept(talk[start % len(talk) :][:CHUNK])
        if not (start + CHUNK) % (600 * RATE):
            sizes.append(round(psutil.Process().memory_info().rss / 2**20, 1))
    return {}, {"mib_every_ten_minutes": sizes}


def beside_vosk(run: Path, corpus: Path) -> Results:
    """Hubbub gives partial results too. Vosk also gets longer steps, which delay its results."""
    clips = {u.key: soundfile.read(u.audio, dtype="int16")[0] for u in read_corpus(corpus)}
    stream, config = asr.Stream(asr.Recognizer(run), RATE), in_vosk(run) / "conf/model.conf"
    with threadpoolctl.threadpool_limits(1):
        finals(stream, next(iter(clips.values())))
        started = time.process_time()
        texts = {key: joined(finals(stream, clip)) for key, clip in clips.items()}
        found = {"hubbub": {"seconds": time.process_time() - started} | errors(corpus, texts)}
    for name, more in (("vosk", ""), ("vosk_long_steps", "--frames-per-chunk=51\n")):
        config.write_text(config.read_text() + more)
        results, seconds = timed_vosk(config.parents[1], corpus, CHUNK)
        found[name] = {"seconds": seconds} | errors(corpus, texts_of(results))
    ours, *theirs = (own["seconds"] for own in found.values())
    audio = sum(map(len, clips.values())) / RATE
    return {"stream_vs_vosk": min(theirs) / ours}, found | {"audio_seconds": audio}


def speed(data: Path, options: Namespace) -> Results:
    return beside_vosk(on_an4(data, "tdnnf"), data / "data/an4" / options.part)


def as_exported(run: Path) -> Path:
    """The model with the graph that an export gets, and no rescoring: Vosk has none."""
    folder, copy = model_folder(run), WORK / "as-exported"
    own = fitted(Decoder.load(run), folder, None, None, partial(vosk_graph, every_frame=False))
    graph = replace(own.graph, lm=None, first_pass=None)
    save_model(copy, own.model, graph, own.options, Dictionary.load(folder))
    return copy


def on_librispeech(data: Path, name: str, corpus: Path, *more: object) -> dict[str, Any]:
    return trained(WORK / name, corpus, "--network", "tdnnf", *english(data), *more)


def librispeech(data: Path, _: Namespace) -> Results:
    home, run = data / "data/librispeech_mini", WORK / "librispeech"
    found = on_librispeech(data, run.name, home / "train")
    layers = Decoder.load(run).model.network.layers
    found["weights"] = sum(weight.size + bias.size for weight, bias in layers)
    found["test"] = errors(home / "test", heard(run, home / "test"))
    ratios, details = beside_vosk(as_exported(run), home / "dev")
    return {"large_stream_vs_vosk": ratios["stream_vs_vosk"]}, found | details


def teacher(data: Path, _: Namespace) -> Results:
    """Every fourth utterance keeps its transcript. The teacher is trained on those."""
    parts = read_corpus(train := data / "data/librispeech_mini/train")
    quarter = manifest(WORK / "quarter.jsonl", parts[::4])
    rest = manifest(WORK / "rest.jsonl", (u for number, u in enumerate(parts) if number % 4))
    runs = {
        "teacher": trained(
            WORK / "teacher", quarter, "--encoder", "openai/whisper-base", *english(data)
        ),
        "quarter": on_librispeech(data, "quarter", quarter),
        "taught": on_librispeech(
            data, "taught", quarter, "--teacher", WORK / "teacher", "--untranscribed", rest
        ),
        "all": on_librispeech(data, "librispeech", train),
    }
    _, least, taught, best = (run["dev_wer"] for run in runs.values())
    return {"share_of_the_gap_closed": (least - taught) / (least - best)}, runs


def main() -> None:
    every = speed, robustness, grammar, streams, memory, librispeech, teacher
    arguments = parser(__doc__)
    arguments.add_argument("--part", choices=("dev", "test"), default="test", help="of AN4")
    run_parts({part.__name__: part for part in every}, arguments, WORK)


if __name__ == "__main__":
    main()
