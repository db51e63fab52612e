"""The stage that aligns long recordings with their transcripts, and cuts them into utterances."""

import math
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import count
from pathlib import Path
from typing import Any

from hubbub.asr.data.corpus import Sources
from hubbub.asr.data.examples import fingerprint, training_rate
from hubbub.asr.data.seeds import Seed, cued_seeds, rough_seeds
from hubbub.asr.decoding.forced_alignment import timed_aligner
from hubbub.asr.decoding.locating import model_folder
from hubbub.asr.decoding.segments import LONGEST
from hubbub.asr.decoding.transcription import Transcript, transcripts_on
from hubbub.asr.lang.dictionary import Dictionary
from hubbub.asr.models.acoustic import AcousticModel
from hubbub.asr.models.front_ends import Fbank
from hubbub.asr.models.gaussians import gaussian_model
from hubbub.asr.settings import TrainSettings
from hubbub.base.arrays import Array
from hubbub.base.errors import UtteranceError
from hubbub.base.files import StrPath
from hubbub.base.fingerprint import digest, sampled
from hubbub.base.problems import collecting
from hubbub.base.progress import log
from hubbub.base.skips import Skips
from hubbub.features.fbank import FRAMES_PER_SECOND
from hubbub.features.recordings import recording_batches
from hubbub.formats.audio import header_of
from hubbub.formats.corpora.manifest import write_manifest
from hubbub.formats.corpora.utterance import Utterance, part_id
from hubbub.formats.lexicon import Lexicon
from hubbub.hmm.phones import SPOKEN_NOISE, PhoneSet
from hubbub.hmm.vocabulary import Vocabulary
from hubbub.runtime.team import Team
from hubbub.training.run import Run

_MINUTE = 60 * FRAMES_PER_SECOND
_ENOUGH, _MOST = 5 * _MINUTE, 20 * _MINUTE  # of short utterances, for the Gaussians
_FEWEST, _MOST_ROUGH, _TRUSTED = _MINUTE // 4, 4, 0.8
_GROWTH, _WORTH_A_ROUND = 6, 1.5  # times the audio of the round before
_NO_HOLD = (
    "no part of the long recordings could be matched with its words to begin with: give a few "
    "minutes of it times, in ELAN, Praat or subtitles, or name a model with --init"
)


def is_long(utterance: Utterance, seconds: float, settings: TrainSettings) -> bool:
    limit = min(settings.data.longest_seconds, LONGEST)
    return bool(utterance.words) and (seconds > limit or bool(utterance.cues))


def with_long_ones_cut(
    run: Run,
    team: Team,
    sources: Sources,
    settings: TrainSettings,
    init: StrPath | None,
    skips: Skips,
) -> Sources:
    """One that will not align stays whole if it is short enough for that, and is else skipped."""
    seconds = {u.key: _seconds(u) for u in sources.train + sources.dev}
    long = [u for u in sources.train + sources.dev if is_long(u, seconds[u.key], settings)]
    if not (written := [sources.as_written[u.key] for u in long]):
        return sources

    def cut(_: Path) -> dict[str, Any]:
        cutter = _Cutter(team, sources, written)
        found = cutter.by_model(model_folder(Path(init))) if init else cutter.from_nothing()
        return {t.id: t.error or [(s.start, s.end, s.text) for s in t.segments] for t in found}

    model = init and digest([sampled(model_folder(Path(init)) / "acoustic.safetensors")])
    inputs = {"the corpus": fingerprint(sources.train + sources.dev), "--init": model}
    found = run.stage(
        "cutting", inputs | {"data.longest_seconds": settings.data.longest_seconds}, cut
    )
    parts: dict[str, list[Utterance]] = {}
    for u in long:
        if not isinstance(own := found[u.key], str):
            parts[u.key] = [
                Utterance(
                    part_id(u.key, start), u.audio, u.speaker, tuple(text.split()), start, end,
                    u.recording or u.key, f"{u.where}, at {start:.0f} s", u.channel,
                )
                for start, end, text in own
            ]  # fmt: skip
        elif seconds[u.key] > settings.data.longest_seconds:
            kind, _, detail = own.partition(": ")
            skips.add([(u.key, kind, f"{u.where}: {detail}")])
            parts[u.key] = []
    write_manifest(run.path / "cut.jsonl", [part for own in parts.values() for part in own])
    for u in (u for u in long if parts.get(u.key)):
        parts[u.key] = [replace(p, words=sources.g2p.words(p.words or ())) for p in parts[u.key]]
        _tell(u, parts[u.key])
    train, dev = (
        [part for u in own for part in parts.get(u.key, [u])]
        for own in (sources.train, sources.dev)
    )
    skips.recount(Counter(u.key.partition("/")[0] for u in train + dev))
    return replace(sources, train=train, dev=dev)


def _seconds(u: Utterance) -> float:
    """If only decoding can tell, as long as its words take when they are said quickly."""
    if u.end is not None:
        return u.end - u.start
    with suppress(UtteranceError):
        if isinstance(u.audio, Path) and (header := header_of(u.audio)) and header.seconds:
            return header.seconds - u.start
    return len(u.words or ()) / 2


def _tell(whole: Utterance, parts: list[Utterance]) -> None:
    minutes = sum((part.end or 0) - part.start for part in parts) / 60
    log.info("  %s: %d utterances, %.1f minutes", whole.where, len(parts), minutes)
    if lost := len(whole.words or ()) - sum(len(part.words or ()) for part in parts):
        told = "%s: %d of its %d words were not found in the audio: cut.jsonl has the rest"
        log.warning(told, whole.where, lost, len(whole.words or ()))


@dataclass(frozen=True)
class _Cutter:
    team: Team
    sources: Sources
    long: list[Utterance]
    """As they were written."""

    def by_model(self, folder: Path) -> list[Transcript]:
        model = AcousticModel.load(folder / "acoustic.safetensors")
        phones, spoken = model.system.phones, self._long_words
        known = Dictionary.load(folder).covering(spoken, phones, None, anyhow=True)
        for word in spoken.intersection(self.sources.lexicon):
            if all({*own} <= {*phones.bases} for own in self.sources.lexicon[word]):
                known[word] = self.sources.lexicon[word]
        return self._aligned(model, known)

    def from_nothing(self) -> list[Transcript]:
        """Gaussians learn from what has times, and again from the best that they have aligned."""
        sources, front_end = self.sources, Fbank(training_rate(self.long), 40)
        spoken = self._all_words
        lexicon: Lexicon = {w: sources.lexicon.get(w, {(SPOKEN_NOISE,): 1.0}) for w in spoken}
        vocabulary = Vocabulary.of(lexicon, phones := PhoneSet.of(lexicon), spoken)
        keys = {u.key for u in self.long}
        timed = [u for u in self.long if u.cues] + [u for u in sources.train if u.key not in keys]
        seeds = _up_to(_MOST, self._timed_seeds(timed, front_end))
        timed_frames = _frames(seeds)
        if timed_frames < _ENOUGH and (plain := [u for u in self.long if not u.cues]):
            some = plain[:: math.ceil(len(plain) / _MOST_ROUGH)]
            seeds += rough_seeds(list(_feats(some, front_end)), sources.g2p, lexicon)
        if _frames(seeds) < _FEWEST:
            return [Transcript(u.key, "", 0, f"will not align: {_NO_HOLD}") for u in self.long]
        for number in count():
            model = gaussian_model(self.team, front_end, seeds, phones, vocabulary)
            found, had = self._aligned(model, lexicon), _frames(seeds)
            rough = not number and had > timed_frames
            if had >= _MOST and not rough:  # no round can have more
                break
            sure = _surest(found, self.long, min(_GROWTH * had, _MOST))
            seeds = _up_to(_MOST, self._timed_seeds(sure, front_end))
            if _frames(seeds) < (_FEWEST if rough else _WORTH_A_ROUND * had):
                break
        return found

    @cached_property
    def _long_words(self) -> set[str]:
        return self._spoken(self.long)

    @cached_property
    def _all_words(self) -> set[str]:
        return self._long_words | self._spoken(self.sources.train)

    def _spoken(self, utterances: list[Utterance]) -> set[str]:
        return {word for u in utterances for word in self.sources.g2p.words(u.words or ())}

    def _aligned(self, model: AcousticModel, known: Lexicon) -> list[Transcript]:
        aligner = timed_aligner(model, known, self._long_words, self.sources.g2p)
        aligner = replace(aligner, cutting=True)
        return list(transcripts_on(self.team, "aligning", aligner, model, self.long))

    def _timed_seeds(self, utterances: list[Utterance], front_end: Fbank) -> Iterator[Seed]:
        g2p, known = self.sources.g2p, self._all_words
        for u, feats in _feats(utterances, front_end):
            own = cued_seeds(u, feats, g2p) if u.cues else [(g2p.words(u.words or ()), feats)]
            yield from (seed for seed in own if seed[0] and known.issuperset(seed[0]))


def _surest(found: list[Transcript], given: list[Utterance], frames: int) -> list[Utterance]:
    """The better phrases of each recording, and of all recordings about alike."""
    by_key, chosen = {u.key: u for u in given}, list[Utterance]()
    for transcript in found:
        ranked = sorted(transcript.segments, key=lambda own: -(own.confidence or 0))
        ranked, left = ranked[: round(_TRUSTED * len(ranked))], frames / len(found)
        for own in ranked:
            if left > 0:
                words, u = tuple(own.text.split()), by_key[transcript.id]
                chosen.append(replace(u, words=words, start=own.start, end=own.end, cues=()))
            left -= (own.end - own.start) * FRAMES_PER_SECOND
    return chosen


def _feats(utterances: list[Utterance], front_end: Fbank) -> Iterator[tuple[Utterance, Array]]:
    """Audio that cannot be read is passed by here, and named when the features are made."""
    for recording in (each for batch in recording_batches(utterances) for each in batch):
        with collecting():
            parts = list(recording.cut(front_end.sample_rate))
        for u, samples in parts:
            if not isinstance(samples, UtteranceError) and len(samples) > 20 * front_end.shift:
                yield u, front_end(samples)


def _frames(seeds: Sequence[Seed]) -> int:
    return sum(len(feats) for _, feats in seeds)


def _up_to(frames: int, seeds: Iterator[Seed]) -> list[Seed]:
    found = []
    for words, feats in seeds:
        found.append((words, feats.copy()))
        if (frames := frames - len(feats)) <= 0:
            break
    return found
