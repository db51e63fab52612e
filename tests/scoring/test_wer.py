import json

import numpy as np
import pytest

from hubbub import HubbubError
from hubbub.scoring import wer_gain, word_errors
from support.commands import hubbub


def distance(a, b):
    row = list(range(len(b) + 1))
    for i, x in enumerate(a, 1):
        above, row = row, [i]
        for j, y in enumerate(b, 1):
            row.append(min(above[j] + 1, row[-1] + 1, above[j - 1] + (x != y)))
    return row[-1]


def test_errors_are_the_edit_distance():
    rng = np.random.default_rng(0)
    ref, hyp = (
        {str(n): rng.choice(list("abc"), rng.integers(7)).tolist() for n in range(300)}
        for _ in range(2)
    )
    errors = word_errors(ref, hyp)
    assert errors.errors == sum(distance(ref[key], hyp[key]) for key in ref)
    assert errors.words - errors.deletions + errors.insertions == sum(map(len, hyp.values()))


def test_a_missing_hypothesis_counts_as_deletions():
    errors = word_errors({"a": "x y z", "b": "p q"}, {"a": "x w z z"})
    assert (errors.substitutions, errors.deletions, errors.insertions) == (1, 2, 1)
    assert (errors.wer, errors.missing) == (80, 1)


def test_the_interval_is_the_binomial_one_for_single_words():
    ref = {str(n): "x" for n in range(2500)}
    errors = word_errors(ref, {key: "y" if int(key) < 500 else "x" for key in ref})
    assert errors.interval == pytest.approx((20 - 1.96 * 0.8, 20 + 1.96 * 0.8), abs=0.1)


def test_a_hypothesis_without_a_reference_is_refused():
    with pytest.raises(HubbubError, match=r"lacks \(b\)"):
        word_errors({"a": "x"}, {"a": "x", "b": "y"})


def test_a_gain_has_the_paired_interval_and_not_the_wider_one_of_two_samples():
    ref = {str(n): "x" for n in range(2500)}
    baseline = {key: "y" if int(key) < 1000 else "x" for key in ref}
    better = {key: "y" if 150 <= int(key) < 1050 else "x" for key in ref}
    gain = wer_gain(ref, better, baseline)
    assert (gain.baseline_wer, gain.points, gain.relative) == (40, 4, 10)
    error = 100 * np.sqrt((200 / 2500 - 0.04**2) / 2500)  # 150 mended and 50 spoilt
    assert gain.points_interval == pytest.approx((4 - 1.96 * error, 4 + 1.96 * error), abs=0.1)
    assert 7 < gain.relative_interval[0] < 10 < gain.relative_interval[1] < 13
    assert wer_gain(ref, better, better).points_interval == (0, 0)


def test_the_command_shows_a_loss_against_a_better_baseline(tmp_path):
    for name, text in [("ref", "a x y\nb p q\n"), ("hyp", "a x z\nb p q\n")]:
        (tmp_path / name).write_text(text)
    given = "score", "wer", tmp_path / "ref", tmp_path / "hyp", "--baseline", tmp_path / "ref"
    assert "-25.00 points" in hubbub(*given).stdout
    assert json.loads(hubbub(*given, "--json").stdout)["gain"]["points_interval"] == [-50, 0]
