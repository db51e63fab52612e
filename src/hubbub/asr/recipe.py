"""The whole recipe, stage by stage: from a corpus to a sequence-trained recognizer."""

import time
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import Any

from hubbub.asr.data.corpus import Sources
from hubbub.asr.data.examples import sentences, total_frames
from hubbub.asr.decoding.recognizer import Decoder
from hubbub.asr.lang.dictionary import Dictionary
from hubbub.asr.models.acoustic import AcousticModel
from hubbub.asr.settings import TrainSettings
from hubbub.asr.stages import cross_entropy
from hubbub.asr.stages.alignments import Alignments
from hubbub.asr.stages.checks import checked_sources
from hubbub.asr.stages.context import StageContext
from hubbub.asr.stages.defaults import LITTLE_HOURS, read_settings
from hubbub.asr.stages.language_model import GraphMaker, fingerprint, novelty
from hubbub.asr.stages.prepare import ALIGNMENTS, prepare
from hubbub.asr.stages.sequence import RecipeSequenceTrainer
from hubbub.asr.stages.start import FlatStart, ModelStart, Start
from hubbub.base.config import dump_settings, load_settings
from hubbub.base.errors import HubbubError
from hubbub.base.files import StrPath
from hubbub.base.fingerprint import digest
from hubbub.base.progress import log
from hubbub.base.skips import Skips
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
    lm: StrPath | Sequence[StrPath] | None = None,
    open_vocabulary: bool = False,
    init: StrPath | None = None,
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
    ``lm`` is an ARPA model, or texts to mix with the transcripts. ``open_vocabulary`` spells unseen
    words. ``init`` is a trained model to go on from, which keeps its phones, tree and words.
    ``config`` is a YAML file or a mapping, and ``overrides`` are ``section.key=value`` strings.
    ``cluster`` is a Ray cluster's address.
    """
    started = time.perf_counter()
    if init and Path(init).resolve().is_relative_to(Path(out).resolve()):
        raise HubbubError(f"the run would replace {init}, which it reads: name another --out")
    start = ModelStart.load(Path(init)) if init else FlatStart()
    kind = start.model.network.kind if isinstance(start, ModelStart) else None
    flags = {
        "seed": seed,
        "sync.method": sync,
        "decoding.vocabulary": "open" if open_vocabulary else None,
    }
    settings = start.constrained(read_settings(config, overrides, flags, kind))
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
    sources = checked_sources(
        settings,
        corpus,
        dev,
        lexicon,
        lm,
        language,
        digraphs,
        tier,
        start.words,
        settings.decoding.order,
    )
    with (
        open_run(Path(out), "asr", TrainSettings, redo=redo) as run,
        machines.team(workers, gpus=bool(replicas) and devices[0] != "cpu") as team,
    ):
        totals = {"train": len(sources.train)} | ({"dev": len(sources.dev)} if dev else {})
        skips = Skips(run.path / "skipped.tsv", totals, settings.data.most_skipped)
        ctx, model = prepare(run, team, start, sources, settings, compute, skips)
        log.info("%s", novelty(ctx, sources))
        summary = _train(replace(ctx, replicas=replicas), start, model, sources)
        summary |= {
            "train_utterances": len(ctx.train),
            "train_hours": total_frames(ctx.train) * model.front_end.frame_seconds / 3600,
            "dev_utterances": len(ctx.dev),
            "sample_rate": model.front_end.sample_rate,
            "states": model.system.pdfs,
            "skipped": skips.counts,
            "unknown_words": len(sources.unknown),
            "dev_novelty": novelty(ctx, sources).to_json(),
            "stage_seconds": run.seconds,
        }
        summary = run.finish(summary, started)
        skips.report()
        return summary


def _train(
    ctx: StageContext, start: Start, aligning: AcousticModel, sources: Sources
) -> dict[str, Any]:
    run, settings, config = ctx.run, ctx.settings, dump_settings(ctx.settings)
    train = sentences(ctx.train)

    def train_cross_entropy(folder: Path) -> dict[str, Any]:
        run.begin(config, "ce", "model")
        network, first = start.network(ctx, aligning), run.folder(start.stage) / ALIGNMENTS
        return cross_entropy.CrossEntropyTrainer(ctx, aligning, network, first, folder).train()

    inputs = settings.model_dump(include={"network", "ce", "sync"})
    training = run.stage("cross-entropy", inputs, train_cross_entropy, precious=True)
    model = AcousticModel.load(run.folder("cross-entropy") / cross_entropy.MODEL)
    references = Alignments(run.folder("cross-entropy") / cross_entropy.ALIGNMENTS)

    @cache
    def dictionary() -> Dictionary:
        # In little audio, accidental pauses would decide between words that sound alike.
        counted = ctx.train if ctx.hours >= LITTLE_HOURS else []
        stats = references.pronunciation_stats(counted, model.system)
        return Dictionary(ctx.language.lexicon, sources.g2p, stats)

    def tune_cross_entropy(folder: Path) -> dict[str, Any]:
        run.begin(config, "ce", "model")
        decoder, result = GraphMaker(ctx, sources, model, dictionary()).tuned()
        decoder.save(run.path / "ce")
        dictionary().save(run.path / "ce")
        return result

    inputs = settings.model_dump(include={"decoding"}) | {"the lexicon": digest([sources.lexicon])}
    inputs["the language model"] = fingerprint(sources)
    before = run.stage("tuning", inputs, tune_cross_entropy)
    summary = {"wer": before["wer"], "chosen": "ce", "dev": before, "ce": training | before}

    def train_sequence(folder: Path) -> dict[str, Any] | None:
        run.begin(config, "model")
        decoder = Decoder.load(run.path / "ce")
        stats = dictionary().pronunciation_stats
        result = None
        if settings.sequence.passes:
            denominator = ctx.language.denominator_graph(model.system, train, stats)
            trainer = RecipeSequenceTrainer(ctx, decoder, references, denominator, folder)
            decoder, result = trainer.train(before)
        GraphMaker(ctx, sources, model, dictionary()).with_dev_words(decoder).save(
            run.path / "model"
        )
        dictionary().save(run.path / "model")
        return result

    inputs = settings.model_dump(include={"lattices", "sequence"})
    if not (after := run.stage("sequence", inputs, train_sequence, precious=True)):
        return summary
    best, chosen = after["best"], "sequence" if after["best_pass"] else "ce"
    details = {name: value for name, value in after.items() if name != "best"}
    return summary | {"wer": best["wer"], "chosen": chosen, "dev": best, "sequence": details}
