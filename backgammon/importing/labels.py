"""The steps that one of BackPolicy's labels stands for, on many boards at once."""

import numpy as np
from numpy.typing import NDArray

from backgammon.engine.lines import BLACK, WHITE, Turns
from backgammon.engine.notation import LABELS, NO_MOVE, label_move
from backgammon.engine.plays import Codes, Indices
from backgammon.engine.rules import CHECKERS, OFF, THEIR_BAR, Boards, Dice, legal_plays, played

_MOVES = np.array(
    [
        [(0, 0) if name == NO_MOVE else label_move(at, side) for at, name in enumerate(LABELS)]
        for side in (BLACK, WHITE)
    ]
)
_ORDERS = ((0,), (1,), (0, 1), (1, 0), (0, 0, 0), (0, 0, 0, 0))
"""The dice that one checker can use, 0 being the larger."""


def steps_named(turns: Turns, labels: Indices) -> tuple[Codes, NDArray[np.bool_]]:
    """Each label's steps as a code, and whether they can begin a legal play.

    The larger die must come first in `turns`. Where there are several ways, the one with the
    fewest steps is taken, then the one with the fewest hits, then the larger die first.
    """
    boards, dice, sides = turns
    sources, targets = _MOVES[(sides == WHITE).astype(np.intp), labels].T
    plays = legal_plays(boards, dice)
    any_play = plays.codes[plays.starts[:-1]]
    doubles = dice[:, 0] == dice[:, 1]
    codes, costs = np.zeros(len(labels), np.uint32), np.full(len(labels), np.inf)
    costs[(sources == 0) & (any_play == 0)] = 0
    for order in _ORDERS:
        used = dice[:, order].astype(np.int64)
        ends = sources - used.sum(axis=1)
        fits = (ends.clip(min=OFF) == targets) & (ends + used[:, -1] > OFF) & used.all(axis=1)
        rows = np.flatnonzero(fits & (doubles | (len(order) <= 2)))
        steps, legal, after = _walk(boards[rows], sources[rows], used[rows])
        if len(order) == 1:
            legal &= doubles[rows] | _may_begin(after, dice[rows], order[0], any_play[rows])
        cost = np.where(legal, len(order) * 2 * CHECKERS + after[:, THEIR_BAR].astype(int), np.inf)
        better = cost < costs[rows]
        codes[rows[better]], costs[rows[better]] = steps[better], cost[better]
    return codes, np.isfinite(costs)


def _walk(
    boards: Boards, sources: Indices, dice: Indices
) -> tuple[Codes, NDArray[np.bool_], Boards]:
    """One checker moved by each die in turn: the code, whether it can go, and the result."""
    codes, legal = np.zeros(len(boards), np.int64), np.ones(len(boards), np.bool_)
    for place, die in enumerate(dice.T):
        steps, plays = 8 * sources + die, legal_plays(boards, _alone(die))
        listed = np.zeros(len(boards), np.bool_)
        listed[plays.owners[plays.codes == steps[plays.owners]]] = True
        legal &= listed
        boards, sources = played(boards, (steps * legal).astype(np.uint32)), sources - die
        codes |= steps << 8 * place
    return codes.astype(np.uint32), legal, boards


def _may_begin(after: Boards, dice: Dice, used: int, any_play: Codes) -> NDArray[np.bool_]:
    """Whether a step keeps the rule that both dice are played if possible, and else the larger."""
    rest = legal_plays(after, _alone(dice[:, 1 - used]))
    only_die = (any_play < 256) & (any_play & 7 == dice[:, used])
    return np.asarray((rest.codes[rest.starts[:-1]] != 0) | only_die | (after[:, OFF] == CHECKERS))


def _alone(die: NDArray[np.integer]) -> Dice:
    return np.column_stack([die, np.zeros_like(die)]).astype(np.uint8)
