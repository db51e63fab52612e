"""From transcripts and features alone to a tree of tied triphone states and alignments."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Protocol, TypeVar
from uuid import uuid4

import numpy as np

from hubbub.base.arrays import Array, sums_by_key
from hubbub.base.errors import HubbubError, UtteranceError
from hubbub.base.progress import progress
from hubbub.hmm.aligner import Aligner
from hubbub.hmm.gmm import Gmm, frame_moments
from hubbub.hmm.phones import SILENCE, PhoneSet
from hubbub.hmm.system import HmmSystem, convert_alignment
from hubbub.hmm.topology import MOST_STATES, THREE_STATE, Topology
from hubbub.hmm.tree import CENTRE, STATE, Tree, grow_tree
from hubbub.hmm.vocabulary import Vocabulary
from hubbub.runtime.mapping import batches, parallel_map
from hubbub.runtime.team import Team

Result = TypeVar("Result")

# Gaussians a pdf at each iteration, and the most frames that an iteration uses.
_MONOPHONE_STEPS, _MONOPHONE_FRAMES = (1, 1, 1, 1, 1, 1, 2, 2, 2, 4, 4, 4, 8, 8), 80_000
_TRIPHONE_STEPS, _TRIPHONE_FRAMES = (1, 2, 4, 8), 600_000
_TREE_FRAMES = 3_600_000
_BATCH_FRAMES = 8000
_CLICK, _QUIET, _PAUSE_COST = 21, 5.0, np.float32(20)  # frames, nats below the speech, nats


class Transcribed(Protocol):
    @property
    def words(self) -> tuple[str, ...]: ...
    @property
    def frames(self) -> int: ...


Item = TypeVar("Item", bound=Transcribed)
_Loaded = list[tuple[tuple[str, ...], Array]]


@dataclass(frozen=True)
class GmmAligner:
    """Aligns with Gaussians, and gives the result in the tids of ``system``."""

    aligner: Aligner
    gmm: Gmm
    system: HmmSystem
    subsampling: int = 1

    def __call__(self, words: Sequence[str], feats: Array) -> Array:
        tids = self.own_tids(words, feats, frame_moments(feats))
        return convert_alignment(tids, self.aligner.system, self.system, self.subsampling)

    def own_tids(self, words: Sequence[str], feats: Array, moments: Array) -> Array:
        """Speech pays for a plain pause, or the first phones would learn the noise before them."""

        def scores(pdfs: Array) -> Array:
            speech = ~np.isin(pdfs, self.aligner.system.silence_pdfs)
            return self.gmm.score(moments, pdfs) - _PAUSE_COST * np.outer(_in_pause(feats), speech)

        return self.aligner.align(words, scores)

    def aligned(self, batch: _Loaded) -> Iterator[tuple[Array, Array]]:
        """Each utterance's moments and tids. One that will not align yet is passed by."""
        for words, feats in batch:
            moments = frame_moments(feats)
            try:
                yield moments, self.own_tids(words, feats, moments)
            except UtteranceError:
                continue


def flat_start(
    team: Team | None,
    utterances: Sequence[Item],
    load: Callable[[Item], Array],
    phones: PhoneSet,
    vocabulary: Vocabulary,
    leaves: int,
    rng: np.random.Generator,
    topology: Topology = THREE_STATE,
    subsampling: int = 1,
) -> GmmAligner:
    """Monophones from an even split, then triphones, then a tree grown on their alignments.

    ``load`` gives an utterance's filter banks, best with its speaker's mean taken off. The
    Gaussians always have three states a phone; the last tree is grown for ``topology``.
    """
    shuffled = [utterances[index] for index in rng.permutation(len(utterances))]

    def sample(items: list[Item], frames: int) -> list[Item]:
        return next(batches(items, lambda item: item.frames, frames))

    # An even split is nearest to the truth in short utterances.
    typical = max(1000.0, float(np.quantile([item.frames for item in shuffled], 0.2)))
    short = sample([item for item in shuffled if item.frames <= typical], _MONOPHONE_FRAMES)
    some, most = sample(shuffled, _TRIPHONE_FRAMES), sample(shuffled, _TREE_FRAMES)
    work = short * len(_MONOPHONE_STEPS) + some * (len(_TRIPHONE_STEPS) + 1) + most

    with progress("flat start", sum(item.frames for item in work)) as advance:

        def summed(
            function: Callable[[GmmAligner, _Loaded], list[tuple[Array, Array]]],
            model: GmmAligner,
            items: list[Item],
        ) -> tuple[Array, Array]:
            def loaded() -> Iterator[_Loaded]:
                for batch in batches(items, lambda item: item.frames, _BATCH_FRAMES):
                    yield [(item.words, load(item)) for item in batch]
                    advance(sum(item.frames for item in batch))

            parts: list[tuple[Array, Array]] = []
            for found in parallel_map(team, function, model, loaded()):
                parts = _merged(parts + found) if len(parts) > 16 else parts + found
            if not parts:
                raise HubbubError(
                    "no utterance will align: check that the transcripts belong to the recordings"
                )
            return _merged(parts)[0]

        def train(
            system: HmmSystem, sums: Array, steps: Sequence[int], items: list[Item]
        ) -> GmmAligner:
            aligner = Aligner(system, vocabulary, uuid4())
            for components in steps:
                model = GmmAligner(aligner, Gmm.estimate(sums, components, rng), system)
                sums = _dense(*summed(_gaussian_sums, model, items), components, system.pdfs)
            gmm = Gmm.estimate(sums, steps[-1], rng)
            return GmmAligner(Aligner(system, vocabulary), gmm, system)

        def tie(
            model: GmmAligner, items: list[Item], topology: Topology
        ) -> tuple[HmmSystem, Array]:
            return _tied(phones, topology, *summed(_context_sums, model, items), leaves)

        system = HmmSystem.of(phones, THREE_STATE, Tree.monophone(phones, THREE_STATE))
        evenly = [_even_split(system, vocabulary, item.words, load(item)) for item in short]
        sums = _dense(*_merged(evenly)[0], 1, system.pdfs)
        model = train(system, sums, _MONOPHONE_STEPS, short)
        model = train(*tie(model, some, THREE_STATE), _TRIPHONE_STEPS, some)
        return GmmAligner(model.aligner, model.gmm, tie(model, most, topology)[0], subsampling)


def _in_pause(feats: Array) -> Array:
    """The frames well within a long quiet stretch. A click does not end one."""
    from scipy import ndimage

    level = ndimage.median_filter(feats.mean(axis=1), _CLICK, mode="nearest")
    low, high = np.quantile(level, [0.05, 0.95])
    loud = level > max(low + 0.25 * (high - low), high - _QUIET)
    return ~ndimage.maximum_filter1d(loud, _CLICK, mode="nearest")


def _even_split(
    system: HmmSystem, vocabulary: Vocabulary, words: Sequence[str], feats: Array
) -> tuple[Array, Array]:
    """Moments by pdf: the quiet frames are silence, and the words' states share the rest."""
    phones = [p for word in words for p in vocabulary.pronunciations[vocabulary.ids[word]][0][0]]
    topology, roots = system.transitions.topology, system.tree.roots
    states = np.concatenate([~roots[phone, : len(topology[phone])] for phone in phones])
    level = np.log(np.exp(feats - feats.max()).sum(axis=1) + 1e-30)
    low, high = np.quantile(level, [0.05, 0.95])
    # Only long quiet stretches are pauses; short ones are stops and soft sounds.
    loud = np.convolve(level >= low + 0.35 * (high - low), np.ones(11))[5:-5] > 0
    if (sure := loud & ~_in_pause(feats)).any():
        loud = sure
    pdfs = ~roots[SILENCE, np.arange(len(feats)) % MOST_STATES]
    pdfs[loud] = states[np.arange(loud.sum()) * len(states) // loud.sum()]
    return sums_by_key(pdfs, frame_moments(feats))


def _gaussian_sums(model: GmmAligner, batch: _Loaded) -> list[tuple[Array, Array]]:
    pdf = model.system.transitions.pdf
    return _merged(
        [(model.gmm.assign(rows, pdf[tids]), rows) for rows, tids in model.aligned(batch)]
    )


def retied(system: HmmSystem, aligned: Iterable[tuple[Array, Array]], leaves: int) -> HmmSystem:
    """With a new tree, grown on filter banks and their alignments. Phones have three states."""
    parts: list[tuple[Array, Array]] = []
    for feats, tids in aligned:
        parts.append((_context_keys(system, tids), frame_moments(feats - feats.mean(axis=0))))
        parts = _merged(parts) if len(parts) > 64 else parts
    return _tied(system.phones, THREE_STATE, *_merged(parts)[0], leaves)[0]


def _tied(
    phones: PhoneSet, topology: Topology, keys: Array, sums: Array, leaves: int
) -> tuple[HmmSystem, Array]:
    """The system, and the moments of its pdfs."""
    contexts = np.stack(np.unravel_index(keys, _context_shape(phones)), axis=1)
    speech = phones.is_speech[contexts[:, CENTRE]]
    new, old = (np.where(speech, len(t.speech), len(t.silence)) for t in (topology, THREE_STATE))
    contexts[:, STATE] = contexts[:, STATE] * new // old
    system = HmmSystem.of(phones, topology, grow_tree(phones, topology, contexts, sums, leaves))
    return system, _dense(*sums_by_key(system.tree.pdfs_of(contexts), sums), 1, system.pdfs)


def _context_sums(model: GmmAligner, batch: _Loaded) -> list[tuple[Array, Array]]:
    return _merged(
        [(_context_keys(model.system, tids), rows) for rows, tids in model.aligned(batch)]
    )


def _context_keys(system: HmmSystem, tids: Array) -> Array:
    phones, (left, centre, right, state) = system.phones, system.contexts_of(tids).T
    # Of its neighbours the tree asks only the base phone, so one position can stand for all.
    plain = (np.arange(len(phones)) - phones.position).clip(2)
    return np.ravel_multi_index((plain[left], centre, plain[right], state), _context_shape(phones))


def _context_shape(phones: PhoneSet) -> tuple[int, ...]:
    return len(phones), len(phones), len(phones), MOST_STATES


def _merged(parts: list[tuple[Array, Array]]) -> list[tuple[Array, Array]]:
    """Keyed rows summed into one part, or none if there are none."""
    if not parts:
        return []
    keys, rows = zip(*parts, strict=True)
    return [sums_by_key(np.concatenate(keys), np.concatenate(rows))]


def _dense(keys: Array, rows: Array, components: int, pdfs: int) -> Array:
    sums = np.zeros((components * pdfs, rows.shape[1]))
    sums[keys] = rows
    return sums.reshape(components, pdfs, -1)
