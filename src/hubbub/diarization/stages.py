"""The stages of a run, each of which takes a model and leaves a better one."""

import copy
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch

from hubbub.base.files import stamp
from hubbub.base.progress import log
from hubbub.diarization import model as models
from hubbub.diarization.baseline import nearest_profile_der
from hubbub.diarization.data.simulation import Embeddings
from hubbub.diarization.enrolment import embed_voices
from hubbub.diarization.jobs import SondJob, SpeakerJob
from hubbub.diarization.learning import Learning, Place, fixed_batches
from hubbub.diarization.model import Model
from hubbub.diarization.selection import Selector, ranked
from hubbub.diarization.settings import Stage
from hubbub.diarization.sources import Pair, Sources
from hubbub.formats.store import load_arrays, save_arrays
from hubbub.runtime.local import team_of
from hubbub.training.arithmetic import Arithmetic

_PROFILES, _KIND, _VERSION = "profiles.safetensors", "hubbub-profiles", 1


def pretrain(place: Place, model: Model, sources: Sources) -> dict[str, Any]:
    """Train the encoder to tell speakers apart. It then makes the profiles, and starts SOND's."""
    settings, embedder = place.settings, copy.deepcopy(model.embedder)
    assert embedder is not None
    torch.manual_seed(settings.seed)
    job = SpeakerJob(embedder, len(sources.voices) * len(settings.simulation.speeds), settings)
    learning = Learning(place, settings.speakers, job, *sources.monologues())
    learning.learn()
    model.sond.load_state_dict(embedder.state_dict(), strict=False)
    replace(model, embedder=embedder).save(place.folder / models.FILE)
    return {"epochs": len(learning.history), "speakers": len(sources.voices)} | {
        name: 100 * value for name, value in learning.history[-1].items() if name == "eer"
    }


def write_profiles(place: Place, model: Model, sources: Sources, simulating: bool) -> None:
    device, wanted = place.devices[0], sources.enrolled(simulating)
    assert model.embedder is not None
    embedder = copy.deepcopy(model.embedder).use(Arithmetic.choose(device, "float32"))
    with team_of(len(place.devices) if device == "cpu" else 1) as team:
        found = embed_voices(team, embedder, model.front_end, wanted)
    arrays = {str(number): vectors for number, vectors in enumerate(found.values())}
    save_arrays(place.folder / _PROFILES, arrays, stamp(_KIND, _VERSION) | {"keys": list(found)})


def read_profiles(folder: Path) -> Embeddings:
    arrays, header = load_arrays(folder / _PROFILES, _KIND, _VERSION)
    return {(name, speed): arrays[str(n)] for n, (name, speed) in enumerate(header["keys"])}


def train_sond(
    place: Place, model: Model, stage: Stage, pair: Pair, frozen: list[str]
) -> dict[str, Any]:
    settings, dev = place.settings, pair[1]
    model = replace(model, sond=copy.deepcopy(model.sond))
    job = SondJob(model.sond, settings, stage, frozen)
    learning = Learning(place, stage, job, *pair)
    selector = Selector(model, settings.selection, place.folder)
    if dev is None:
        log.warning("there is nothing to validate on, so the last epochs are kept: give --dev")
    learning.learn(selector.keep, selector.enough)

    history, by = learning.history, settings.selection.by
    best, average = selector.best(history), selector.average(history)
    average.save(place.folder / models.FILE)
    selector.tidy(history)
    model.sond.load_state_dict(average.sond.state_dict())
    scores = learning.scores() if len(best) > 1 else history[best[0] - 1]
    if len(best) > 1:
        log.info("  averaged epochs %s", ", ".join(map(str, sorted(best))))
        if by in scores and ranked([scores, history[best[0] - 1]], by)[0] == 2:
            log.info(
                "  its dev %s is %.4g; that of %s is %.4g",
                by,
                scores[by],
                selector.file(best[0]),
                history[best[0] - 1][by],
            )
    result: dict[str, Any] = {"epochs": len(history), "averaged": sorted(best)}
    if dev is not None:
        names = {"mi": "miss", "fa": "false_alarm", "cf": "confusion"}
        for name in ("der", *names, "overlap_precision", "overlap_recall"):
            result[names.get(name, name)] = 100 * scores[name]
        if model.embedder:
            embedder = copy.deepcopy(model.embedder).use(model.sond.arithmetic)
            batches = fixed_batches(dev, job.plain_renderer)
            result["nearest_profile_der"] = 100 * nearest_profile_der(embedder, batches)
    return result
