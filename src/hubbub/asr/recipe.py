"""The whole recipe, stage by stage: from a corpus to a sequence-trained recognizer."""

import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import replace
from functools import cache, partial
from pathlib import Path
from typing import Any

from hubbub.asr.data.corpus import Sources
from hubbub.asr.data.examples import TAUGHT, sentences, total_frames
from hubbub.asr.decoding.ctc_models import ctc_model
from hubbub.asr.decoding.locating import is_pretrained
from hubbub.asr.decoding.recognizer import Decoder
from hubbub.asr.decoding.stored import check_whole, read_options, save_model
from hubbub.asr.lang.dictionary import Dictionary
from hubbub.asr.lang.word_graph import WordGraph
from hubbub.asr.models.acoustic import AcousticModel
from hubbub.asr.models.pretrained import Pretrained
from hubbub.asr.settings import TrainSettings
from hubbub.asr.stages import first_stage
from hubbub.asr.stages.acoustics import recordings_of
from hubbub.asr.stages.alignments import Alignments
from hubbub.asr.stages.checks import checked_sources
from hubbub.asr.stages.context import StageContext
from hubbub.asr.stages.cross_entropy import CrossEntropyTrainer
from hubbub.asr.stages.ctc import CtcTrainer
from hubbub.asr.stages.cutting import with_long_ones_cut
from hubbub.asr.stages.defaults import ENCODER, LITTLE_HOURS, read_settings
from hubbub.asr.stages.dev_errors import audio_of
from hubbub.asr.stages.encoder_start import EncoderStart
from hubbub.asr.stages.language_model import GraphMaker, fingerprint, novelty
from hubbub.asr.stages.prepare import ALIGNMENTS, prepare
from hubbub.asr.stages.sequence import RecipeSequenceTrainer
from hubbub.asr.stages.start import FlatStart, ModelStart, Start
from hubbub.asr.stages.teaching import UNTRANSCRIBED, Teacher
from hubbub.asr.stages.tuning import assessed
from hubbub.base.config import dump_settings, load_settings
from hubbub.base.errors import HubbubError
from hubbub.base.files import StrPath
from hubbub.base.fingerprint import digest
from hubbub.base.guard import guarded
from hubbub.base.progress import log
from hubbub.base.skips import Skip, Skips
from hubbub.base.text import names
from hubbub.formats.corpora.reading import Reading
from hubbub.formats.run_files import edition_of
from hubbub.runtime.machines import Machines
from hubbub.training.compute import Compute, prepare_process
from hubbub.training.devices import devices_of, replica_devices
from hubbub.training.run import open_run


@guarded()
def train(
    corpus: StrPath | Sequence[StrPath] | None,
    out: StrPath,
    *,
    dev: StrPath | None = None,
    lexicon: StrPath | None = None,
    language: str | None = None,
    digraphs: str | Sequence[str] = (),
    rules: StrPath | None = None,
    tier: str | Sequence[str] = (),
    transcripts: str | None = None,
    speaker_pattern: str | None = None,
    lm: StrPath | Sequence[StrPath] | None = None,
    open_vocabulary: bool = False,
    encoder: StrPath | None = None,
    network: str | None = None,
    init: StrPath | None = None,
    teacher: StrPath | None = None,
    untranscribed: StrPath | Sequence[StrPath] = (),
    rooms: StrPath | None = None,
    noises: StrPath | None = None,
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

    Pronunciations come from ``lexicon``, from eSpeak NG for a ``language``, from a file of
    ``rules``, or else from letters and ``digraphs``. There may be several corpora. ``tier`` names
    the ELAN or TextGrid tiers that hold the words, and ``transcripts`` their files, as
    ``{stem}.words``. ``speaker_pattern`` is a regular expression for the speaker in a file's name.
    ``lm`` is an ARPA model, or texts to mix with the transcripts. ``open_vocabulary`` spells unseen
    words. ``encoder`` is a pretrained one to train on: a hub's name, or a folder. ``init`` is a
    trained model to go on from, ours or a hub's CTC model, which keeps its phones and words.
    ``network`` is ``mlp`` or ``tdnnf``, which hear ``rooms`` (impulse responses) and ``noises``.
    A ``teacher`` model labels the ``untranscribed`` recordings, and ``corpus`` may then be None.
    ``config`` is a YAML file or a mapping, and ``overrides`` are ``section.key=value`` strings.
    ``cluster`` is a Ray cluster's address.
    """
    started = time.perf_counter()
    for read in filter(None, (init, teacher)):
        if Path(read).resolve().is_relative_to(Path(out).resolve()):
            raise HubbubError(f"the run would replace {read}, which it reads: name another --out")
    if not (corpus or teacher):
        raise HubbubError("there is nothing to train on: name a corpus, or give --teacher")
    flags = {
        "seed": seed,
        "encoder.name": encoder and str(encoder),
        "network.kind": network,
        "acoustics.rooms": rooms and str(rooms),
        "acoustics.noises": noises and str(noises),
        "sync.method": sync,
        "decoding.vocabulary": "open" if open_vocabulary else None,
    }
    devices = devices_of(device)
    start, settings = _start(init, partial(read_settings, config, overrides, flags))
    settings = start.constrained(settings, devices[0] != "cpu")
    if network not in (None, settings.network.kind):
        raise HubbubError(
            f"--init keeps its '{settings.network.kind}' network: leave out --network"
        )
    if "," in device and settings.sync.method == "none":
        settings = load_settings(TrainSettings, settings, ["sync.method=gossip"])
    machines, replicas = Machines(cluster, settings.faults), []
    if settings.sync.method != "none" and devices[0] != "cpu":  # the workers are a team apart
        replicas = replica_devices(machines, device, None, least=1 if cluster else 2)
        replicas = replicas[: workers if cluster else None]
    elif settings.sync.method != "none":
        listed = len(devices) > 1
        replicas = replica_devices(machines, device, None if listed else workers)
        workers = workers or max(len(replicas), machines.capacity() if listed else 1)
        if workers < len(replicas):
            raise HubbubError(f"{len(replicas)} devices need as many workers: raise --workers")
    compute = Compute.choose(devices[0], settings.precision)
    prepare_process()
    reading, edition = Reading(names(tier), transcripts, speaker_pattern), edition_of(Path(out))
    files = corpus, dev, lexicon, lm, language, digraphs, rules, reading, start.words, edition
    recordings_of(settings.acoustics)
    read_files = partial(checked_sources, settings, start.encoder_size(settings), *files)
    sources = read_files(quietly=bool(teacher))
    labeller = Teacher.of(teacher, untranscribed, lm)
    with open_run(Path(out), "asr", TrainSettings, redo=redo) as run, ExitStack() as stack:
        totals, unread = {"train": len(sources.train), "dev": len(sources.dev)}, list[Skip]()
        if labeller:
            least = settings.teacher.confidence
            taught, unread = labeller.taught(run, least, machines, workers, compute.device)
            totals |= {UNTRANSCRIBED: len(labeller.recordings), TAUGHT: len(taught)}
            sources = read_files(taught=taught)
        totals = {name: count for name, count in totals.items() if count}
        skips = Skips(run.path / "skipped.tsv", totals, settings.data.most_skipped)
        skips.add(unread)
        team = stack.enter_context(machines.team(workers))
        if edition > 1:  # before, long recordings were skipped
            sources = with_long_ones_cut(run, team, sources, settings, init, skips)
        ctx, model = prepare(run, team, start, sources, settings, compute, skips)
        log.info("%s", dev_novelty := novelty(ctx, sources))
        summary = _train(replace(ctx, replicas=replicas, machines=machines), start, model, sources)
        summary |= {
            "train_utterances": len(ctx.train),
            "train_hours": total_frames(ctx.train) * model.front_end.frame_seconds / 3600,
            "taught_utterances": sum(e.key.startswith(f"{TAUGHT}/") for e in ctx.train),
            "dev_utterances": len(ctx.dev),
            "dev_is_taught": not (corpus or dev),
            "sample_rate": model.front_end.sample_rate,
            "first_criterion": "CTC" if start.ctc else _criterion(settings),
            "states": model.system.pdfs,
            "skipped": skips.counts,
            "unknown_words": len(sources.unknown),
            "dev_novelty": dev_novelty.to_json(),
            "dev_audio": audio_of(summary["dev"].get("worst", []), sources.dev + sources.train),
            "stage_seconds": run.seconds,
        }
        summary = run.finish(summary, started)
        skips.report()
        return summary


def _criterion(settings: TrainSettings) -> str:
    return "lattice-free MMI" if settings.ce.lattice_free else "cross-entropy"


def _start(init: StrPath | None, read: Callable[..., TrainSettings]) -> tuple[Start, TrainSettings]:
    """``read`` gives the settings, for a kind of network or for the one that they name."""
    if not init:
        name = (settings := read()).encoder.name
        return EncoderStart(Pretrained.described(name)) if name else FlatStart(), settings
    start: Start
    if is_pretrained(Path(init)):
        start, settings = EncoderStart(ctc_model(str(init)), keeps_letters=True), read(ENCODER)
    else:
        start = own = ModelStart(Path(init))
        settings = read(own.model.network.kind)
    if settings.encoder.name:
        raise HubbubError("--init keeps its model's front end: leave out --encoder")
    return start, settings


def _train(
    ctx: StageContext, start: Start, first: AcousticModel, sources: Sources
) -> dict[str, Any]:
    run, settings = ctx.run, ctx.settings
    config = dump_settings(settings, None if start.ctc else {"encoder"})
    train, stage = sentences(ctx.train), "ctc" if start.ctc else "cross-entropy"
    light = replace(first, front_end=first.front_end.with_weights({}))

    def save(decoder: Decoder, name: str) -> None:
        whole = replace(decoder.model, front_end=first.front_end)
        save_model(run.path / name, whole, decoder.graph, decoder.options, dictionary())

    def train_first_stage(folder: Path) -> dict[str, Any]:
        run.begin(config, "ce", "model")
        network, alignments = start.network(ctx, light), run.folder(start.stage) / ALIGNMENTS
        trainer = (
            CtcTrainer(ctx, light, network, folder)
            if start.ctc
            else CrossEntropyTrainer(ctx, light, network, alignments, folder)
        )
        return trainer.train(adapting=start.adapting)

    inputs = settings.model_dump(include={"network", "ce", "sync"})
    inputs |= {"encoder.rate": settings.encoder.rate} if settings.encoder.tuned else {}
    training = run.stage(stage, inputs, train_first_stage, precious=True)
    model = AcousticModel.load(run.folder(stage) / first_stage.MODEL)
    references = Alignments(run.folder(stage) / first_stage.ALIGNMENTS)

    @cache
    def dictionary() -> Dictionary:
        # In little audio, accidental pauses would decide between words that sound alike.
        counted = ctx.train if ctx.hours >= LITTLE_HOURS else []
        stats = references.pronunciation_stats(counted, model.system)
        return Dictionary(ctx.language.lexicon, sources.g2p, stats)

    def tune(folder: Path) -> dict[str, Any]:
        run.begin(config, "ce", "model")
        decoder, result = GraphMaker(ctx, sources, model, dictionary(), start.graph).tuned()
        save(decoder, "ce")
        return result

    inputs = settings.model_dump(include={"decoding"}) | {"the lexicon": digest([sources.lexicon])}
    inputs["the language model"] = fingerprint(sources)
    before = run.stage("tuning", inputs, tune, output=partial(check_whole, run.path / "ce"))
    summary = {"wer": before["wer"], "chosen": "ce", "dev": before, "ce": training | before}

    def train_sequence(folder: Path) -> dict[str, Any] | None:
        run.begin(config, "model")
        graph = WordGraph.load(run.path / "ce/graph.safetensors")
        decoder = Decoder(model, graph, read_options(run.path / "ce"))
        stats = dictionary().pronunciation_stats
        result = None
        if settings.sequence.passes:
            denominator = ctx.language.denominator_graph(model.system, train, stats)
            trainer = RecipeSequenceTrainer(ctx, decoder, references, denominator, folder)
            decoder, result = trainer.train(before)
        maker = GraphMaker(ctx, sources, model, dictionary(), start.graph)
        if not decoder.options.calibration:  # the first release tuned it
            decoder = assessed(ctx, decoder)[0]
        save(maker.with_dev_words(decoder), "model")
        return result

    inputs = settings.model_dump(include={"lattices", "sequence"})
    output = partial(check_whole, run.path / "model")
    if not (after := run.stage("sequence", inputs, train_sequence, precious=True, output=output)):
        return summary
    best, chosen = after["best"], "sequence" if after["best_pass"] else "ce"
    details = {name: value for name, value in after.items() if name != "best"}
    return summary | {"wer": best["wer"], "chosen": chosen, "dev": best, "sequence": details}
