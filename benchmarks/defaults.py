"""The host's own work in the default recipes: supplying a GPU, and feeding from many workers."""

import time
from argparse import Namespace
from functools import partial
from pathlib import Path
from types import SimpleNamespace

import numpy as np
from _common import CACHE, parser, run_parts
from _emulation import EmulatedTeam, KnownShapes, NoDevice
from _runs import Results

from hubbub.asr.data.batches import Shuffler
from hubbub.asr.data.distortion import Distorter
from hubbub.asr.data.examples import Example, FeatureStore
from hubbub.asr.models.batcher import Batcher
from hubbub.asr.sequence.minibatch import FrameBatch
from hubbub.asr.settings import TrainSettings
from hubbub.asr.stages.defaults import for_corpus
from hubbub.features.transform import InputTransform
from hubbub.formats.store import store_writer
from hubbub.runtime.wire import Cached
from hubbub.training.compute import Compute, prepare_process
from hubbub.training.feed import Feed

WORK, BINS, UTTERANCE, HOURS = CACHE / "defaults", 40, 1200, 300
WORKERS, ITEMS, KEPT_FRAMES = 500, 4000, 300


def supply(_: Path, __: Namespace) -> Results:
    """Frames from the feature store to spliced minibatches in a CPU second."""
    rng, settings = np.random.default_rng(0), for_corpus(TrainSettings(), HOURS * 360_000, HOURS)
    offsets, examples = np.array(settings.inputs.context), []
    with store_writer(WORK / "banks.store") as add:
        for number in range(1600):
            add(str(number), {"banks": rng.standard_normal((UTTERANCE, BINS), "f4")})
            examples.append(Example(str(number), "", ("word",), UTTERANCE))
    feats, pdfs = FeatureStore(WORK / "banks.store"), rng.integers(9000, size=UTTERANCE)
    ones = np.ones(len(offsets) * BINS, "f4")
    batcher = Batcher(InputTransform(offsets, ones, ones, np.zeros(BINS)))
    plain = Shuffler(batcher, Distorter(settings.ce.augmentation), settings.ce.minibatch)

    def rate(compute: Compute) -> float:
        shuffler, started = plain.on(compute), time.process_time()
        for pool in shuffler.large_pools(examples, rng):
            for batch in shuffler.minibatches(pool, ((feats(e), pdfs) for e in pool.examples), rng):
                compute.tensor(batch.targets)
        return len(examples) * UTTERANCE / (time.process_time() - started)

    rates = {"on_the_host": max(rate(Compute()) for _ in range(2))}
    with KnownShapes():
        rates["for_a_device"] = max(rate(NoDevice()) for _ in range(3))
    return {"device_supply_vs_host": rates["for_a_device"] / rates["on_the_host"]}, rates


def exchange(_: Path, __: Namespace) -> Results:
    """Items of one utterance through the feed in a CPU second, with steps that take no time."""
    rng, cells = np.random.default_rng(0), 8 * KEPT_FRAMES
    targets = rng.integers(9000, size=(KEPT_FRAMES, 1))
    minibatch = FrameBatch(
        rng.standard_normal((KEPT_FRAMES, 1, 19 * BINS), "f4"), np.ones(KEPT_FRAMES, int), targets,
        np.arange(0, cells + 1, 8), targets.repeat(8), np.ones(cells, "f4"),
    )  # fmt: skip
    weights, feats = [np.ones(8_000_000, np.uint16)], np.ones((UTTERANCE, BINS), "f4")
    learner = SimpleNamespace(snapshot=lambda: lambda: weights, learn=lambda _: None)
    team, holders, rates = EmulatedTeam(WORKERS, 0.1, [minibatch]), {}, {}
    for name in ("first_pass", "later_pass"):
        feed = Feed(
            team, None, learner, size_of=lambda _: UTTERANCE, data_of=int, holders=holders,
            load=lambda item: Cached(0, item, partial(np.copy, feats)),
            staleness=(2 * WORKERS + 2) * UTTERANCE,
        )  # fmt: skip
        started = time.process_time()
        count = sum(1 for _ in feed.run(rng.permutation(ITEMS).tolist()))
        rates[name] = count / (time.process_time() - started)
    return {}, rates


def main() -> None:
    prepare_process()
    run_parts({part.__name__: part for part in (supply, exchange)}, parser(__doc__), WORK)


if __name__ == "__main__":
    main()
