"""A corpus's features, as a Kaldi table."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from hubbub.base.arrays import Array
from hubbub.base.errors import HubbubError, UtteranceError
from hubbub.base.files import StrPath, paths
from hubbub.base.guard import guarded
from hubbub.base.progress import log, progress
from hubbub.features.fbank import features
from hubbub.features.options import Options, conf_entries, options_of
from hubbub.features.recordings import Recording, map_recordings, recording_batches
from hubbub.formats.corpora.kaldi_folder import read_recordings
from hubbub.formats.corpora.utterance import Utterance
from hubbub.formats.corpus import read_inputs
from hubbub.formats.kaldi.table import table_writer
from hubbub.formats.kaldi.values import write_matrix
from hubbub.runtime.machines import Machines

_FEW_FILES = 200  # are done sooner than workers start


@guarded()
def extract(
    inputs: StrPath | Sequence[StrPath],
    out: StrPath,
    *,
    kind: str = "fbank",
    config: StrPath | None = None,
    options: Mapping[str, Any] | None = None,
    compress: bool = False,
    workers: int | None = None,
    cluster: str | None = None,
) -> dict[str, Any]:
    """Write the ``fbank`` or ``mfcc`` features of corpora, folders or files to the table ``out``.

    ``config`` is a Kaldi config file, and ``options`` are more of Kaldi's, by name. The summary
    lists under ``skipped`` the utterances that could not be used.
    """
    given = [*(conf_entries(Path(config)) if config else ())]
    chosen = options_of(kind, given + [("options", *entry) for entry in (options or {}).items()])
    width = features(np.zeros(0), chosen).shape[1]
    utterances = _utterances(paths(inputs))
    skipped: dict[str, str] = {}
    totals = Counter[str]()
    with (
        Machines(cluster).helpers(
            workers, needed=bool(workers) or len(utterances) > _FEW_FILES
        ) as team,
        table_writer(out, partial(write_matrix, compressed="CM" * compress)) as add,
        progress("features", len(utterances)) as advance,
    ):
        done = map_recordings(team, _features, chosen, recording_batches(utterances))
        for key, rows in _in_order(utterances, done):
            if isinstance(rows, UtteranceError):
                log.warning("skipping %s: %s", key, rows)
                skipped[key] = str(rows)
            else:
                add(key, rows)
                totals.update(utterances=1, frames=len(rows))
            advance(1)
        if not totals:
            raise HubbubError("no utterance could be used: mend those named above")
    return {**totals, "width": width, "skipped": skipped}


def _utterances(inputs: list[Path]) -> list[Utterance]:
    """The inputs' utterances. A lone script file is read as by Kaldi, with or without ``scp:``."""
    if len(inputs) == 1 and (str(inputs[0]).startswith("scp:") or inputs[0].suffix == ".scp"):
        listed = read_recordings(Path(str(inputs[0]).removeprefix("scp:")))
        return [Utterance(key, audio, key) for key, audio in listed]
    return read_inputs(inputs)


def _features(options: Options, recordings: list[Recording]) -> dict[str, Array | UtteranceError]:
    channel, found = None if options.channel < 0 else options.channel, {}
    for recording in recordings:
        for utterance, value in recording.cut(options.sample_frequency, channel):
            if not isinstance(value, UtteranceError) and not len(value := features(value, options)):
                value = UtteranceError("too short", "it does not fill one frame: leave it out")
            found[utterance.key] = value
    return found


def _in_order(
    utterances: list[Utterance], done: Iterator[dict[str, Any]]
) -> Iterator[tuple[str, Any]]:
    """Results in the utterances' order, which Kaldi needs: ``done`` groups them by recording."""
    early: dict[str, Any] = {}
    for utterance in utterances:
        while utterance.key not in early:
            early |= next(done)
        yield utterance.key, early.pop(utterance.key)
