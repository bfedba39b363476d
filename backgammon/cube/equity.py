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
from selfplay_common.jit import helper, kernel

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
    """A point on the graph of worth against the chance to win."""

    wins: float
    worth: float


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
    live, dead = np.empty((2, len(outcomes)))
    _live_and_dead(outcomes.astype(np.float64), *_redoubles(stakes), stakes.owner, live, dead)
    return np.asarray(efficiency * live + (1 - efficiency) * dead)


@lru_cache(2**14)
def _redoubles(stakes: Stakes) -> tuple[Worths, NDArray[np.bool_]]:
    """For this cube and each higher one: its payoffs, and whether we and they would turn it."""
    cubes, alive = [stakes], []
    for _ in range(_REDOUBLES):
        if not any(sides := (cubes[-1].cube_is_alive, cubes[-1].turned().cube_is_alive)):
            break
        alive.append(sides)
        cubes.append(replace(stakes, cube=2 * cubes[-1].cube, owner=OWN))
    return np.array([payoffs(cube) for cube in cubes]), np.array([*alive, (False, False)])


@kernel
def _live_and_dead(
    outcomes: Worths,
    ladder: Worths,
    alive: NDArray[np.bool_],
    owner: int,
    live: Worths,
    dead: Worths,
) -> None:
    for row, chances in enumerate(outcomes):
        wins = chances[:3].sum() / chances.sum()
        lost, dropped, cashed, won = _knots(chances, ladder, alive)
        low = lost if owner == OWN else dropped
        high = won if owner == THEIRS else cashed
        left, right = (
            (lost, low) if wins < low.wins else (high, won) if wins > high.wins else (low, high)
        )
        live[row], dead[row] = _worth_at(wins, left, right), _worth_at(wins, lost, won)


@helper
def _knots(
    chances: Worths, ladder: Worths, alive: NDArray[np.bool_]
) -> tuple[_Knot, _Knot, _Knot, _Knot]:
    """A sure loss, where we would pass a double, where the opponent would, and a sure win."""
    lost = dropped = cashed = won = _Knot(0.0, 0.0)
    for cube in range(len(ladder) - 1, -1, -1):
        worths = ladder[cube]
        loss = _Knot(0.0, _mean(worths[3:], chances[3:], worths[LOSE]))
        win = _Knot(1.0, _mean(worths[:3], chances[:3], worths[WIN]))
        dropped, cashed = (
            _crossing(worths[LOSE], lost, cashed) if alive[cube, 1] else loss,
            _crossing(worths[WIN], dropped, won) if alive[cube, 0] else win,
        )
        lost, won = loss, win
    return lost, dropped, cashed, won


@helper
def _mean(worths: Worths, chances: Worths, plain: float) -> float:
    """The mean worth of one side's wins, which are taken to be `plain` ones if it has no chance."""
    total = worths[0] * chances[0] + worths[1] * chances[1] + worths[2] * chances[2]
    return float((total + 1e-9 * plain) / (chances.sum() + 1e-9))


@helper
def _crossing(worth: float, left: _Knot, right: _Knot) -> _Knot:
    """Where the line between two knots reaches `worth`."""
    share = (worth - left.worth) / max(right.worth - left.worth, 1e-300)
    return _Knot(left.wins + min(max(share, 0.0), 1.0) * (right.wins - left.wins), worth)


@helper
def _worth_at(wins: float, left: _Knot, right: _Knot) -> float:
    share = (wins - left.wins) / max(right.wins - left.wins, 1e-12)
    return left.worth + share * (right.worth - left.worth)
