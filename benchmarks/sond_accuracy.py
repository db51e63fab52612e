"""The small preset beside the nearest-profile rule, on simulated conversations of unseen speakers.

The first run trains the model, which takes most of an hour on two cores. The rule is given the
true speech marks, and whichever of the model's two encoders and of several windows serves it best.
"""

import json
import sys
from pathlib import Path
from typing import Any

import numpy as np
import torch
from _common import CACHE, measure, parser, report, set_up

from hubbub import diarization
from hubbub.diarization.baseline import nearest_profiles
from hubbub.diarization.data.profiles import unit
from hubbub.diarization.data.voices import clips_of
from hubbub.diarization.enrolment import embed
from hubbub.diarization.model import Model
from hubbub.diarization.network.shape import STRIDE
from hubbub.diarization.pipeline.inference import SondInference
from hubbub.diarization.pipeline.waveform import Waveform
from hubbub.formats.audio import decode_audio, read_audio_file
from hubbub.formats.rttm import read_rttm, read_uem, rttm_text
from hubbub.scoring import diarization_errors
from hubbub.training.compute import prepare_process

HOME = CACHE / "sond"
TRAINING = "librispeech_mini/train", "librispeech_mini/speakers", "an4/train", "an4/dev"
TRAINING_MEETINGS = "ES2004", "IS1009"
CONVERSATIONS, SECONDS = 100, 30


def turn_files(data: Path) -> tuple[Path, Path]:
    """Training and scoring imitate different meetings."""
    HOME.mkdir(parents=True, exist_ok=True)
    turns = read_rttm(data / "meetings/scoring/ami_test/ref.rttm")
    files = HOME / "training.rttm", HOME / "scoring.rttm"
    for file, wanted in zip(files, (True, False), strict=True):
        own = {
            key: found
            for key, found in turns.items()
            if key.startswith(TRAINING_MEETINGS) == wanted
        }
        file.write_text(rttm_text(own))
    return files


def trained(data: Path, turns: Path) -> Path:
    if not (HOME / "training.json").exists():
        corpora = (data / name for name in TRAINING)
        command = "-m", "hubbub", "diar", "train", *corpora, "--turns", turns, "--json"
        found = measure(sys.executable, *command, "--out", HOME / "run")
        cost = {"minutes": found.wall_seconds / 60, "peak_gib": found.peak_gib}
        (HOME / "training.json").write_text(json.dumps(cost | json.loads(found.output)["stages"]))
    return HOME / "run"


def simulated(data: Path, corpus: Path, prefix: str = "", **terms: Any) -> dict[str, Path]:
    sounds, sets = data / "meetings/rir_noise", {}
    for name, augmenter in (
        (f"{prefix}clean", {}),
        (f"{prefix}rooms_and_noise", {"rooms": sounds / "rir", "noises": sounds / "noise"}),
    ):
        sets[name] = HOME / f"{corpus.name}-{name}"
        if not sets[name].exists():
            diarization.simulate(corpus, sets[name], overlap=(0.15, 0.25), **terms, **augmenter)
    return sets


def as_turns(active: np.ndarray, seconds_a_frame: float) -> list[tuple[float, float, str]]:
    edges = np.diff(active.astype(int), axis=0, prepend=0, append=0)
    return [
        (start * seconds_a_frame, end * seconds_a_frame, str(slot))
        for slot, own in enumerate(edges.T)
        for start, end in np.flatnonzero(own).reshape(-1, 2)
    ]


def hypotheses(model: Model, folder: Path, key: str, turns: list[Any]) -> dict[str, Any]:
    front_end, rate = model.front_end, model.front_end.sample_rate

    def read(path: Path) -> np.ndarray:
        return decode_audio(read_audio_file(path), rate)[0]

    def profiles_by(encoder: Any) -> np.ndarray:
        clips = [[s[a : a + n] for _, a, n in clips_of(0, 0, len(s), rate)] for s in enrolment]
        return unit(np.stack([embed(encoder, front_end, own).mean(0) for own in clips]))

    enrolment = [read(path) for path in sorted((folder / "enroll" / key).iterdir())]
    features = front_end.features(read(folder / f"audio/{key}.flac"))
    profiles = profiles_by(model.embedder)
    inference = SondInference(model, Waveform.read(folder / f"audio/{key}.flac"), False, False)
    found = {"sond": as_turns(inference.posteriors(profiles) > 0.5, STRIDE / 100)}
    speech = np.zeros(-(-len(features) // STRIDE) * STRIDE, bool)
    for start, end, _ in turns:
        speech[round(100 * start) : round(100 * end)] = True
    heard = speech.reshape(1, -1, STRIDE).any(2)
    for name, encoder, vectors in (
        ("the embedder", model.embedder, profiles),
        ("SOND's encoder and profiles", model.sond, profiles),
        ("SOND's encoder, and its own profiles", model.sond, profiles_by(model.sond)),
    ):
        chunk, speakers, marks = map(torch.from_numpy, (features[None], vectors[None], heard))
        for window, active in nearest_profiles(
            encoder, chunk, [len(features)], speakers, marks
        ).items():
            exact = active[0].numpy().repeat(STRIDE, 0) & speech[:, None]
            found[f"{name}, {window * STRIDE / 100} s"] = as_turns(exact, 0.01)
    return found


def scores(model: Model, folder: Path) -> dict[str, Any]:
    reference, uem = read_rttm(folder / "ref.rttm"), read_uem(folder / "all.uem")
    each = {key: hypotheses(model, folder, key, turns) for key, turns in reference.items()}
    errors = {
        system: diarization_errors(reference, {key: each[key][system] for key in each}, uem=uem)
        for system in next(iter(each.values()))
    }
    sond = errors.pop("sond")
    rule = min(errors, key=lambda system: errors[system].der)
    wrong = np.array([[f.der * f.seconds for f in e.files.values()] for e in (sond, errors[rule])])
    drawn = wrong[:, np.random.default_rng(0).integers(len(each), size=(10_000, len(each)))].sum(2)
    return {
        "gain": 100 * (1 - sond.der / errors[rule].der),
        "gain_interval": np.percentile(100 * (1 - drawn[0] / drawn[1]), [2.5, 97.5]).tolist(),
        "sond": sond.to_dict() | {"files": len(each)},
        "rule": errors[rule].to_dict() | {"files": len(each), "with": rule},
    }


def main() -> None:
    options = parser(__doc__)
    options.add_argument("--model", type=Path, help="a run to score, in place of training one")
    options.add_argument("--speakers", type=Path, help="a corpus, in place of the dev speakers")
    given = options.parse_args()
    data = set_up(kaldi=False) / "data"
    training_turns, turns = turn_files(data)
    model = Model.load(given.model or trained(data, training_turns))
    prepare_process()
    corpus = given.speakers or data / "librispeech_mini/dev"
    sets = simulated(data, corpus, turns=turns, count=CONVERSATIONS, seconds=SECONDS)
    results = {name: scores(model, folder) for name, folder in sets.items()}
    ratios = {f"{n}_rule_vs_sond": r["rule"]["der"] / r["sond"]["der"] for n, r in results.items()}
    if not given.model:
        results["training"] = json.loads((HOME / "training.json").read_text())
    report(ratios, results, given.json)


if __name__ == "__main__":
    main()
