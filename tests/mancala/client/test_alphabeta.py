import math

import client_data
import numpy as np
import plain
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from mancala.client import layout
from mancala.client.alphabeta import client_alphabeta
from mancala.client.clock import pass_milliseconds, timed_moves
from mancala.client.forward import network_of
from mancala.client.weights import KalahWeights
from mancala.engine import rules
from mancala.engine.variant import Variant
from mancala.settings import shipped_path

KALAH = Variant()


def search(positions, depth, network=None, variant=KALAH):
    return client_alphabeta(network or network_of(client_data.model()), positions, variant, depth)


def recorded(depth, key):
    return [row["alphabeta"][str(depth)][key] for row in client_data.rows("moves")]


@pytest.mark.parametrize("depth", [1, 2, 3])
def test_every_action_pass_count_and_score_is_the_clients(depth):
    found = search(client_data.positions("moves"), depth)
    assert found.actions.tolist() == recorded(depth, "action")
    assert found.passes.tolist() == recorded(depth, "passes")
    expected = np.array(recorded(depth, "scores"), float)
    np.testing.assert_allclose(found.scores, expected, rtol=0, atol=1e-5)


def test_more_positions_than_are_searched_at_once_share_few_calls_and_the_same_answers():
    calls, network = [], network_of(client_data.model())

    def counted(rows):
        calls.append(len(rows))
        return network(rows)

    found = search(np.tile(client_data.positions("moves"), (5, 1)), 1, counted)
    assert found.actions.tolist() == 5 * recorded(1, "action")
    assert found.passes.tolist() == 5 * recorded(1, "passes")
    assert len(calls) < found.passes.sum() / 20


def plain_score(board, action, mine, depth, extensions, leaf):
    """Minimax with no pruning. `board` is in the view of the mover, who is me if `mine`."""
    after, follows = plain.sow(board, action)
    pits, my_view = plain.pits_of(board), after if mine else plain.turned(after)
    if follows == plain.OVER:
        return np.sign(my_view[pits] - my_view[-1])
    if follows == plain.PASSED:
        after, mine, depth = plain.turned(after), not mine, depth - 1
    if depth == 0:
        gain = max(plain.sow(after, one)[0][pits] - after[pits] for one in plain.actions(after))
        if gain < 4 or extensions == 2:
            return leaf(my_view)
        depth, extensions = 1, extensions + 1
    scores = [
        plain_score(after, one, mine, depth, extensions, leaf) for one in plain.actions(after)
    ]
    return max(scores) if mine else min(scores)


@settings(max_examples=30)
@given(st.lists(st.integers(0, 6), min_size=8, max_size=8), st.integers(1, 5))
def test_deeper_scores_on_another_board_size_are_those_of_plain_minimax(board, depth):
    board[0], board[4] = board[0] or 1, board[4] or 1
    board[-1] += -sum(board) % 6
    variant = Variant(3, sum(board) // 6)
    weights = np.random.default_rng(0).normal(size=(29, 4)).astype(np.float32)

    def network(rows):
        outputs = np.sin(rows @ weights)
        return outputs[:, :3], outputs[:, 3]

    def leaf(view):
        value = network(np.array([plain.features(view)]))[1][0]
        return 0.85 * value + 0.15 * (view[3] - view[7]) / variant.total

    (scores,) = search(np.array([[*board, 0]], np.uint8), depth, network, variant).scores
    for action in plain.actions(board):
        after, follows = plain.sow(board, action)
        over = follows == plain.OVER
        expected = leaf(after) if over else plain_score(board, action, True, depth, 0, leaf)
        assert scores[action] == pytest.approx(expected, abs=1e-5)


def test_a_value_head_that_misjudges_finished_boards_declines_a_win():
    # Action 0 captures the other row's last stones and wins 30 to 18.
    position = np.array([[1, 0, 0, 0, 0, 2, 24, 0, 0, 0, 0, 3, 0, 18, 0]], np.uint8)

    def gloomy(rows):
        return np.zeros((len(rows), 6), np.float32), np.full(len(rows), -1, np.float32)

    found = search(position, 8, gloomy)
    assert found.scores[0, 0] == pytest.approx(-0.85 + 0.15 * 12 / 48)
    assert found.actions.tolist() == [5]


def test_the_shipped_model_keeps_a_win_that_ends_the_game():
    rng, critical = np.random.default_rng(0), {}
    while len(critical) < 50:
        pits = rng.multinomial(rng.integers(4, 9), rng.dirichlet(np.full(12, 0.5))).tolist()
        own = int(rng.integers(18, 25))
        board = (*pits[:6], own, *pits[6:], 48 - own - sum(pits))
        if not (any(pits[:6]) and any(pits[6:])):
            continue
        after = (plain.sow(board, action) for action in plain.actions(board))
        if any(follows == plain.OVER and end[6] > 24 for end, follows in after):
            margins = plain.margins(board)
            if min(margins[action] for action in plain.actions(board)) <= 0:
                critical[board] = margins
    positions = rules.from_absolute(np.array(list(critical)), np.zeros(len(critical), int))
    chosen = search(positions, 1, network_of(KalahWeights.load(shipped_path("champion")))).actions
    assert all(row[action] > 0 for row, action in zip(critical.values(), chosen, strict=True))


def test_a_finished_board_has_no_move_and_no_positions_give_no_moves():
    over = np.array([[0] * 6 + [30] + [0] * 6 + [18, 0]], np.uint8)
    found = search(np.concatenate([over, KALAH.start()]), 1)
    assert (found.actions.tolist(), found.passes.tolist()) == ([-1, 2], [0, 12])
    assert search(KALAH.start(0), 2).scores.shape == (0, 6)
    with pytest.raises(ValueError, match="1 to 8"):
        search(KALAH.start(), 0)


@pytest.mark.parametrize("budget", [0, 100, 400])
def test_a_depth_is_begun_only_if_five_times_the_last_would_fit(budget):
    model, positions = client_data.model(), client_data.positions("moves")[:60]
    milliseconds = (budget + 0.5) * pass_milliseconds(model)
    found = timed_moves(model, network_of(model), positions, milliseconds, deepest=3)
    for row in range(len(positions)):
        one, two = (recorded(depth, "passes")[row] for depth in (1, 2))
        depth = 1 if 6 * one > budget else 2 if one + 6 * two > budget else 3
        assert (found.depths[row], found.actions[row]) == (depth, recorded(depth, "action")[row])


def test_the_cost_of_a_pass_follows_the_sizes_timed_in_the_client():
    def cost(width, blocks):
        shapes = layout.v2_shapes(6, width, blocks)
        weights = {name: np.zeros(shape, np.float32) for name, shape in shapes}
        return pass_milliseconds(KalahWeights.from_weights(weights, KALAH))

    assert math.isclose(cost(256, 2), 0.55, rel_tol=1e-3)
    assert cost(32, 2) < 0.037 < cost(96, 2) < 0.13 < 0.55 < cost(224, 6) < 12.1
