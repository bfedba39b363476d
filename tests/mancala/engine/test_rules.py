"""Boards are drawn as the mover sees them: sowing runs right below, then left above."""

import client_data
import numpy as np
import plain
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from mancala.engine import rules
from mancala.engine.variant import Variant


def drawn(picture, side=0):
    top, stores, bottom = ([*map(int, line.split())] for line in picture.strip().splitlines())
    return np.array([[*bottom, stores[1], *reversed(top), stores[0], side]], np.uint8)


def check(before, action, after, next_side):
    """Side 0 plays `action`. Both pictures are in side 0's view."""
    played = rules.play(drawn(before), np.array([action]), Variant())
    assert rules.to_absolute(played).tolist() == drawn(after)[:, :-1].tolist()
    assert (None if rules.finished(played)[0] else played[0, -1]) == next_side


def test_sowing_runs_through_the_own_store_into_the_other_row():
    before = """
          4 4 4 4 4 4
        0             0
          4 4 4 4 4 4"""
    after = """
          4 4 4 4 5 5
        0             1
          4 4 4 4 0 5"""
    check(before, 4, after, next_side=1)


def test_last_stone_in_the_own_store_gives_an_extra_turn():
    before = """
          4 4 4 4 4 4
        0             0
          4 4 4 4 4 4"""
    after = """
          4 4 4 4 4 4
        0             1
          4 4 0 5 5 5"""
    check(before, 2, after, next_side=0)


def test_sowing_skips_the_other_store():
    before = """
          1 1 1 1 1 1
        5             0
          2 0 0 0 0 8"""
    after = """
          2 2 2 2 2 2
        5             1
          3 0 0 0 0 0"""
    check(before, 5, after, next_side=1)


def test_last_stone_in_an_empty_own_pit_captures_the_facing_pit():
    before = """
          0 5 0 0 0 3
        0             0
          1 0 0 0 0 2"""
    after = """
          0 0 0 0 0 3
        0             6
          0 0 0 0 0 2"""
    check(before, 0, after, next_side=1)


def test_last_stone_facing_an_empty_pit_captures_nothing():
    before = """
          0 0 0 0 0 3
        0             0
          1 0 0 0 0 2"""
    after = """
          0 0 0 0 0 3
        0             0
          0 1 0 0 0 2"""
    check(before, 0, after, next_side=1)


def test_last_stone_in_an_empty_pit_of_the_other_row_captures_nothing():
    before = """
          1 0 0 0 0 0
        0             0
          0 0 0 0 3 4"""
    after = """
          1 0 0 0 0 1
        0             1
          0 0 0 0 0 5"""
    check(before, 4, after, next_side=1)


def test_exactly_one_lap_always_captures():
    before = """
           0 0 0 0 0 1
        0              0
          13 0 0 0 0 0"""
    after = """
           0 1 1 1 1 2
        0              3
           0 1 1 1 1 1"""
    check(before, 0, after, next_side=1)


def test_more_than_a_lap_refills_the_starting_pit_and_never_captures():
    before = """
           0 2 0 0 0 0
        0              0
          14 0 0 0 0 0"""
    after = """
           1 3 1 1 1 1
        0              1
           1 2 1 1 1 1"""
    check(before, 0, after, next_side=1)


def test_emptying_the_own_row_ends_the_game_even_from_the_store():
    before = """
           2 0 0 0 0 3
        20             22
           0 0 0 0 0 1"""
    after = """
           0 0 0 0 0 0
        25             23
           0 0 0 0 0 0"""
    check(before, 5, after, next_side=None)


def test_capturing_the_last_of_the_other_row_banks_the_own_row():
    before = """
           0 2 0 0 0 0
        24             17
           1 0 0 0 0 4"""
    after = """
           0 0 0 0 0 0
        24             24
           0 0 0 0 0 0"""
    check(before, 0, after, next_side=None)


def test_passing_half_the_stones_does_not_end_the_game():
    before = """
           2 0 0 0 0 0
        20             24
           1 0 0 0 0 1"""
    after = """
           2 0 0 0 0 0
        20             25
           1 0 0 0 0 0"""
    check(before, 5, after, next_side=0)


def test_every_move_is_the_clients():
    rows = client_data.rows("vectors")
    assert len(rows) == 600
    for row, position in zip(rows, client_data.positions("vectors")[:, None], strict=True):
        legal = np.flatnonzero(rules.legal(position)).tolist()
        assert legal == [move["action"] for move in row["moves"]]
        for move in row["moves"]:
            after = rules.play(position, np.array([move["action"]]), Variant())
            assert rules.to_absolute(after)[0].tolist() == move["pockets"]
            assert rules.finished(after)[0] == (move["next"] is None)
            side, margin = int(after[0, -1]), rules.margins(after)[0]
            if move["next"] is None:
                assert move["winner"] == (side if margin > 0 else 1 - side if margin < 0 else -1)
            else:
                assert side == move["next"]


@pytest.mark.parametrize(("empty", "after"), [(False, [0, 1, 0, 2, 0]), (True, [0, 0, 0, 2, 1])])
def test_a_last_stone_that_faces_nothing_is_banked_only_under_empty_capture(empty, after):
    before = np.array([[1, 0, 0, 2, 0, 3, 2, 0, 0, 0, 0]], np.uint8)
    played = rules.play(before, np.array([0]), Variant(4, 1, empty))
    assert played.tolist() == [[3, 2, 0, 0, 0, *after, 1]]


@settings(max_examples=500)
@given(plain.boards(), st.booleans())
def test_moves_match_the_plain_rules_at_any_size_and_either_rule(board, empty):
    pits, actions = plain.pits_of(board), plain.actions(board)
    positions = np.array([[*board, 1]] * len(actions), np.uint8)
    assert rules.stones_left(positions)[0] == sum(board) - board[pits] - board[-1]
    for action, played in zip(
        actions, rules.play(positions, np.array(actions), Variant(pits, 4, empty)), strict=True
    ):
        after, follows = plain.sow(board, action, empty)
        expected = [*plain.turned(after), 0] if follows == plain.PASSED else [*after, 1]
        assert played.tolist() == expected


@pytest.mark.parametrize("variant", [Variant(), Variant(4, 3), Variant(6, 6)], ids=str)
def test_random_games_end_with_every_stone_in_a_store(variant):
    random, positions = np.random.default_rng(0), variant.start(200)
    for _ in range(500):
        live = ~rules.finished(positions)
        allowed = rules.legal(positions[live])
        actions = (random.random(allowed.shape) + allowed).argmax(axis=1)
        positions[live] = rules.play(positions[live], actions, variant)
    assert (positions[:, variant.pits] + positions[:, -2] == variant.total).all()
