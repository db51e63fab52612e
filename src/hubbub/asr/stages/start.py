"""Where training starts: from nothing, or from a trained model."""

from abc import ABC, abstractmethod
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from hubbub.asr.data.examples import estimate_transform, sentences, usual_frames
from hubbub.asr.decoding.locating import model_folder
from hubbub.asr.lang.dictionary import Dictionary
from hubbub.asr.lang.word_graph import WordGraph
from hubbub.asr.models.acoustic import AcousticModel
from hubbub.asr.models.front_ends import Fbank, FrontEnd
from hubbub.asr.models.kinds import network_class, trainable
from hubbub.asr.models.network import Network
from hubbub.asr.models.trained import MlpLayers
from hubbub.asr.settings import TrainSettings
from hubbub.asr.stages.alignments import Alignments, align_by_network, align_from_nothing
from hubbub.asr.stages.context import StageContext, Stream
from hubbub.asr.stages.ctc import crowded
from hubbub.asr.stages.defaults import for_corpus
from hubbub.asr.stages.encoder_size import EncoderSize
from hubbub.asr.stages.growth import grown, grown_settings
from hubbub.base.config import flatten, load_settings, resolved
from hubbub.base.errors import HubbubError
from hubbub.base.fingerprint import digest
from hubbub.base.skips import Skip
from hubbub.hmm.aligner import Aligner
from hubbub.hmm.flat_start import flat_start
from hubbub.hmm.phones import PhoneSet

ADAPTING_RATE = 2e-3  # a flat start's would wipe out much of what the model knows


class Start(ABC):
    stage: str
    """The name of the stage that makes the first model and alignments."""
    ctc = False
    words: tuple[Dictionary, PhoneSet] | None = None
    """The words and phones that training inherits, if any."""
    graph: WordGraph | None = None
    """The graph that goes with those."""

    @property
    def inputs(self) -> dict[str, Any]:
        """What that stage depends on, besides the settings and the corpus."""
        return {}

    def constrained(self, settings: TrainSettings, gpu: bool) -> TrainSettings:
        """The settings, with those that this start decides."""
        return settings

    def sized(
        self, settings: TrainSettings, frames: int, hours: float, naming: int, edition: int
    ) -> TrainSettings:
        """As ``for_corpus``. The larger steps of later editions would make a model forget."""
        return for_corpus(settings, frames, hours, naming, 1 if self.adapting else edition)

    @property
    def adapting(self) -> bool:
        """Whether training is to stay near a model that has heard more than it will."""
        return bool(self.words)

    def encoder_size(self, settings: TrainSettings) -> EncoderSize | None:
        return None

    @abstractmethod
    def front_end(self, settings: TrainSettings) -> FrontEnd: ...

    @abstractmethod
    def align(
        self, ctx: StageContext, front_end: FrontEnd, path: Path
    ) -> tuple[AcousticModel, list[Skip]]:
        """Store any first alignments at ``path``. Returns their model, and the failures."""

    @abstractmethod
    def network(self, ctx: StageContext, model: AcousticModel) -> Network:
        """The network that the first stage begins with, for the model that ``align`` gave."""


class FlatStart(Start):
    """Gaussians bootstrap a tree and alignments, and the network has random weights."""

    stage = "flat-start"

    def front_end(self, settings: TrainSettings) -> FrontEnd:
        return Fbank(settings.features.sample_rate, settings.features.bins)

    def align(
        self, ctx: StageContext, front_end: FrontEnd, path: Path
    ) -> tuple[AcousticModel, list[Skip]]:
        settings, examples, language = ctx.settings, ctx.train + ctx.held_out, ctx.language
        kind = network_class(settings.network.kind)
        vocabulary = language.vocabulary(sentences(examples))
        system, failures = align_from_nothing(
            ctx.team,
            lambda load: flat_start(
                ctx.team, ctx.train, load, language.phones, vocabulary, settings.hmm.states,
                np.random.default_rng(settings.seed), kind.topology, kind.subsampling,
            ),
            examples, ctx.feats, path,
        )  # fmt: skip
        if not settings.ce.lattice_free:  # which learns durations with all transitions alike
            system = system.with_counted_transitions(Alignments(path).tid_counts(ctx.train, system))
        offsets = np.array(settings.inputs.context)
        online = settings.inputs.normalisation == "online"
        transform = estimate_transform(ctx.team, ctx.train, ctx.feats, offsets, online)
        no_priors = np.zeros(system.pdfs, np.float32)
        return AcousticModel(
            front_end, transform, system, MlpLayers([]), no_priors, usual_frames(ctx.train)
        ), failures

    def network(self, ctx: StageContext, model: AcousticModel) -> Network:
        settings, inputs = ctx.settings.network, len(model.transform.shift)
        rng = ctx.rng(Stream.WEIGHTS)
        return network_class(settings.kind).initial(settings, inputs, model.system.pdfs, rng)


class ModelStart(Start):
    """A model keeps its front end, phones and words, and its own network aligns."""

    stage = "init"

    def __init__(self, path: Path) -> None:
        self._file = model_folder(path) / "acoustic.safetensors"
        self.model = AcousticModel.load(self._file)
        self._growing = False
        self.ctc = self.model.system.topology.blank
        self.words = Dictionary.load(self._file.parent), self.model.system.phones
        self.graph = WordGraph.load(self._file.with_name("graph.safetensors"))

    @property
    def inputs(self) -> dict[str, Any]:
        return {"--init": digest([self._file.read_bytes()])}

    def constrained(self, settings: TrainSettings, gpu: bool) -> TrainSettings:
        model, given = self.model, dict(flatten(settings.model_dump()))
        kept = {f"features.{key}": value for key, value in model.front_end.config.items()}
        kept |= {f"network.{key}": value for key, value in model.network.config.items()}
        kept |= {
            "network.kind": model.network.kind,
            "inputs.context": tuple(model.transform.offsets.tolist()),
            "inputs.normalisation": "global" if model.transform.global_mean is None else "online",
            "features.sample_rate": model.front_end.sample_rate,
            "hmm.states": model.system.pdfs,
            "encoder.layers": None,
            "encoder.tuned": model.network.config.get("tuned"),
        }
        kept = {name: value for name, value in kept.items() if name in given}
        usual = dict(flatten(TrainSettings().model_dump()))
        usual |= network_class(model.network.kind).defaults()
        for name, value in kept.items():
            if given[name] not in (value, usual[name]):
                raise HubbubError(
                    f"--init keeps its model's {name}, {value}: leave that setting out"
                )
        return load_settings(TrainSettings, kept, defaults=settings)

    def sized(
        self, settings: TrainSettings, frames: int, hours: float, naming: int, edition: int
    ) -> TrainSettings:
        if edition > 1 and (larger := grown_settings(self.model, settings, frames, hours, naming)):
            self._growing = True
            return larger
        settings = resolved(settings, {"ce.rate": ADAPTING_RATE})
        return super().sized(settings, frames, hours, naming, edition)

    @property
    def adapting(self) -> bool:
        return not self._growing

    def encoder_size(self, settings: TrainSettings) -> EncoderSize | None:
        config = self.model.front_end.config
        return EncoderSize(config["architecture"], config["taps"]) if self.ctc else None

    def front_end(self, settings: TrainSettings) -> FrontEnd:
        return self.model.front_end

    def align(
        self, ctx: StageContext, front_end: FrontEnd, path: Path
    ) -> tuple[AcousticModel, list[Skip]]:
        model, examples = replace(self.model, front_end=front_end), ctx.train + ctx.held_out
        model = with_phones(model, ctx.language.phones)
        if self.ctc:
            return model, crowded(examples, ctx.language)
        aligner = Aligner(model.system, ctx.language.vocabulary(sentences(examples)))
        network = self.network(ctx, model)
        batcher = network.batcher(model.transform, model.usual_frames)
        scorer = ctx.scorer(network, batcher, model.log_priors)
        first = path.with_name(f"first-{path.name}") if self._growing else path
        failures = align_by_network(ctx.team, examples, ctx.feats, aligner, scorer, first)
        if self._growing and len(failures) < len(ctx.train):
            return grown(ctx, model, first, path), failures
        return model, failures

    def network(self, ctx: StageContext, model: AcousticModel) -> Network:
        return trainable(model.network)


def with_phones(model: AcousticModel, phones: PhoneSet) -> AcousticModel:
    """The model with outputs for new phones."""
    if phones == model.system.phones:
        return model
    system, mixtures = model.system.extended(phones)
    network = trainable(model.network).with_outputs(mixtures).trained()
    return replace(model, system=system, network=network, log_priors=mixtures @ model.log_priors)
