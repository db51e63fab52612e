"""A folder of audio, with transcripts or tiers beside the files, or in LibriSpeech's layout."""

import os
import re
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from hubbub.base.errors import HubbubError
from hubbub.base.foreign import check_readable
from hubbub.base.problems import remark, tolerated
from hubbub.base.text import composed, own_lines, some, tokens
from hubbub.formats.audio import AUDIO_SUFFIXES
from hubbub.formats.corpora import tiers
from hubbub.formats.corpora.kaldi_folder import keyed_lines
from hubbub.formats.corpora.utterance import Utterance, as_id, files_under, ids_of

_TEXTS = ".lab", ".txt"
_LISTS = ".trans.txt"
_CUE = re.compile(r"\[?\d+:\d\d[:.,\d]* --> \d")


def recordings_in(folder: Path, files: list[Path] | None = None) -> list[Utterance]:
    """An utterance for each audio file. Its speaker is the first subfolder where paths differ."""
    files = files_under(folder) if files is None else files
    if not (audio := [file for file in files if file.suffix.lower() in AUDIO_SUFFIXES]):
        raise HubbubError(f"{folder} holds no audio, wav.scp or manifest: check the path")
    depth, found = len(Path(os.path.commonpath([file.parent for file in audio])).parts), []
    for file, key in ids_of(audio).items():
        speaker = as_id(file.parts[depth]) if len(file.parts) > depth + 1 else key
        found.append(Utterance(key, file, speaker, where=str(file)))
    return found


def read_folder(folder: Path, wanted_tiers: Sequence[str], blanks: bool = False) -> list[Utterance]:
    """With ``blanks``, ELAN's segments that have no text yet are utterances too."""
    files = files_under(folder)
    companions, listed = _Companions(files), dict[str, tuple[str, str]]()
    for path in (file for file in files if file.name.lower().endswith(_LISTS)):
        with tolerated():
            listed |= {key: (f"{path}:{n}", text) for n, key, text in keyed_lines(path)}
    found = []
    for whole in recordings_in(folder, files):
        assert isinstance(whole.audio, Path)
        if entry := listed.pop(composed(whole.audio.stem), None):
            speaker, words = whole.audio.stem.partition("-")[0], tuple(tokens(entry[1]))
            found.append(replace(whole, speaker=speaker, words=words, where=entry[0]))
        else:
            companion = companions.of(whole.audio, bool(wanted_tiers))
            found += _described(whole, companion, wanted_tiers, blanks)
    found += [Utterance(k, None, k, tuple(tokens(t)), where=w) for k, (w, t) in listed.items()]
    strays = []
    for path in companions.unused():
        with tolerated():
            if media := tiers.linked_media(path):
                found = [u for u in found if u.words is not None or not _is(u, media)]
                key = as_id(path.stem)
                found += tiers.read_tiers(path, Utterance(key, media, key), wanted_tiers, blanks)
            else:
                strays.append(str(path))
    if strays:
        remark(f"no audio has the name of {some(strays)}: if that is a transcript, rename it")
    return found


def read_lone(path: Path, wanted_tiers: Sequence[str], transcribed: bool) -> list[Utterance]:
    """One recording and its transcript, by the name of either."""
    key = as_id(path.stem)
    if path.suffix.lower() not in tiers.SUFFIXES:
        check_readable(path, "name audio, a folder, or a manifest as CSV, TSV or JSON Lines")
    if not (transcribed or wanted_tiers):
        return [Utterance(key, path, key, where=str(path))]
    beside = sorted(file for file in path.parent.iterdir() if file.name.startswith(path.stem))
    audio: Path | None = path
    if path.suffix.lower() in _TEXTS + tiers.SUFFIXES:
        namesakes = (
            f for f in beside if f.stem == path.stem and f.suffix.lower() in AUDIO_SUFFIXES
        )
        audio, beside = next(namesakes, None) or tiers.linked_media(path), [path]
    if audio is None:
        raise HubbubError(f"there is no audio beside {path}: give the recording the same name")
    companion = path if audio != path else _Companions(beside).of(audio, bool(wanted_tiers))
    whole = Utterance(key, audio, key, where=str(audio))
    return _described(whole, companion, wanted_tiers, not transcribed)


def transcript_cure(corpus: Path) -> str:
    """Where transcripts belong, and which other files are named as the audio is."""
    files = files_under(corpus) if corpus.is_dir() else []
    stems = {file.stem for file in files if file.suffix.lower() in AUDIO_SUFFIXES}
    patterns = Counter(
        str(file.parent / f"*{file.name.removeprefix(stem)}")
        for file in files
        if (stem := file.name.partition(".")[0]) in stems
        and file.suffix.lower() not in (*AUDIO_SUFFIXES, *_TEXTS, *tiers.SUFFIXES)
    )
    cure = "put a .txt of the same name beside the audio"
    others = some([pattern for pattern, _ in patterns.most_common()])
    return (
        f"{cure}. These are not read, so rename them if they are the words: {others}"
        if others
        else cure
    )


def _is(utterance: Utterance, file: Path) -> bool:
    return isinstance(utterance.audio, Path) and utterance.audio.resolve() == file.resolve()


def _described(
    whole: Utterance, path: Path | None, wanted_tiers: Sequence[str], blanks: bool
) -> list[Utterance]:
    if path is None:
        return [whole]
    with tolerated():
        if path.suffix.lower() in tiers.SUFFIXES:
            return tiers.read_tiers(path, whole, wanted_tiers, blanks)
        texts = [
            line for _, row in own_lines(path, "write only the words") if (line := row.strip())
        ]
        if _is_timed(texts):
            raise HubbubError(f"{path} is a list of times and labels: write only the words")
        words = tuple(word for line in texts for word in tokens(line))
        return [replace(whole, words=words, where=str(path))]
    return []


def _is_timed(texts: list[str]) -> bool:
    """Whether lines begin with times, as HTK's and Audacity's labels and subtitles do."""
    rows = [line.split() for line in texts]
    starts = [[field.replace(".", "", 1) for field in row[:2]] for row in rows if len(row) > 2]
    timed = all(a.isdecimal() and b.isdecimal() and len(b) > 4 for a, b in starts)
    return any(map(_CUE.match, texts)) or (timed and 0 < len(starts) == len(rows))


class _Companions:
    """The files that may hold a recording's words: beside it, or in a parallel folder."""

    def __init__(self, files: list[Path]) -> None:
        self._by_stem: defaultdict[str, list[Path]] = defaultdict(list)
        self._homes = {
            (f.parent, composed(f.stem)) for f in files if f.suffix.lower() in AUDIO_SUFFIXES
        }
        self._claimed: set[Path] = set()
        for file in files:
            if file.suffix.lower() in _TEXTS + tiers.SUFFIXES and not file.name.endswith(_LISTS):
                self._by_stem[composed(file.stem)].append(file)

    def of(self, audio: Path, tiers_first: bool) -> Path | None:
        stem = composed(audio.stem)
        named = [*self._by_stem.get(stem, ()), *self._by_stem.get(composed(audio.name), ())]
        near = [file for file in named if file.parent == audio.parent]
        loose = [file for file in named if (file.parent, stem) not in self._homes]
        if len({file.parent for file in loose}) > 1:
            loose = [file for file in loose if file.parent.name == audio.parent.name]
        self._claimed.update(candidates := near or loose)
        order = tiers.SUFFIXES + _TEXTS if tiers_first else _TEXTS + tiers.SUFFIXES
        return min(candidates, key=lambda file: order.index(file.suffix.lower()), default=None)

    def unused(self) -> list[Path]:
        return [f for files in self._by_stem.values() for f in files if f not in self._claimed]
