"""The stages before there is a network: features, a dev set, tied states and alignments."""

from pathlib import Path
from typing import Any

import numpy as np

from hubbub.asr.data.corpus import Sources
from hubbub.asr.data.examples import (
    Example,
    FeatureStore,
    estimate_transform,
    extract,
    fingerprint,
    hold_out,
    total_frames,
    training_rate,
)
from hubbub.asr.lang.graphs import Language
from hubbub.asr.models.acoustic import AcousticModel, FrontEnd
from hubbub.asr.settings import TrainSettings
from hubbub.asr.stages.alignments import align_from_nothing
from hubbub.asr.stages.context import StageContext
from hubbub.asr.stages.defaults import Sizes
from hubbub.base.config import load_settings
from hubbub.base.errors import HubbubError
from hubbub.base.files import write_text
from hubbub.base.fingerprint import digest
from hubbub.base.progress import log
from hubbub.base.skips import Skips
from hubbub.hmm.graphemes import naming_phones
from hubbub.runtime.team import Team
from hubbub.training.compute import Compute
from hubbub.training.run import Run


def prepare(
    run: Run,
    team: Team,
    sources: Sources,
    settings: TrainSettings,
    compute: Compute,
    skips: Skips,
) -> tuple[StageContext, AcousticModel]:
    """What the later stages need, and a model that lacks only its layers and priors."""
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
    feats = FeatureStore(run.folder("features") / "banks.store")
    train, dev = (
        [Example(u.key, u.speaker, u.words or (), frames[u.key]) for u in part if u.key in frames]
        for part in (sources.train, sources.dev)
    )
    if not dev:
        train, dev = hold_out(train, settings.data.held_out)
    language = Language.of(sources.lexicon, train)
    train, held_out = language.pronounceable(train), language.pronounceable(dev)
    sizes = Sizes.of(settings, total_frames(train), naming_phones(language.phones.bases))
    settings = sizes.written_into(settings)
    values = settings.model_dump()

    def flat_start(folder: Path) -> Any:
        system, failures = align_from_nothing(
            team, train, held_out, feats, language.phones, language.vocabulary(train + held_out),
            sizes.states, np.random.default_rng(settings.seed), folder / "alignments.store",
        )  # fmt: skip
        online = settings.inputs.normalisation == "online"
        transform = estimate_transform(team, train, feats, np.array(sizes.offsets), online)
        no_priors = np.zeros(system.pdfs, np.float32)
        usual = int(np.percentile([example.frames for example in train], 95))
        AcousticModel(front_end, transform, system, [], no_priors, usual).save(
            folder / "hmm.safetensors"
        )
        log.info("  %d tied states", system.pdfs)
        return failures

    inputs = {name: values[name] for name in ("seed", "hmm", "inputs")}
    inputs |= {
        "the lexicon": _digest(language, train + held_out),
        "data.held_out": settings.data.held_out,
    }
    failures = run.stage("flat-start", inputs, flat_start)
    counted = (f"{word} {count}\n" for word, count in sources.unknown.items())
    write_text(run.path / "unknown_words.txt", "".join(counted))
    skips.add(failures)
    parts = train, held_out, dev
    train, held_out, dev = ([e for e in part if e.key not in skips] for part in parts)
    if not train or not held_out:
        raise HubbubError(
            f"no {'dev' if train else 'training'} utterance has pronunciations for its words and "
            "aligns: check the transcripts and the lexicon"
        )
    on_cpu = compute if compute.device == "cpu" else Compute.choose("cpu", settings.precision)
    ctx = StageContext(
        run, team, settings, sizes, compute, on_cpu, feats, language, train, held_out, dev
    )
    return ctx, AcousticModel.load(run.folder("flat-start") / "hmm.safetensors")


def _digest(language: Language, examples: list[Example]) -> str:
    """Of what training uses, so that words can be added for decoding without training anew."""
    spoken = sorted({word for example in examples for word in example.words})
    return digest([(language.phones.bases, [(word, language.lexicon[word]) for word in spoken])])
