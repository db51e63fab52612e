"""Corpora as people keep them, and the audio files and folders that are transcribed."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path

from hubbub.base.errors import HubbubError
from hubbub.base.guard import protect
from hubbub.base.problems import complain, remark, tolerated
from hubbub.base.text import some
from hubbub.formats.audio import AUDIO_SUFFIXES, Audio
from hubbub.formats.corpora import manifest, tiers
from hubbub.formats.corpora.folder import (
    are_only_links,
    audio_of,
    read_folder,
    read_lone,
    recordings_in,
)
from hubbub.formats.corpora.hints import speaker_hint, transcript_cure
from hubbub.formats.corpora.kaldi_folder import FILES, read_kaldi_folder, read_recordings
from hubbub.formats.corpora.reading import Reading
from hubbub.formats.corpora.utterance import Utterance, as_id, files_under
from hubbub.formats.run_files import MANIFEST

_MADE_FROM_AUDIO = ".srt", ".vtt", ".ctm", ".html", ".png", ".svg", ".pdf", ".ark"
_ANNOTATIONS = ".lab", ".trans.txt", ".eaf", ".textgrid", ".rttm", ".uem", ".csv", ".tsv", ".jsonl"
_MANIFESTS = "metadata", "manifest", "train", "validated"


def read_corpus(
    path: Path, reading: Reading | None = None, *, transcribed: bool = True
) -> list[Utterance]:
    """The utterances of a folder, a manifest or one recording. docs/corpora.md has the layouts."""
    reading = reading or Reading(transcribed=transcribed)
    if not path.exists():
        raise HubbubError(f"{path} does not exist: name a folder, a manifest or an audio file")
    if reading.transcripts and not _has_named_transcripts(path, reading):
        cure = "leave that out" if _is_listed(path) else transcript_cure(path)
        raise HubbubError(f"--transcripts '{reading.transcripts}' names no file for {path}: {cure}")
    if (path / "wav.scp").is_file():
        found = read_kaldi_folder(path, reading.transcribed)
        return _protected(path, list(map(reading.with_speaker, found)))
    if listing := _manifest_of(path):
        found = list(
            map(reading.with_speaker, manifest.read_manifest(listing, reading.transcribed))
        )
    elif path.is_dir() and (reading.transcribed or reading.tiers or reading.fill):
        found = read_folder(path, reading)
    elif path.is_dir():
        found = recordings_in(path)
    else:
        found = read_lone(path, reading)
    if reading.tiers and not (reading.transcribed or reading.fill or found):
        raise HubbubError(f"{path} has no segment in those tiers: leave out --tier to hear it all")
    if reading.transcribed and found and all(utterance.words is None for utterance in found):
        inside = sorted(path.iterdir()) if path.is_dir() else []
        corpora = [str(own) for own in inside if _is_listed(own)]
        cure = f"name {some(corpora)}" if corpora else transcript_cure(path)
        raise HubbubError(f"{path} has no transcripts: {cure}")
    return _distinct(_protected(path, found))


def read_corpora(places: Sequence[Path], reading: Reading) -> list[list[Utterance]]:
    """Each corpus, with its faults tolerated. ``--transcripts`` is for those that it suits."""
    suited = [
        bool(reading.transcripts) and own.exists() and _has_named_transcripts(own, reading)
        for own in places
    ]
    found: list[list[Utterance]] = []
    for place, named in zip(places, suited, strict=True):
        found.append(own := [])
        with tolerated():
            usual = any(suited) and not named
            own += read_corpus(place, replace(reading, transcripts=None) if usual else reading)
            if not own:
                complain(f"{place} has no utterance that can be used: check the transcripts")
        unnamed = all(u.speaker in (u.key, u.recording) for u in own) and not _is_listed(place)
        if unnamed and not reading.speaker_pattern and (hint := speaker_hint(place)):
            remark(hint)
    return found


def joined(corpora: Sequence[list[Utterance]]) -> list[Utterance]:
    """An id that an earlier corpus has gets the number of its own. No audio may come twice."""
    found, spans = dict[str, Utterance](), dict[object, Utterance]()
    for number, corpus in enumerate(corpora, 1):
        own = {(_real(u.audio), u.start, u.end, u.channel): u for u in corpus if u.audio}
        if twice := [(u, spans[span]) for span, u in own.items() if span in spans]:
            complain(
                f"{twice[0][1].where} and {twice[0][0].where} are of the same audio, as are "
                f"{len(twice) - 1} more: name only the corpus that has the right words"
            )
        spans.update(own.items())
        for u in corpus:
            key = f"{number}/{u.key}" if u.key in found else u.key
            found[key] = replace(u, key=key, speaker=key if u.speaker == u.key else u.speaker)
    return list(found.values())


def read_inputs(
    inputs: Iterable[Path], wanted: Sequence[str] = (), fill: bool = False
) -> list[Utterance]:
    """The utterances of audio files, folders and corpora, in order, without transcripts."""
    reading = Reading(wanted, transcribed=False, fill=fill)
    found = _distinct(u for path in inputs for u in read_corpus(path, reading))
    if fill and not found:
        raise HubbubError("there is no blank segment to fill: name the audio to hear it all")
    return found


def whole_recordings(inputs: Iterable[Path], noting: bool = False) -> dict[str, Audio]:
    """The inputs' recordings by id, ignoring any segments, and maybe ``noting`` that."""
    inputs, found = list(inputs), []
    for path in inputs:
        if (path / "wav.scp").is_file():
            listed = read_recordings(path / "wav.scp")
            found += _protected(path, [Utterance(key, audio, key) for key, audio in listed])
        elif path.is_dir() and not are_only_links(files_under(path)):
            found += _protected(path, recordings_in(path))
        elif path.is_dir() or (path.is_file() and path.suffix.lower() in tiers.SUFFIXES):
            files = files_under(path) if path.is_dir() else [path]
            linking = (file for file in files if file.suffix.lower() in tiers.SUFFIXES)
            found += _protected(path, [Utterance(as_id(f.stem), audio_of(f), "") for f in linking])
            if noting:
                remark(f"{path}: the segments are not used: all is heard")
        else:
            parts = read_corpus(path, transcribed=False)
            found += [Utterance(u.recording or u.key, u.audio, "") for u in parts]
            if noting and any(u.recording or u.channel is not None for u in parts):
                remark(f"{path}: its offsets, durations and channels are not used: all is heard")
    if not found:
        raise HubbubError(
            f"there is no recording in {some(list(map(str, inputs)))}: check the path"
        )
    return {u.key: u.audio for u in _distinct(found) if u.audio}


def _protected(path: Path, utterances: list[Utterance]) -> list[Utterance]:
    """Guard a corpus's files, read or not. Results that are kept among them can be made again."""
    audio = [u.audio for u in utterances if isinstance(u.audio, Path)]
    stems, kaldis = {file.stem for file in audio} | set(_MANIFESTS), FILES.split()

    files = files_under(path) if path.is_dir() else []
    runs = [file.parent for file in files if file.name == MANIFEST and file.parent != path]

    def belongs(file: Path) -> bool:
        name, end = file.name.lower(), file.suffix.lower()
        if end in _MADE_FROM_AUDIO or any(map(file.is_relative_to, runs)):
            return False
        named = file.name in kaldis or not stems.isdisjoint([file.stem, Path(file.stem).stem])
        return named or end in AUDIO_SUFFIXES or name.endswith(_ANNOTATIONS)

    protect(path, *audio, *filter(belongs, files))
    return utterances


def _real(audio: Audio | None) -> object:
    return audio.resolve() if isinstance(audio, Path) else audio


def _is_listed(path: Path) -> bool:
    return (path / "wav.scp").is_file() or bool(_manifest_of(path))


def _has_named_transcripts(path: Path, reading: Reading) -> bool:
    files = () if _is_listed(path) else files_under(path) if path.is_dir() else [path]
    audio = (file for file in files if file.suffix.lower() in AUDIO_SUFFIXES)
    return any(reading.transcript_of(file).is_file() for file in audio)


def _manifest_of(path: Path) -> Path | None:
    if not path.is_dir():
        suffix = Path(path.name.lower().removesuffix(".gz")).suffix
        return path if suffix in manifest.SUFFIXES else None
    files = {file.name.lower(): file for file in path.iterdir()}
    names = (stem + suffix for stem in _MANIFESTS for suffix in manifest.SUFFIXES)
    return next((files[name] for name in names if name in files and name != "metadata.json"), None)


def _distinct(utterances: Iterable[Utterance]) -> list[Utterance]:
    found: dict[str, Utterance] = {}
    for utterance in utterances:
        if (other := found.setdefault(utterance.key, utterance)) != utterance:
            first, second = (
                u.where if other.audio == utterance.audio else u.audio for u in (other, utterance)
            )
            complain(
                f"{first} and {second} would both get the id '{utterance.key}': rename one, or "
                "leave it out"
            )
    return list(found.values())
