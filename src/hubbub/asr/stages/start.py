"""Where training starts: from nothing, or from a trained model."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any, Protocol, Self

import numpy as np

from hubbub.asr.data.examples import estimate_transform, sentences
from hubbub.asr.decoding.recognizer import model_folder
from hubbub.asr.lang.dictionary import Dictionary
from hubbub.asr.models.acoustic import AcousticModel
from hubbub.asr.models.front_ends import Fbank, FrontEnd
from hubbub.asr.models.kinds import network_class, trainable
from hubbub.asr.models.network import Network
from hubbub.asr.models.scorer import Scorer
from hubbub.asr.models.trained import MlpLayers
from hubbub.asr.settings import TrainSettings
from hubbub.asr.stages.alignments import Alignments, align_by_network, align_from_nothing
from hubbub.asr.stages.context import StageContext, Stream
from hubbub.base.config import flatten, load_settings, resolved
from hubbub.base.errors import HubbubError
from hubbub.base.fingerprint import digest
from hubbub.base.skips import Skip
from hubbub.hmm.aligner import Aligner
from hubbub.hmm.flat_start import flat_start
from hubbub.hmm.phones import PhoneSet

_ADAPTING_RATE = 2e-3  # a flat start's would wipe out much of what the model knows


class Start(Protocol):
    @property
    def stage(self) -> str:
        """The name of the stage that makes the first alignments."""

    @property
    def inputs(self) -> dict[str, Any]:
        """What that stage depends on, besides the settings and the corpus."""

    @property
    def words(self) -> tuple[Dictionary, PhoneSet] | None:
        """The words and phones that training inherits, if any."""

    def constrained(self, settings: TrainSettings) -> TrainSettings:
        """The settings, with those that this start decides."""

    def front_end(self, settings: TrainSettings) -> FrontEnd: ...

    def align(
        self, ctx: StageContext, front_end: FrontEnd, path: Path
    ) -> tuple[AcousticModel, list[Skip]]:
        """Store the first alignments at ``path``. Returns their model, and the failures."""

    def network(self, ctx: StageContext, model: AcousticModel) -> Network:
        """The network that cross-entropy begins with, for the model that ``align`` gave."""


class FlatStart:
    """Gaussians bootstrap a tree and alignments, and the network has random weights."""

    stage, words = "flat-start", None

    @property
    def inputs(self) -> dict[str, Any]:
        return {}

    def constrained(self, settings: TrainSettings) -> TrainSettings:
        return settings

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
        system = system.with_counted_transitions(Alignments(path).tid_counts(ctx.train, system))
        offsets = np.array(settings.inputs.context)
        online = settings.inputs.normalisation == "online"
        transform = estimate_transform(ctx.team, ctx.train, ctx.feats, offsets, online)
        usual = int(np.percentile([example.frames for example in ctx.train], 95))
        no_priors = np.zeros(system.pdfs, np.float32)
        return AcousticModel(
            front_end, transform, system, MlpLayers([]), no_priors, usual
        ), failures

    def network(self, ctx: StageContext, model: AcousticModel) -> Network:
        settings, inputs = ctx.settings.network, len(model.transform.shift)
        rng = ctx.rng(Stream.WEIGHTS)
        return network_class(settings.kind).initial(settings, inputs, model.system.pdfs, rng)


@dataclass(frozen=True)
class ModelStart:
    """A model keeps its front end, phones, tree and words, and its own network aligns."""

    model: AcousticModel
    words: tuple[Dictionary, PhoneSet]
    inputs: dict[str, Any]
    stage = "init"

    @classmethod
    def load(cls, path: Path) -> Self:
        file = model_folder(path) / "acoustic.safetensors"
        model = AcousticModel.load(file)
        words = Dictionary.load(file.parent), model.system.phones
        return cls(model, words, {"--init": digest([file.read_bytes()])})

    def constrained(self, settings: TrainSettings) -> TrainSettings:
        model, given = self.model, dict(flatten(settings.model_dump()))
        kept = {f"features.{key}": value for key, value in model.front_end.config.items()}
        kept |= {f"network.{key}": value for key, value in model.network.config.items()}
        kept |= {
            "network.kind": model.network.kind,
            "inputs.context": tuple(model.transform.offsets.tolist()),
            "inputs.normalisation": "global" if model.transform.global_mean is None else "online",
            "hmm.states": model.system.pdfs,
        }
        kept = {name: value for name, value in kept.items() if name in given}
        usual = dict(flatten(TrainSettings().model_dump()))
        usual |= network_class(model.network.kind).defaults()
        for name, value in kept.items():
            if given[name] not in (value, usual[name]):
                raise HubbubError(
                    f"--init keeps its model's {name}, {value}: leave that setting out"
                )
        settings = load_settings(TrainSettings, kept, defaults=settings)
        return resolved(settings, {"ce.rate": _ADAPTING_RATE})

    def front_end(self, settings: TrainSettings) -> FrontEnd:
        return self.model.front_end

    def align(
        self, ctx: StageContext, front_end: FrontEnd, path: Path
    ) -> tuple[AcousticModel, list[Skip]]:
        model, examples = self.model, ctx.train + ctx.held_out
        aligner = Aligner(model.system, ctx.language.vocabulary(sentences(examples)))
        network = self.network(ctx, model)
        batcher = network.batcher(model.transform, model.usual_frames)
        scorer = Scorer.of(network, batcher, model.log_priors, ctx.worker_compute)
        return model, align_by_network(ctx.team, examples, ctx.feats, aligner, scorer, path)

    def network(self, ctx: StageContext, model: AcousticModel) -> Network:
        return trainable(model.network)
