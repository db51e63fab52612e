"""Every setting of ``hubbub diar train``. The defaults are the small preset."""

from typing import Any, ClassVar, Literal, Self

from pydantic import Field, model_validator

from hubbub.base.config import Settings
from hubbub.diarization.data.augmentation import Acoustics
from hubbub.diarization.data.batching import Batching
from hubbub.diarization.data.profiles import ProfileAugment
from hubbub.diarization.data.simulation import Simulation
from hubbub.diarization.data.streams import Labels, Streams
from hubbub.diarization.front_end import FrontEnd
from hubbub.diarization.network.refiner import RefinerShape
from hubbub.diarization.network.shape import Shape
from hubbub.diarization.objective import Objective
from hubbub.features.spec_augment import SpecAugment
from hubbub.runtime.faults import Faults
from hubbub.training.compute import Precision
from hubbub.training.replicas.sync import Sync

Measure = Literal[
    "der", "acc", "loss", "loss_diar", "loss_spk_dis", "loss_inter_ci", "loss_inter_cd", "mi", "fa",
    "cf", "sad_mr", "sad_fr", "train_loss",
]  # fmt: skip


class Data(Settings):
    chunk_seconds: float = Field(default=8, ge=1, le=120)
    """The length of the network's input, in seconds."""
    shift_seconds: float = Field(default=2, ge=0.08)
    """The shift between the starts of a recording's chunks, in seconds."""
    held_out: float = Field(default=0.05, ge=0, le=0.5)
    """Without `--dev`, the share of the speakers, and of the recordings, that is validated on."""
    most_skipped: float = Field(default=0.1, ge=0, le=1)
    """The run stops if a larger share of the audio files cannot be used."""
    statistics: str = ""
    """An `.npz` or `.npy` file for normalising over the corpus. Without one they are estimated."""
    train: Streams = Streams()
    dev: Streams = Streams()
    labels: Labels = Labels()


class Start(Settings):
    weights: tuple[str, ...] = ()
    """Checkpoints to begin from, each as `file[:their prefix[:our prefix[:left,out]]]`."""
    ignore_mismatch: bool = False
    """Whether their tensors that fit nowhere are left out, rather than refused."""
    embedder: str = ""
    """The checkpoint whose encoder makes the profiles, if it is not the one begun from."""


class Optimiser(Settings):
    kind: Literal["muon", "adam", "adamw"] = "muon"
    """`adam`, `adamw`, or `muon` for hidden matrices and AdamW for the rest."""
    betas: tuple[float, float] = (0.9, 0.98)
    """Adam's betas."""
    epsilon: float = Field(default=1e-8, gt=0)
    """Adam's epsilon."""
    weight_decay: float = Field(default=0.05, ge=0)
    """Weight decay. With `adam` it is added to the gradient."""
    clip: float = Field(default=5, ge=0)
    """The largest norm of a gradient, or 0 for any."""
    clip_order: float = Field(default=2, ge=0)
    """The order of that norm, or 0 for the largest entry."""
    accumulate: int = Field(default=1, ge=1)
    """Batches whose gradients are averaged for one step."""
    frozen: tuple[str, ...] = ()
    """Tensors, or parts such as `encoder.block_0`, that SOND's stages never change."""

    @model_validator(mode="after")
    def _betas(self) -> Self:
        if not all(0 <= beta < 1 for beta in self.betas):
            raise ValueError("betas must be at least 0 and under 1")
        return self


class Stage(Settings):
    epochs: int = Field(ge=0)
    """The stage's epochs. With 0 it is left out."""
    batches: int = Field(ge=0)
    """Batches in an epoch. With 0, one pass over real data, or 1000 simulated batches."""
    batch_size: int = Field(ge=1)
    """Chunks in a batch, on each worker."""
    rate: float = Field(gt=0)
    """The highest learning rate."""
    warmup: int = Field(ge=0)
    """Warm-up steps, counted over all workers together."""
    decay: Literal["linear", "root", "none"] = "linear"
    """The rate's decay after warm-up: `linear` to zero, inverse square `root`, or `none`."""


class SpeakerStage(Stage):
    seconds: float = Field(default=1.28, ge=0.2, le=30)
    """The length of each example, in seconds."""
    margin: float = Field(default=0.15, ge=0, le=1)
    """The additive angular margin, in radians."""
    scale: float = Field(default=24, gt=0)
    """The scale of the cosine logits."""


class RefiningStage(Stage):
    conversations: int = Field(default=600, ge=0)
    """Simulated conversations, of 30 or 75 s, that go through the first pass and SOND."""
    segmenter: str = ""
    """A copy of the segmenter, as `segmenter.folder` of `diar run`. Else it is fetched."""
    network: RefinerShape = RefinerShape()


class Selection(Settings):
    by: Measure = "der"
    """The dev statistic that ranks epochs, such as `der`, `acc` or `loss`; or `train_loss`."""
    keep: int = Field(default=2, ge=1)
    """The best epochs that are kept. A stage's model is their average."""
    average_every: int = Field(default=0, ge=0)
    """If not 0, that average is also written after every so many epochs."""
    patience: int = Field(default=0, ge=0)
    """If not 0, a stage stops after this many epochs without a gain."""
    patience_by: Measure = "loss"
    """The statistic that `patience` watches."""


class TrainSettings(Settings):
    LEGACY: ClassVar[dict[str, Any]] = {"acoustics.telephone_chance": 0}

    seed: int = Field(default=0, ge=0)
    """The seed of all random choices."""
    workers: int = Field(default=0, ge=0, le=256)
    """As `--workers`. With 0, one a core, or one on each GPU that is named."""
    loaders: int | Literal["auto"] = "auto"
    """Processes that make batches for one worker, or for GPUs. `auto` takes a GPU's spare cores."""
    precision: Precision = "float32"
    """`float32`, `bf16`, or `auto` for bf16 where it is faster. Weights stay in float32."""
    resume: bool = True
    """If false, an unfinished stage begins again."""
    tensorboard: bool = True
    """Whether curves are written to `RUN/tensorboard`."""
    features: FrontEnd = FrontEnd()
    network: Shape = Shape()
    objective: Objective = Objective()
    start: Start = Start()
    data: Data = Data()
    batching: Batching = Batching()
    simulation: Simulation = Simulation(level_decibels=5)
    acoustics: Acoustics = Acoustics()
    spec_augment: SpecAugment = SpecAugment()
    profiles: ProfileAugment = ProfileAugment()
    optimiser: Optimiser = Optimiser()
    speakers: SpeakerStage = SpeakerStage(
        epochs=8, batches=500, batch_size=32, rate=8e-3, warmup=50
    )
    frozen: Stage = Stage(epochs=1, batches=400, batch_size=8, rate=6e-3, warmup=50, decay="none")
    joint: Stage = Stage(epochs=8, batches=500, batch_size=8, rate=4e-3, warmup=50)
    refining: RefiningStage = RefiningStage(
        epochs=4, batches=400, batch_size=8, rate=4e-3, warmup=50
    )
    adapting: Stage = Stage(epochs=2, batches=100, batch_size=8, rate=3e-4, warmup=10)
    tuning: Stage = Stage(epochs=5, batches=0, batch_size=8, rate=3e-4, warmup=10)
    selection: Selection = Selection()
    sync: Sync = Sync()
    faults: Faults = Faults()
