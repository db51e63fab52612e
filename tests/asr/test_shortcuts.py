"""What the default recipe leaves out: late epochs, and decodes of dev."""

import json
import shutil

import numpy as np
import pytest

from hubbub.asr.decoding.recognizer import Decoder
from hubbub.asr.stages.defaults import for_corpus, read_settings
from hubbub.asr.stages.schedule import Schedule
from hubbub.base.files import read_json_lines
from hubbub.formats.store import Store
from hubbub.search.lattice import best_path, best_paths_by_weights, path_of
from support.commands import hubbub


def followed(losses, accuracies, patience):
    schedule = Schedule(20, patience)
    for epoch, figures in enumerate(zip(losses, accuracies, strict=True), 1):
        stored = json.loads(json.dumps(vars(schedule)))
        schedule = Schedule(**stored).after(epoch, *figures)
    return schedule


def test_the_schedule_ends_early_only_if_neither_loss_nor_accuracy_gains():
    flat, rising = [3, 2, 2.1, 2.2, 2], [0.1, 0.2, 0.2, 0.3, 0.3]
    assert followed(flat, 5 * [0.1], 3).last == 6
    assert followed(flat, rising, 3).last == followed(flat, 5 * [0.1], 4).last == 20
    assert followed(flat, 5 * [0.1], 0).last == 20
    assert followed([*flat, 1], 6 * [0.1], 3).last == 6  # the fall of the rate brings a gain


def test_a_shortened_schedule_falls_from_where_it_was_to_nothing():
    whole, short = Schedule(20), Schedule(20, cut_to=6)
    assert [short.share(n) for n in (0.1, 3, 5)] == [whole.share(n) for n in (0.1, 3, 5)]
    assert [short.share(n) for n in (5.5, 6)] == [0.375, 0]


@pytest.mark.parametrize(("changes", "patient"), [([], True), (["ce.epochs=50"], False)])
def test_epochs_that_are_asked_for_are_all_run(changes, patient):
    assert bool(for_corpus(read_settings(None, changes), 360_000, 1).ce.patience) == patient


def test_a_run_that_stops_gaining_ends_with_its_alignments(training, trained, tmp_path):
    run = shutil.copytree(trained, tmp_path / "run")
    changes = "ce.rate=1e-30", "ce.patience=1", "sequence.passes=0", "decoding.max_active=20"
    done = hubbub(*training, "--out", run, "--redo", *(f"--set={each}" for each in changes))
    assert json.loads(done.stdout)["ce"]["epochs"] == 3 and "the next is the last" in done.stderr
    assert [line["epoch"] for line in read_json_lines(run / "metrics.jsonl")] == [1, 2, 3]
    assert [path.name for path in run.glob("stages/cross-entropy/*.store")] == ["alignments.store"]


@pytest.fixture(scope="module")
def spoken(trained):
    store = Store(trained / "stages/features/banks.store")
    return Decoder.load(trained / "ce"), [store[key]["banks"] for key in list(store)[-3:]]


def test_the_grid_of_tuning_has_each_points_best_path(spoken):
    decoder, feats = spoken
    scores = decoder.model.scores(feats[0]) / 4  # flatter, so that there are rivals
    lattice, scales, penalties = decoder.word_lattice(scores), [0.02, 0.1, 1], [-9, 0, 9]
    choices, paths = best_paths_by_weights(lattice, np.array(scales), np.array(penalties))
    assert len(paths) > 1
    for (row, column), choice in np.ndenumerate(choices):
        expected = best_path(lattice, scales[row], penalties[column])
        assert path_of(lattice, paths[choice]).words.tolist() == expected.words.tolist()
