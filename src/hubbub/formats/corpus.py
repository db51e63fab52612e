"""Corpora as people keep them, and the audio files and folders that are transcribed."""

from collections.abc import Iterable, Sequence
from pathlib import Path

from hubbub.base.errors import HubbubError
from hubbub.base.problems import complain
from hubbub.base.text import some
from hubbub.formats.audio import Audio
from hubbub.formats.corpora import manifest
from hubbub.formats.corpora.folder import read_folder, read_lone, recordings_in
from hubbub.formats.corpora.kaldi_folder import read_kaldi_folder, read_recordings
from hubbub.formats.corpora.utterance import Utterance, as_id

_MANIFESTS = "metadata", "manifest", "train", "validated"


def read_corpus(
    path: Path, *, transcribed: bool = True, tiers: Sequence[str] = ()
) -> list[Utterance]:
    """The utterances of a folder, a manifest or one recording. docs/corpora.md has the layouts."""
    if not path.exists():
        raise HubbubError(f"{path} does not exist: name a folder, a manifest or an audio file")
    if (path / "wav.scp").is_file():
        return read_kaldi_folder(path, transcribed)
    if listing := _manifest_of(path):
        found = manifest.read_manifest(listing, transcribed)
    elif transcribed or tiers:
        found = read_folder(path, tiers) if path.is_dir() else read_lone(path, tiers)
    else:
        found = _recordings(path)
    if transcribed and found and all(utterance.words is None for utterance in found):
        inside = sorted(path.iterdir()) if path.is_dir() else []
        corpora = [str(own) for own in inside if (own / "wav.scp").exists() or _manifest_of(own)]
        cure = (
            f"name {some(corpora)}" if corpora else "put a .txt of the same name beside the audio"
        )
        raise HubbubError(f"{path} has no transcripts: {cure}")
    return _distinct(found)


def read_inputs(inputs: Iterable[Path], tiers: Sequence[str] = ()) -> list[Utterance]:
    """The utterances of audio files, folders and corpora, in order, without transcripts."""
    return _distinct(
        u for path in inputs for u in read_corpus(path, transcribed=False, tiers=tiers)
    )


def whole_recordings(inputs: Iterable[Path]) -> dict[str, Audio]:
    """The inputs' recordings by id, ignoring any segments."""
    inputs, found = list(inputs), []
    for path in inputs:
        if (path / "wav.scp").is_file():
            found += [
                Utterance(key, audio, key) for key, audio in read_recordings(path / "wav.scp")
            ]
        elif path.is_dir():
            found += recordings_in(path)
        else:
            parts = read_corpus(path, transcribed=False)
            found += [Utterance(u.recording or u.key, u.audio, "") for u in parts]
    if not found:
        raise HubbubError(
            f"there is no recording in {some(list(map(str, inputs)))}: check the path"
        )
    return {u.key: u.audio for u in _distinct(found) if u.audio}


def _recordings(path: Path) -> list[Utterance]:
    key = as_id(path.stem)
    return recordings_in(path) if path.is_dir() else [Utterance(key, path, key, where=str(path))]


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
