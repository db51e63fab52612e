"""Sequence training, pass by pass, under a guard. The result is the best model on dev."""

import math
from contextlib import closing
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

from hubbub.asr.acoustic import AcousticModel
from hubbub.asr.alignment import Alignments
from hubbub.asr.examples import HOUR, Example, total_frames
from hubbub.asr.recognizer import Balance, Decoder
from hubbub.asr.sequence.learner import SequenceLearner
from hubbub.asr.sequence.worker import Case, LatticeWorker, Tally
from hubbub.asr.tuning import decode_and_score, tune
from hubbub.asr.workshop import Workshop
from hubbub.base.progress import log, progress
from hubbub.formats.automata import Lattice
from hubbub.formats.store import Store
from hubbub.runtime.mapping import batches, parallel_map
from hubbub.search.criteria import Accuracy
from hubbub.training.feed import Feed, FeedStatistics
from hubbub.training.guard import Collapse, Guard

_ROUND_FRAMES = 10 * HOUR  # the most that a collapse can cost
_NOISE = 1e-3  # expected errors a frame: keeps a near-perfect dev set from crying collapse

_Buffer = tuple[int, list[Example]]


def train_sequence(
    shop: Workshop,
    start: Decoder,
    start_result: dict[str, Any],
    references: Alignments,
    lattices: Store,
    folder: Path,
    out: Path,
) -> dict[str, Any]:
    """Train on from ``start``, and save at ``out`` whichever model decodes dev best."""
    settings, system = shop.settings.sequence, start.model.system
    pdf, phone = system.transitions.pdf, system.transitions.phone
    accuracy = Accuracy.of("smbr", pdf, phone, system.silence_phones)
    worker = LatticeWorker(pdf, accuracy, shop.settings.lattices.acoustic_scale, settings)
    learner = SequenceLearner(
        start.model, settings, shop.arithmetic, shop.worker_arithmetic, shop.rng(3)
    )
    train, held_out = ([e for e in part if e.key in lattices] for part in (shop.train, shop.held_out))
    workers = len(shop.team.ranks)
    # Small enough that every worker can be busy within the bound on staleness.
    buffer = min(settings.buffer, settings.staleness // (2 * workers + 2) or settings.buffer)
    rounds_a_pass = math.ceil(total_frames(train) / _ROUND_FRAMES)

    def cases(examples: list[Example]) -> list[Case]:
        return [
            Case(shop.banks(e), references(e), Lattice.from_arrays(lattices[e.key]))
            for e in examples
        ]

    feed: Feed[_Buffer] = Feed(
        shop.team,
        worker,
        learner,
        size_of=lambda item: total_frames(item[1]),
        load=lambda item: (item[0], cases(item[1])),
        staleness=settings.staleness,
    )

    def dev_accuracy() -> float:
        items = map(cases, batches(held_out, lambda example: example.frames, buffer))
        tallies = parallel_map(shop.team, worker.measure, learner.snapshot(), items)
        return sum(tallies, Tally()).accuracy

    def train_round(index: int) -> float:
        number, part = divmod(index, rounds_a_pass)
        order = shop.rng(4, number).permutation(len(train))[part::rounds_a_pass]
        examples = [train[position] for position in order]
        learner.module.rng = rng = shop.rng(5, index)
        buffers = batches(examples, lambda example: example.frames, buffer)
        items = [(int(rng.integers(2**32)), each) for each in buffers]
        feed.statistics, total, frames = FeedStatistics(), Tally(), total_frames(examples)
        with (
            progress(f"pass {number + 1} of {settings.passes}", frames) as advance,
            closing(feed.run(items)) as tallies,
        ):
            for tally in tallies:
                total += tally
                advance(tally.frames)
        latest.update(feed.statistics.summary(workers), train_accuracy=total.accuracy)
        latest.update(kept=total.kept / total.frames, dev_accuracy=dev_accuracy())
        return 1 + _NOISE - latest["dev_accuracy"]

    latest: dict[str, float] = {}
    before = dev_accuracy()
    log.info("  expected frame accuracy on dev: %.2f%%", 100 * before)
    guard = Guard(learner.stepper, folder / "checkpoint.safetensors", settings.tolerance)
    history: list[dict[str, Any]] = guard.notes.setdefault("passes", [])
    try:
        for index, _ in guard.rounds(settings.passes * rounds_a_pass, train_round, 1 + _NOISE - before):
            shop.run.record(round=index + 1, **latest)
            if (index + 1) % rounds_a_pass == 0:
                model = replace(start.model, layers=learner.module.layers())
                model.save(folder / f"pass-{len(history) + 1}.safetensors")
                balance = _balance(history[-1]["dev"]) if history else start.balance
                history.append(latest | {"dev": _judge(shop, Decoder(model, start.graph, balance))})
                shop.run.record(**{"pass": len(history), "dev_wer": history[-1]["dev"]["wer"]})
                _tell(len(history), history[-1])
    except Collapse as collapse:
        log.warning("sequence training stops early: %s", collapse)

    results = [start_result, *(entry["dev"] for entry in history)]
    best = min(reversed(range(len(results))), key=lambda number: results[number]["errors"])
    if best:
        model = AcousticModel.load(folder / f"pass-{best}.safetensors")
        Decoder(model, start.graph, _balance(results[best])).save(out)
    else:
        log.warning("no pass lowered the errors on dev, so the cross-entropy model is kept")
        start.save(out)
    return {
        "best": results[best],
        "best_pass": best,
        "dev_accuracy_before": before,
        "dev_accuracy": history[best - 1]["dev_accuracy"] if best else before,
        "setbacks": guard.setbacks,
        "passes": history,
    }


def _judge(shop: Workshop, decoder: Decoder) -> dict[str, Any]:
    decoder = tune(shop.team, decoder, shop.dev, shop.banks)
    errors = decode_and_score(shop.team, decoder, shop.dev, shop.banks)
    return errors.to_dict() | asdict(decoder.balance)


def _balance(result: dict[str, Any]) -> Balance:
    return Balance(*(result[name] for name in ("lm_weight", "word_penalty", "beam", "max_active")))


def _tell(number: int, entry: dict[str, Any]) -> None:
    log.info(
        f"  pass {number}: expected accuracy {entry['train_accuracy']:.2%}, on dev "
        f"{entry['dev_accuracy']:.2%}; dev WER {entry['dev']['wer']:.2f}%; "
        f"{entry['rate']:,.0f} frames a second"
    )
