import numpy as np
import plain_backgammon as plain
import pytest
from backgammon_data import reference, rows
from hypothesis import given, settings
from hypothesis import strategies as st
from plain_backgammon import board_of

from backgammon.engine import rules
from backgammon.engine.lines import Turns, board_numbers, from_lines, parse_line, to_lines
from backgammon.engine.notation import LABEL_OF, LABELS, label_notation, play_notation
from selfplay_common.errors import InputError

OPENING = [2, 0, 0, 0, 0, -5, 0, -3, 0, 0, 0, 5, -5, 0, 0, 0, 3, 0, 5, 0, 0, 0, 0, -2, 0, 0, 0, 0]


def plays_of(board, dice):
    plays = rules.legal_plays(board[None], np.array([dice]))
    return plays, [tuple(after) for after in rules.results(board[None], plays).tolist()]


def notations(board, dice):
    return {play_notation(board, code) for code in plays_of(board, dice)[0].codes}


def test_every_row_that_two_engines_agree_on():
    known = rows("legal_plays.jsonl.gz")
    boards, dice, sides = from_lines([row["x"] for row in known], black_first=True)
    plays = rules.legal_plays(boards, dice)
    after = board_numbers(rules.results(boards, plays), sides[plays.owners], black_first=True)
    for row, found in zip(known, np.split(after, plays.starts[1:-1]), strict=True):
        assert sorted(found.tolist()) == sorted(row["results"] or [row["x"][:28]])


@settings(max_examples=600)
@given(plain.boards(), plain.dice)
def test_plays_and_their_first_steps_agree_with_a_plain_version(board, dice):
    (plays, results), ways = plays_of(board, dice), plain.ways(board, dice)
    assert sorted(results) == sorted(ways)
    begun = rules.beginnings(board[None], np.array([dice]), plays)
    for code, result, marks in zip(plays.codes, results, begun, strict=True):
        assert tuple(rules.steps_of(code)) == ways[result][0]
        found = [(at, max(at - sorted(dice)[1 - die], 0)) for die, at in np.argwhere(marks)]
        firsts = {(at, max(at - die, 0)) for steps in ways[result] for at, die in steps[:1]}
        assert sorted(found) == sorted(firsts)
        assert all(plain.step(board, at, sorted(dice)[1 - die]) for die, at in np.argwhere(marks))


def test_the_larger_die_is_played_if_only_one_can_be():
    assert notations(board_of({24: 1}, {12: 2}), (5, 6)) == {"24/18"}


def test_both_dice_are_played_if_they_can_be():
    # 8/3 would leave no six, since the checker on 24 is blocked.
    assert notations(board_of({24: 1, 9: 1}, {7: 2, 12: 2}), (6, 5)) == {"24/19 9/3"}


@pytest.mark.parametrize(
    ("own", "other", "dice", "expected"),
    [
        ({24: 1}, {1: 1, 7: 1}, (6, 5), {"24/18*/13", "24/13"}),
        ({25: 2}, {5: 1, 10: 2}, (5, 5), {"bar/20*(2)"}),
        ({6: 1, 2: 1}, {1: 1}, (6, 5), {"6/off 2/off", "6/1 2/off"}),
        ({25: 1}, {6: 2}, (6, 6), {"Cannot/move"}),
    ],
)
def test_notation(own, other, dice, expected):
    other = {point: count for point, count in other.items() if 25 - point not in own}
    assert notations(board_of(own, other), dice) == expected


@given(plain.boards(), plain.dice)
def test_different_plays_are_written_differently(board, dice):
    assert len(notations(board, dice)) == len(plain.ways(board, dice))


def test_labels_are_backpolicys():
    assert reference("labels.txt").read_text().split() == LABELS


def test_labels_use_absolute_points_and_notation_the_movers():
    assert [LABELS[LABEL_OF[1, source, to]] for source, to in ((8, 5), (25, 20), (6, 0))] == [
        "17/20",
        "bar/5",
        "19/off",
    ]
    assert label_notation(board_of({8: 1}, {20: 1}), LABELS.index("17/20"), 1) == "8/5*"


@given(plain.boards(), plain.dice, st.sampled_from([1, -1]), st.booleans(), st.data())
def test_a_line_reads_back_however_it_is_typed(board, dice, side, black_first, data):
    turns = Turns(board[None], np.array([dice], np.uint8), np.array([side], np.int8))
    between = data.draw(st.sampled_from([",", ", ", ";", "\t", "  "]))
    around = data.draw(st.sampled_from(["{}", "[{}]", " ({}) \r\n", "[[{}]],"]))
    text = around.format(between.join(map(str, to_lines(turns, black_first)[0])))
    for found, expected in zip(parse_line(text, black_first), turns, strict=True):
        assert (found == expected).all()


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({28: 7}, r"the first die \(number 29\) is 7"),
        ({29: -1}, "the second die"),
        ({30: 0}, "the side .* is 0"),
        ({3: "x"}, "point 4 is 'x'"),
        ({0: 258}, "point 1 is 258"),
        ({0: 3}, "White has 16 checkers, not 15$"),
        ({0: 3, 24: -1}, "White's bar"),
        ({0: 1, 25: 1}, "White has 14 .* Black has 16 .* valid with --black-first"),
        ({30: "1 1"}, "32 numbers"),
    ],
)
def test_a_bad_line_names_its_field(changes, message):
    line = dict(enumerate([*OPENING, 6, 3, -1])) | changes
    with pytest.raises(InputError, match=message):
        parse_line(",".join(map(str, line.values())))
