import client_data
import numpy as np
import plain
import pytest
from training import playing_by

from mancala.client.forward import evaluator_of, network_of
from mancala.client.scores import find_suite
from mancala.engine import rules
from mancala.engine.endgames import open_table
from mancala.engine.engine import KalahEngine
from mancala.engine.variant import Variant
from selfplay_rules.playing.analysis import TRUST, Analyst


def analyst_of(variant, stones=0):
    engine = KalahEngine(variant, table_stones=open_table(variant, stones).stones)
    model = playing_by(evaluator_of(client_data.model()), engine)
    return Analyst(model, network_of(client_data.model()))


def replay(board, found, empty=False):
    """The board at the end of the main line, in the first mover's view."""
    side = 0
    for action, mover in zip(found.line, found.line_sides, strict=True):
        assert mover == side and board[action]
        board, follows = plain.sow(board, action, empty)
        if follows == plain.PASSED:
            board, side = plain.turned(board), 1 - side
    return plain.turned(board) if side else board


@pytest.mark.parametrize("empty", [False, True])
def test_an_endgame_is_proven_and_its_line_makes_the_best_margin(empty):
    analyse = analyst_of(Variant(6, 4, empty)).timed
    for own, other in np.random.default_rng(0).multinomial(4, np.full(6, 1 / 6), (15, 2)).tolist():
        board = (*own, 20, *other, 20)
        found, margins = analyse(np.array([[*board, 0]], np.uint8), 60), plain.margins(board, empty)
        assert found.margins == margins and found.proven == [count > 0 for count in own]
        for action in plain.actions(board):
            assert (
                found.outcomes[action] == np.sign(found.values[action]) == np.sign(margins[action])
            )
        final = replay(board, found, empty)
        assert found.line_proven and found.line[0] == found.action and not plain.actions(final)
        assert final[6] - final[-1] == plain.margin(board, empty)


def test_past_the_solvers_reach_every_move_has_an_estimate():
    variant = Variant(6, 6)
    (analyse := analyst_of(variant).timed)(variant.start(), 0)
    found = analyse(variant.start(), 0.5)
    assert found.proven == [False] * 6 and found.margins == found.outcomes == [None] * 6
    assert all(-1 < value < 1 for value in found.values) and not found.line_proven
    assert found.line[0] == found.action and len(found.line) > 2
    assert max(found.values) - found.values[found.action] <= TRUST
    assert plain.actions(replay(variant.start()[0, :-1].tolist(), found))


def test_a_move_that_ends_the_game_is_proven_however_full_the_board():
    board = (0, 0, 0, 0, 0, 1, 5, 10, 10, 10, 10, 10, 10, 6)
    found = analyst_of(Variant(6, 6)).timed(np.array([[*board, 0]], np.uint8), 0.1)
    assert found.margins == plain.margins(board) and found.line == [5] and found.line_proven


def test_whatever_is_called_proven_in_a_short_time_is_true():
    suite, analyse, proofs = find_suite("solved", Variant()), analyst_of(Variant(), 12).timed, []
    for row in np.flatnonzero(rules.stones_left(suite.states) > 20)[:60]:
        found = analyse(suite.states[[row]], 0.02)
        for action in np.flatnonzero(found.proven):
            assert (
                found.outcomes[action]
                == np.sign(found.values[action])
                == suite.outcomes[row, action]
            )
        proofs += found.proven
    assert {True, False} <= set(proofs)


def test_a_finished_board_has_no_line():
    found = analyst_of(Variant()).timed(np.array([[0] * 6 + [20] + [0] * 6 + [28, 0]], np.uint8), 1)
    assert found.action is None and found.line == [] and found.proven == [False] * 6
