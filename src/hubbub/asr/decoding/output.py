"""Transcripts as text, JSON, CTM, subtitles and TextGrids."""

import json
import sys
from collections import defaultdict
from collections.abc import Iterable
from contextlib import nullcontext
from dataclasses import asdict
from itertools import groupby
from pathlib import Path

from hubbub.asr.decoding.transcription import Transcript, with_inputs_protected
from hubbub.base.errors import HubbubError
from hubbub.base.files import StrPath, atomic_file, file_for, write_text
from hubbub.base.foreign import check_ending
from hubbub.base.guard import check_output, guarded
from hubbub.formats.textgrid import Interval, textgrid_text
from hubbub.formats.timed import ctm_text, srt_text, vtt_text

SUFFIXES = {"text": ".txt", "json": ".json", "ctm": ".ctm", "srt": ".srt", "vtt": ".vtt"}
SUFFIXES["textgrid"] = ".TextGrid"


@guarded()
def write(
    transcripts: Iterable[Transcript], out: StrPath | None = None, format: str | None = None
) -> None:
    """As ``text``, ``json``, ``ctm``, ``srt``, ``vtt`` or ``textgrid``, or else as ``out`` ends.

    The last three take a file for each recording, so for several ``out`` is a folder. Without
    ``out`` it goes to standard output. Only JSON shows transcripts that have an error.
    """
    path = None if out is None else Path(out)
    format, transcripts = format_for(path, format), with_inputs_protected(transcripts)
    if format == "json":
        texts: Iterable[str] = [
            json.dumps(list(map(_record, transcripts)), indent=1, ensure_ascii=False) + "\n"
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
            _write_all({file_for(path, k, SUFFIXES[format]): text for k, text in documents.items()})
            return
        texts = documents.values()
    raw = getattr(sys.stdout, "buffer", None)  # a notebook has none
    with atomic_file(path) if path else nullcontext(raw) as file:
        for text in texts:
            file.write(text.encode()) if file else sys.stdout.write(text)
            (file or sys.stdout).flush()


def format_for(path: Path | None, format: str | None) -> str:
    named = (name for name, end in SUFFIXES.items() if path and path.suffix.lower() == end.lower())
    if (format := format or next(named, "text")) not in SUFFIXES:
        raise HubbubError(f"there is no format '{format}': use {', '.join(SUFFIXES)}")
    if path:
        check_ending(path, list(SUFFIXES.values()))
    return format


@guarded()
def write_alignments(transcripts: Iterable[Transcript], folder: StrPath) -> None:
    """A TextGrid for each recording, ``words.ctm``, ``phones.ctm``, and ``failed.jsonl``."""
    transcripts, folder = list(with_inputs_protected(transcripts)), Path(folder)
    files = {
        file_for(folder, key, SUFFIXES["textgrid"]): _document(own, "textgrid")
        for key, own in _by_recording(transcripts).items()
    }
    for name in ("words", "phones"):
        lines = (ctm_text(each.recording, getattr(each, name)) for each in transcripts)
        files[folder / f"{name}.ctm"] = "".join(lines)
    failures = ({"id": each.id, "error": each.error} for each in transcripts if each.error)
    failed = "".join(json.dumps(failure, ensure_ascii=False) + "\n" for failure in failures)
    _write_all(files | {folder / "failed.jsonl": failed})


def _write_all(texts: dict[Path, str]) -> None:
    for path in texts:
        check_output(path)
    for path, text in texts.items():
        write_text(path, text)


def _record(transcript: Transcript) -> dict[str, object]:
    return {key: own for key, own in asdict(transcript).items() if key != "turn" or own}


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
    for name in ("turn", "words", "phones"):
        for part in parts:
            whose = part.turn and part.turn.speaker
            for word in filter(None, [part.turn] if name == "turn" else getattr(part, name)):
                tier = word.speaker or (f"{whose} - {name}" if whose else name)
                tiers[tier].append((word.start, word.end, word.text))
    if any(part.turn for part in parts):
        tiers = defaultdict(list, sorted(tiers.items(), key=lambda own: own[0].partition(" - ")[0]))
    return textgrid_text(tiers or {"words": []}, parts[0].recording_seconds)
