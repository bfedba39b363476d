"""Every legal play for a roll. The cube is in `backgammon.cube`.

A *board* is 28 int8 from the mover's side: checkers off, points 1 to 24 (the mover's positive and
moving down), the bar, the opponent's bar and the opponent's checkers off. *Dice* are two numbers
in either order: 0 is a die already used, and a double is four steps.

A *play* is a uint32 with a byte for each step, the first step lowest: 8 times the point left, plus
the die. It is 0 if nothing can move. Of the ways to one result it is the one that uses the larger
die first, and then the rearmost checker.
"""

import numpy as np
from numpy.typing import NDArray

from backgammon.engine.bits import highest
from backgammon.engine.plays import Codes, Indices, Plays
from selfplay_common.jit import helper, int64, kernel

Boards = NDArray[np.int8]
Dice = NDArray[np.uint8]

OFF, BAR, THEIR_BAR, THEIR_OFF = 0, 25, 26, 27
CELLS, CHECKERS, HOME = 28, 15, 6
POINTS = (1 << BAR) - 2
"""The set of the points 1 to 24."""
ROOM = 4096
"""The size of an array for one board's plays: above the ways to give 15 checkers up to 4 steps."""

START = np.zeros(CELLS, np.int8)
START[[24, 13, 8, 6]], START[[1, 12, 17, 19]] = (2, 5, 3, 5), (-2, -5, -3, -5)
ROLLS = np.array([(high, low) for high in range(1, 7) for low in range(1, high + 1)], np.uint8)
CHANCES = np.where(ROLLS[:, 0] == ROLLS[:, 1], 1 / 36, 2 / 36).astype(np.float32)

_KEYS = np.random.default_rng(0).integers(2**58, size=BAR + 1)


def legal_plays(boards: Boards, dice: Dice) -> Plays:
    """List each board's legal plays for its dice, one for each distinct resulting board."""
    boards, dice = np.ascontiguousarray(boards, np.int8), np.ascontiguousarray(dice, np.uint8)
    starts, scratch = np.zeros(len(boards) + 1, np.int64), np.empty(ROOM, np.int64)
    codes, done = np.empty(32 * len(boards) + ROOM, np.uint32), 0
    while (done := _list_plays(boards, dice, done, starts, codes, scratch)) < len(boards):
        codes = np.concatenate([codes, codes])
    return Plays(starts, codes[: starts[-1]])


def results(boards: Boards, plays: Plays, turn: bool = False) -> Boards:
    """The board after each play: from the side that played, or with `turn` from the other."""
    after = np.empty((len(plays.codes), CELLS), np.int8)
    _results(np.ascontiguousarray(boards, np.int8), plays.starts, plays.codes, turn, after)
    return after


def played(boards: Boards, codes: Codes, turn: bool = False) -> Boards:
    """Return the boards after one play each, from the side that played or with `turn` the other."""
    plays = Plays(np.arange(len(boards) + 1), np.ascontiguousarray(codes, np.uint32))
    return results(boards, plays, turn)


def turned(boards: Boards) -> Boards:
    """Return the boards as the other side sees them."""
    return played(boards, np.zeros(len(boards), np.uint32), turn=True)


def beginnings(boards: Boards, dice: Dice, plays: Plays) -> NDArray[np.bool_]:
    """(plays, 2, 32): whether a step can come first on some legal way to each play's result.

    The step is by the larger die or the smaller, from a point. One that either die makes, as in
    bearing off, is listed under the larger.
    """
    boards, dice = np.ascontiguousarray(boards, np.int8), np.ascontiguousarray(dice, np.uint8)
    found = np.zeros((len(plays.codes), 2, 32), np.bool_)
    _beginnings(boards, dice, plays.starts, plays.codes, found)
    return found


def steps_of(code: int) -> list[tuple[int, int]]:
    """A play as (point left, die) pairs."""
    return [divmod(step, 8) for step in int(code).to_bytes(4, "little") if step]


def finished(boards: Boards) -> NDArray[np.bool_]:
    """Whether the side that has just played has won."""
    return np.asarray(boards[:, THEIR_OFF] == CHECKERS)


def pips(boards: Boards) -> Indices:
    """How far the mover's checkers have to go."""
    return np.asarray(boards[:, : BAR + 1].clip(min=0) @ np.arange(BAR + 1))


def rearmost(boards: Boards) -> tuple[Indices, Indices]:
    """The point of the mover's last checker and of the opponent's, each from its own side."""
    own = BAR - (boards[:, BAR:OFF:-1] > 0).argmax(axis=1)
    other = BAR - 1 - (boards[:, 1:BAR] < 0).argmax(axis=1)
    return own, np.where(boards[:, THEIR_BAR] > 0, BAR, other)


def in_contact(boards: Boards) -> NDArray[np.bool_]:
    """Whether some checkers have yet to pass each other."""
    return np.asarray(np.add(*rearmost(boards)) > BAR)


@helper
def point_sets(board: Boards) -> tuple[int, int, int]:
    """Where the mover has checkers, the bar included; where it may land; and the blots to hit."""
    own = free = blots = 0
    for point in range(1, BAR + 1):
        own |= int64(board[point] > 0) << point
        free |= int64(board[point] > -2) << point
        blots |= int64(board[point] == -1) << point
    return own, free & POINTS, blots


@helper
def held(board: Boards, code: int, point: int) -> int:
    """The mover's checkers on a point, or the bar, after some steps."""
    count = max(int64(board[point]), 0)
    while code:
        source = (code & 255) >> 3
        count += int64(source - (code & 7) == point) - int64(source == point)
        code >>= 8
    return count


@helper
def _sources(own: int, free: int, die: int) -> int:
    """The points from which `die` can be played."""
    if own >> BAR:
        return (free << die) & (1 << BAR)
    found = own & (free << die)
    if 0 < own < 2 << HOME:
        found |= own & (1 << min(die, highest(own)))
    return found


@helper
def _moved(own: int, count: int, source: int, die: int) -> int:
    """`own` after one of `count` checkers has left `source`."""
    return (own ^ (int64(count == 1) << source)) | ((1 << source >> die) & POINTS)


@helper
def _key(code: int, blots: int) -> int:
    """A number that two plays of one board share only if their results are the same."""
    key = landed = 0
    while code:
        source = (code & 255) >> 3
        target = max(source - (code & 7), OFF)
        key += _KEYS[target] - _KEYS[source]
        landed |= 1 << target
        code >>= 8
    return key + (landed & blots)


@kernel
def _repeats(board: Boards, die: int, steps: int, codes: Codes, owns: Indices) -> int:
    """Up to `steps` steps of one die. With the rearmost checker first, each result comes once."""
    own, free, _ = point_sets(board)
    codes[0], owns[0], first, end = 0, own, 0, 1
    for step in range(steps):
        count = end
        for node in range(first, end):
            code = int64(codes[node])
            last = code >> (8 * step - 5) if step else BAR
            sources = _sources(owns[node], free, die) & ((2 << last) - 1)
            while sources:
                source = highest(sources)
                sources ^= 1 << source
                codes[count] = code | (8 * source + die) << (8 * step)
                owns[count] = _moved(owns[node], held(board, code, source), source, die)
                count += 1
        if count == end:
            break
        first, end = end, count
    for node in range(first, end):
        codes[node - first] = codes[node]
    return end - first


@kernel
def _pairs(board: Boards, high: int, low: int, codes: Codes, keys: Indices) -> int:
    """The plays that use both of two different dice."""
    own, free, blots = point_sets(board)
    count = 0
    for first, second in ((high, low), (low, high)):
        sources = _sources(own, free, first)
        while sources:
            source = highest(sources)
            sources ^= 1 << source
            rest = _moved(own, board[source], source, first)
            others = _sources(rest, free, second) if rest else 1 << OFF  # One step may win.
            if first == low:  # The other order of dice has listed those plays.
                others &= ~(_sources(own, free, high) * int64(source > HOME and source < BAR))
            while others:
                other = highest(others)
                others ^= 1 << other
                code = 8 * source + first | ((8 * other + second) << 8 if rest else 0)
                key, seen = _key(code, blots), False
                for earlier in range(count):
                    seen |= keys[earlier] == key
                if not seen:
                    codes[count], keys[count] = code, key
                    count += 1
    return count


@kernel
def generate(board: Boards, die: int, other: int, codes: Codes, scratch: Indices) -> int:
    """Write a board's plays to `codes`, and count them. Both arrays need `ROOM`."""
    high, low = max(die, other), min(die, other)
    if high == low:
        return _repeats(board, high, int64(4 if high else 0), codes, scratch)
    count = _pairs(board, high, low, codes, scratch) if low else 0
    if count:
        return count
    count = _repeats(board, high, int64(1), codes, scratch)
    return _repeats(board, low, int64(1), codes, scratch) if low and not codes[0] else count


@helper
def make_play(board: Boards, code: int) -> None:
    while code:
        source = (code & 255) >> 3
        target = max(source - (code & 7), OFF)
        board[source] -= 1
        if board[target] < 0:
            board[target] = 0
            board[THEIR_BAR] += 1
        board[target] += 1
        code >>= 8


@helper
def turn_over(board: Boards) -> None:
    for point in range(1, 13):
        board[point], board[BAR - point] = -board[BAR - point], -board[point]
    board[OFF], board[THEIR_OFF] = board[THEIR_OFF], board[OFF]
    board[BAR], board[THEIR_BAR] = board[THEIR_BAR], board[BAR]


@kernel
def _list_plays(
    boards: Boards, dice: Dice, first: int, starts: Indices, codes: Codes, scratch: Indices
) -> int:
    """Go on from board `first` while there is room. Gives the board that it stopped at."""
    for row in range(first, len(boards)):
        if starts[row] + ROOM > len(codes):
            return row
        die, other = int64(dice[row, 0]), int64(dice[row, 1])
        count = generate(boards[row], die, other, codes[starts[row] :], scratch)
        starts[row + 1] = starts[row] + count
    return len(boards)


@kernel
def _results(boards: Boards, starts: Indices, codes: Codes, turn: bool, after: Boards) -> None:
    for row in range(len(boards)):
        for play in range(starts[row], starts[row + 1]):
            for cell in range(CELLS):
                after[play, cell] = boards[row, cell]
            make_play(after[play], int64(codes[play]))
            if turn:
                turn_over(after[play])


@kernel
def _beginnings(
    boards: Boards, dice: Dice, starts: Indices, codes: Codes, found: NDArray[np.bool_]
) -> None:
    for row in range(len(boards)):
        board = boards[row]
        own, free, blots = point_sets(board)
        high, low = int64(max(dice[row, 0], dice[row, 1])), int64(min(dice[row, 0], dice[row, 1]))
        for play in range(starts[row], starts[row + 1]):
            code = int64(codes[play])
            if high == low:
                while code:
                    source = (code & 255) >> 3
                    found[play, 0, source] = _sources(own, free, high) >> source & 1
                    code >>= 8
                continue
            wanted, involved = _key(code, blots), 1 << (code >> 3 & 31) | 1 << (code >> 11)
            for first, second in ((high, low), (low, high)):
                sources = _sources(own, free, first) if first else 0
                sources &= involved | involved >> second
                while sources:
                    source = highest(sources)
                    sources ^= 1 << source
                    step, rest = 8 * source + first, _moved(own, board[source], source, first)
                    others = _sources(rest, free, second) if second else 0
                    reaches = not others and _key(step, blots) == wanted
                    while others:
                        other = highest(others)
                        others ^= 1 << other
                        reaches |= _key(step | (8 * other + second) << 8, blots) == wanted
                    either = source <= low and _sources(own, free, high) >> source & 1 > 0
                    found[play, int64(first == low and not either), source] |= reaches
