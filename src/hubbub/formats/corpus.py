"""Corpora as people keep them, and the audio files and folders that are transcribed."""

from collections.abc import Iterable, Sequence
from pathlib import Path

from hubbub.base.errors import HubbubError
from hubbub.base.guard import protect
from hubbub.base.problems import complain, remark
from hubbub.base.text import some
from hubbub.formats.audio import AUDIO_SUFFIXES, Audio
from hubbub.formats.corpora import manifest
from hubbub.formats.corpora.folder import read_folder, read_lone, recordings_in, transcript_cure
from hubbub.formats.corpora.kaldi_folder import FILES, read_kaldi_folder, read_recordings
from hubbub.formats.corpora.utterance import Utterance, files_under
from hubbub.formats.run_files import MANIFEST

_MADE_FROM_AUDIO = ".srt", ".vtt", ".ctm", ".html", ".png", ".svg", ".pdf", ".ark"
_ANNOTATIONS = ".lab", ".trans.txt", ".eaf", ".textgrid", ".rttm", ".uem", ".csv", ".tsv", ".jsonl"
_MANIFESTS = "metadata", "manifest", "train", "validated"


def read_corpus(
    path: Path, *, transcribed: bool = True, tiers: Sequence[str] = ()
) -> list[Utterance]:
    """The utterances of a folder, a manifest or one recording. docs/corpora.md has the layouts."""
    if not path.exists():
        raise HubbubError(f"{path} does not exist: name a folder, a manifest or an audio file")
    if (path / "wav.scp").is_file():
        return _protected(path, read_kaldi_folder(path, transcribed))
    if listing := _manifest_of(path):
        found = manifest.read_manifest(listing, transcribed)
    elif path.is_dir() and (transcribed or tiers):
        found = read_folder(path, tiers, blanks=not transcribed)
    elif path.is_dir():
        found = recordings_in(path)
    else:
        found = read_lone(path, tiers, transcribed)
    if tiers and not transcribed and not found:
        raise HubbubError(f"{path} has no segment in those tiers: leave out --tier to hear it all")
    if transcribed and found and all(utterance.words is None for utterance in found):
        inside = sorted(path.iterdir()) if path.is_dir() else []
        corpora = [str(own) for own in inside if (own / "wav.scp").exists() or _manifest_of(own)]
        cure = f"name {some(corpora)}" if corpora else transcript_cure(path)
        raise HubbubError(f"{path} has no transcripts: {cure}")
    return _distinct(_protected(path, found))


def read_inputs(inputs: Iterable[Path], tiers: Sequence[str] = ()) -> list[Utterance]:
    """The utterances of audio files, folders and corpora, in order, without transcripts."""
    return _distinct(
        u for path in inputs for u in read_corpus(path, transcribed=False, tiers=tiers)
    )


def whole_recordings(inputs: Iterable[Path], noting: bool = False) -> dict[str, Audio]:
    """The inputs' recordings by id, ignoring any segments, and maybe ``noting`` that."""
    inputs, found = list(inputs), []
    for path in inputs:
        if (path / "wav.scp").is_file():
            listed = read_recordings(path / "wav.scp")
            found += _protected(path, [Utterance(key, audio, key) for key, audio in listed])
        elif path.is_dir():
            found += _protected(path, recordings_in(path))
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
