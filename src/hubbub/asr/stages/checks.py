"""Every problem of a corpus in one pass, and what training on it will cost. Nothing is written."""

import math
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np

from hubbub.asr.data.corpus import Sources, read_sources
from hubbub.asr.data.dev import DevNovelty
from hubbub.asr.data.examples import Example, fault_of_length, fault_of_transcript, hold_out
from hubbub.asr.data.spelling import phone_counts, remark_on_words
from hubbub.asr.decoding.suspects import suspects
from hubbub.asr.models.pretrained import Pretrained
from hubbub.asr.models.tdnnf_layers import TdnnfLayers
from hubbub.asr.settings import TrainSettings
from hubbub.asr.stages.cutting import is_long
from hubbub.asr.stages.defaults import for_corpus, read_settings
from hubbub.asr.stages.encoder_size import EncoderSize
from hubbub.base.errors import HubbubError, UtteranceError
from hubbub.base.files import StrPath
from hubbub.base.problems import collecting, remark
from hubbub.base.progress import log, progress
from hubbub.base.text import names, some
from hubbub.features.fbank import FRAMES_PER_SECOND
from hubbub.features.recordings import Recording, map_recordings, recording_batches
from hubbub.formats.audio import Header, header_of
from hubbub.formats.corpora.reading import Reading
from hubbub.formats.corpora.utterance import Utterance
from hubbub.formats.pipes import Command
from hubbub.runtime.local import default_workers, usable_cores
from hubbub.runtime.machines import Machines

_RATE, _FEW_FILES, _MOST_LISTED = 8000, 300, 30
_SECONDS_A_PHONE = 0.03  # its three states
_FLOPS_A_CORE = 4e10  # what training gets from an AVX2 core


@dataclass(frozen=True)
class Estimate:
    minutes: float
    disk_gib: float
    memory_gib: float
    cache_budget_gib: float | None = None
    """What an encoder's outputs may take of the disk."""

    @classmethod
    def of(cls, settings: TrainSettings, seconds: float, size: EncoderSize | None) -> "Estimate":
        if size:
            size.check(settings, hours := seconds / 3600)
            settings = size.sized(settings, hours)
            on_one_core = size.flops(settings, hours) / _FLOPS_A_CORE + 240
            disk = size.gib(hours) * (1 + settings.encoder.copies) + 2 * size.weights_gib
            memory = 1.4 + 1.1 * default_workers() + 4 * size.weights_gib
            minutes = on_one_core / min(usable_cores(), 8) / 60
            return cls(minutes, disk, memory, settings.encoder.cache_gib)
        frames = max(round(seconds * FRAMES_PER_SECOND), 1)
        hours, bins = frames / FRAMES_PER_SECOND / 3600, settings.features.bins
        settings = for_corpus(settings, frames, hours)
        spliced, passes = bins * np.array(settings.inputs.context).size, settings.sequence.passes
        shapes = list(pairwise([spliced, *settings.network.widths, settings.hmm.states]))
        share = 1.0
        if settings.network.kind == TdnnfLayers.kind:
            from hubbub.asr.models.tdnnf import Tdnnf

            shapes = Tdnnf.shapes(settings.network, spliced, 2 * settings.hmm.states)
            share = 0.5  # a third of the frames, and the chunks' context and the denominator
        weights = sum(inputs * outputs for inputs, outputs in shapes)
        flops = 6 * weights * share * frames * (settings.ce.epochs + 0.8 * passes)
        on_one_core = flops / _FLOPS_A_CORE + 80 * hours + 120
        disk = frames * (4 * bins + 20) + 4 * weights * (12 + passes)
        memory = 0.55 + 0.3 * default_workers() + 60 * weights / 2**30 + hours / 2000
        return cls(on_one_core / min(usable_cores(), 8) / 60, disk / 2**30, memory)

    def __str__(self) -> str:
        time = (
            f"{max(self.minutes, 2):.0f} minutes"
            if self.minutes < 120
            else f"{self.minutes / 60:.0f} hours"
        )
        budget = ""
        if self.cache_budget_gib:
            budget = f"; the encoder's cache stays within {self.cache_budget_gib:g} GiB"
        return (
            f"training on this machine's CPU takes roughly {time}, {self.disk_gib:.2g} GiB of disk "
            f"and {self.memory_gib:.1f} GiB of memory{budget}"
        )


def check(
    corpus: StrPath | Sequence[StrPath],
    *,
    dev: StrPath | None = None,
    lexicon: StrPath | None = None,
    language: str | None = None,
    digraphs: str | Sequence[str] = (),
    rules: StrPath | None = None,
    tier: str | Sequence[str] = (),
    transcripts: str | None = None,
    speaker_pattern: str | None = None,
    lm: StrPath | Sequence[StrPath] | None = None,
    encoder: StrPath | None = None,
    model: StrPath | None = None,
    config: StrPath | Mapping[str, Any] | None = None,
    overrides: Sequence[str] = (),
    workers: int | None = None,
) -> dict[str, Any]:
    """Read all that ``train`` would, with the same arguments, and say what is wrong.

    ``errors`` stop training, ``unusable`` utterances are skipped by it, and ``remarks`` are worth
    a look. Each names its file and line. ``estimate`` has rough minutes, disk and memory.
    ``dev_novelty`` has dev's shares of unseen words and repeated sentences, and its new speakers.
    ``phones`` counts each in the transcripts. With a ``model``, ``suspects`` ranks the utterances,
    and the phrases of long ones, by their ``doubt``: how ill their words fit their audio.
    """
    settings = read_settings(config, overrides, {"encoder.name": encoder and str(encoder)})
    size = None
    if settings.encoder.name:
        from hubbub.asr.stages.encoder_start import EncoderStart

        start = EncoderStart(Pretrained.described(settings.encoder.name))
        size = start.encoder_size(settings := start.constrained(settings, gpu=False))
    with collecting() as found:
        files = corpus, dev, lexicon, lm, language, digraphs, rules
        reading, order = Reading(names(tier), transcripts, speaker_pattern), settings.decoding.order
        sources = read_sources(*files, reading, order=order, letter_names=not size)
        remark_on_words(sources)
        utterances, unusable, seconds = sources.train + sources.dev, {}, {}
        for utterance, length in _durations(utterances, workers):
            faults = [fault_of_transcript(utterance)]
            if isinstance(length, UtteranceError):
                faults.append(length)
            else:
                faults.append(
                    fault_of_length(length, math.inf) or _crowding(utterance, length, sources)
                )
            if told := "; ".join(str(fault) for fault in faults if fault):
                unusable[utterance.key] = (
                    f"{utterance.where}: '{utterance.key.partition('/')[2]}': {told}"
                )
            elif isinstance(length, float):
                seconds[utterance.key] = length
        _remark_on_audio(sources)
        if long := [u.where for u in utterances if is_long(u, seconds.get(u.key, 0), settings)]:
            remark(f"training will align {some(long)} with the audio, and cut it into utterances")
    written = [sources.as_written[u.key] for u in utterances if u.key in seconds]
    usable = [u for u in sources.train if u.key in seconds]
    total = sum(seconds[u.key] for u in usable)
    return {
        "errors": found.errors,
        "unusable": [unusable[u.key] for u in utterances if u.key in unusable],
        "remarks": found.remarks,
        "utterances": len(usable),
        "speakers": len({u.speaker for u in usable}),
        "hours": total / 3600,
        "phones": phone_counts(sources),
        "suspects": suspects(Path(model), written, lexicon, workers) if model else [],
        "dev_novelty": _novelty(sources, seconds, settings),
        "estimate": vars(Estimate.of(settings, total, size)) if usable else None,
    }


def _novelty(sources: Sources, seconds: dict[str, float], settings: TrainSettings) -> Any:
    """Of dev, or of about what training would hold out. None if nothing can be."""
    train, dev = (
        [
            Example(u.key, u.speaker, u.words, round(100 * seconds[u.key]))
            for u in part
            if u.words and u.key in seconds
        ]
        for part in (sources.train, sources.dev)
    )
    if not dev and len(train) > 1:
        train, dev = hold_out(train, settings.data.held_out, 1800 * FRAMES_PER_SECOND)
    return DevNovelty.of(train, dev, sources.other_words).to_json() if train and dev else None


def checked_sources(
    settings: TrainSettings,
    size: EncoderSize | None,
    *files: Any,
    taught: Sequence[Utterance] = (),
    quietly: bool = False,
) -> Sources:
    """Read and check the files before training, which finds unusable audio as it decodes it."""
    with collecting() as found:
        order = settings.decoding.order
        sources = read_sources(*files, order=order, letter_names=not size, taught=taught)
        remark_on_words(sources)
        seconds = _remark_on_audio(sources)
    if len(errors := found.errors) > 1:
        rest = ["and more: 'hubbub check' lists them all"] if errors[_MOST_LISTED:] else []
        raise HubbubError("\n  ".join([f"{len(errors)} problems:", *errors[:_MOST_LISTED], *rest]))
    if errors:
        raise HubbubError(errors[0])
    if quietly:
        return sources
    for each in found.remarks:
        log.warning("%s", each)
    if seconds:
        log.info("%.2f hours: %s", seconds / 3600, Estimate.of(settings, seconds, size))
    return sources


def _remark_on_audio(sources: Sources) -> float:
    """Check the audio files' headers, and return the seconds that they promise for training."""
    headers: dict[object, Header | None] = {}
    for audio in dict.fromkeys(u.audio for u in sources.train + sources.dev):
        with suppress(UtteranceError):
            headers[audio] = header_of(audio) if audio and not isinstance(audio, Command) else None
    if len(rates := Counter(header.rate for header in headers.values() if header)) > 1:
        told = some([f"{count} at {rate} Hz" for rate, count in rates.most_common()])
        remark(f"the files' sample rates differ ({told}): all are converted to one")
    spans = {(u.audio, u.start, u.end) for u in sources.train}
    if shared := [u.where for u in sources.dev if u.audio and (u.audio, u.start, u.end) in spans]:
        remark(f"dev has training audio ({some(shared)}), so its error rate will be too good")
    known = ((u, headers.get(u.audio)) for u in sources.train if u.words)
    return sum(max(min(u.end or h.seconds, h.seconds) - u.start, 0) for u, h in known if h)


def _durations(
    utterances: list[Utterance], workers: int | None
) -> Iterator[tuple[Utterance, float | UtteranceError]]:
    with (
        Machines().helpers(workers, needed=len(utterances) > _FEW_FILES) as team,
        progress("reading audio", len(utterances)) as advance,
    ):
        for found, remarks in map_recordings(team, _lengths, None, recording_batches(utterances)):
            for each in dict.fromkeys(remarks):
                remark(each)
            yield from found
            advance(len(found))


def _lengths(_: None, batch: list[Recording]) -> tuple[list[tuple[Utterance, Any]], list[str]]:
    def length(samples: Any) -> float | UtteranceError:
        if isinstance(samples, UtteranceError):
            return samples
        if len(samples) and not np.ptp(samples):
            return UtteranceError("silent audio", "all its samples are the same: record it again")
        return len(samples) / _RATE

    with collecting() as found:
        return [(u, length(own)) for each in batch for u, own in each.cut(_RATE)], found.remarks


def _crowding(utterance: Utterance, seconds: float, sources: Sources) -> UtteranceError | None:
    words = utterance.words or ()
    phones = sum(min(map(len, sources.lexicon.get(word, [()]))) for word in words)
    if phones * _SECONDS_A_PHONE <= seconds:
        return None
    detail = f"its {len(words)} words cannot be said in {seconds:.2f} s: check the transcript"
    return UtteranceError("will not align", detail)
