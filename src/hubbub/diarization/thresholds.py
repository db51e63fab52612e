"""Every setting of ``hubbub diar run``. ``hubbub diar tune`` stores them with a model."""

from typing import Literal, Self

from pydantic import Field, field_validator

from hubbub.base.config import Settings

MOST_SPEAKERS = 100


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


class Segmenting(Settings):
    folder: str | None = None
    """A copy of `onnx-community/pyannote-segmentation-3.0`. Null fetches it from the hub."""
    speech: float = Field(default=0.5, gt=0, lt=1)
    """The segmenter's mean count of voices above which a frame is speech."""
    overlap: float = Field(default=0.5, gt=0, le=1)
    """How far that count must lie above one for a second voice. With 1 there is no overlap."""
    pause: float = Field(default=0.0, ge=0, le=10)
    """A speaker's shorter pauses, in seconds, count as speech."""
    linkage: float = Field(default=0.2, gt=0, le=2)
    """The mean cosine distance up to which the chunks' speakers are joined into candidates."""
    split: float = Field(default=0.1, ge=0, le=2)
    """How far two voices within a candidate must lie apart for it to be split."""
    separation: float = Field(default=0.04, ge=0, le=2)
    """How far a speaker must lie from every blend of the nearest two. Lower finds more."""
    doubt: float = Field(default=0.3, ge=0)
    """This, divided by the seconds that each speaks, is added to those two distances."""
    voice: float = Field(default=10, ge=0)
    """The weight of the embeddings' cosines, beside the segmenter's votes, in a frame's speaker."""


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


class Refining(Settings):
    used: bool = True
    """Whether a model's refiner decides after the segmenter. If not, the rules under `sond` do."""
    silence: float = Field(default=0.3, ge=0, le=1)
    """The ends of the first pass's speech are dropped where the probability of any is lower."""
    add: float = Field(default=0.7, gt=0, le=1)
    """The probability of one more voice than it counts, from which that is added."""
    voice: float = Field(default=0.5, ge=0, le=10)
    """The weight of the first pass's embeddings, beside its posteriors, in choosing who speaks."""


class Thresholds(Settings):
    first_pass: Literal["auto", "segmenter", "vad"] = "auto"
    """`auto` takes the segmenter, unless that cannot be had or a threshold of `vad` is changed."""
    embedder: str = "resemblyzer"
    """What tells voices apart: `resemblyzer`, the model's own `encoder`, or an ONNX file."""
    onnx_scale: float = Field(default=2.5, gt=0, le=6)
    """For an ONNX embedder, the distances of `resemblyzer` and `segmenter` are so much larger."""
    segmenter: Segmenting = Segmenting()
    speech: Speech = Speech()
    resemblyzer: Distances = Distances()
    encoder: Distances = Distances(linkage=0.3, separation=0.12, doubt=0.4, enrolled=0.45)
    sond: SondPass = SondPass()
    refiner: Refining = Refining()

    @field_validator("embedder")
    @classmethod
    def _known(cls, embedder: str) -> str:
        if embedder not in ("resemblyzer", "encoder") and not embedder.lower().endswith(".onnx"):
            raise ValueError("use resemblyzer, encoder, or a file that ends in .onnx")
        return embedder

    @property
    def by_onnx(self) -> bool:
        return self.embedder.lower().endswith(".onnx")

    @property
    def distances(self) -> Distances:
        own = self.encoder if self.embedder == "encoder" else self.resemblyzer
        return own.model_copy(update=self._scaled(own, *Distances.model_fields))

    @property
    def segmenting(self) -> Segmenting:
        own = self._scaled(self.segmenter, "linkage", "split", "separation", "doubt")
        own |= {"voice": self.segmenter.voice / self.onnx_scale} if self.by_onnx else {}
        return self.segmenter.model_copy(update=own)

    @property
    def wants_segmenter(self) -> bool:
        if self.first_pass != "auto":
            return self.first_pass == "segmenter"
        usual = Distances(enrolled=self.resemblyzer.enrolled)
        return (self.speech, self.resemblyzer) == (Speech(), usual) and self.embedder != "encoder"

    def with_vad(self) -> Self:
        return self.model_copy(update={"first_pass": "vad"})

    def _scaled(self, section: Settings, *names: str) -> dict[str, float]:
        return {name: getattr(section, name) * self.onnx_scale for name in names if self.by_onnx}
