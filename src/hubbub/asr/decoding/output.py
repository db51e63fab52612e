"""Transcripts as text, JSON, CTM, subtitles, TextGrids and ELAN files."""

import json
import sys
from collections import defaultdict
from collections.abc import Iterable
from contextlib import nullcontext
from dataclasses import asdict
from itertools import groupby
from pathlib import Path

from hubbub.asr.decoding.annotations import annotations_text
from hubbub.asr.decoding.transcription import Transcript, with_inputs_protected
from hubbub.base.errors import HubbubError
from hubbub.base.files import StrPath, atomic_file, file_for, write_text
from hubbub.base.foreign import check_ending
from hubbub.base.guard import check_output, guarded
from hubbub.formats.sheets import write_sheet
from hubbub.formats.timed import ctm_text, srt_text, vtt_text

SUFFIXES = {"text": ".txt", "json": ".json", "ctm": ".ctm", "srt": ".srt", "vtt": ".vtt"}
SUFFIXES |= {"textgrid": ".TextGrid", "eaf": ".eaf"}
SHEETS = ".tsv", ".csv"


@guarded()
def write(
    transcripts: Iterable[Transcript],
    out: StrPath | None = None,
    format: str | None = None,
    *,
    doubts: StrPath | None = None,
) -> None:
    """As ``out`` ends, or as ``text``, ``json``, ``ctm``, ``srt``, ``vtt``, ``textgrid``, ``eaf``.

    The last four take a file for each recording, so for several ``out`` is a folder. Without
    ``out`` it goes to standard output. Only JSON shows transcripts that have an error.
    ``doubts`` is a TSV or CSV file for the segments, with those that most need a person first.
    """
    path = None if out is None else Path(out)
    format, transcripts = format_for(path, format), with_inputs_protected(transcripts)
    if doubts:
        check_ending(Path(doubts), SHEETS)
        transcripts = iter(kept := list(transcripts))
        write_sheet(Path(doubts), _doubts(kept))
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
        recordings = _by_recording(transcripts)
        if path and (path.is_dir() or not path.suffix or len(recordings) > 1):
            _write_all(_documents(recordings, format, path))
            return
        texts = [_document(own, format, path or Path("-")) for own in recordings.values()]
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
def write_alignments(
    transcripts: Iterable[Transcript], folder: StrPath, format: str = "textgrid"
) -> None:
    """A ``textgrid`` or ``eaf`` for each recording, two CTM files, and ``failed.jsonl``."""
    if format not in ("textgrid", "eaf"):
        raise HubbubError(f"alignments have no format '{format}': use textgrid or eaf")
    transcripts, folder = list(with_inputs_protected(transcripts)), Path(folder)
    files = _documents(_by_recording(transcripts), format, folder, detailed=True)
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
    return {key: own for key, own in asdict(transcript).items() if key != "source"}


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


def _documents(
    recordings: dict[str, list[Transcript]], format: str, folder: Path, detailed: bool = False
) -> dict[Path, str]:
    paths = {file_for(folder, key, SUFFIXES[format]): own for key, own in recordings.items()}
    return {path: _document(own, format, path, detailed) for path, own in paths.items()}


def _document(parts: list[Transcript], format: str, path: Path, detailed: bool = False) -> str:
    if format in ("textgrid", "eaf"):
        detailed = detailed or format == "textgrid"
        return annotations_text(parts, SUFFIXES[format], path.parent, detailed)
    words = sorted((word for part in parts for word in part.words), key=lambda word: word.start)
    return srt_text(words) if format == "srt" else vtt_text(words)


def _doubts(transcripts: list[Transcript]) -> list[tuple[object, ...]]:
    rows = [
        (round(1 - (s.confidence or 0), 2), each.recording, s.start, s.end, s.speaker or "", s.text)
        for each in transcripts
        for s in each.segments
    ]
    heading = "doubt", "recording", "start", "end", "speaker", "text"
    return [heading, *sorted(rows, key=lambda row: -row[0])]
