"""A folder of audio, with transcripts or tiers beside the files, or in LibriSpeech's layout."""

import os
import re
from collections import defaultdict
from dataclasses import replace
from itertools import accumulate, chain
from pathlib import Path

from hubbub.base.errors import HubbubError
from hubbub.base.foreign import check_readable
from hubbub.base.guard import protect
from hubbub.base.problems import remark, tolerated
from hubbub.base.text import composed, own_lines, some, tokens
from hubbub.formats import subtitles
from hubbub.formats.audio import AUDIO_SUFFIXES
from hubbub.formats.corpora import tiers
from hubbub.formats.corpora.kaldi_folder import keyed_lines
from hubbub.formats.corpora.reading import Reading
from hubbub.formats.corpora.utterance import Utterance, as_id, files_under, ids_of
from hubbub.formats.elan import linked_media

TEXTS = ".lab", ".txt"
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


def read_folder(folder: Path, reading: Reading) -> list[Utterance]:
    files = files_under(folder)
    companions, listed = _Companions(files, reading), dict[str, tuple[str, str]]()
    by_name = reading.transcribed and not reading.transcripts
    for path in (file for file in files if by_name and file.name.lower().endswith(_LISTS)):
        with tolerated():
            listed |= {key: (f"{path}:{n}", text) for n, key, text in keyed_lines(path)}
    linked_only = are_only_links(files)
    found = []
    for whole in () if linked_only else recordings_in(folder, files):
        audio = whole.audio
        assert isinstance(audio, Path)
        if entry := listed.pop(composed(audio.stem), None):
            speaker, words = audio.stem.partition("-")[0], tuple(tokens(entry[1]))
            whole = replace(whole, speaker=speaker, words=words, where=entry[0])
            found.append(reading.with_speaker(whole))
        else:
            found += _described(whole, companions.of(audio), reading)
    found += [Utterance(k, None, k, tuple(tokens(t)), where=w) for k, (w, t) in listed.items()]
    strays = []
    for path in companions.unused():
        with tolerated():
            if media := linked_media(path):
                found = [u for u in found if u.words is not None or not _is(u, media)]
                found += _described(Utterance(key := as_id(path.stem), media, key), path, reading)
            elif path.suffix.lower() not in subtitles.SUFFIXES:
                strays.append(str(path))
    if strays and linked_only and not found:
        raise HubbubError(f"the audio of {some(strays)} is not found: put it beside them")
    if strays:
        remark(f"no audio has the name of {some(strays)}: if that is a transcript, rename it")
    return found


def read_lone(path: Path, reading: Reading) -> list[Utterance]:
    """One recording and its transcript, by the name of either."""
    key, end = as_id(path.stem), path.suffix.lower()
    if end not in tiers.SUFFIXES + reading.transcribed * subtitles.SUFFIXES:
        check_readable(path, "name audio, a folder, or a manifest as CSV, TSV or JSON Lines")
    if not (reading.transcribed or reading.tiers or end in tiers.SUFFIXES):
        return [Utterance(key, path, key, where=str(path))]
    audio = audio_of(path) if end in TEXTS + tiers.SUFFIXES + subtitles.SUFFIXES else path
    companion = path if audio != path else _Companions(_beside(path), reading).of(audio)
    return _described(Utterance(key, audio, key, where=str(audio)), companion, reading, True)


def audio_of(path: Path) -> Path:
    """Of a transcript: its namesake, or what it links to."""
    namesakes = (
        f for f in _beside(path) if f.stem == path.stem and f.suffix.lower() in AUDIO_SUFFIXES
    )
    if audio := next(namesakes, None) or linked_media(path):
        return audio
    raise HubbubError(f"there is no audio beside {path}: give the recording the same name")


def are_only_links(files: list[Path]) -> bool:
    ends = {file.suffix.lower() for file in files}
    return ".eaf" in ends and ends.isdisjoint(AUDIO_SUFFIXES)


def _beside(path: Path) -> list[Path]:
    return sorted(file for file in path.parent.iterdir() if file.name.startswith(path.stem))


def _is(utterance: Utterance, file: Path) -> bool:
    return isinstance(utterance.audio, Path) and utterance.audio.resolve() == file.resolve()


def _described(
    whole: Utterance, path: Path | None, reading: Reading, named: bool = False
) -> list[Utterance]:
    """A file that the user has not ``named``, and that has nothing to fill, is passed by."""
    whole = reading.with_speaker(whole)
    if path is None:
        return [whole]
    protect(path)
    with tolerated():
        if path.suffix.lower() in tiers.SUFFIXES:
            parts = tiers.read_tiers(path, whole, reading)
            if reading.fill and not parts and (named or reading.tiers):
                remark(f"{path} has no blank segment, so there is nothing to fill")
            elif reading.fill and not parts:
                return [whole]
            return parts
        if path.suffix.lower() in subtitles.SUFFIXES:
            cues = subtitles.read_subtitles(path)
            whole = replace(whole, cues=tuple(cue[:2] for cue in cues))
            return [_with_lines(whole, path, [text for _, _, text in cues])]
        texts = [
            line for _, row in own_lines(path, "write only the words") if (line := row.strip())
        ]
        if _is_timed(texts):
            raise HubbubError(f"{path} is a list of times and labels: write only the words")
        return [_with_lines(whole, path, texts)]
    return []


def _with_lines(whole: Utterance, path: Path, texts: list[str]) -> Utterance:
    rows = list(map(tokens, texts))
    words, breaks = tuple(chain.from_iterable(rows)), tuple(accumulate(map(len, rows)))
    return replace(whole, words=words, where=str(path), breaks=breaks)


def _is_timed(texts: list[str]) -> bool:
    """Whether lines begin with times, as HTK's and Audacity's labels and subtitles do."""
    rows = [line.split() for line in texts]
    starts = [[field.replace(".", "", 1) for field in row[:2]] for row in rows if len(row) > 2]
    timed = all(a.isdecimal() and b.isdecimal() and len(b) > 4 for a, b in starts)
    return any(map(_CUE.match, texts)) or (timed and 0 < len(starts) == len(rows))


def _suffixes(reading: Reading) -> tuple[str, ...]:
    """Those of the files that are looked for, the best first."""
    if reading.transcripts:
        return ()
    if not reading.transcribed:
        return tiers.SUFFIXES if reading.tiers else (".eaf",)
    own = tiers.SUFFIXES + TEXTS if reading.tiers else TEXTS + tiers.SUFFIXES
    return own + subtitles.SUFFIXES


class _Companions:
    """The files that may hold a recording's words: beside it, or in a parallel folder."""

    def __init__(self, files: list[Path], reading: Reading) -> None:
        self._reading, self._order = reading, _suffixes(reading)
        self._by_stem: defaultdict[str, list[Path]] = defaultdict(list)
        self._homes = {
            (f.parent, composed(f.stem)) for f in files if f.suffix.lower() in AUDIO_SUFFIXES
        }
        self._claimed: set[Path] = set()
        for file in files:
            if file.suffix.lower() in self._order and not file.name.endswith(_LISTS):
                self._by_stem[composed(file.stem)].append(file)

    def of(self, audio: Path) -> Path | None:
        if self._reading.transcripts:
            return path if (path := self._reading.transcript_of(audio)).is_file() else None
        stem = composed(audio.stem)
        named = [*self._by_stem.get(stem, ()), *self._by_stem.get(composed(audio.name), ())]
        near = [file for file in named if file.parent == audio.parent]
        loose = [file for file in named if (file.parent, stem) not in self._homes]
        if len({file.parent for file in loose}) > 1:
            loose = [file for file in loose if file.parent.name == audio.parent.name]
        self._claimed.update(candidates := near or loose)
        if not any(file.suffix.lower() not in subtitles.SUFFIXES for file in near):
            self._claimed.update(candidates := near + loose)
        return min(
            candidates, key=lambda file: self._order.index(file.suffix.lower()), default=None
        )

    def unused(self) -> list[Path]:
        return [f for files in self._by_stem.values() for f in files if f not in self._claimed]
