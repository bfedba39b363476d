import pytest

from mancala.engine.notation import parse_position
from mancala.engine.rules import finished
from mancala.engine.variant import Variant
from selfplay_common.errors import InputError

BOARD = "0,1,0,0,1,0,19,0,0,1,11,0,8,7"


def test_a_board_is_turned_to_the_movers_view():
    first, second = [0, 1, 0, 0, 1, 0, 19], [0, 0, 1, 11, 0, 8, 7]
    assert parse_position(BOARD, 0, Variant()).tolist() == [[*first, *second, 0]]
    assert parse_position(BOARD, 1, Variant()).tolist() == [[*second, *first, 1]]


@pytest.mark.parametrize(
    "text",
    [
        *(BOARD.replace(",", gap) for gap in (", ", " , ", " ", "  ", ";", "; ", "\t", "\xa0")),
        *(f"{start}{BOARD}{end}" for start, end in ("[]", "()", "{}", '""', "''")),
        f"\ufeff{BOARD}\r\n",
        f" [ {BOARD}, ] ",
        f"{BOARD};",
        BOARD.replace(",", ".0,"),
        BOARD.replace("19", "1.900000000000000000e+01"),
        "[[0,1,0,0,1,0,19], [0,0,1,11,0,8,7]]",
        '"' + BOARD.replace(",", '","') + '"',
    ],
)
def test_spelling_makes_no_difference(text):
    assert (parse_position(text, 1, Variant()) == parse_position(BOARD, 1, Variant())).all()


def test_a_finished_board_is_valid():
    assert finished(parse_position("0,0,0,0,0,0,20,0,0,0,0,0,0,28", 0, Variant()))[0]


def test_the_variant_sets_the_size():
    assert (parse_position("3 3 3 3 0 3 3 3 3 0", 0, Variant(4, 3)) == Variant(4, 3).start()).all()


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "0 counts"),
        ("4,4,4,4,4,4,4,4,4,4,4,4", "12 counts; kalah-6-4 needs 14"),
        (f"{BOARD},1", "15 counts"),
        pytest.param("4," * 100_000, "needs 14", id="huge"),
        (BOARD.replace("0,1", "-1,2", 1), "negative count, -1"),
        (BOARD.replace("19", "19.5"), "count 7 .*'19.5'"),
        (BOARD.replace("19", "1_9"), "whole number"),
        (BOARD.replace("19", "x"), "'x'"),
        pytest.param(BOARD.replace("19", "9" * 5000), "count 7", id="long"),
        (BOARD.replace(",19,", ",,19,"), "count 7 .* blank"),
        (BOARD.replace("19", "18"), "47 stones; kalah-6-4 has 48"),
        (BOARD.replace("19", "275"), "304 stones"),
        ("0,0,0,0,0,0,20,0,0,0,0,0,1,27", "one row is empty"),
        ("0,0,0,0,0,1,20,0,0,0,0,0,0,27", "one row is empty"),
    ],
)
def test_an_impossible_board_is_refused_by_its_cause(text, cause):
    with pytest.raises(InputError, match=cause):
        parse_position(text, 0, Variant())


@pytest.mark.parametrize("side", [-1, 2])
def test_a_bad_side_is_refused(side):
    with pytest.raises(InputError, match=f"side is {side}"):
        parse_position(BOARD, side, Variant())
