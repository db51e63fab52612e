"""A recipe's features, alignments and lattices, joined by key in stores that allow any order."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from hubbub.asr.sequence.criterion import checked
from hubbub.asr.sequence.given import Utterance
from hubbub.base.arrays import Array
from hubbub.base.errors import HubbubError, UtteranceError
from hubbub.base.files import StrPath
from hubbub.base.fingerprint import Fingerprint, digest, head, sampled, words_in
from hubbub.formats.automata import Lattice
from hubbub.formats.corpora.kaldi_folder import keyed_lines
from hubbub.formats.kaldi.lattice import read_lattice
from hubbub.formats.kaldi.places import Origin, Specifier, origins
from hubbub.formats.kaldi.script import entries
from hubbub.formats.kaldi.table import Tables, read_keyed, read_table, specifiers
from hubbub.formats.kaldi.transitions import TransitionModel
from hubbub.formats.kaldi.values import read_alignment, read_matrix
from hubbub.formats.pipes import Command
from hubbub.formats.store import Store, store_writer


def fingerprint(tables: Tables | None) -> Fingerprint:
    """A hash of tables' files, and of the files that their script files and commands name."""
    given = specifiers(tables or ())

    def version_1() -> str:
        return digest(
            head(o, 1 << 20) if isinstance(o, Path) and o.is_file() else str(o).encode()
            for each in given
            for o in origins(each.rest)
        )

    parts = (part for each in given for o in origins(each.rest) for part in _parts(o, each.lists))
    return Fingerprint(parts, version_1)


def _parts(origin: Origin, lists: bool = False) -> Iterator[object]:
    if isinstance(origin, Command):
        yield origin.text
        for word in words_in(origin.text):
            with suppress(HubbubError, OSError):  # the word need not be a file, or a table
                for named in origins((table := Specifier.of(word)).rest):
                    yield from _parts(named, table.lists)
    elif origin and origin.is_file():
        yield sampled(origin)
        for named in dict.fromkeys(entry.origin for entry in entries(origin)) if lists else ():
            yield from _parts(named)


@dataclass(frozen=True)
class Cmvn:
    """As ``apply-cmvn``: statistics by speaker, by utterance, or one bare matrix for all."""

    statistics: dict[str, Array]
    speakers: dict[str, str] | None
    variances: bool

    @classmethod
    def read(cls, table: Tables, utt2spk: StrPath | None, variances: bool) -> "Cmvn":
        path = Path(specifiers(utt2spk)[0].rest) if utt2spk else None
        speakers = {key: speaker for _, key, speaker in keyed_lines(path)} if path else None
        return cls(read_keyed(table, partial(read_matrix, text_type="f8")), speakers, variances)

    def __call__(self, key: str, rows: Array) -> Array:
        owner = key if self.speakers is None else self.speakers.get(key)
        if (found := self.statistics.get("", self.statistics.get(owner or ""))) is None:
            cure = "give --utt2spk" if self.speakers is None else "add it to utt2spk and the table"
            raise UtteranceError("no CMVN", f"--cmvn has no statistics for it: {cure}")
        if found.shape != (2, rows.shape[1] + 1) or not found[0, -1] >= 1:
            raise UtteranceError("bad CMVN", "its statistics do not fit it: compute them again")
        mean, squares = found[:, :-1] / found[0, -1]
        deviation = np.sqrt(np.maximum(squares - mean**2, 1e-20)) if self.variances else 1
        return (rows - mean) / deviation


def store_utterances(
    tables: tuple[Tables, Tables, Tables],
    model: TransitionModel,
    width: int,
    cmvn: Cmvn | None,
    folder: Path,
) -> dict[str, Any]:
    """Store features, alignments and lattices. Returns frames by key, skips and pdf counts."""
    references, lengths = read_keyed(tables[1], read_alignment), dict[str, int]()
    failures: dict[str, UtteranceError] = {}
    with store_writer(folder / "lattices.store") as add:
        for key, lattice in read_table(tables[2], read_lattice):
            if key in lengths or key in failures:
                raise HubbubError(f"the lattices have the key '{key}' twice: keep one of them")
            try:
                if key in references:
                    lattice, reference = checked(lattice, references[key], model)
                    add(key, lattice.to_arrays() | {"reference": reference})
                    lengths[key] = len(reference)
            except UtteranceError as error:
                failures[key] = error

    def usable(key: str, rows: Array) -> Array:
        if key not in lengths:
            lacking = "lattice" if key in references else "alignment"
            raise failures.get(key) or UtteranceError(f"no {lacking}", "make one, or leave it out")
        if len(rows) != lengths[key]:
            detail = f"it has {len(rows)} frames and its alignment {lengths[key]}: align it again"
            raise UtteranceError("wrong length", detail)
        if rows.shape[1] != width:
            raise HubbubError(
                f"'{key}' has {rows.shape[1]} features a frame, and the network takes {width}: "
                "give the recipe's --feature-transform, and add its deltas with a pipe in --feats"
            )
        if not np.isfinite(rows := cmvn(key, rows) if cmvn else rows).all():
            raise UtteranceError("bad features", "they hold NaN or infinity: compute them again")
        return rows.astype(np.float32, copy=False)

    frames, skips, counts = {}, {}, np.zeros(model.pdfs, np.int64)
    with store_writer(folder / "features.store") as add:
        for key, rows in read_table(tables[0], read_matrix):
            if key in frames or key in skips:
                raise HubbubError(f"the features have the key '{key}' twice: keep one of them")
            try:
                add(key, {"rows": usable(key, rows)})
                frames[key] = len(rows)
                counts += np.bincount(model.pdf[references[key]], minlength=model.pdfs)
            except UtteranceError as error:
                skips[key] = f"training/{key}", error.kind, error.detail
    if not frames and not skips:
        raise HubbubError(f"{tables[0]} holds no features: check the table")
    return {"frames": frames, "skips": list(skips.values()), "counts": counts.tolist()}


class KaldiUtterances:
    def __init__(self, folder: Path) -> None:
        self._features = Store(folder / "features.store")
        self._lattices = Store(folder / "lattices.store")

    def __call__(self, key: str) -> Utterance:
        record = self._lattices[key]
        return self._features[key]["rows"], Lattice.from_arrays(record), record["reference"]
