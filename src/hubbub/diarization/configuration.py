"""A run's settings: a preset, then what it starts from, a config of either kind, and overrides."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from os import PathLike
from pathlib import Path
from typing import Any

from hubbub.base.config import dump_settings, load_settings, read_yaml
from hubbub.base.errors import HubbubError
from hubbub.base.files import StrPath, write_text
from hubbub.base.progress import log
from hubbub.base.text import names
from hubbub.diarization.data.corpora import Folders
from hubbub.diarization.funasr.exporting import EMBEDDER
from hubbub.diarization.funasr.translation import REPORT, Translation, is_funasr, is_theirs
from hubbub.diarization.model import Model
from hubbub.diarization.settings import TrainSettings
from hubbub.diarization.start import is_ours
from hubbub.formats.run_files import DEFAULTS

PRESETS = {"small": None, "full": Path(__file__).with_name("full.yaml")}
_FIRST_EDITION = {
    "acoustics": {
        "room_chance": 0.45, "noise_chance": 0.65, "noise_decibels": (8, 40), "telephone_chance": 0
    },
    "simulation.level_decibels": 3,
    "joint.epochs": 12,
    "refining.epochs": 0,
}  # fmt: skip
"""Where its defaults differ. A run of then keeps them, and so does a config of FunASR's."""


@dataclass(frozen=True)
class Configuration:
    settings: TrainSettings
    translation: Translation | None

    @property
    def out(self) -> str:
        return self.translation.out if self.translation else ""

    def write(self, run: Path) -> None:
        write_text(run / "config.yaml", dump_settings(self.settings))
        if self.translation:
            write_text(run / REPORT, self.translation.report())


def configure(
    data: Folders,
    dev: Folders,
    init: Path | None,
    preset: str | None,
    config: StrPath | Mapping[str, Any] | None,
    overrides: Sequence[str],
    flags: Mapping[str, Any],
    unlabelled: bool = False,
    edition: int = DEFAULTS,
) -> Configuration:
    if preset is not None and preset not in PRESETS:
        raise HubbubError(f"there is no preset '{preset}': use {' or '.join(PRESETS)}")
    values = read_yaml(Path(config)) if isinstance(config, str | PathLike) else config or {}
    foreign, overrides = is_funasr(values), names(overrides)
    preset = preset or ("full" if foreign or (init and not is_ours(init)) else "small")
    usual = load_settings(TrainSettings, _FIRST_EDITION if edition == 1 or foreign else None)
    settings = load_settings(TrainSettings, PRESETS[preset], defaults=usual)
    if init:
        settings = _starting_from(init, settings, bool(data.utterances), sized=foreign)

    translation = None
    if foreign:
        origin = "config" if isinstance(config, Mapping) else str(config)
        stage = "joint" if data.utterances and not data.conversations else "tuning"
        translation = Translation(
            values, list(filter(is_theirs, overrides)), origin, stage, bool(data)
        )
        settings, config = translation.applied_to(settings), None
        overrides = [entry for entry in overrides if not is_theirs(entry)]
    settings = load_settings(TrainSettings, config, overrides, flags, settings)
    if translation:
        translation.tell(settings)
    if init and str(init) not in settings.start.weights:
        start = {"start.weights": (*settings.start.weights, str(init))}
        settings = load_settings(TrainSettings, start, defaults=settings)
    return Configuration(_fitted(settings, data, dev, unlabelled), translation)


def _starting_from(init: Path, settings: TrainSettings, corpus: bool, sized: bool) -> TrainSettings:
    """A model needs no pretraining, and no simulation unless there is a corpus for it."""
    idle = ["speakers", "frozen"] + ["joint", "refining"] * (not corpus)
    values: dict[str, Any] = {f"{name}.epochs": 0 for name in idle}
    if is_ours(init):
        model = Model.load(init)
        values |= {
            "features": model.front_end.model_dump(),
            "network": model.sond.shape.model_dump(),
        }
        values["data.chunk_seconds"] = model.chunk_seconds
    else:
        if not sized and (beside := init.with_name("config.yaml")).is_file():
            log.info("taking the network's sizes from %s", beside)
            found = Translation(read_yaml(beside), (), str(beside), "tuning", folders=True)
            settings = found.applied_to(settings, network_only=True)
        if init.name != EMBEDDER and (beside := init.with_name(EMBEDDER)).is_file():
            values["start.embedder"] = str(beside)
    return load_settings(TrainSettings, values, defaults=settings)


def _fitted(
    settings: TrainSettings, data: Folders, dev: Folders, unlabelled: bool
) -> TrainSettings:
    """Check the settings against the data, and turn off the stages that have none."""
    train, held = settings.data.train, settings.data.dev
    for name, streams in (("train", train), ("dev", held)):
        given = [bool(path) for path in (streams.speech, streams.profile, streams.labels)]
        if any(given) and not all(given):
            raise HubbubError(
                f"data.{name} needs all three of speech, profile and labels: set them"
            )
        if missing := [path for path in streams.shapes if not Path(path).is_file()]:
            raise HubbubError(
                f"the shape file {missing[0]} does not exist: correct it, or have the lengths read "
                f"from the streams with --set 'data.{name}.shapes=[]'"
            )
    if (train.speech and (data or dev)) or (held.speech and not train.speech):
        raise HubbubError(
            "streams and folders have different profiles: use one kind for train and dev"
        )
    if unlabelled and (train.speech or not settings.adapting.epochs):
        raise HubbubError(
            "--unlabelled is for the stage 'adapting': give it epochs, and folders, not streams"
        )
    if unlabelled and not data and not settings.start.weights:
        raise HubbubError("--unlabelled adapts a model: name one with --init, or add a corpus")
    if not data and not train.speech and not unlabelled:
        raise HubbubError("there is nothing to train on: name a corpus, or recordings with RTTM")
    idle = [] if data.conversations else ["tuning"]
    if train.speech:
        idle = ["speakers", "frozen", "joint", "refining"]
    elif not data:
        idle += ["speakers", "frozen", "joint", "refining"]
    idle += ["adapting"] * (not unlabelled)
    no_epochs = {f"{name}.epochs": 0 for name in idle}
    settings = load_settings(TrainSettings, no_epochs, defaults=settings)
    stages = settings.speakers, settings.frozen, settings.joint, settings.refining
    if not any(stage.epochs for stage in (*stages, settings.adapting, settings.tuning)):
        raise HubbubError("no stage that these data allow has any epochs: set some")
    if (data.utterances or dev.utterances) and not any(stage.epochs for stage in stages):
        log.warning("no stage uses the corpora of single speakers: add --set joint.epochs=N")
    return settings
