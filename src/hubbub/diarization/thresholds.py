"""Every setting of ``hubbub diar run``. ``hubbub diar tune`` stores them with a model."""

from typing import Literal

from pydantic import Field

from hubbub.base.config import Settings


class Speech(Settings):
    chance: float = Field(default=0.25, gt=0, lt=1)
    """The VAD's probability above which a frame is speech."""
    pause: float = Field(default=0.5, ge=0, le=10)
    """Shorter pauses, in seconds, count as speech."""
    shortest: float = Field(default=0.15, ge=0, le=10)
    """Shorter speech, in seconds, is dropped."""
    margin: float = Field(default=0.05, ge=0, le=10)
    """The seconds that are added at each end."""


class Distances(Settings):
    linkage: float = Field(default=0.33, gt=0, le=2)
    """The mean cosine distance up to which windows are joined into candidate speakers."""
    separation: float = Field(default=0.075, ge=0, le=2)
    """How far a speaker must lie from every blend of the others. Lower finds more speakers."""
    doubt: float = Field(default=0.27, ge=0)
    """This, divided by the seconds that each speaks, is added to the separation."""
    enrolled: float = Field(default=0.25, ge=0, le=2)
    """The distance up to which a speaker gets an enrolled name."""


class SondPass(Settings):
    trust: float = Field(default=0.65, ge=0, le=1)
    """SOND's weight against the first pass's, in choosing a frame's main speaker."""
    overlap: float = Field(default=0.7, gt=0, le=1)
    """SOND's posterior above which another speaker is added. With 1 there is no overlap."""
    silence: float = Field(default=0.35, ge=0, lt=1)
    """Detected speech is dropped where no speaker's posterior reaches this."""
    median: float = Field(default=0.4, ge=0, le=10)
    """The length of the median filter on each speaker's posteriors, in seconds."""
    rounds: int = Field(default=2, ge=1, le=10)
    """Passes of SOND. Each makes its profiles from the one before."""
    levelled: bool = True
    """Whether the recording is first brought to an ordinary level."""
    encode_once: bool = True
    """Whether chunks share the encoder's work. Not done for models that normalise each chunk."""


class Thresholds(Settings):
    embedder: Literal["resemblyzer", "encoder"] = "resemblyzer"
    """What the first pass tells voices apart with: `resemblyzer`, or the model's own `encoder`."""
    speech: Speech = Speech()
    resemblyzer: Distances = Distances()
    encoder: Distances = Distances(linkage=0.3, separation=0.12, doubt=0.4, enrolled=0.45)
    sond: SondPass = SondPass()

    @property
    def distances(self) -> Distances:
        return self.resemblyzer if self.embedder == "resemblyzer" else self.encoder
