"""The sequential test that decides whether a model replaces a published one."""

import numpy as np
import pytest

from gate.statistics import verdict


def share_passed(mean, trials=200):
    """Of matches in which a fifth of the pairs are won or lost, and the others are split."""
    rng, lead, verdicts = np.random.default_rng(0), mean - 0.5, []
    for _ in range(trials):
        scores = rng.choice([0, 0.5, 1], 2**14, p=[0.1 - lead, 0.8, 0.1 + lead])
        looks = (verdict(scores[: 2**power], 0.48, 0.5, 0.025) for power in range(5, 15))
        verdicts.append(next(one for one in looks if one is not None))
    return np.mean(verdicts)


@pytest.mark.parametrize(
    ("mean", "least", "most"), [(0.469, 0, 0.01), (0.48, 0, 0.025), (0.5, 0.975, 1), (0.55, 1, 1)]
)
def test_every_match_is_decided_and_seldom_wrongly(mean, least, most):
    assert least <= share_passed(mean) <= most
