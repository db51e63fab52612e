"""The whole recipe, stage by stage: from a corpus to a sequence-trained recognizer."""

import shutil
import time
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import Any

from hubbub.asr import cross_entropy
from hubbub.asr.acoustic import AcousticModel
from hubbub.asr.alignment import Alignments
from hubbub.asr.checking import checked_sources
from hubbub.asr.dictionary import Dictionary
from hubbub.asr.examples import HOUR, total_frames
from hubbub.asr.preparation import prepare
from hubbub.asr.recognizer import USUAL_WEIGHT, Balance, Decoder, WordGraph
from hubbub.asr.sequence.passes import SequenceTraining
from hubbub.asr.settings import TrainSettings
from hubbub.asr.sources import Sources, digest
from hubbub.asr.tuning import tune
from hubbub.asr.workshop import Workshop
from hubbub.base.config import dump_settings, load_settings
from hubbub.base.errors import HubbubError
from hubbub.base.files import Place, write_json, write_text
from hubbub.base.progress import log
from hubbub.base.skips import Skips
from hubbub.hmm.habits import Habits
from hubbub.runtime.machines import Machines
from hubbub.training.arithmetic import Arithmetic, devices_of, prepare_process, replica_devices
from hubbub.training.run import open_run


def train(
    corpus: Place,
    out: Place,
    *,
    dev: Place | None = None,
    lexicon: Place | None = None,
    language: str | None = None,
    digraphs: str | Sequence[str] = (),
    tier: str | Sequence[str] = (),
    lm: Place | None = None,
    config: Place | Mapping[str, Any] | None = None,
    overrides: Sequence[str] = (),
    workers: int | None = None,
    sync: str | None = None,
    device: str = "auto",
    cluster: str | None = None,
    seed: int | None = None,
    redo: bool = False,
) -> dict[str, Any]:
    """Train a recognizer in the run folder ``out``, or go on with it, and return the summary.

    Pronunciations come from ``lexicon``, from eSpeak NG for a ``language``, or else from letters
    and ``digraphs``. ``tier`` names the ELAN or TextGrid tiers that hold the transcripts.
    ``config`` is a YAML file or a mapping, and ``overrides`` are ``section.key=value`` strings.
    ``cluster`` is a Ray cluster's address.
    """
    started = time.perf_counter()
    settings = load_settings(TrainSettings, config, overrides, {"seed": seed, "sync.method": sync})
    if "," in device and settings.sync.method == "none":
        settings = load_settings(TrainSettings, settings, ["sync.method=gossip"])
    machines, devices = Machines(cluster, settings.faults), devices_of(device)
    replicas = []
    if settings.sync.method != "none":
        # Beside this machine's GPUs, more workers make lattices than hold replicas.
        count = workers if cluster or devices == ["cpu"] else None
        replicas = replica_devices(machines, device, count)
        workers = workers or max(len(replicas), 1 if cluster else machines.capacity())
        if workers < len(replicas):
            raise HubbubError(f"{len(replicas)} devices need as many workers: raise --workers")
    arithmetic = Arithmetic.choose(devices[0], settings.precision)
    prepare_process()
    sources = checked_sources(settings, corpus, dev, lexicon, lm, language, digraphs, tier)
    with (
        open_run(Path(out), "asr", redo=redo) as run,
        machines.team(workers, gpus=bool(replicas) and devices[0] != "cpu") as team,
    ):
        totals = {"train": len(sources.train)} | ({"dev": len(sources.dev)} if dev else {})
        skips = Skips(run.path / "skipped.tsv", totals, settings.data.most_skipped)
        shop, untrained = prepare(run, team, sources, settings, arithmetic, skips)
        summary = _train(replace(shop, replicas=replicas), untrained, sources)
        summary |= {
            "train_utterances": len(shop.train),
            "train_hours": total_frames(shop.train) / HOUR,
            "dev_utterances": len(shop.dev),
            "sample_rate": untrained.front_end.sample_rate,
            "states": untrained.system.pdfs,
            "skipped": skips.counts,
            "unknown_words": len(sources.unknown),
            "stage_seconds": run.seconds,
            "seconds": round(time.perf_counter() - started, 2),
        }
        write_json(run.path / "summary.json", summary)
        skips.report()
        return summary


def _train(shop: Workshop, untrained: AcousticModel, sources: Sources) -> dict[str, Any]:
    run, values = shop.run, shop.settings.model_dump()

    def begin(folder: Path, outdated: Sequence[str] = ("ce", "model")) -> Path:
        """Models of earlier settings must not pass for this run's."""
        write_text(run.path / "config.yaml", dump_settings(shop.settings))
        for name in outdated:
            shutil.rmtree(run.path / name, ignore_errors=True)
        (run.path / "summary.json").unlink(missing_ok=True)
        return folder

    first = Alignments(run.folder("flat-start") / "alignments.store")
    training = run.stage(
        "cross-entropy",
        {name: values[name] for name in ("network", "ce", "sync")},
        lambda folder: cross_entropy.train_cross_entropy(shop, untrained, first, begin(folder)),
        precious=True,
    )
    model = AcousticModel.load(run.folder("cross-entropy") / cross_entropy.MODEL)
    references = Alignments(run.folder("cross-entropy") / cross_entropy.ALIGNMENTS)

    @cache
    def habits() -> Habits:
        return references.habits(shop.train if shop.sizes.learns_habits else [], model.system)

    def dictionary() -> Dictionary:
        return Dictionary(shop.language.lexicon, sources.spelling, habits())

    def tune_cross_entropy(folder: Path) -> dict[str, Any]:
        begin(folder)
        wanted = shop.settings.decoding
        balance = Balance(USUAL_WEIGHT, 0.0, wanted.beam, wanted.max_active)
        decoder = Decoder(model, _decoding_graph(shop, model, sources, habits()), balance)
        decoder, result = tune(shop.team, decoder, shop.dev, shop.banks)
        log.info("  dev WER %.2f%%", result["wer"])
        decoder.save(run.path / "ce")
        dictionary().save(run.path / "ce")
        return result

    lm = None if sources.lm is None else digest(sources.lm.orders)
    inputs = {"the language model": lm, "the lexicon": digest(sources.lexicon)}
    inputs["decoding"] = values["decoding"]
    before = run.stage("tuning", inputs, tune_cross_entropy)
    summary = {"wer": before["wer"], "chosen": "ce", "dev": before, "ce": training | before}

    def train_sequence(folder: Path) -> dict[str, Any] | None:
        begin(folder, ["model"])
        start, result = Decoder.load(run.path / "ce"), None
        if shop.sizes.passes:
            competitors = shop.language.competitor_graph(model.system, shop.train, habits())
            training = SequenceTraining(shop, start, references, competitors, folder)
            result = training.run(before, run.path / "model")
        else:
            start.save(run.path / "model")
        dictionary().save(run.path / "model")
        return result

    inputs = {name: values[name] for name in ("lattices", "sequence")}
    if not (after := run.stage("sequence", inputs, train_sequence, precious=True)):
        return summary
    best, chosen = after["best"], "sequence" if after["best_pass"] else "ce"
    details = {name: value for name, value in after.items() if name != "best"}
    return summary | {"wer": best["wer"], "chosen": chosen, "dev": best, "sequence": details}


def _decoding_graph(
    shop: Workshop, model: AcousticModel, sources: Sources, habits: Habits
) -> WordGraph:
    lm = sources.lm or shop.language.ngram(shop.train, shop.settings.decoding.order)
    return WordGraph(*shop.language.decoding_graph(model.system, lm, habits))
