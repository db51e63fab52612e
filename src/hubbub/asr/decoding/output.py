"""Transcripts as text, JSON, CTM, subtitles and TextGrids."""

import json
import sys
from collections import defaultdict
from collections.abc import Iterable
from contextlib import nullcontext
from dataclasses import asdict
from itertools import groupby
from pathlib import Path

from hubbub.asr.decoding.transcription import Transcript
from hubbub.base.errors import HubbubError
from hubbub.base.files import StrPath, atomic_file, file_for, write_text
from hubbub.formats.textgrid import Interval, textgrid_text
from hubbub.formats.timed import ctm_text, srt_text, vtt_text

SUFFIXES = {"text": ".txt", "json": ".json", "ctm": ".ctm", "srt": ".srt", "vtt": ".vtt"}
SUFFIXES["textgrid"] = ".TextGrid"


def write(
    transcripts: Iterable[Transcript], out: StrPath | None = None, format: str | None = None
) -> None:
    """As ``text``, ``json``, ``ctm``, ``srt``, ``vtt`` or ``textgrid``, or else as ``out`` ends.

    The last three take a file for each recording, so for several ``out`` is a folder. Without
    ``out`` it goes to standard output. Only JSON shows transcripts that have an error.
    """
    path = None if out is None else Path(out)
    named = (name for name, end in SUFFIXES.items() if path and path.suffix.lower() == end.lower())
    if (format := format or next(named, "text")) not in SUFFIXES:
        raise HubbubError(f"there is no format '{format}': use {', '.join(SUFFIXES)}")
    if format == "json":
        texts: Iterable[str] = [
            json.dumps(list(map(asdict, transcripts)), indent=1, ensure_ascii=False) + "\n"
        ]
    elif format in ("text", "ctm"):
        texts = (
            _lines(t) if format == "text" else ctm_text(t.recording, t.words)
            for t in transcripts
            if not t.error
        )
    else:
        documents = {key: _document(own, format) for key, own in _by_recording(transcripts).items()}
        if path and (path.is_dir() or not path.suffix or len(documents) > 1):
            for key, text in documents.items():
                write_text(file_for(path, key, SUFFIXES[format]), text)
            return
        texts = documents.values()
    with atomic_file(path) if path else nullcontext(sys.stdout.buffer) as file:
        for text in texts:
            file.write(text.encode())
            file.flush()


def write_alignments(transcripts: Iterable[Transcript], folder: StrPath) -> None:
    """A TextGrid for each recording, ``words.ctm``, ``phones.ctm``, and ``failed.jsonl``."""
    transcripts, folder = list(transcripts), Path(folder)
    for key, own in _by_recording(transcripts).items():
        write_text(file_for(folder, key, SUFFIXES["textgrid"]), _document(own, "textgrid"))
    for name in ("words", "phones"):
        lines = (ctm_text(each.recording, getattr(each, name)) for each in transcripts)
        write_text(folder / f"{name}.ctm", "".join(lines))
    failures = ({"id": each.id, "error": each.error} for each in transcripts if each.error)
    write_text(
        folder / "failed.jsonl", "".join(json.dumps(f, ensure_ascii=False) + "\n" for f in failures)
    )


def _lines(transcript: Transcript) -> str:
    if transcript.nbest:  # keyed as Kaldi's lattice-to-nbest does it
        ranked = enumerate(transcript.nbest, 1)
        return "".join(f"{transcript.id}-{n} {text}".rstrip() + "\n" for n, (text, _) in ranked)
    if not any(word.speaker for word in transcript.words):
        return f"{transcript.id} {transcript.text}".rstrip() + "\n"
    turns = groupby(transcript.words, lambda word: word.speaker)
    return "".join(
        f"{transcript.id} {name}: {' '.join(w.text for w in own)}\n" for name, own in turns
    )


def _by_recording(transcripts: Iterable[Transcript]) -> dict[str, list[Transcript]]:
    found = defaultdict(list)
    for transcript in transcripts:
        if not transcript.error:
            found[transcript.recording].append(transcript)
    return found


def _document(parts: list[Transcript], format: str) -> str:
    words = sorted((word for part in parts for word in part.words), key=lambda word: word.start)
    if format != "textgrid":
        return srt_text(words) if format == "srt" else vtt_text(words)
    tiers: defaultdict[str, list[Interval]] = defaultdict(list)
    for name, own in (("words", words), ("phones", [p for part in parts for p in part.phones])):
        for word in own:
            tiers[word.speaker or name].append((word.start, word.end, word.text))
    return textgrid_text(tiers or {"words": []}, parts[0].recording_seconds)
