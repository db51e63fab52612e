"""The whole recipe, stage by stage: from a corpus to a sequence-trained recognizer."""

import shutil
import time
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import Any

from hubbub.asr.data.corpus import Sources
from hubbub.asr.data.examples import HOUR, total_frames
from hubbub.asr.decoding.recognizer import USUAL_WEIGHT, DecodeOptions, Decoder, WordGraph
from hubbub.asr.lang.dictionary import Dictionary
from hubbub.asr.models.acoustic import AcousticModel
from hubbub.asr.settings import TrainSettings
from hubbub.asr.stages import cross_entropy
from hubbub.asr.stages.alignments import Alignments
from hubbub.asr.stages.checks import checked_sources
from hubbub.asr.stages.context import StageContext
from hubbub.asr.stages.prepare import prepare
from hubbub.asr.stages.sequence import SequenceTraining
from hubbub.asr.stages.tuning import tune
from hubbub.base.config import dump_settings, load_settings
from hubbub.base.errors import HubbubError
from hubbub.base.files import StrPath, write_json, write_text
from hubbub.base.fingerprint import digest
from hubbub.base.progress import log
from hubbub.base.skips import Skips
from hubbub.hmm.pronunciation_stats import PronunciationStats
from hubbub.runtime.machines import Machines
from hubbub.training.compute import Compute, devices_of, prepare_process, replica_devices
from hubbub.training.run import open_run


def train(
    corpus: StrPath,
    out: StrPath,
    *,
    dev: StrPath | None = None,
    lexicon: StrPath | None = None,
    language: str | None = None,
    digraphs: str | Sequence[str] = (),
    tier: str | Sequence[str] = (),
    lm: StrPath | None = None,
    config: StrPath | Mapping[str, Any] | None = None,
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
    compute = Compute.choose(devices[0], settings.precision)
    prepare_process()
    sources = checked_sources(settings, corpus, dev, lexicon, lm, language, digraphs, tier)
    with (
        open_run(Path(out), "asr", TrainSettings, redo=redo) as run,
        machines.team(workers, gpus=bool(replicas) and devices[0] != "cpu") as team,
    ):
        totals = {"train": len(sources.train)} | ({"dev": len(sources.dev)} if dev else {})
        skips = Skips(run.path / "skipped.tsv", totals, settings.data.most_skipped)
        ctx, untrained = prepare(run, team, sources, settings, compute, skips)
        summary = _train(replace(ctx, replicas=replicas), untrained, sources)
        summary |= {
            "train_utterances": len(ctx.train),
            "train_hours": total_frames(ctx.train) / HOUR,
            "dev_utterances": len(ctx.dev),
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


def _train(ctx: StageContext, untrained: AcousticModel, sources: Sources) -> dict[str, Any]:
    run, values = ctx.run, ctx.settings.model_dump()

    def begin(folder: Path, outdated: Sequence[str] = ("ce", "model")) -> Path:
        """Models of earlier settings must not pass for this run's."""
        write_text(run.path / "config.yaml", dump_settings(ctx.settings))
        for name in outdated:
            shutil.rmtree(run.path / name, ignore_errors=True)
        (run.path / "summary.json").unlink(missing_ok=True)
        return folder

    first = Alignments(run.folder("flat-start") / "alignments.store")
    training = run.stage(
        "cross-entropy",
        {name: values[name] for name in ("network", "ce", "sync")},
        lambda folder: cross_entropy.train_cross_entropy(ctx, untrained, first, begin(folder)),
        precious=True,
    )
    model = AcousticModel.load(run.folder("cross-entropy") / cross_entropy.MODEL)
    references = Alignments(run.folder("cross-entropy") / cross_entropy.ALIGNMENTS)

    @cache
    def pronunciation_stats() -> PronunciationStats:
        return references.pronunciation_stats(
            ctx.train if ctx.sizes.learns_pronunciations else [], model.system
        )

    def dictionary() -> Dictionary:
        return Dictionary(ctx.language.lexicon, sources.g2p, pronunciation_stats())

    def tune_cross_entropy(folder: Path) -> dict[str, Any]:
        begin(folder)
        wanted = ctx.settings.decoding
        options = DecodeOptions(USUAL_WEIGHT, 0.0, wanted.beam, wanted.max_active)
        decoder = Decoder(
            model, _decoding_graph(ctx, model, sources, pronunciation_stats()), options
        )
        decoder, result = tune(ctx.team, decoder, ctx.dev, ctx.feats)
        log.info("  dev WER %.2f%%", result["wer"])
        decoder.save(run.path / "ce")
        dictionary().save(run.path / "ce")
        return result

    lm = None if sources.lm is None else digest([sources.lm.orders])
    inputs = {"the language model": lm, "the lexicon": digest([sources.lexicon])}
    inputs["decoding"] = values["decoding"]
    before = run.stage("tuning", inputs, tune_cross_entropy)
    summary = {"wer": before["wer"], "chosen": "ce", "dev": before, "ce": training | before}

    def train_sequence(folder: Path) -> dict[str, Any] | None:
        begin(folder, ["model"])
        start, result = Decoder.load(run.path / "ce"), None
        if ctx.sizes.passes:
            denominator = ctx.language.denominator_graph(
                model.system, ctx.train, pronunciation_stats()
            )
            training = SequenceTraining(ctx, start, references, denominator, folder)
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
    ctx: StageContext,
    model: AcousticModel,
    sources: Sources,
    pronunciation_stats: PronunciationStats,
) -> WordGraph:
    lm = sources.lm or ctx.language.ngram(ctx.train, ctx.settings.decoding.order)
    return WordGraph(*ctx.language.decoding_graph(model.system, lm, pronunciation_stats))
