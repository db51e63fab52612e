import numpy as np
import pytest

from hubbub import HubbubError
from hubbub.scoring import word_errors


def distance(a, b):
    row = list(range(len(b) + 1))
    for i, x in enumerate(a, 1):
        above, row = row, [i]
        for j, y in enumerate(b, 1):
            row.append(min(above[j] + 1, row[-1] + 1, above[j - 1] + (x != y)))
    return row[-1]


def test_errors_are_the_edit_distance():
    rng = np.random.default_rng(0)
    said, heard = (
        {str(n): rng.choice(list("abc"), rng.integers(7)).tolist() for n in range(300)}
        for _ in range(2)
    )
    errors = word_errors(said, heard)
    assert errors.errors == sum(distance(said[key], heard[key]) for key in said)
    assert errors.words - errors.deletions + errors.insertions == sum(map(len, heard.values()))


def test_a_missing_hypothesis_counts_as_deletions():
    errors = word_errors({"a": "x y z", "b": "p q"}, {"a": "x w z z"})
    assert (errors.substitutions, errors.deletions, errors.insertions) == (1, 2, 1)
    assert (errors.wer, errors.missing) == (80, 1)


def test_the_interval_is_the_binomial_one_for_single_words():
    said = {str(n): "x" for n in range(2500)}
    errors = word_errors(said, {key: "y" if int(key) < 500 else "x" for key in said})
    assert errors.interval == pytest.approx((20 - 1.96 * 0.8, 20 + 1.96 * 0.8), abs=0.1)


def test_a_hypothesis_without_a_reference_is_refused():
    with pytest.raises(HubbubError, match=r"lacks \(b\)"):
        word_errors({"a": "x"}, {"a": "x", "b": "y"})
