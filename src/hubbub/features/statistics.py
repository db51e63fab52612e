"""The mean and variance of a table's spliced frames, in one parallel pass and constant memory."""

import itertools
import math
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextvars import copy_context
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np

from hubbub.base.arrays import Array
from hubbub.base.errors import HubbubError
from hubbub.base.progress import progress
from hubbub.features.sums import add_entries, add_rows
from hubbub.features.transform import Moments
from hubbub.formats.htk import HtkEntry
from hubbub.formats.kaldi.float_runs import FloatRun
from hubbub.formats.kaldi.places import Origin, Specifier, open_stream, origins
from hubbub.formats.kaldi.script import Entry, Locator, entry_of, script_lines
from hubbub.formats.kaldi.table import Tables, read_archive, read_entries, specifiers
from hubbub.formats.kaldi.values import read_matrix

_ENTRIES_PER_JOB, _BYTES_PER_JOB = 64, 1 << 20
_WIDEST = 1 << 20

_Utterance = tuple[str, Array, int, int]
"""A key, a matrix, and the first and end row of the utterance within it."""


class _Job(NamedTuple):
    run: Callable[["Statistics"], None]
    """A function that adds the job's frames to empty statistics."""
    share: float
    """The job's share of its file, for the progress bar, or 0 if unknown."""


class Statistics:
    def __init__(self, splice: int) -> None:
        self._splice, self._first = splice, ""
        self.moments: Moments | None = None
        self.utterances = 0

    def add_all(self, utterances: Iterable[_Utterance]) -> None:
        for utterance in utterances:
            self._add(*utterance)

    def add_run(self, run: FloatRun, key: str) -> None:
        """Add a run of an archive. ``key`` names an utterance of the same width, for messages."""
        moments = self._fitting(key, run.width * (2 * self._splice + 1))
        for data, entries in run.blocks():
            sums = moments.count, moments.mean, moments.squares
            if not add_entries(data, entries, run.width, *sums):
                with open_stream(run.path, run.offset) as stream:  # this finds what to blame
                    Statistics(self._splice).add_all(_whole(read_archive(stream, read_matrix)))
                raise HubbubError(f"{run.path} changed while it was read: write it first")
            moments.count += int(entries[:, 1].sum())
        self.utterances += len(run.entries)

    def _add(self, key: str, rows: Array, start: int, end: int) -> None:
        if start == end:
            raise HubbubError(f"'{key}' has no frames: leave it out")
        moments = self._fitting(key, rows.shape[1] * (2 * self._splice + 1))
        if not add_rows(rows, start, end, moments.count, moments.mean, moments.squares):
            bad = np.flatnonzero(~np.isfinite(rows).all(axis=1))
            what = f"NaN or infinity in frame {bad[0] - start}" if len(bad) else "huge values"
            raise HubbubError(f"'{key}' has {what}: compute it again, or leave it out")
        moments.count, self.utterances = moments.count + end - start, self.utterances + 1

    def merge(self, other: "Statistics") -> None:
        self.utterances += other.utterances
        if other.moments:
            self._fitting(other._first, len(other.moments.mean)).merge(other.moments)

    def _fitting(self, key: str, width: int) -> Moments:
        if self.moments is None:
            if width > _WIDEST:
                raise HubbubError(f"'{key}' is {width} wide when spliced: the limit is {_WIDEST}")
            self.moments, self._first = Moments(width), key
        if width != len(self.moments.mean):
            own, usual = (n // (2 * self._splice + 1) for n in (width, len(self.moments.mean)))
            raise HubbubError(
                f"'{key}' has {own} values a frame, and '{self._first}' has {usual}: compute all "
                "features with the same options"
            )
        return self.moments


def statistics_of(tables: Tables, splice: int, threads: int) -> Statistics:
    """The tables' statistics. Jobs are merged in order, so threads do not change the result."""
    files = [(s, origin) for s in specifiers(tables) for origin in origins(s.rest)]
    total, running = Statistics(splice), deque[tuple[Future[Statistics], float]]()

    def run(job: _Job) -> Statistics:
        part = Statistics(splice)
        job.run(part)
        return part

    with ThreadPoolExecutor(threads) as pool, progress("statistics", len(files)) as advance:

        def collect(left: int) -> None:
            while len(running) > left:
                future, share = running.popleft()
                total.merge(future.result())
                advance(share)

        for specifier, origin in files:
            for job in _jobs(specifier, origin, splice):
                if threads == 1:
                    total.merge(run(job))
                    advance(job.share)
                else:
                    running.append((pool.submit(copy_context().run, run, job), job.share))
                    collect(2 * threads)
        collect(0)
    return total


def _jobs(specifier: Specifier, origin: Origin, splice: int) -> Iterator[_Job]:
    if not specifier.lists:
        yield from _archive_jobs(origin)
        return
    plain = isinstance(origin, Path) and origin.is_file()
    count = sum(1 for _ in script_lines(origin)) if plain else 0
    locator, found = Locator(origin), script_lines(origin)
    while lines := list(itertools.islice(found, _ENTRIES_PER_JOB)):
        listed = [_entry(where, line, locator, "htk" in specifier.options) for where, line in lines]
        yield _Job(
            partial(Statistics.add_all, utterances=_read(listed, splice)),
            len(lines) / count if count else 0,
        )


def _archive_jobs(origin: Origin) -> Iterator[_Job]:
    with open_stream(origin, typed=True) as stream:
        held, start, size = list[tuple[str, Array]](), 0, stream.size or math.inf
        for key, rows in read_archive(stream, read_matrix):
            held.append((key, rows))
            if stream.offset - start < _BYTES_PER_JOB:
                continue
            add = partial(Statistics.add_all, utterances=_whole(held))
            yield _Job(add, (stream.offset - start) / size)
            held, start = [], stream.offset
            path = origin if stream.size and isinstance(origin, Path) else None
            while path and (run := FloatRun.at(path, start, rows.shape[1])):
                stream.seek(start := int(run.ends[-1]))
                yield _Job(
                    partial(Statistics.add_run, run=run, key=key), (start - run.offset) / size
                )
        yield _Job(partial(Statistics.add_all, utterances=_whole(held)), 0)


def _whole(entries: Iterable[tuple[str, Array]]) -> Iterator[_Utterance]:
    return ((key, rows, 0, len(rows)) for key, rows in entries)


def _entry(where: str, line: str, locator: Locator, htk: bool) -> Entry | HtkEntry:
    """Parse a script's line. It is HTK's if it is one word, or names a file that exists."""
    if htk or len(line.split(maxsplit=1)) == 1:
        return HtkEntry.of(where, line, locator)
    surely_kaldis = line.endswith("|") or line.rpartition(":")[2].isdecimal()
    if not surely_kaldis and (entry := HtkEntry.of(where, line, locator)).is_there:
        return entry
    return entry_of(where, line, locator)


def _read(listed: list[Entry | HtkEntry], splice: int) -> Iterator[_Utterance]:
    yield from ((e.key, *e.read(splice)) for e in listed if isinstance(e, HtkEntry))
    kaldis = (entry for entry in listed if isinstance(entry, Entry))
    yield from _whole(read_entries(kaldis, read_matrix))
