"""The whole recipe, stage by stage: from a corpus to a sequence-trained recognizer."""

import hashlib
import shutil
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from os import PathLike
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np

from hubbub.asr import cross_entropy
from hubbub.asr.acoustic import AcousticModel, FrontEnd
from hubbub.asr.alignment import Alignments, align_from_nothing
from hubbub.asr.examples import (
    HOUR,
    Banks,
    Example,
    estimate_transform,
    extract,
    fingerprint,
    hold_out,
    total_frames,
    training_rate,
    under,
)
from hubbub.asr.language import Language, spelling_lexicon, unknown_words
from hubbub.asr.recognizer import Balance, Decoder, WordGraph
from hubbub.asr.sequence.passes import SequenceTraining
from hubbub.asr.settings import TrainSettings
from hubbub.asr.sizes import Sizes
from hubbub.asr.skips import Skips
from hubbub.asr.tuning import tune
from hubbub.asr.workshop import Workshop
from hubbub.base.config import dump_settings, load_settings
from hubbub.base.errors import HubbubError
from hubbub.base.files import write_json, write_text
from hubbub.base.progress import log
from hubbub.base.text import some
from hubbub.formats.arpa import NgramModel, read_arpa
from hubbub.formats.corpus import Utterance, read_corpus
from hubbub.formats.lexicon import Lexicon, read_lexicon
from hubbub.hmm.decoding_graph import build_decoding_graph
from hubbub.runtime.local import LocalTeam, default_workers
from hubbub.runtime.team import Team
from hubbub.training.arithmetic import Arithmetic, prepare_process
from hubbub.training.run import Run, open_run

Place: TypeAlias = str | PathLike[str]


@dataclass(frozen=True)
class _Sources:
    """The user's files, all read and checked before any work begins."""

    train: list[Utterance]
    dev: list[Utterance]
    lexicon: Lexicon
    lm: NgramModel | None
    unknown: dict[str, int]


def train(
    corpus: Place,
    out: Place,
    *,
    dev: Place | None = None,
    lexicon: Place | None = None,
    lm: Place | None = None,
    config: Place | Mapping[str, Any] | None = None,
    overrides: Sequence[str] = (),
    workers: int | None = None,
    device: str = "auto",
    seed: int | None = None,
    redo: bool = False,
) -> dict[str, Any]:
    """Train a recognizer in the run folder ``out``, or go on with it, and return the summary.

    ``config`` is a YAML file or a mapping, and ``overrides`` are ``section.key=value`` strings.
    """
    started = time.perf_counter()
    source = config if config is None or isinstance(config, Mapping) else Path(config)
    seeded = [*overrides, *([] if seed is None else [f"seed={seed}"])]
    settings = load_settings(TrainSettings, source, seeded)
    arithmetic = Arithmetic.choose(device, settings.precision)
    prepare_process()
    sources = _read_sources(corpus, dev, lexicon, lm)
    with (
        open_run(Path(out), "asr", redo=redo) as run,
        LocalTeam(workers or default_workers()) as team,
    ):
        totals = {"train": len(sources.train)} | ({"dev": len(sources.dev)} if dev else {})
        skips = Skips(run.path / "skipped.tsv", totals, settings.data.most_skipped)
        shop, untrained = _prepare(run, team, sources, settings, arithmetic, skips)
        summary = _train(shop, untrained, sources)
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


def _read_sources(
    corpus: Place, dev: Place | None, lexicon: Place | None, lm: Place | None
) -> _Sources:
    train = under("train", read_corpus(Path(corpus)))
    held = [] if dev is None else under("dev", read_corpus(Path(dev)))
    model = None if lm is None else read_arpa(Path(lm))
    if lexicon is None:
        log.warning("there is no --lexicon, so each word's letters serve as its phones")
        spoken = [word for utterance in train + held for word in utterance.words or ()]
        words = spelling_lexicon([*spoken, *(model.words if model else ())])
    else:
        words = read_lexicon(Path(lexicon))
    unknown = unknown_words((u.words or () for u in train), words, lexicon)
    if model and not any(word in words for word in model.words if word[0] != "<"):
        raise HubbubError(
            f"no word of {lm} is in {lexicon}: use a model of this language, in the same case"
        )
    return _Sources(train, held, words, model, dict(unknown.most_common()))


def _prepare(
    run: Run,
    team: Team,
    sources: _Sources,
    settings: TrainSettings,
    arithmetic: Arithmetic,
    skips: Skips,
) -> tuple[Workshop, AcousticModel]:
    """The stages before there is a network."""
    utterances = sources.train + sources.dev
    rate = settings.features.sample_rate or training_rate(sources.train)
    settings = load_settings(TrainSettings, settings, [f"features.sample_rate={rate}"])
    front_end, longest = FrontEnd(rate, settings.features.bins), settings.data.longest_seconds
    frames, failures = run.stage(
        "features",
        {"the corpus": fingerprint(utterances), "features": settings.features.model_dump()}
        | {"data.longest_seconds": longest},
        lambda folder: extract(team, utterances, front_end, longest, folder / "banks.store"),
    )
    skips.add(failures)
    banks = Banks(run.folder("features") / "banks.store")
    train, dev = (
        [Example(u.key, u.speaker, u.words or (), frames[u.key]) for u in part if u.key in frames]
        for part in (sources.train, sources.dev)
    )
    if not dev:
        train, dev = hold_out(train, settings.data.held_out)
    language = Language.of(sources.lexicon, train)
    train, held_out = language.pronounceable(train), language.pronounceable(dev)
    sizes = Sizes.of(settings, total_frames(train))
    settings = sizes.written_into(settings)
    values = settings.model_dump()

    def flat_start(folder: Path) -> Any:
        system, failures = align_from_nothing(
            team, train, held_out, banks, language.phones, language.vocabulary(train + held_out),
            sizes.states, np.random.default_rng(settings.seed), folder / "alignments.store",
        )  # fmt: skip
        online = settings.inputs.normalisation == "online"
        transform = estimate_transform(team, train, banks, np.array(sizes.offsets), online)
        no_priors = np.zeros(system.pdfs, np.float32)
        AcousticModel(front_end, transform, system, [], no_priors).save(folder / "hmm.safetensors")
        log.info("  %d tied states", system.pdfs)
        return failures

    inputs = {name: values[name] for name in ("seed", "hmm", "inputs")}
    inputs |= {"the lexicon": _digest(sources.lexicon), "data.held_out": settings.data.held_out}
    failures = run.stage("flat-start", inputs, flat_start)
    _list_unknown_words(run.path / "unknown_words.txt", sources.unknown)
    skips.add(failures)
    train, held_out = ([e for e in part if e.key not in skips] for part in (train, held_out))
    if not train or not held_out:
        raise HubbubError(
            f"no {'dev' if train else 'training'} utterance has pronunciations for its words and "
            "aligns: check the transcripts and the lexicon"
        )
    on_cpu = (
        arithmetic if arithmetic.device == "cpu" else Arithmetic.choose("cpu", settings.precision)
    )
    shop = Workshop(
        run, team, settings, sizes, arithmetic, on_cpu, banks, language, train, held_out, dev
    )
    return shop, AcousticModel.load(run.folder("flat-start") / "hmm.safetensors")


def _train(shop: Workshop, untrained: AcousticModel, sources: _Sources) -> dict[str, Any]:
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
        {name: values[name] for name in ("network", "ce")},
        lambda folder: cross_entropy.train_cross_entropy(shop, untrained, first, begin(folder)),
        precious=True,
    )
    model = AcousticModel.load(run.folder("cross-entropy") / cross_entropy.MODEL)
    references = Alignments(run.folder("cross-entropy") / cross_entropy.ALIGNMENTS)

    def tune_cross_entropy(folder: Path) -> dict[str, Any]:
        begin(folder)
        wanted = shop.settings.decoding
        balance = Balance(10.0, 0.0, wanted.beam, wanted.max_active)
        decoder = Decoder(model, _decoding_graph(shop, model, sources), balance)
        decoder, result = tune(shop.team, decoder, shop.dev, shop.banks)
        log.info("  dev WER %.2f%%", result["wer"])
        decoder.save(run.path / "ce")
        return result

    lm = None if sources.lm is None else _digest(sources.lm.orders)
    inputs = {"the language model": lm, "decoding": values["decoding"]}
    before = run.stage("tuning", inputs, tune_cross_entropy)
    summary = {"wer": before["wer"], "chosen": "ce", "dev": before, "ce": training | before}

    def train_sequence(folder: Path) -> dict[str, Any] | None:
        begin(folder, ["model"])
        start = Decoder.load(run.path / "ce")
        if shop.sizes.passes:
            return SequenceTraining(shop, start, references, folder).run(before, run.path / "model")
        start.save(run.path / "model")
        return None

    inputs = {name: values[name] for name in ("lattices", "sequence")}
    if not (after := run.stage("sequence", inputs, train_sequence, precious=True)):
        return summary
    best, chosen = after["best"], "sequence" if after["best_pass"] else "ce"
    details = {name: value for name, value in after.items() if name != "best"}
    return summary | {"wer": best["wer"], "chosen": chosen, "dev": best, "sequence": details}


def _decoding_graph(shop: Workshop, model: AcousticModel, sources: _Sources) -> WordGraph:
    lm = sources.lm or shop.language.ngram(shop.train, shop.settings.decoding.order)
    vocabulary = shop.language.decoding_vocabulary(lm)
    return WordGraph(build_decoding_graph(model.system, vocabulary, lm), vocabulary.words)


def _list_unknown_words(path: Path, counts: dict[str, int]) -> None:
    write_text(path, "".join(f"{word} {count}\n" for word, count in counts.items()))
    if counts:
        log.warning(
            "%d words are not in the lexicon and train as the unknown word (%s): see %s",
            len(counts), some(list(counts)), path,
        )  # fmt: skip


def _digest(value: object) -> str:
    return hashlib.sha256(repr(value).encode()).hexdigest()[:16]
