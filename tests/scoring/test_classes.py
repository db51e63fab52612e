import numpy as np
import pytest

from hubbub.scoring.classes import best_threshold, micro_f1, roc_auc


@pytest.mark.parametrize("seed", range(20))
def test_scores_are_those_of_brute_force_with_ties(seed):
    rng = np.random.default_rng(seed)
    truth = (rng.random((12, 4)) < 0.3).astype(np.uint8)
    logits = (rng.normal(size=truth.shape) + truth).round(1).astype("f4")

    def f1(threshold):
        chosen = logits > threshold
        precision, recall = truth[chosen].mean(), chosen[truth > 0].mean()
        return 200 * precision * recall / max(precision + recall, 1e-9)

    best = max(f1(value - 0.05) for value in logits.ravel())
    assert micro_f1(logits, truth, best_threshold(logits, truth)) == pytest.approx(best)
    signs = np.sign(logits[truth > 0][:, None] - logits[truth == 0])
    assert roc_auc(logits.ravel(), truth.ravel() > 0) == pytest.approx(50 + 50 * signs.mean())
