"""From corpora to training examples: features, a held-out set and the global transform."""

from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, replace
from functools import cached_property, partial
from pathlib import Path

import numpy as np

from hubbub.asr.models.front_ends import FrontEnd
from hubbub.base.arrays import Array
from hubbub.base.errors import HubbubError, UtteranceError
from hubbub.base.fingerprint import Fingerprint, digest, head, sampled, words_in
from hubbub.base.problems import collecting
from hubbub.base.progress import log, progress
from hubbub.base.skips import Skip
from hubbub.features.recordings import Recording, map_recordings, recording_batches
from hubbub.features.transform import InputTransform, Moments, splice, without_running_mean
from hubbub.formats.audio import FFMPEGS, sample_rate_of
from hubbub.formats.corpora.utterance import Utterance
from hubbub.formats.pipes import Command
from hubbub.formats.store import Record, Store, store_writer
from hubbub.runtime.mapping import batches, parallel_map
from hubbub.runtime.team import Team

TAUGHT = "taught"
"""The prefix of the utterances that a teacher has labelled."""

_BATCH_FRAMES = 4000
_FEWEST_SPEAKERS, _SHORTEST_SECONDS = 8, 0.065

_Extraction = tuple[FrontEnd, float, tuple[int, ...] | None]
_Found = list[tuple[str, Array | UtteranceError]]


@dataclass(frozen=True)
class Example:
    key: str
    """``train/ID``, ``taught/ID`` or ``dev/ID``, by the corpus that it came from."""
    speaker: str
    words: tuple[str, ...]
    frames: int
    """Input frames."""


class FeatureStore:
    """A run's features by example, (frames, dimensions), on disk."""

    def __init__(self, path: Path, copies: Sequence[Path] = (), silences: Path | None = None):
        self._store, self._copies = Store(path), list(map(Store, copies))
        self._silences: Mapping[str, Record] = Store(silences) if silences else {}

    def __call__(self, example: Example) -> Array:
        return (self._store if example.words else self._silences)[example.key]["banks"]

    @property
    def copies(self) -> int:
        """How many distorted copies there are of the training audio."""
        return len(self._copies)

    @cached_property
    def silences(self) -> list[Example]:
        """Audio without speech, as examples without words."""
        return [Example(key, "", (), len(own["banks"])) for key, own in self._silences.items()]

    def copy(self, example: Example, number: int) -> Array:
        """A distorted copy, counted from 1, which has its own length. Else the plain features."""
        if number and example.key in (store := self._copies[number - 1]):
            return store[example.key]["banks"]
        return self(example)

    def batches(
        self, examples: Sequence[Example], label: str
    ) -> Iterator[list[tuple[Example, Array]]]:
        """Items for workers, with progress shown as they are taken."""
        with progress(label, total_frames(examples)) as advance:
            for batch in batches(examples, lambda example: example.frames, _BATCH_FRAMES):
                yield [(example, self(example)) for example in batch]
                advance(total_frames(batch))


def total_frames(examples: Sequence[Example]) -> int:
    return sum(example.frames for example in examples)


def usual_frames(examples: Sequence[Example]) -> int:
    """Few of them are longer."""
    return int(np.percentile([example.frames for example in examples], 95))


def sentences(examples: Sequence[Example]) -> list[tuple[str, ...]]:
    return [example.words for example in examples]


def named(examples: Sequence[Example]) -> str:
    return f"the batch of {' '.join(example.key for example in examples)}"


def under(prefix: str, utterances: list[Utterance]) -> list[Utterance]:
    """The utterances with a prefix on their ids, since two corpora may use the same."""
    return [
        replace(u, key=f"{prefix}/{u.key}", speaker=f"{prefix}/{u.speaker}") for u in utterances
    ]


def fingerprint(utterances: list[Utterance]) -> Fingerprint:
    """Changes with the transcripts and the audio, but not with the audio's place."""

    def parts(of_file: Callable[[Path], bytes], of_named: bool) -> Iterator[object]:
        seen = set()
        for u in utterances:
            yield u.key, u.speaker, u.words, u.start, u.end
            yield from () if u.channel is None else [u.channel]
            if isinstance(u.audio, Command):
                yield u.audio.text.encode()
                yield from map(of_file, map(Path, words_in(u.audio.text) if of_named else ()))
            elif u.audio and u.audio not in seen:
                seen.add(u.audio)
                yield of_file(u.audio)

    return Fingerprint(
        parts(sampled, True), lambda: digest(parts(partial(head, size=1 << 16), False))
    )


def training_rate(utterances: list[Utterance]) -> int:
    """The commonest sample rate, brought within 8 to 16 kHz."""
    paths = list(dict.fromkeys(u.audio for u in utterances if u.audio))
    slow = any(isinstance(path, Command) or path.suffix.lower() in FFMPEGS for path in paths[:99])
    most = 20 if slow else 2000
    rates = Counter(filter(None, map(sample_rate_of, paths[:: len(paths) // most + 1])))
    rate = min(max(rates.most_common(1)[0][0], 8000), 16000) if rates else 16000
    if lower := [other for other in rates if other < rate]:
        log.warning(
            "some audio is at %d Hz and will be upsampled to %d: to train on what all of it "
            "holds, use --set features.sample_rate=%d",
            min(lower), rate, max(min(lower), 8000),
        )  # fmt: skip
    return rate


def fault_of_transcript(utterance: Utterance) -> UtteranceError | None:
    if utterance.words is None:
        return UtteranceError("no transcript", "nothing gives its words: add them")
    return (
        None if utterance.words else UtteranceError("empty transcript", "it has no words: add them")
    )


def fault_of_length(seconds: float, longest: float) -> UtteranceError | None:
    if seconds > longest:
        return UtteranceError(
            "too long",
            f"it lasts {seconds:.0f} s and the limit is {longest:g}: cut it with a TextGrid or a "
            "segments file, or raise data.longest_seconds",
        )
    if seconds < _SHORTEST_SECONDS:
        return UtteranceError("too short", f"it lasts {seconds:.3f} s: check the recording")
    return None


def extract(
    team: Team,
    utterances: list[Utterance],
    front_end: FrontEnd,
    longest: float,
    path: Path,
    seed: tuple[int, ...] | None = None,
    label: str = "features",
) -> tuple[dict[str, int], list[Skip]]:
    """Store features at ``path``. Returns the frames of each utterance, and the failures.

    With a ``seed``, the audio is distorted. For a front end on a GPU, workers only decode it.
    """
    frames, skips = {}, []
    for u in utterances:
        if fault := fault_of_transcript(u):
            skips.append((u.key, fault.kind, f"{u.where}: {fault.detail}"))
    wanted, here = [u for u in utterances if u.words], front_end.device != "cpu"
    context = front_end.with_weights({}) if here else front_end, longest, seed
    results = map_recordings(team, _samples if here else _feats, context, recording_batches(wanted))
    with store_writer(path) as add, progress(label, len(wanted)) as advance:
        for batch in results:
            for key, found in _through(front_end, batch) if here else batch:
                if isinstance(found, UtteranceError):
                    skips.append((key, found.kind, found.detail))
                else:
                    add(key, {"banks": found})
                    frames[key] = len(found)
            advance(len(batch))
    return frames, skips


def _samples(context: _Extraction, batch: list[Recording]) -> _Found:
    front_end, longest, seed = context

    def checked(key: str, samples: Array | UtteranceError) -> Array | UtteranceError:
        if isinstance(samples, UtteranceError):
            return samples
        if (fault := fault_of_length(len(samples) / rate, longest)) or seed is None:
            return fault or samples
        from hubbub.features.distortion import distorted_audio  # SciPy's signals load slowly

        return distorted_audio(
            samples, rate, np.random.default_rng([*seed, int(digest([key]), 16)])
        )

    rate = front_end.sample_rate
    with collecting() if seed else nullcontext():  # the plain audio has had its remarks
        return [(u.key, checked(u.key, own)) for each in batch for u, own in each.cut(rate)]


def _feats(context: _Extraction, batch: list[Recording]) -> _Found:
    return _through(context[0], _samples(context, batch))


def _through(front_end: FrontEnd, batch: _Found) -> _Found:
    feats = iter(front_end.of_each([own for _, own in batch if isinstance(own, np.ndarray)]))
    return [(key, next(feats) if isinstance(own, np.ndarray) else own) for key, own in batch]


def hold_out(
    examples: list[Example], share: float, most_frames: float
) -> tuple[list[Example], list[Example]]:
    """A training and a dev set: whole speakers if there are enough, else utterances.

    A teacher's labels are no reference, unless there are no others.
    """
    taught = [example for example in examples if example.key.startswith(f"{TAUGHT}/")]
    if 0 < len(taught) < len(examples):
        own = [example for example in examples if not example.key.startswith(f"{TAUGHT}/")]
        train, dev = hold_out(own, share, most_frames)
        return train + taught, dev
    if len(examples) < 2:
        raise HubbubError("the corpus has one usable utterance: add more, or give --dev")
    wanted = min(share * total_frames(examples), most_frames)
    speakers: Counter[str] = Counter()
    for example in examples:
        speakers[example.speaker] += example.frames
    small = {speaker: size for speaker, size in speakers.items() if size <= 1.5 * wanted}
    by_speaker = len(speakers) >= _FEWEST_SPEAKERS and sum(small.values()) >= wanted
    sizes = small if by_speaker else {example.key: example.frames for example in examples}
    # The same for every seed, so that runs can be compared.
    names = np.random.default_rng(0).permutation(sorted(sizes)).tolist()
    enough = int(np.abs(np.cumsum([sizes[name] for name in names]) - wanted).argmin()) + 1
    held = set(names[: min(enough, len(examples) - 1)])
    train = [e for e in examples if (e.speaker if by_speaker else e.key) not in held]
    dev = [e for e in examples if (e.speaker if by_speaker else e.key) in held]
    whole = by_speaker and len(speakers) < len(examples)
    log.info("holding out %d %s as dev", len(held), "speakers" if whole else "utterances")
    return train, dev


def estimate_transform(
    team: Team, examples: list[Example], feats: FeatureStore, offsets: Array, online: bool
) -> InputTransform:
    def moments(offsets: Array, mean: Array | None) -> Moments:
        total = Moments(len(offsets) * feats(examples[0]).shape[1])
        items = feats.batches(examples, "mean and variance")
        for part in parallel_map(team, _spliced_moments, (offsets, mean), items):
            total.merge(part)
        return total

    mean = moments(np.zeros(1, np.int64), None).mean if online else None
    return InputTransform.standardising(offsets, moments(offsets, mean), mean)


def _spliced_moments(
    context: tuple[Array, Array | None], batch: list[tuple[Example, Array]]
) -> Moments:
    offsets, mean = context
    total = Moments(len(offsets) * batch[0][1].shape[1])
    for _, feats in batch:
        cmvn_feats = feats if mean is None else without_running_mean(feats, mean)
        total.merge(Moments.of(splice(cmvn_feats, offsets)))
    return total
