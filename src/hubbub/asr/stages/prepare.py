"""The stages before there is a network: features, a dev set, tied states and alignments."""

from dataclasses import replace
from pathlib import Path
from typing import Any

from hubbub.asr.data.corpus import Sources
from hubbub.asr.data.examples import (
    Example,
    FeatureStore,
    extract,
    fingerprint,
    hold_out,
    sentences,
    total_frames,
    training_rate,
)
from hubbub.asr.lang.graphs import Language
from hubbub.asr.models.acoustic import AcousticModel
from hubbub.asr.models.encoder import Encoder
from hubbub.asr.models.tdnnf_layers import TdnnfLayers
from hubbub.asr.settings import TrainSettings
from hubbub.asr.stages.acoustics import with_surroundings
from hubbub.asr.stages.context import StageContext
from hubbub.asr.stages.copies import with_copies
from hubbub.asr.stages.start import Start
from hubbub.base.config import resolved
from hubbub.base.errors import HubbubError
from hubbub.base.files import write_text
from hubbub.base.fingerprint import digest
from hubbub.base.progress import log
from hubbub.base.skips import Skip, Skips
from hubbub.hmm.graphemes import naming_phones
from hubbub.runtime.team import Team
from hubbub.training.compute import Compute
from hubbub.training.run import Run

MODEL, ALIGNMENTS = "hmm.safetensors", "alignments.store"


def prepare(
    run: Run,
    team: Team,
    start: Start,
    sources: Sources,
    settings: TrainSettings,
    compute: Compute,
    skips: Skips,
) -> tuple[StageContext, AcousticModel]:
    """Run the first stages. Returns what the later ones need, and the first model.

    Only that model has the front end's weights, which no stage stores.
    """
    utterances = sources.train + sources.dev
    rate = settings.features.sample_rate or training_rate(sources.train)
    settings = resolved(settings, {"features.sample_rate": rate})
    whole, longest = start.front_end(settings), settings.data.longest_seconds
    front_end = whole.on(compute.device, settings.precision)
    inputs: dict[str, Any] = {
        "the corpus": fingerprint(utterances),
        "data.longest_seconds": longest,
    }
    inputs |= {"features": settings.features.model_dump()}
    frames, failures = run.stage(
        "features",
        inputs | ({"the encoder": whole.fingerprint} if isinstance(whole, Encoder) else {}),
        lambda folder: extract(team, utterances, front_end, longest, folder / "banks.store"),
    )
    skips.add(failures)
    train, dev = (
        [Example(u.key, u.speaker, u.words or (), frames[u.key]) for u in part if u.key in frames]
        for part in (sources.train, sources.dev)
    )
    if not dev:
        train, dev = hold_out(train, settings.data.held_out, front_end.frames_an_hour / 2)
    language = Language.of(sources.lexicon, sentences(train), sources.phones)
    train, held_out = (
        [replace(e, words=words) for e in part if (words := language.pronounceable(e.words))]
        for part in (train, dev)
    )
    hours, names = total_frames(train) / front_end.frames_an_hour, language.phones.bases
    if size := start.encoder_size(settings):
        size.check(settings, hours)
        settings = size.sized(settings, hours, compute.device != "cpu")
    settings = start.sized(settings, total_frames(train), hours, naming_phones(names), run.defaults)
    on_cpu = compute if compute.device == "cpu" else Compute.choose("cpu", settings.precision)
    feats = FeatureStore(run.folder("features") / "banks.store")
    ctx = StageContext(
        run, team, settings, compute, on_cpu, feats, language, train, held_out, dev, hours
    )

    if size:
        ctx = with_copies(ctx, sources.train, front_end)
    elif settings.acoustics.used:
        ctx = with_surroundings(ctx, front_end)

    def align(folder: Path) -> list[Skip]:
        model, failures = start.align(ctx, whole.with_weights({}), folder / ALIGNMENTS)
        model.save(folder / MODEL)
        log.info("  %d pdfs", model.system.pdfs)
        return failures

    inputs = settings.model_dump(include={"seed", "hmm", "inputs"}) | start.inputs
    inputs |= {"the lexicon": _digest(language, train + held_out)}
    inputs |= {"data.held_out": settings.data.held_out, "network.kind": settings.network.kind}
    if settings.network.kind == TdnnfLayers.kind and not settings.ce.lattice_free:
        inputs["the first criterion"] = "cross-entropy"  # which has the transitions counted
    if size:
        inputs |= settings.model_dump(include={"network": True, "encoder": {"layers", "tuned"}})
    failures = run.stage(start.stage, inputs, align)
    counted = (f"{word} {count}\n" for word, count in sources.unknown.items())
    write_text(run.path / "unknown_words.txt", "".join(counted))
    skips.add(failures)
    train, held_out, dev = ([e for e in p if e.key not in skips] for p in (train, held_out, dev))
    if not train or not held_out:
        raise HubbubError(
            f"no {'dev' if train else 'training'} utterance has pronunciations for its words and "
            "aligns: check the transcripts and the lexicon"
        )
    model = AcousticModel.load(run.folder(start.stage) / MODEL)
    return replace(ctx, train=train, held_out=held_out, dev=dev), replace(model, front_end=whole)


def _digest(language: Language, examples: list[Example]) -> str:
    """A hash of the words that training uses, so that adding others needs no new training."""
    spoken = sorted({word for example in examples for word in example.words})
    return digest([(language.phones.bases, [(word, language.lexicon[word]) for word in spoken])])
