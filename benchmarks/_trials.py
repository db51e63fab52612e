"""Trials of sequence training, which all start from one cross-entropy model of Mini LibriSpeech.

That model and each trial's result are kept under ``.cache``. Delete the folder to measure anew.
"""

import shutil
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

from _common import CACHE

from hubbub import asr
from hubbub.asr.data.corpus import read_sources
from hubbub.asr.data.examples import sentences, total_frames
from hubbub.asr.decoding.recognizer import Decoder
from hubbub.asr.decoding.stored import save_model
from hubbub.asr.lang.dictionary import Dictionary
from hubbub.asr.settings import TrainSettings
from hubbub.asr.stages.alignments import Alignments
from hubbub.asr.stages.context import StageContext
from hubbub.asr.stages.defaults import for_corpus
from hubbub.asr.stages.first_stage import ALIGNMENTS
from hubbub.asr.stages.prepare import prepare
from hubbub.asr.stages.sequence import DEV_LATTICES, RecipeSequenceTrainer
from hubbub.asr.stages.start import FlatStart
from hubbub.asr.stages.tuning import assessed
from hubbub.base.config import load_settings
from hubbub.base.files import read_json
from hubbub.base.skips import Skips
from hubbub.formats.automata import Fst
from hubbub.runtime.local import LocalTeam, default_workers
from hubbub.training.compute import Compute, prepare_process
from hubbub.training.run import Run, open_run

FOLDER = CACHE / "librispeech"
DEFAULT = FOLDER / "default"


def files(data: Path) -> dict[str, Path]:
    folder = data / "data" / "librispeech_mini"
    names = {"corpus": "train", "dev": "dev", "lexicon": "lexicon.txt", "lm": "lm.arpa"}
    return {role: folder / name for role, name in names.items()}


def default_run(data: Path) -> dict[str, Any]:
    """The summary of the recipe with no setting changed."""
    if not (DEFAULT / "summary.json").exists():
        asr.train(out=DEFAULT, **files(data))
    return read_json(DEFAULT / "summary.json")


class _Untuned(RecipeSequenceTrainer):
    """Decodes dev once, with the options that it is given, which saves most of a short trial."""

    def dev_errors(self, decoder: Decoder) -> dict[str, Any]:
        return assessed(self._ctx, decoder)[1]


@dataclass(frozen=True)
class Trials:
    ctx: StageContext
    start: Decoder
    references: Alignments
    before: dict[str, Any]

    @cached_property
    def denominator(self) -> Fst:
        system, train = self.start.model.system, self.ctx.train
        return self.ctx.language.denominator_graph(
            system, sentences(train), self.references.pronunciation_stats(train, system)
        )

    def run(
        self, name: str, overrides: Sequence[str], every: int = 1, tuned: bool = True
    ) -> dict[str, Any]:
        """One pass over every so-manieth utterance: its figures, and the gain in dev accuracy."""
        settings = load_settings(TrainSettings, None, ["sequence.passes=1", *overrides])
        settings = for_corpus(settings, total_frames(self.ctx.train), self.ctx.hours)
        train = self.ctx.train[::every]

        def make(folder: Path) -> dict[str, Any]:
            shutil.copy(self.ctx.run.folder("sequence") / DEV_LATTICES, folder)
            ctx = replace(self.ctx, run=run, settings=settings, train=train)
            kind = RecipeSequenceTrainer if tuned else _Untuned
            training = kind(ctx, self.start, self.references, self.denominator, folder)
            decoder, result = training.train(self.before)
            words = Dictionary.load(DEFAULT / "ce")
            save_model(run.path / "model", decoder.model, decoder.graph, decoder.options, words)
            return result

        with open_run(FOLDER / name, "asr", TrainSettings, redo=True) as run:
            inputs = settings.model_dump(exclude={"faults"}) | {"every": every, "tuned": tuned}
            result = run.stage("sequence", inputs, make)
        last = result["passes"][-1]
        gain = 100 * (last["dev_accuracy"] - result["dev_accuracy_before"])
        return last | {"gain": gain, "setbacks": result["setbacks"]}


@contextmanager
def trials(data: Path, workers: int | None = None) -> Iterator[Trials]:
    summary, sources = default_run(data), read_sources(**files(data))
    prepare_process()
    totals = {"train": len(sources.train), "dev": len(sources.dev)}
    with LocalTeam(workers or default_workers()) as team:
        run = Run(DEFAULT, "asr", False, TrainSettings.legacy_values())
        skips = Skips(FOLDER / "skipped.tsv", totals, 1)
        ctx, _ = prepare(run, team, FlatStart(), sources, TrainSettings(), Compute.choose(), skips)
        references = Alignments(run.folder("cross-entropy") / ALIGNMENTS)
        yield Trials(ctx, Decoder.load(DEFAULT / "ce"), references, summary["ce"])
