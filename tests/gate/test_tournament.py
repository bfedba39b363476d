from itertools import combinations

import numpy as np
import pytest

from gate.tournament import Meeting, RoundRobin


def played(elos, rng, pairs=100):
    """A round robin of coin tosses by the Elo formula."""
    meetings = {}
    for first, second in combinations(range(len(elos)), 2):
        chance = 1 / (1 + 10 ** ((elos[second] - elos[first]) / 400))
        scores = rng.binomial(2, chance, pairs) / 2
        meetings[first, second] = Meeting(scores.mean(), 1.96 * scores.std() / pairs**0.5, pairs)
    return RoundRobin.of(meetings)


def test_a_players_interval_holds_its_true_rating_nineteen_times_in_twenty():
    rng, elos = np.random.default_rng(0), np.array([-150, 0, 50, 100])
    found = np.array([played(elos, rng).standings() for _ in range(200)])
    assert np.mean(abs(found[..., 0] - elos) < found[..., 1]) == pytest.approx(0.95, abs=0.03)


def test_the_luck_of_seeds_is_seldom_taken_for_a_better_setting():
    rng, groups = np.random.default_rng(0), [[0, 1, 2], [3, 4, 5]]

    def share_called_clear(gap):
        samples = (rng.normal(0, 40, 6) + np.repeat([gap, 0], 3) for _ in range(150))
        leads = np.array([played(elos, rng).leads(0, groups)[1] for elos in samples])
        return np.mean(abs(leads[:, 0]) > leads[:, 1])

    assert share_called_clear(0) < 0.08 and share_called_clear(200) > 0.9


def test_a_lone_player_is_rated_zero():
    assert RoundRobin.of({}).standings() == [(0, 0)]
