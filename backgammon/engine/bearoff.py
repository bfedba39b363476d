"""The outcomes of boards on which both sides have every checker home.

With at most six checkers a side they are exact. With more, each side is taken to play for the
fewest rolls on average, whatever the other has left; the chances of that race are exact.
"""

from functools import cache
from itertools import combinations
from math import comb

import numpy as np
from numpy.typing import NDArray

from backgammon.engine.outcomes import LOSE, LOSE_GAMMON, STAKES, WIN, WIN_GAMMON
from backgammon.engine.rules import (
    BAR,
    CELLS,
    CHANCES,
    CHECKERS,
    HOME,
    OFF,
    ROLLS,
    ROOM,
    THEIR_OFF,
    Boards,
    Codes,
    Indices,
    generate,
    make_play,
)
from selfplay_common.arrays import Floats
from selfplay_common.jit import helper, int64, kernel

HOMES = comb(CHECKERS + HOME, HOME)
EXACT = comb(6 + HOME, HOME)
"""The number of home boards with at most six checkers. They come first in the tables."""
_LONGEST = 32
"""More rolls than any home needs."""
TABLE_BYTES = 4 * (2 * HOMES * _LONGEST + EXACT**2)
_ALL_OFF, _ONE_OFF = 0, 1
_CHOOSE = np.array([[comb(n, k) for k in range(HOME + 1)] for n in range(CHECKERS + HOME)])


def covered(boards: Boards) -> NDArray[np.bool_]:
    found = np.empty(len(boards), np.bool_)
    _covered(np.ascontiguousarray(boards, np.int8), found)
    return found


def outcomes(boards: Boards) -> Floats:
    """Return (n, 6) outcome chances for the side about to roll, on unfinished `covered` boards."""
    found = np.zeros((len(boards), len(STAKES)), np.float32)
    if len(boards):
        _outcomes(np.ascontiguousarray(boards, np.int8), *tables(), found)
    return found


@cache
def tables() -> tuple[Floats, Floats]:
    """Build the tables of the rolls needed and of the exact chances to win.

    The first is [goal, home, n]: the chance of needing at least n rolls to bear off every checker
    (goal 0) or the first one (goal 1). The second is [mover's home, opponent's home].
    """
    marks = np.array(list(combinations(range(CHECKERS + HOME), HOME)))
    homes = np.zeros((HOMES, CELLS), np.int8)
    homes[:, HOME:OFF:-1] = np.diff(marks, prepend=-1)[np.lexsort(marks.T)] - 1
    homes[:, OFF] = CHECKERS - homes.sum(axis=1)
    tails = np.zeros((2, HOMES, _LONGEST), np.float32)
    tails[:, :, 0] = 1
    successors = np.full((EXACT, len(ROLLS), 128), -1, np.int16)
    scratch = np.empty(CELLS, np.int8), np.empty(ROOM, np.uint32), np.empty(ROOM, np.int64)
    _race(homes, tails, np.zeros((2, HOMES), np.float32), successors, *scratch)
    wins = np.zeros((EXACT, EXACT), np.float32)
    _solve(successors, wins)
    return tails, wins


@helper
def _index(board: Boards, theirs: bool) -> int:
    """A home's place in an order in which every play leads to an earlier one."""
    index = count = 0
    for rank in range(1, HOME + 1):
        count += -board[BAR - HOME - 1 + rank] if theirs else board[HOME + 1 - rank]
        index += _CHOOSE[count + rank - 1, rank]
    return index


@kernel
def _race(
    homes: Boards,
    tails: Floats,
    means: Floats,
    successors: NDArray[np.int16],
    board: Boards,
    codes: Codes,
    found: Indices,
) -> None:
    for home in range(1, HOMES):
        for roll in range(len(ROLLS)):
            count = generate(
                homes[home], int64(ROLLS[roll, 0]), int64(ROLLS[roll, 1]), codes, found
            )
            for play in range(count):
                for point in range(HOME + 1):
                    board[point] = homes[home, point]
                make_play(board, int64(codes[play]))
                found[play] = _index(board, False)
                if home < EXACT:
                    successors[home, roll, play] = found[play]
            for goal in range(1 if homes[home, OFF] else 2):
                best = found[0]
                for play in range(1, count):
                    if means[goal, found[play]] < means[goal, best]:
                        best = found[play]
                means[goal, home] += CHANCES[roll] * (1 + means[goal, best])
                for rolls in range(1, _LONGEST):
                    tails[goal, home, rolls] += CHANCES[roll] * tails[goal, best, rolls - 1]


@kernel
def _solve(successors: NDArray[np.int16], wins: Floats) -> None:
    for total in range(2, 2 * EXACT):
        for own in range(max(1, total - EXACT + 1), min(total, EXACT)):
            other, chance = total - own, 0.0
            for roll in range(len(ROLLS)):
                least = np.float32(1)
                for after in successors[own, roll]:
                    if after < 0:
                        break
                    least = min(least, wins[other, after])
                chance += CHANCES[roll] * (1 - least)
            wins[own, other] = chance


@kernel
def _covered(boards: Boards, found: NDArray[np.bool_]) -> None:
    for row in range(len(boards)):
        own, other = int64(boards[row, OFF]), int64(boards[row, THEIR_OFF])
        for point in range(1, HOME + 1):
            own += max(boards[row, point], 0)
            other -= min(boards[row, BAR - point], 0)
        found[row] = own == CHECKERS and other == CHECKERS


@kernel
def _outcomes(boards: Boards, tails: Floats, wins: Floats, found: Floats) -> None:
    for row in range(len(boards)):
        own, other = _index(boards[row], False), _index(boards[row], True)
        win = gammon = gammoned = 0.0
        if own < EXACT and other < EXACT:
            win = wins[own, other]
        else:
            for rolls in range(1, _LONGEST - 1):
                ends = tails[_ALL_OFF, own, rolls] - tails[_ALL_OFF, own, rolls + 1]
                theirs = tails[_ALL_OFF, other, rolls] - tails[_ALL_OFF, other, rolls + 1]
                win += ends * tails[_ALL_OFF, other, rolls]
                gammon += ends * tails[_ONE_OFF, other, rolls]
                gammoned += theirs * tails[_ONE_OFF, own, rolls + 1]
        found[row, WIN_GAMMON], found[row, WIN] = gammon, max(win - gammon, 0)
        found[row, LOSE_GAMMON], found[row, LOSE] = gammoned, max(1 - win - gammoned, 0)
