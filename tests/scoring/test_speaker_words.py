"""cpWER beside all pairings of the speakers."""

from itertools import permutations

import kaldialign
import numpy as np
import pytest

from hubbub import HubbubError
from hubbub.scoring import word_errors


@pytest.mark.parametrize("seed", range(20))
def test_the_best_pairing_counts(seed):
    rng = np.random.default_rng(seed)
    true, found = (
        [rng.choice([*"abc"], rng.integers(1, 8)).tolist() for _ in range(rng.integers(1, 4))]
        for _ in range(2)
    )
    fewest = min(
        sum(
            kaldialign.edit_distance(a, b)["total"] if a else len(b)
            for a, b in zip(true + len(found) * [[]], order, strict=True)
        )
        for order in permutations(found + len(true) * [[]])
    )
    errors = word_errors(*({"r": dict(enumerate(own))} for own in (true, found)), speakers=True)
    assert (errors.errors, errors.words) == (fewest, sum(map(len, true)))


def test_lines_of_turns_are_joined_by_speaker(tmp_path):
    (true := tmp_path / "true").write_text("r Ann: one two\nr Bo: three\nr Ann: four\ns Ann: five")
    (found := tmp_path / "found").write_text("r x: one two three\nr y: four\ns\n")
    errors = word_errors(true, found, speakers=True)
    assert (errors.errors, errors.words) == (3, 5) and str(errors).startswith("cpWER 60")
    found.write_text("r one two")
    with pytest.raises(HubbubError, match=r"found:1: .* names no speaker"):
        word_errors(true, found, speakers=True)
