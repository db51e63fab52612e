"""Every setting of ``hubbub asr train``. Null means that the size of the corpus decides."""

from typing import Any, ClassVar, Literal

from pydantic import Field, ValidationInfo, field_validator

from hubbub.base.config import Auto, Settings, auto
from hubbub.features.augment import Augmentation
from hubbub.features.surroundings import Acoustics
from hubbub.runtime.faults import Faults
from hubbub.training.replicas.sync import Sync

_FURTHEST = 50


class Data(Settings):
    most_skipped: float = Field(default=0.1, ge=0, le=1)
    """The run stops if a larger share of the utterances cannot be used."""
    longest_seconds: float = Field(default=120, gt=0)
    """A longer utterance is skipped, if it cannot be aligned and cut."""
    held_out: float = Field(default=0.1, gt=0, le=0.5)
    """Without `--dev`, the share of the audio to hold out (at most half an hour)."""


class Features(Settings):
    sample_rate: Auto[int] = auto(ge=8000, le=48000)
    """Null takes the corpus's commonest rate, up to 16000."""
    bins: int = Field(default=40, ge=13, le=128)
    """Mel filters."""


class Inputs(Settings):
    context: int | tuple[int, ...] | None = None
    """Offsets of the frames that are spliced, or a number of frames on either side."""
    normalisation: Literal["online", "global"] = "online"
    """`online` takes off a running mean before the global transform, as Kaldi's online CMVN."""

    @field_validator("context")
    @classmethod
    def _sensible(cls, context: int | tuple[int, ...] | None) -> int | tuple[int, ...] | None:
        if isinstance(context, int) and not 0 <= context <= _FURTHEST:
            raise ValueError(f"give 0 to {_FURTHEST} frames")
        if isinstance(context, tuple) and (
            not context or list(context) != sorted({n for n in context if abs(n) <= _FURTHEST})
        ):
            raise ValueError(f"list offsets within ±{_FURTHEST}, in increasing order")
        return context


class EncoderSettings(Settings):
    name: str | None = None
    """As `--encoder`."""
    layers: tuple[int, ...] | None = None
    """The layers that the head mixes, counted from 1. Null takes three."""
    tuned: Auto[int] = auto(ge=0)
    """Upper layers to fine-tune. Null takes more with a GPU."""
    rate: float = Field(default=3e-4, gt=0)
    """Their highest learning rate."""
    copies: Auto[int] = auto(ge=0, le=32)
    """Distorted copies of the training audio to encode."""
    cache_gib: float = Field(default=20, gt=0)
    """The disk that the encoder's outputs may take. There are fewer copies if need be."""

    @field_validator("layers")
    @classmethod
    def _rising(cls, layers: tuple[int, ...] | None) -> tuple[int, ...] | None:
        if layers is not None and (
            not layers or list(layers) != sorted({n for n in layers if n > 0})
        ):
            raise ValueError("list layers from 1 up, in increasing order")
        return layers


class Teacher(Settings):
    confidence: float = Field(default=0.7, ge=0, le=1)
    """A phrase that `--teacher` labels is kept if its words' mean confidence is at least this."""


class Hmm(Settings):
    states: Auto[int] = auto(ge=1, le=30000)
    """The most tied states."""


class NetworkSettings(Settings):
    kind: str = "mlp"
    """As `--network`: `mlp` or `tdnnf`. `--encoder` brings its own kind."""
    layers: int = Field(default=4, ge=1, le=16)
    """Hidden layers, or a TDNN-F's blocks."""
    width: Auto[int] = auto(ge=8, le=8192)
    """Units in each hidden layer."""
    last_width: Auto[int] = auto(ge=8, le=8192)
    """Units in the last of several hidden layers. Fewer make the output layer cheap."""

    @property
    def widths(self) -> list[int]:
        """The units in each hidden layer."""
        return [self.width, *(self.layers - 2) * [self.width], self.last_width][: self.layers]


class CrossEntropy(Settings):
    epochs: Auto[int] = auto(ge=1)
    """Passes over the frames."""
    patience: Auto[int] = auto(ge=0)
    """After so many epochs with no gain on dev, the next is the last. 0 is never."""
    rate: Auto[float] = auto(gt=0)
    """The highest learning rate. It rises quickly and then falls linearly to nothing."""
    weight_decay: Auto[float] = auto(ge=0)
    """Each step shrinks the weights by this times the rate."""
    muon_blocks: Auto[int] = auto(ge=1, le=16)
    """Muon evens so many shares of a hidden matrix apart, which is quicker than the whole."""
    minibatch: Auto[int] = auto(ge=1)
    """Frames a step."""
    dropout: Auto[float] = auto(ge=0, lt=1)
    """Share of hidden units dropped."""
    distortions: Auto[int] = auto(ge=1, le=16)
    """Times that an epoch distorts each utterance. It takes a share of the frames from each."""
    realignments: Auto[int] = auto(ge=0)
    """How often the network replaces its own targets."""
    lattice_free: float = Field(default=0.0, ge=0)
    """The weight of lattice-free MMI beside cross-entropy. It needs phones of one state."""
    augmentation: Augmentation = Augmentation()


class Lattices(Settings):
    acoustic_scale: Auto[float] = auto(gt=0)
    """The weight of log-likelihoods, in making the lattices and in the criterion."""
    beam: Auto[float] = auto(gt=0)
    """The search's beam."""
    lattice_beam: Auto[float] = auto(gt=0)
    """Paths this much worse than the best are kept."""
    max_active: Auto[int] = auto(ge=10)
    """The most states alive at a frame."""
    augmentation: Augmentation = Augmentation()


class Sequence(Settings):
    passes: Auto[int] = auto(ge=0)
    """Passes over the lattices. With 0 the model is the cross-entropy one."""
    criterion: Literal["smbr", "mpe", "mmi"] = "smbr"
    """`smbr`, `mpe` (by frame, as in Kaldi) or `mmi`."""
    boost: float = Field(default=0.0, ge=0)
    """For boosted MMI: what a competing path gains for each frame of a wrong phone. Try 0.05."""
    drop_frames: bool = True
    """For MMI: leave out frames whose reference state is not in the lattice."""
    silence: Literal["one-class", "ignored", "plain"] = "one-class"
    """Any silence state matches any other (`one-class`), none scores (`ignored`), or `plain`."""
    lattices: Literal["fresh", "each-pass", "once"] = "fresh"
    """When lattices are made: `fresh` by the workers as they go, before `each-pass`, or `once`."""
    scoring: Literal["auto", "workers", "device"] = "auto"
    """Who scores fresh lattices' frames. `auto` takes a GPU for over five million weights."""
    rate: Auto[float] = auto(gt=0)
    """Adam's first learning rate. It falls linearly to nothing."""
    minibatch: int = Field(default=512, ge=1)
    """Frames a step."""
    dropout: float = Field(default=0.1, ge=0, lt=1)
    """Share of hidden units dropped."""
    smoothing: float = Field(default=1.0, ge=0)
    """Weight of the cross-entropy gradient, beside the occupancies, on the frames that are kept."""
    sparse_outputs: bool = True
    """Compute only the outputs that a lattice names, where smoothing allows it."""
    skip_uncontested: bool = True
    """Skip frames on which all paths agree, where the criterion allows it."""
    least_gradient: float | None = Field(default=None, ge=0)
    """Frames with less gradient are thinned out, without bias. Null is 4 to 8, MMI's 0.5."""
    randomization: Literal["none", "utterance", "buffer", "trainer"] = "buffer"
    """Shuffle `none`, each `utterance`, a worker's `buffer`, or all workers' at the `trainer`."""
    buffer: int = Field(default=8192, ge=1)
    """Frames of audio that a worker takes at a time; fewer if `staleness` needs it."""
    staleness: int = Field(default=32768, ge=0)
    """The most frames of audio learnt from between a gradient's weights and its use."""
    tolerance: float = Field(default=0.3, ge=0)
    """A relative rise of the held-out expected error beyond this is a collapse."""

    @property
    def threshold(self) -> float:
        """``least_gradient`` or its default. For MMI, occupancies add up to at most 2."""
        usual = 0.5 if self.criterion == "mmi" else 4.0
        return usual if self.least_gradient is None else self.least_gradient

    def buffer_for(self, workers: int) -> int:
        """A buffer's frames: so few that every worker can be busy within the bound on staleness."""
        share = self.staleness // (2 * workers + 2)
        return min(self.buffer, share or self.buffer)

    def advice_for(self, workers: int, utterance_frames: float) -> str | None:
        """Advice for a team too large for ``staleness``, as no buffer is under an utterance."""
        busy = 1 + int(self.staleness / 2 / utterance_frames)
        if not self.staleness or 4 * busy >= 3 * workers:
            return None
        return (
            f"sequence.staleness keeps only about {busy} of the {workers} workers busy: raise it "
            f"to {(2 * workers + 2) * utterance_frames:.0f} or more"
        )

    @field_validator("scoring")
    @classmethod
    def _when_fresh(cls, scoring: str, others: ValidationInfo) -> str:
        if scoring == "device" and others.data.get("lattices") != "fresh":
            raise ValueError("workers score stored lattices, so set sequence.lattices=fresh too")
        return scoring

    @field_validator("boost")
    @classmethod
    def _with_mmi(cls, boost: float, others: ValidationInfo) -> float:
        if boost and others.data.get("criterion") != "mmi":
            raise ValueError("only MMI is boosted, so set sequence.criterion=mmi too")
        return boost


class Decoding(Settings):
    order: int = Field(default=3, ge=1, le=5)
    """The order of the n-gram that is estimated from the transcripts and from texts."""
    vocabulary: Literal["auto", "open", "closed"] = "auto"
    """`open` spells unseen words. `auto` does if letters are the phones and it helps on dev."""
    beam: float = Field(default=14, gt=0)
    """The search's beam."""
    max_active: int = Field(default=7000, ge=10)
    """The most states alive at a frame."""


class CrossEntropySync(Sync):
    method: Literal["none", "gossip", "allreduce"] = "none"  # type: ignore[assignment]
    """As `--sync`, for cross-entropy. With `none`, one process trains, on all cores."""


class TrainSettings(Settings):
    LEGACY: ClassVar[dict[str, Any]] = {
        "ce.muon_blocks": 1,
        "ce.distortions": 1,
        "ce.patience": 0,
    }

    seed: int = Field(default=0, ge=0, lt=2**32)
    """As `--seed`."""
    precision: Literal["auto", "bf16", "float32"] = "auto"
    """The precision of matrix products in training. `auto` takes bf16 where it is faster."""
    data: Data = Data()
    features: Features = Features()
    encoder: EncoderSettings = EncoderSettings()
    teacher: Teacher = Teacher()
    acoustics: Acoustics = Acoustics()
    inputs: Inputs = Inputs()
    hmm: Hmm = Hmm()
    network: NetworkSettings = NetworkSettings()
    ce: CrossEntropy = CrossEntropy()
    sync: CrossEntropySync = CrossEntropySync()
    lattices: Lattices = Lattices()
    sequence: Sequence = Sequence()
    decoding: Decoding = Decoding()
    faults: Faults = Faults()
