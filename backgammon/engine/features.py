"""What a network is shown of a board whose mover has yet to roll.

Each side, the mover first, has four inputs for each point and then its `TRAITS`. The last four
inputs describe the race. A change here needs a new model format version.
"""

import math
from itertools import product

import numpy as np

from backgammon.engine.bits import highest, size
from backgammon.engine.rules import (
    BAR,
    CELLS,
    CHECKERS,
    HOME,
    OFF,
    POINTS,
    THEIR_BAR,
    Boards,
    turn_over,
)
from selfplay_common.arrays import Evaluator, Floats
from selfplay_common.jit import helper, int64, kernel

TRAITS = (
    *("on_bar", "more_on_bar", "off", "any_off", "pips"),
    *("hits", "pips_hit", "two_to_hit", "escapes", "trapped", "mobility"),
    *("prime", "home_points", "shuts_out", "rearmost", "anchor"),
    *("pips_in_contact", "pips_past", "pips_outside", "far_back", "blots", "timing"),
)
_UNITS = 4 * 24
_SIDE = _UNITS + len(TRAITS)
INPUTS = 2 * _SIDE + 4
CHUNK = 512
"""The boards encoded at a time, so that their features stay in the processor's cache until read."""

_CODES = np.array(
    [(count == 1, count > 1, count > 2, max(count - 3, 0) / 2) for count in range(CHECKERS + 1)],
    np.float32,
)


def _escape_table() -> Floats:
    """Tabulate the share of rolls that a checker can play, by the blocks on its next twelve points.

    The index has a bit for each of those points, and the nearest is the highest.
    """
    blocked = (np.arange(4096) >> (12 - np.arange(13))[:, None]) & 1 > 0
    rolls = product(range(1, 7), repeat=2)
    free = [~blocked[die + other] & ~(blocked[die] & blocked[other]) for die, other in rolls]
    return np.mean(free, axis=0, dtype=np.float32)


_ESCAPES = _escape_table()


def trait(name: str, theirs: bool = False) -> int:
    """The input that holds one of the mover's traits, or the opponent's."""
    return _SIDE * theirs + _UNITS + TRAITS.index(name)


def features(boards: Boards) -> Floats:
    rows = np.empty((len(boards), INPUTS), np.float32)
    _features(np.ascontiguousarray(boards, np.int8), np.empty(CELLS, np.int8), rows)
    return rows


def outputs(evaluator: Evaluator, boards: Boards) -> Floats:
    starts = range(0, max(len(boards), 1), CHUNK)
    return np.concatenate([evaluator(features(boards[at : at + CHUNK])) for at in starts])


@kernel
def _shots(own: int, on_bar: int, free: int, blots: int) -> tuple[int, int, int]:
    """Count the mover's shots over the 36 rolls.

    Returns the rolls that hit, the sum over them of the most pips that a hit costs the opponent,
    and the rolls that can reach two blots.
    """
    first, rest = 1 << BAR if on_bar else own, own & POINTS
    hits = pips = twice = 0
    for die in range(1, 7):
        begun = first >> die & free
        for other in range(1, die + 1):
            reached = begun
            if other == die:
                for _ in range(4 - max(on_bar, 1) if begun else 0):
                    reached |= (rest | reached) >> die & free
            else:
                instead = first >> other & free
                reached |= instead
                if on_bar < 2:
                    reached |= ((rest | begun) >> other & free) * int64(begun > 0)
                    reached |= ((rest | instead) >> die & free) * int64(instead > 0)
            found, ways = reached & blots, 1 if other == die else 2
            hits += ways * int64(found > 0)
            pips += ways * highest(found)
            twice += ways * int64(found & (found - 1) > 0)
    return hits, pips, twice


@helper
def _escapes(blocks: int, point: int) -> float:
    return _ESCAPES[blocks << 12 >> point & 4095]


@kernel
def _side(board: Boards, row: Floats) -> tuple[int, bool]:
    """Write the mover's inputs. Gives its pips, and whether the sides have yet to pass."""
    own, made, theirs, blocks = int64(board[BAR] > 0) << BAR, 0, int64(board[THEIR_BAR] > 0), 0
    for point in range(1, BAR):
        own |= int64(board[point] > 0) << point
        made |= int64(board[point] > 1) << point
        theirs |= int64(board[point] < 0) << point
        blocks |= int64(board[point] < -1) << point
    their_last = highest(theirs & -theirs) if theirs else BAR
    row[:_UNITS] = 0
    pips = in_contact = past = outside = far_back = timing = 0
    mobility, left = 0.0, own
    while left:
        point = highest(left)
        left ^= 1 << point
        count = int64(board[point])
        for unit in range(4 if point < BAR else 0):
            row[4 * point - 4 + unit] = _CODES[count, unit]
        pips += count * point
        in_contact += count * max(point - their_last, 0)
        past += count * point * int64(point < their_last)
        outside += count * max(point - HOME, 0)
        far_back += count * int64(point > 18)
        timing += (count if HOME < point < 18 else max(count - 2, 0)) * (point - 1)
        mobility += count * max(point - HOME, 0) * _escapes(blocks, point)
    escapes, prime, run = 1.0, 0, made
    for point in range(15, BAR):
        escapes = min(escapes, _escapes(blocks, point))
    while run:
        run, prime = run & run >> 1, prime + 1
    on_bar, rearmost, home = int64(board[BAR]), highest(own), size(made & (2 << HOME) - 1)
    blots, anchors = theirs & ~blocks & POINTS & (1 << rearmost) - 1, made >> 18
    hits, pips_hit, twice = _shots(own, on_bar, POINTS & ~blocks, blots) if blots else (0, 0, 0)
    traits = (
        1.0 * (on_bar > 0),
        max(on_bar - 1, 0) / 2,
        board[OFF] / 8,
        1.0 * (board[OFF] > 0),
        pips / 100,
        hits / 24,
        pips_hit / 300,
        twice / 12,
        1.5 * _escapes(blocks, rearmost),
        1.5 * (1 - escapes) * (in_contact > 0),
        mobility / 50,
        prime / 4,
        home / 4,
        home * home / 24,
        rearmost / 16,
        (7 - highest(anchors & -anchors)) / 6 if anchors else 0.0,
        in_contact / 100,
        past / 50,
        outside / 50,
        far_back / 3,
        size((own & ~made & POINTS) >> their_last) / 3,
        timing / 60,
    )
    for index in range(len(traits)):
        row[_UNITS + index] = traits[index]
    return pips, in_contact > 0


@kernel
def _features(boards: Boards, other: Boards, rows: Floats) -> None:
    for index in range(len(boards)):
        row = rows[index]
        for cell in range(CELLS):
            other[cell] = boards[index, cell]
        turn_over(other)
        pips, contact = _side(boards[index], row)
        their_pips, _ = _side(other, row[_SIDE:])
        lead = (their_pips - pips + 4) / math.sqrt(their_pips + pips + 1)  # The roll is worth 4.
        bounded = lead / math.sqrt(1 + lead * lead)
        row[-4], row[-3], row[-2], row[-1] = contact, lead / 4, bounded, bounded * (not contact)
