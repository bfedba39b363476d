import client_data
import numpy as np
import plain
import pytest

from mancala.client.forward import network_of
from mancala.engine import rules
from mancala.engine.endgames import open_table
from mancala.engine.variant import Variant
from mancala.playing.study import FullAnalyst
from mancala.training.suite import read_suite


def student(variant, stones=0):
    return FullAnalyst(network_of(client_data.model()), variant, open_table(variant, stones))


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
    study = student(Variant(6, 4, empty)).study
    for own, other in np.random.default_rng(0).multinomial(4, np.full(6, 1 / 6), (15, 2)).tolist():
        board = (*own, 20, *other, 20)
        found, margins = study(np.array([[*board, 0]], np.uint8), 60), plain.margins(board, empty)
        assert found.margins == margins and found.proven == [count > 0 or None for count in own]
        for action in plain.actions(board):
            assert (
                found.outcomes[action] == np.sign(found.values[action]) == np.sign(margins[action])
            )
        final = replay(board, found, empty)
        assert found.line_proven and found.line[0] == found.action and not plain.actions(final)
        assert final[6] - final[-1] == plain.margin(board, empty)


def test_past_the_solvers_reach_every_move_has_an_estimate():
    variant = Variant(6, 6)
    (study := student(variant).study)(variant.start(), 0)
    found = study(variant.start(), 0.5)
    assert found.proven == [False] * 6 and found.margins == found.outcomes == [None] * 6
    assert all(-1 < value < 1 for value in found.values) and not found.line_proven
    assert found.line[0] == found.action == np.argmax(found.values) and len(found.line) > 2
    assert plain.actions(replay(variant.start()[0, :-1].tolist(), found))


def test_a_move_that_ends_the_game_is_proven_however_full_the_board():
    board = (0, 0, 0, 0, 0, 1, 5, 10, 10, 10, 10, 10, 10, 6)
    found = student(Variant(6, 6)).study(np.array([[*board, 0]], np.uint8), 0.1)
    assert found.margins == plain.margins(board) and found.line == [5] and found.line_proven


def test_whatever_is_called_proven_in_a_short_time_is_true():
    suite, study, proofs = read_suite("solved", Variant()), student(Variant(), 12).study, []
    for row in np.flatnonzero(rules.stones_left(suite.positions) > 20)[:60]:
        found = study(suite.positions[[row]], 0.02)
        for action in np.flatnonzero(found.proven):
            assert (
                found.outcomes[action]
                == np.sign(found.values[action])
                == suite.outcomes[row, action]
            )
        proofs += found.proven
    assert {True, False} <= set(proofs)


def test_a_finished_board_has_no_line():
    found = student(Variant()).study(np.array([[0] * 6 + [20] + [0] * 6 + [28, 0]], np.uint8), 1)
    assert found.action is None and found.line == [] and found.proven == [None] * 6
