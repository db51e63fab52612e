"""The stages of a run, each of which takes a model and leaves a better one."""

import copy
from contextlib import nullcontext
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch

from hubbub.base.files import stamp
from hubbub.base.progress import log
from hubbub.diarization import model as models
from hubbub.diarization.baseline import nearest_profile_der
from hubbub.diarization.data.example import Source
from hubbub.diarization.data.simulation import Embeddings
from hubbub.diarization.data.voices import Voice
from hubbub.diarization.enrolment import embed_voices
from hubbub.diarization.jobs import SondJob, SpeakerJob, StageJob
from hubbub.diarization.model import Model
from hubbub.diarization.selection import Selector
from hubbub.diarization.sources import Sources
from hubbub.diarization.trainer import StageContext, StageTrainer, evaluate, fixed_batches
from hubbub.formats.store import load_arrays, save_arrays
from hubbub.training.compute import Compute

_PROFILES, _KIND, _VERSION = "profiles.safetensors", "hubbub-profiles", 1
_REPORTED = {"mi": "miss", "fa": "false_alarm", "cf": "confusion"}
_REPORTED |= {name: name for name in ("der", "overlap_precision", "overlap_recall")}


def pretrain(sources: Sources, ctx: StageContext, model: Model) -> dict[str, Any]:
    """Train the encoder to tell speakers apart. It then makes the profiles, and starts SOND's."""
    settings, embedder = ctx.settings, copy.deepcopy(model.embedder)
    assert embedder is not None
    torch.manual_seed(settings.seed)
    job = SpeakerJob(embedder, len(sources.voices) * len(settings.simulation.speeds), settings)
    trainer = StageTrainer(ctx, job, *sources.monologues())
    trainer.fit()
    model.sond.load_state_dict(embedder.state_dict(), strict=False)
    replace(model, embedder=embedder).save(ctx.folder / models.FILE)
    return {"epochs": len(trainer.history), "speakers": len(sources.voices)} | {
        name: 100 * value for name, value in trainer.history[-1].items() if name == "eer"
    }


def write_profiles(wanted: list[tuple[Voice, float]], ctx: StageContext, model: Model) -> None:
    device = ctx.devices[0]
    assert model.embedder is not None
    embedder = copy.deepcopy(model.embedder).use(Compute.choose(device, "float32"))
    with ctx.machines.helpers(len(ctx.devices)) if device == "cpu" else nullcontext() as team:
        found = embed_voices(team, embedder, model.front_end, wanted)
    arrays = {str(number): vectors for number, vectors in enumerate(found.values())}
    save_arrays(ctx.folder / _PROFILES, arrays, stamp(_KIND, _VERSION) | {"keys": list(found)})


def read_profiles(folder: Path) -> Embeddings:
    arrays, header = load_arrays(folder / _PROFILES, _KIND, _VERSION)
    return {(name, speed): arrays[str(n)] for n, (name, speed) in enumerate(header["keys"])}


def on_simulation(
    sources: Sources, embeddings: Embeddings, ctx: StageContext, model: Model
) -> dict[str, Any]:
    return _train_sond(ctx, model, *sources.conversations(ctx.stage, embeddings))


def on_real_data(
    sources: Sources, embeddings: Embeddings, ctx: StageContext, model: Model
) -> dict[str, Any]:
    return carefully(ctx, model, *sources.real(embeddings))


def carefully(ctx: StageContext, model: Model, train: Source, dev: Source | None) -> dict[str, Any]:
    """A little real data can do harm, so the model is also scored as it was before."""
    settings, result = ctx.settings, _train_sond(ctx, model, train, dev)
    if dev and (settings.start.weights or settings.frozen.epochs or settings.joint.epochs):
        sond = copy.deepcopy(model.sond).use(Compute.choose(ctx.devices[0], settings.precision))
        result["der_before"] = 100 * evaluate(SondJob(sond, settings, ctx.stage, ()), dev)["der"]
    return result


def fit(
    ctx: StageContext, job: StageJob, selector: Selector, train: Source, dev: Source | None
) -> dict[str, Any]:
    """Train, and write the average of the best epochs as the stage's model."""
    if dev is None:
        log.warning("there is nothing to validate on, so the last epochs are kept: give --dev")
    trainer = StageTrainer(ctx, job, train, dev, selector)
    trainer.fit()

    history = trainer.history
    best, average = selector.best(history), selector.average(history)
    average.save(ctx.folder / models.FILE)
    selector.tidy(history)
    result: dict[str, Any] = {"epochs": len(history), "averaged": sorted(best)}
    if dev is None:
        return result
    scores = history[best[0] - 1]
    if len(best) > 1:
        job.module.load_state_dict(getattr(average, selector.part).state_dict())
        selector.compare(history, scores := evaluate(job, dev))
    return result | {ours: 100 * scores[name] for name, ours in _REPORTED.items()}


def _train_sond(
    ctx: StageContext, model: Model, train: Source, dev: Source | None
) -> dict[str, Any]:
    settings, model = ctx.settings, replace(model, sond=copy.deepcopy(model.sond))
    frozen = [*settings.optimiser.frozen, *(["encoder"] if ctx.folder.name == "frozen" else [])]
    job = SondJob(model.sond, settings, ctx.stage, frozen)
    result = fit(ctx, job, Selector(model, settings.selection, ctx.folder), train, dev)
    if dev and model.embedder:
        embedder = copy.deepcopy(model.embedder).use(model.sond.compute)
        batches = fixed_batches(dev, job.plain_renderer)
        result["nearest_profile_der"] = 100 * nearest_profile_der(embedder, batches)
    return result
