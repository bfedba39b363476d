"""The six ways for a game to end, and their chances as a row: reversed, it is the opponent's."""

import numpy as np
from numpy.typing import NDArray

from backgammon.engine.rules import BAR, HOME, OFF, THEIR_OFF, Boards, rearmost
from selfplay_common.arrays import Floats

STAKES = np.array([3, 2, 1, -1, -2, -3], np.float32)
NAMES = ("win_backgammon", "win_gammon", "win", "lose", "lose_gammon", "lose_backgammon")
WIN_GAMMON, WIN, LOSE, LOSE_GAMMON = 1, 2, 3, 4


def equities(outcomes: Floats, payoffs: Floats = STAKES) -> Floats:
    """Convert (n, 6) outcome chances to equities, by default in cubeless points per game."""
    # A matrix product this small would only wake BLAS's threads.
    return np.einsum("nk,k->n", outcomes, payoffs)


def losses(finals: Boards) -> NDArray[np.int64]:
    """What the side to move pays for a finished game: 1, 2 for a gammon or 3 for a backgammon."""
    stranded = (finals[:, BAR - HOME : BAR + 1] > 0).any(axis=1)
    return np.where(finals[:, OFF] > 0, 1, 2 + stranded)


def possible(outcomes: Floats, boards: Boards) -> Floats:
    """Give the chances of the gammons and backgammons that cannot happen to the next result."""
    found, (own, other) = outcomes.copy(), rearmost(boards)
    for losing, last, off in ((found[:, LOSE:], own, OFF), (found[:, WIN::-1], other, THEIR_OFF)):
        saved = boards[:, off] > 0
        escaped = saved | ((own + other <= BAR) & (last < BAR - HOME))
        for worse, impossible in ((2, escaped), (1, saved)):
            losing[:, worse - 1] += losing[:, worse] * impossible
            losing[:, worse] *= ~impossible
    return found


def softmax(logits: Floats) -> Floats:
    columns = np.ascontiguousarray(logits.T)  # NumPy is slow along a short last axis.
    odds = np.exp(columns - columns.max(axis=0))
    return (odds / odds.sum(axis=0)).T
