"""BackPolicy's line of 31 numbers, to and from the mover's side.

Numbers 1 to 24 are the points, White's checkers positive. White (side 1) moves from 1 to 24 and
Black (side -1) from 24 to 1. Then come the two bars, the two counts of checkers off, the dice and
the side. The bars and the counts are White's first, or with `black_first` Black's.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from backgammon.engine.rules import (
    BAR,
    CELLS,
    CHECKERS,
    OFF,
    THEIR_BAR,
    THEIR_OFF,
    Boards,
    Dice,
    turned,
)
from selfplay_common.errors import InputError
from selfplay_common.numbers import split_numbers, whole_number

WHITE, BLACK = 1, -1
LENGTH = 31
Sides = NDArray[np.int8]


class Turns(NamedTuple):
    """Boards from the mover's side, the dice to play, and the mover's colour."""

    boards: Boards
    dice: Dice
    sides: Sides

    def take(self, rows: slice | np.ndarray) -> "Turns":
        return Turns(self.boards[rows], self.dice[rows], self.sides[rows])

    def in_play(self) -> "Turns":
        """The same turns, or InputError if a game is over."""
        if (self.boards[:, [OFF, THEIR_OFF]] == CHECKERS).any():
            raise InputError("the game is over: one side has all its checkers off")
        return self


def black_turns(boards: Boards, dice: Dice) -> Turns:
    """Make turns with Black to move, for boards whose mover has no colour of its own."""
    return Turns(boards, dice, np.full(len(boards), BLACK, np.int8))


def parse_line(text: str, black_first: bool = False) -> Turns:
    """The one turn in a line of text."""
    words = split_numbers(text, 4 * LENGTH)
    _check_length(len(words) if len(words) <= 4 * LENGTH else f"over {4 * LENGTH}")
    names = _fields(black_first)
    numbers = [whole_number(word, name) for word, name in zip(words, names, strict=True)]
    return from_lines(np.array([numbers], float), black_first)


def from_lines(lines: ArrayLike, black_first: bool = False) -> Turns:
    """The turns in (n, 31) numbers, or in one line of them. Raises InputError at a bad one."""
    try:
        table = np.atleast_2d(np.asarray(lines, float))
    except (TypeError, ValueError, OverflowError) as error:
        raise InputError(f"expected rows of {LENGTH} numbers ({error})") from error
    _check_length(table.shape[1] if table.ndim == 2 else f"{table.ndim} dimensions of")
    if not (fine := valid(table, black_first)).all():
        row = int(fine.argmin())
        raise InputError(f"row {row + 1}: " * (len(table) > 1) + fault(table[row], black_first))
    numbers = table.astype(np.int8)
    boards = np.empty((len(table), CELLS), np.int8)
    boards[:, 1:BAR], boards[:, _counts(black_first)] = -numbers[:, :24], numbers[:, 24:CELLS]
    sides = numbers[:, 30].copy()
    return Turns(_for_black(boards, sides), numbers[:, CELLS:30].astype(np.uint8), sides)


def to_lines(turns: Turns, black_first: bool = False) -> NDArray[np.int8]:
    numbers = board_numbers(turns.boards, turns.sides, black_first)
    return np.column_stack([numbers, turns.dice.astype(np.int8), turns.sides.astype(np.int8)])


def board_numbers(boards: Boards, sides: Sides, black_first: bool = False) -> NDArray[np.int8]:
    """The first 28 numbers of the lines of boards seen from `sides`."""
    blacks = _for_black(boards, sides)
    return np.hstack([-blacks[:, 1:BAR], blacks[:, _counts(black_first)]])


def valid(table: NDArray[np.floating], black_first: bool) -> NDArray[np.bool_]:
    """Which rows of (n, 31) numbers are turns. `fault` says what is wrong with another."""
    with np.errstate(all="ignore"):
        least, most = _RANGES
        fine = ((table >= least) & (table <= most) & (table == table.round())).all(axis=1)
        full = (_checkers(table, black_first) == CHECKERS).all(axis=1)
    return np.asarray(fine & full & (table[:, 30] != 0) & (table[:, 26:CELLS].sum(axis=1) < 30))


def fault(line: NDArray[np.floating], black_first: bool) -> str:
    names = _fields(black_first)
    if line[30] not in (WHITE, BLACK):
        return f"{names[30]} is {line[30]:g}, expected 1 for White or -1 for Black"
    for name, number, least, most in zip(names, line, *_RANGES, strict=True):
        if not (least <= number <= most and number == round(number)):
            return f"{name} is {number:g}, expected a whole number from {least} to {most}"
    counts = zip(("White", "Black"), _checkers(line[None], black_first)[0], strict=True)
    wrong = [f"{colour} has {count:g} checkers" for colour, count in counts if count != CHECKERS]
    if not wrong:
        return "both sides have all their checkers off"
    message = f"{' and '.join(wrong)}, not {CHECKERS}"
    if valid(line[None], not black_first).item():
        message += f"; the board is valid {'without' if black_first else 'with'} --black-first"
    return message


_RANGES = np.array([(-CHECKERS, CHECKERS)] * 24 + [(0, CHECKERS)] * 4 + [(0, 6)] * 2 + [(-1, 1)]).T


def _check_length(count: int | str) -> None:
    if count != LENGTH:
        raise InputError(
            f"the line has {count} numbers; it needs {LENGTH}: "
            "24 points, 2 bars, 2 counts of checkers off, 2 dice and the side"
        )


def _fields(black_first: bool) -> list[str]:
    colours = ("Black", "White") if black_first else ("White", "Black")
    counts = [f"{colour}'s {what}" for what in ("bar", "count off") for colour in colours]
    names = enumerate([*counts, "the first die", "the second die", "the side"], start=25)
    return [f"point {at}" for at in range(1, 25)] + [f"{name} (number {at})" for at, name in names]


def _counts(black_first: bool) -> list[int]:
    """Where numbers 25 to 28 are on Black's board."""
    return [BAR, THEIR_BAR, OFF, THEIR_OFF] if black_first else [THEIR_BAR, BAR, THEIR_OFF, OFF]


def _checkers(table: NDArray[np.floating], black_first: bool) -> NDArray[np.floating]:
    """Count White's and Black's checkers in each line, as (n, 2)."""
    points, away = table[:, :24], table[:, 24:26] + table[:, 26:CELLS]
    on_board = np.column_stack([points.clip(min=0).sum(axis=1), -points.clip(max=0).sum(axis=1)])
    return on_board + (away[:, ::-1] if black_first else away)


def _for_black(boards: Boards, sides: Sides) -> Boards:
    """Turn over the boards on which White moves, to Black's view. Doing it again undoes it."""
    return np.where(sides[:, None] == WHITE, turned(boards), boards)
