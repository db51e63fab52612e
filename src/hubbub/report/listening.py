"""A recognizer's errors on dev, with the worst utterances to listen to."""

import base64
import io
from collections.abc import Iterator, Mapping
from functools import lru_cache
from pathlib import Path
from typing import Any

import soundfile

from hubbub.base.arrays import Array
from hubbub.base.errors import HubbubError, UtteranceError
from hubbub.base.guard import protect
from hubbub.formats.audio import decode_audio, read_audio_file
from hubbub.report.markup import Markup, table, tag

_RATE, _LONGEST = 16000, 30  # Hz, seconds
_KINDS = {"seen": "In the training transcripts", "unseen": "Not in them"}


def whose_errors(dev: Mapping[str, Any]) -> Iterator[Markup]:
    if speakers := dev.get("by_speaker"):
        rows = ((name, n, words, _percent(wrong, words)) for name, n, words, wrong in speakers)
        yield table(("Speaker", "Utterances", "Words", "Word error rate, %"), rows)
    if kinds := dev.get("by_familiarity"):
        counts = ((_KINDS[name], n, _percent(wrong, n)) for name, (n, wrong) in kinds.items())
        yield table(("Words of dev", "Count", "Missed, %"), counts)


def worst_utterances(dev: Mapping[str, Any], audio: Mapping[str, Any]) -> Iterator[Markup]:
    @lru_cache(1)
    def samples_of(file: str, channel: int | None) -> Array:
        protect(Path(file))
        return decode_audio(read_audio_file(Path(file)), _RATE, channel)[0]

    def player(place: Mapping[str, Any] | None) -> Markup | str:
        if not place:
            return "(from a command)"
        try:
            samples = samples_of(place["file"], place["channel"])
        except (HubbubError, UtteranceError):
            return "(the audio has moved)"
        end = min(place["end"] or len(samples), place["start"] + _LONGEST)
        own, file = samples[round(place["start"] * _RATE) : round(end * _RATE)], io.BytesIO()
        soundfile.write(file, (own / 2**15).clip(-1, 1), _RATE, format="MP3")
        source = f"data:audio/mpeg;base64,{base64.b64encode(file.getvalue()).decode()}"
        return tag("audio", controls="", src=source)

    for row in dev.get("worst", ()):
        texts = (
            tag(
                "div", tag("strong", f"{name.capitalize()}: "), tag("bdi", row[name] or "(nothing)")
            )
            for name in ("reference", "hypothesis")
        )
        heading = tag("div", row["id"].partition("/")[2], class_="name")
        yield tag("div", heading, *texts, player(audio.get(row["id"])), class_="utterance")


def _percent(part: int, whole: int) -> float | None:
    return round(100 * part / whole, 1) if whole else None
