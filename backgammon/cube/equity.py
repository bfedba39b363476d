"""What a position is worth with the cube, from the chances of its six outcomes.

A *worth* is in points for money, and in a match it is twice the chance to win the match, less one.
The model is Janowski's ("Take-Points in Money Games", 1993): the worth lies between that with a
dead cube and that with a live one, which is always turned at the opponent's take point. Finding
those points from the largest cube down makes the same model serve at any score.
"""

from dataclasses import replace
from functools import cache, lru_cache
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from backgammon.cube.stakes import CENTRED, OWN, THEIRS, Stakes
from backgammon.engine.outcomes import LOSE, STAKES, WIN

Worths = NDArray[np.float64]

_WHOLE_GAME = 0.8
"""How live the cube is from the start. With this, the table agrees with Kazaross's rollouts."""
_REDOUBLES = 6
"""The doubles that are followed. Each moves a take point a quarter as far as the one before."""
_OPENING = np.array([0.012, 0.264, 0.724, 0.724, 0.264, 0.012])
"""The shares of backgammons, gammons and plain games in each side's wins, from the start."""
_OPENING_WINS = np.array([[0.475], [0.525]])
"""The chance to win after an unlucky first roll, and after a lucky one."""


class _Knot(NamedTuple):
    """A point on the graph of worth against the chance to win, for each position."""

    wins: Worths | float
    worth: Worths | float


def worth_of(stakes: Stakes, points: int) -> float:
    """The worth of winning `points` now, or of losing them if they are negative."""
    if not stakes.length:
        return points
    after = stakes.next_game(points)
    return 2 * match_chance(*(after.length - one for one in after.score), after.crawford) - 1


@lru_cache(2**14)
def payoffs(stakes: Stakes) -> Worths:
    """The worth of each of the six outcomes, if nobody doubles again."""
    points = np.sign(STAKES) if stakes.jacoby and stakes.owner == CENTRED else STAKES
    return np.array([worth_of(stakes, stakes.cube * int(one)) for one in points], np.float64)


def normalised(worths: Worths, stakes: Stakes) -> Worths:
    """Rescale worths so that a plain win at this cube is 1 and a plain loss is -1."""
    win, loss = payoffs(stakes)[[WIN, LOSE]]
    return np.asarray((2 * worths - win - loss) / (win - loss))


def chance_of_match(score: float, stakes: Stakes) -> float:
    """The chance to win the match that a `normalised` worth stands for."""
    win, loss = payoffs(stakes)[[WIN, LOSE]]
    return float(2 + win + loss + score * (win - loss)) / 4


@cache
def match_chance(own: int, other: int, crawford: bool = False) -> float:
    """The match equity table: the chance to win before a game, by the points that each side needs.

    If either needs one, `crawford` says whether that game is the Crawford game or a later one.
    """
    if min(own, other) <= 0 or own == other:
        return 0.5 if own == other else float(own <= 0)
    if own < other:
        return 1 - match_chance(other, own, crawford)
    stakes = Stakes(length=own, score=(0, own - other), crawford=crawford and other == 1)
    outcomes = _OPENING * np.hstack([_OPENING_WINS, 1 - _OPENING_WINS]).repeat(3, axis=1)
    worths = holding(outcomes, stakes, _WHOLE_GAME)
    if stakes.may_double:  # After the Crawford game the trailer doubles at once.
        worths = decided(worths, holding(outcomes, stakes.doubled(), _WHOLE_GAME), stakes)
    return float(1 + worths.mean()) / 2


def decided(no_double: Worths, double_take: Worths, stakes: Stakes) -> Worths:
    """The worth when both sides make the right cube decision."""
    if stakes.may_beaver:
        double_take = np.minimum(double_take, 2 * double_take)
    return np.asarray(np.maximum(no_double, double_take.clip(max=payoffs(stakes)[WIN])))


def holding(outcomes: NDArray[np.floating], stakes: Stakes, efficiency: Worths | float) -> Worths:
    """The worth of (n, 6) outcome chances to a side that does not double now."""
    halves = outcomes.astype(np.float64).reshape(-1, 2, 3) + np.array([[0, 0, 1e-9], [1e-9, 0, 0]])
    totals = halves.sum(axis=2, keepdims=True)
    wins, shares = (totals[:, 0] / totals.sum(axis=1))[:, 0], halves / totals
    lost, dropped, cashed, won = _knots(shares, stakes, _REDOUBLES)
    low = lost if stakes.owner == OWN else dropped
    high = won if stakes.owner == THEIRS else cashed
    live = np.select(
        [wins < low.wins, wins > high.wins],
        [_worth_at(wins, lost, low), _worth_at(wins, high, won)],
        _worth_at(wins, low, high),
    )
    return np.asarray(efficiency * live + (1 - efficiency) * _worth_at(wins, lost, won))


def _knots(shares: Worths, stakes: Stakes, redoubles: int) -> tuple[_Knot, _Knot, _Knot, _Knot]:
    """A sure loss, where we would pass a double, where the opponent would, and a sure win."""
    worths = payoffs(stakes)
    win, loss = np.einsum("nhk,hk->hn", shares, worths.reshape(2, 3))
    lost, won = _Knot(0, loss), _Knot(1, win)
    dropped, cashed = lost, won
    ours, theirs = stakes.cube_is_alive, stakes.turned().cube_is_alive
    if redoubles and (ours or theirs):
        higher = _knots(shares, replace(stakes, cube=2 * stakes.cube, owner=OWN), redoubles - 1)
        if ours:
            cashed = _crossing(worths[WIN], higher[1], higher[3])
        if theirs:
            dropped = _crossing(worths[LOSE], higher[0], higher[2])
    return lost, dropped, cashed, won


def _crossing(worth: float, left: _Knot, right: _Knot) -> _Knot:
    """Where the line between two knots reaches `worth`."""
    share = (worth - left.worth) / np.maximum(right.worth - left.worth, 1e-300)
    return _Knot(left.wins + np.clip(share, 0, 1) * (right.wins - left.wins), worth)


def _worth_at(wins: Worths, left: _Knot, right: _Knot) -> Worths:
    share = (wins - left.wins) / np.maximum(right.wins - left.wins, 1e-12)
    return np.asarray(left.worth + share * (right.worth - left.worth))
