"""From speakers' audio, recordings with references or FunASR's streams to a trained SOND."""

import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import cached_property, partial
from pathlib import Path
from typing import Any

from hubbub.base.errors import HubbubError
from hubbub.base.files import StrPath, paths
from hubbub.base.fingerprint import digest, whole
from hubbub.base.guard import guarded
from hubbub.base.progress import log
from hubbub.base.skips import Skip, Skips
from hubbub.diarization import adapting, refining, stages
from hubbub.diarization.configuration import Configuration, configure
from hubbub.diarization.data.audio_cache import fingerprint, stored_turns
from hubbub.diarization.data.corpora import Corpora, Folders, with_splits
from hubbub.diarization.data.simulation import Embeddings
from hubbub.diarization.model import FILE, Model
from hubbub.diarization.pipeline.listener import Listener
from hubbub.diarization.settings import TrainSettings
from hubbub.diarization.sources import Sources
from hubbub.diarization.start import estimate_statistics, file_of, first_model
from hubbub.diarization.trainer import StageContext
from hubbub.formats.rttm import read_rttm
from hubbub.formats.run_files import DEFAULTS, edition_of
from hubbub.runtime.machines import Machines
from hubbub.training.compute import prepare_process
from hubbub.training.devices import devices_of, replica_devices
from hubbub.training.run import open_run

_FEW_FILES = 100  # are decoded sooner than workers start


@guarded()
def train(
    data: StrPath | Sequence[StrPath] = (),
    out: StrPath | None = None,
    *,
    dev: StrPath | Sequence[StrPath] = (),
    init: StrPath | None = None,
    preset: str | None = None,
    config: StrPath | Mapping[str, Any] | None = None,
    overrides: Sequence[str] = (),
    turns: StrPath | None = None,
    rooms: StrPath | None = None,
    noises: StrPath | None = None,
    workers: int | None = None,
    sync: str | None = None,
    device: str = "auto",
    cluster: str | None = None,
    seed: int | None = None,
    redo: bool = False,
    unlabelled: StrPath | Sequence[StrPath] = (),
) -> dict[str, Any]:
    """Train SOND in the run folder ``out``, or go on with it, and return the summary.

    Each folder of ``data`` and ``dev`` is a corpus of single speakers, or recordings with RTTM.
    ``config`` is Hubbub's or FunASR's, as a YAML file or a mapping, and ``overrides`` are
    ``key=value`` strings of either. ``preset`` is ``small`` or ``full``. ``cluster`` is a Ray
    cluster's address. ``unlabelled`` are recordings without references, to adapt to.
    """
    started = time.perf_counter()
    given, held = map(Folders.read, with_splits(paths(data), paths(dev)))
    flags: dict[str, Any] = {"seed": seed, "sync.method": sync, "workers": workers}
    places = {"simulation.turns": turns, "acoustics.rooms": rooms, "acoustics.noises": noises}
    flags |= {name: str(place) for name, place in places.items() if place}
    found = configure(
        given, held, Path(init) if init else None, preset, config, overrides, flags,
        unlabelled=bool(paths(unlabelled)), edition=edition_of(Path(out)) if out else DEFAULTS,
    )  # fmt: skip
    settings = found.settings
    if not (out := out or found.out):
        raise HubbubError("name a folder for the run with --out")
    if inside := [
        f for f in _named_files(settings) if f.resolve().is_relative_to(Path(out).resolve())
    ]:
        raise HubbubError(f"the run would replace {inside[0]}, which it reads: name another --out")
    machines = Machines(cluster, settings.faults)
    if not workers and settings.workers and not cluster:
        workers = max(settings.workers, len(devices_of(device)), 2 if sync else 1)
    devices = replica_devices(machines, device, workers, least=2 if sync else 1)
    corpora = Corpora(
        given, held, settings.acoustics, settings.features.sample_rate, paths(unlabelled)
    )
    patterns = list(read_rttm(Path(path)).values()) if (path := settings.simulation.turns) else []
    prepare_process()
    model, unnormalised = first_model(settings, embeds=not settings.data.train.speech)

    with open_run(Path(out), "diar", TrainSettings, redo=redo) as run:
        skips = Skips(run.path / "skipped.tsv", corpora.totals, settings.data.most_skipped)
        inputs = corpora.fingerprints | {"features.sample_rate": settings.features.sample_rate}
        skips.add(run.stage("audio", inputs, partial(_write_tapes, corpora, machines)))
        sources = Sources(corpora, run.folder("audio"), patterns, settings)
        if unnormalised:
            estimate_statistics(model, sources.plain())
        ctx = StageContext(run, run.path, settings, devices, machines)
        summary = _Recipe(ctx, found, model, sources).train(
            fingerprint([], list(map(stored_turns, patterns)))
        )
        skips.report()
        return run.finish(summary | {"skipped": skips.counts}, started)


def _write_tapes(corpora: Corpora, machines: Machines, folder: Path) -> list[Skip]:
    with machines.helpers(needed=sum(corpora.totals.values()) > _FEW_FILES) as team:
        return corpora.write(team, folder)


class _Recipe:
    def __init__(
        self, ctx: StageContext, found: Configuration, model: Model, sources: Sources
    ) -> None:
        self._run, self._found, self._settings = ctx.run, found, found.settings
        self._home, self._model, self._sources = ctx, model, sources
        self._results: dict[str, Any] = {}

    def train(self, turns: str) -> dict[str, Any]:
        settings, sources = self._settings, self._sources
        simulated = [name for name in ("frozen", "joint") if getattr(settings, name).epochs]
        shared = _shared_inputs(settings)
        later = shared | {"the turns": turns}
        later |= settings.model_dump(include={"objective", "profiles", "batching"})
        later |= {"simulation": settings.simulation.model_dump(exclude={"turns"})}
        later |= {"selection": settings.selection.model_dump(include={"by", "keep"})}

        if settings.speakers.epochs:
            self._stage("speakers", shared, partial(stages.pretrain, sources))
        embeddings = {} if settings.data.train.speech else self._profiles(shared, bool(simulated))
        for name in simulated:
            self._stage(name, later, partial(stages.on_simulation, sources, embeddings))
        if settings.refining.epochs and self._can_listen():
            self._refine(later)
        if settings.adapting.epochs:
            self._adapt(later, embeddings)
        if settings.tuning.epochs:
            self._stage("tuning", later, partial(stages.on_real_data, sources, embeddings))
        if not _holds(self._run.path / FILE, self._model):  # which may have tuned thresholds
            self._model.save(self._run.path / FILE)
        *_, last = {}, *(own for name, own in self._results.items() if name != "refining")
        return {
            key: value for key, value in last.items() if key in ("der", "nearest_profile_der")
        } | {
            "model": str(self._run.path / FILE),
            "stages": self._results,
            "workers": len(self._home.devices),
            "sync": settings.sync.method if self._home.shared else None,
        }

    @cached_property
    def _listener(self) -> Listener:
        return Listener(self._settings.refining.segmenter or None)

    def _can_listen(self) -> bool:
        """A run that has heard its conversations needs the first pass no more."""
        try:
            return "evidence" in self._run.seconds or bool(self._listener)
        except HubbubError as error:
            if self._settings.refining.segmenter:
                raise
            log.warning("going on without training the refiner: %s in refining.segmenter", error)
            return False

    def _refine(self, inputs: dict[str, Any]) -> None:
        def make(folder: Path) -> dict[str, Any]:
            ctx = self._ctx(folder)
            return refining.write_evidence(self._sources, self._listener, ctx, self._model)

        wanted = {"refining.conversations": self._settings.refining.conversations}
        before = self._run.stage("evidence", inputs | wanted, make)
        self._stage("refining", inputs, partial(refining.refine, self._run.folder("evidence")))
        self._results["refining"] = self._results["refining"] | before

    def _adapt(self, inputs: dict[str, Any], embeddings: Embeddings) -> None:
        def make(folder: Path) -> dict[str, Any]:
            return adapting.label(self._sources, self._listener, self._ctx(folder))

        sure, labels = self._run.stage("labelling", {}, make), self._run.folder("labelling")
        self._stage("adapting", inputs, partial(adapting.adapt, self._sources, labels, embeddings))
        self._results["adapting"] = self._results["adapting"] | sure

    def _profiles(self, inputs: dict[str, Any], simulating: bool) -> Embeddings:
        def make(folder: Path) -> None:
            wanted = self._sources.enrolled(simulating)
            stages.write_profiles(wanted, self._ctx(folder), self._model)

        self._run.stage("profiles", inputs | {"simulating": simulating}, make)
        return stages.read_profiles(self._run.folder("profiles"))

    def _stage(
        self,
        name: str,
        inputs: dict[str, Any],
        make: Callable[[StageContext, Model], dict[str, Any]],
    ) -> None:
        run, stage = self._run, getattr(self._settings, name)

        def begin(folder: Path) -> dict[str, Any]:
            self._found.write(run.path)
            run.begin(None, FILE)
            return make(self._ctx(folder), self._model)

        # Unless the rate's fall depends on it, a stage can be given more epochs and go on.
        growing = {} if stage.decay == "linear" else {f"{name}.epochs": stage.epochs}
        inputs = inputs | {
            name: stage.model_dump(exclude={"segmenter", *["epochs"] * bool(growing)})
        }
        self._results[name] = run.stage(name, inputs, begin, precious=True, growing=growing)
        self._model = Model.load(run.folder(name))

    def _ctx(self, folder: Path) -> StageContext:
        return replace(self._home, folder=folder)


def _holds(file: Path, model: Model) -> bool:
    try:
        return Model.load(file).has_weights_of(model)
    except HubbubError:
        return False


def _named_files(settings: TrainSettings) -> list[Path]:
    data, start = settings.data, settings.start
    names = [*start.weights, start.embedder, data.statistics]
    for streams in (data.train, data.dev):
        names += [streams.speech, streams.profile, streams.labels, *streams.shapes]
    return [file / FILE if file.is_dir() else file for file in map(file_of, filter(None, names))]


def _shared_inputs(settings: TrainSettings) -> dict[str, Any]:
    """What every stage's result depends on. Files count by their contents, not their places."""
    sections = {"seed", "features", "network", "optimiser", "spec_augment"}
    cutting = {"chunk_seconds", "shift_seconds", "held_out", "labels"}
    return settings.model_dump(include=sections) | {
        "a file named in start or data": digest(map(whole, _named_files(settings))),
        "start.weights": [e.removeprefix(str(file_of(e))) for e in settings.start.weights],
        "data": settings.data.model_dump(include=cutting),
        "acoustics": settings.acoustics.model_dump(exclude={"rooms", "noises"}),
        "simulation.speeds": settings.simulation.speeds,
    }
