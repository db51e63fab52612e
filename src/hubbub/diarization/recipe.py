"""From speakers' audio, recordings with references or FunASR's streams to a trained SOND."""

import time
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

from hubbub.base.errors import HubbubError
from hubbub.base.files import Place, paths, write_json
from hubbub.diarization import learning, stages
from hubbub.diarization.configuration import Configuration, configure
from hubbub.diarization.data.material import Folders, Material
from hubbub.diarization.data.taping import content_digest, fingerprint
from hubbub.diarization.model import FILE, Model
from hubbub.diarization.settings import TrainSettings
from hubbub.diarization.sources import Sources
from hubbub.diarization.start import estimate_statistics, file_of, first_model
from hubbub.formats.rttm import Turn, read_rttm
from hubbub.runtime.local import default_workers, team_of
from hubbub.training.arithmetic import devices_of, prepare_process
from hubbub.training.run import Run, open_run
from hubbub.training.skips import Skips

_FEW_FILES = 100  # are decoded sooner than workers start


def train(
    data: Place | Sequence[Place] = (),
    out: Place | None = None,
    *,
    dev: Place | Sequence[Place] = (),
    init: Place | None = None,
    preset: str | None = None,
    config: Place | Mapping[str, Any] | None = None,
    overrides: Sequence[str] = (),
    turns: Place | None = None,
    rooms: Place | None = None,
    noises: Place | None = None,
    workers: int | None = None,
    sync: str | None = None,
    device: str = "auto",
    seed: int | None = None,
    redo: bool = False,
) -> dict[str, Any]:
    """Train SOND in the run folder ``out``, or go on with it, and return the summary.

    Each folder of ``data`` and ``dev`` is a corpus of single speakers, or recordings with RTTM.
    ``config`` is Hubbub's or FunASR's, as a YAML file or a mapping, and ``overrides`` are
    ``key=value`` strings of either. ``preset`` is ``small`` or ``full``.
    """
    started = time.perf_counter()
    given, held = (Folders.read(paths(folders)) for folders in (data, dev))
    places = {"simulation.turns": turns, "acoustics.rooms": rooms, "acoustics.noises": noises}
    flags = {name: place and str(Path(place)) for name, place in places.items()}
    flags |= {"seed": seed, "sync.method": sync, "workers": workers}  # type: ignore[dict-item]
    found = configure(given, held, init and Path(init), preset, config, overrides, flags)
    settings = found.settings
    if not (out := out or found.out):
        raise HubbubError("name a folder for the run with --out")
    devices = devices_of(device, settings.workers or None)
    if devices == ["cpu"] and not workers and (sync or not settings.workers):
        devices *= max(default_workers(), 2 if sync else 1)
    material = Material(given, held, settings.acoustics, settings.features.sample_rate)
    patterns = list(read_rttm(Path(path)).values()) if (path := settings.simulation.turns) else []
    prepare_process()
    model, unnormalised = first_model(settings, embeds=not settings.data.train.speech)

    with open_run(Path(out), "diar", redo=redo) as run:
        recipe = _Recipe(run, found, devices, model)
        sources = recipe.read(material, patterns)
        if unnormalised:
            streams = settings.data.train.speech
            estimate_statistics(model, (sources.real({}) if streams else sources.monologues())[0])
        summary = recipe.train(sources, fingerprint([], patterns))
        summary["seconds"] = round(time.perf_counter() - started, 2)
        write_json(run.path / "summary.json", summary)
    return summary


class _Recipe:
    def __init__(self, run: Run, found: Configuration, devices: list[str], model: Model) -> None:
        self._run, self._found, self._settings = run, found, found.settings
        self._devices, self._model = devices, model
        self._results: dict[str, Any] = {}

    def read(self, material: Material, patterns: Sequence[Sequence[Turn]]) -> Sources:
        run, settings = self._run, self._settings

        def make(folder: Path) -> Any:
            with team_of(default_workers() * (sum(material.totals.values()) > _FEW_FILES)) as team:
                return material.write(team, folder)

        rate = {"features.sample_rate": settings.features.sample_rate}
        self._skips = Skips(run.path / "skipped.txt", material.totals, settings.data.most_skipped)
        self._skips.add(run.stage("audio", material.fingerprints | rate, make))
        return Sources(material, run.folder("audio"), patterns, settings)

    def train(self, sources: Sources, turns: str) -> dict[str, Any]:
        settings = self._settings
        simulated = [name for name in ("frozen", "joint") if getattr(settings, name).epochs]
        shared = _shared_inputs(settings)
        later = shared | {"the turns": turns}
        later |= settings.model_dump(include={"objective", "profiles", "batching"})
        later |= {"simulation": settings.simulation.model_dump(exclude={"turns"})}
        later |= {"selection": settings.selection.model_dump(include={"by", "keep"})}

        if settings.speakers.epochs:
            self._stage(
                "speakers", shared, lambda place: stages.pretrain(place, self._model, sources)
            )
        embeddings = {}
        if not settings.data.train.speech:
            self._run.stage(
                "profiles",
                shared | {"simulating": bool(simulated)},
                lambda at: stages.write_profiles(
                    self._place(at), self._model, sources, bool(simulated)
                ),
            )
            embeddings = stages.read_profiles(self._run.folder("profiles"))
        for name in simulated + ["tuning"] * bool(settings.tuning.epochs):

            def make(place: learning.Place, name: str = name) -> dict[str, Any]:
                stage = getattr(settings, name)
                real = name == "tuning"
                pair = (
                    sources.real(embeddings) if real else sources.conversations(stage, embeddings)
                )
                frozen = [*settings.optimiser.frozen, *["encoder"] * (name == "frozen")]
                return stages.train_sond(place, self._model, stage, pair, frozen)

            self._stage(name, later, make)
        self._model.save(self._run.path / FILE)
        self._skips.report()
        *_, last = self._results.values()
        return {key: value for key, value in last.items() if key.endswith("der")} | {
            "model": str(self._run.path / FILE),
            "stages": self._results,
            "workers": len(self._devices),
            "sync": settings.sync.method if len(self._devices) > 1 else None,
            "skipped": self._skips.counts,
        }

    def _stage(
        self, name: str, inputs: dict[str, Any], make: Callable[[learning.Place], dict[str, Any]]
    ) -> None:
        run, stage = self._run, getattr(self._settings, name)

        def begin(folder: Path) -> dict[str, Any]:
            self._found.write(run.path)
            for outdated in (FILE, "summary.json"):
                (run.path / outdated).unlink(missing_ok=True)
            return make(self._place(folder))

        # Unless the rate's fall depends on it, a stage can be given more epochs and go on.
        growing = {} if stage.decay == "linear" else {f"{name}.epochs": stage.epochs}
        inputs = inputs | {name: stage.model_dump(exclude={"epochs"} if growing else None)}
        self._results[name] = run.stage(name, inputs, begin, precious=True, growing=growing)
        self._model = Model.load(run.folder(name))

    def _place(self, folder: Path) -> learning.Place:
        return learning.Place(self._run, folder, self._settings, self._devices)


def _shared_inputs(settings: TrainSettings) -> dict[str, Any]:
    """What every stage's result depends on. Files count by their contents, not their places."""
    data, start = settings.data, settings.start
    names = [*start.weights, start.embedder, data.statistics]
    for streams in (data.train, data.dev):
        names += [streams.speech, streams.profile, streams.labels, *streams.shapes]
    files = [file_of(name) for name in names if name]
    inputs = settings.model_dump(
        include={"seed", "features", "network", "optimiser", "spec_augment"}
    )
    return inputs | {
        "the files named in start and data": content_digest(
            [f / FILE if f.is_dir() else f for f in files]
        ),
        "start.weights": [entry.removeprefix(str(file_of(entry))) for entry in start.weights],
        "data": data.model_dump(include={"chunk_seconds", "shift_seconds", "held_out", "labels"}),
        "acoustics": settings.acoustics.model_dump(exclude={"rooms", "noises"}),
        "simulation.speeds": settings.simulation.speeds,
    }
