"""An adversary: a beam search for lines that beat a player who always answers in the same way.

That player is the *victim*, and every value here is from its side.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from actors.game import BranchingGame
from selfplay_common.arrays import Floats

Indices = NDArray[np.int64]


class Front(NamedTuple):
    """Where the lines stand after some number of moves."""

    positions: np.ndarray
    seats: Indices
    """The victim's seat in each."""
    parents: Indices
    """The row of the front before that each came from."""
    values: Floats
    beaten: NDArray[np.bool_]
    """Which lines end here, with a game that the victim has not won or a value below the floor."""


@dataclass(frozen=True)
class Adversary:
    game: BranchingGame
    victim: Callable[[np.ndarray], np.ndarray]
    """Gives the positions after the victim's moves."""
    judge: Callable[[np.ndarray, Indices], Floats]
    """Values unfinished positions for these seats. Infinity means that the seat cannot but win."""
    floor: float
    """A value at or below which the victim counts as beaten."""

    def attack(self, starts: np.ndarray, seats: Indices, width: int) -> Iterator[Front]:
        """Try every reply to the victim, and follow the `width` lines that look worst for it.

        Yields the starts, and then a front for each move until the lines have all ended.
        """
        yield (front := self._front(starts, seats, np.zeros(len(starts), np.int64), len(starts)))
        while len(rows := np.flatnonzero(~front.beaten)):
            positions, seats = front.positions, front.seats
            to_answer = self.game.movers(positions[rows]) == seats[rows]
            theirs, ours = rows[to_answer], rows[~to_answer]
            replies = self.game.branches(positions[ours])
            answers = self.victim(positions[theirs]) if len(theirs) else positions[:0]
            parents = np.concatenate([theirs, ours[replies.rows]])
            after = np.concatenate([answers, replies.positions])
            yield (front := self._front(after, seats[parents], parents, width))

    def _front(self, positions: np.ndarray, seats: Indices, parents: Indices, width: int) -> Front:
        keys = np.column_stack([positions.view(np.uint8), seats.astype(np.uint8)])
        rows = np.unique(keys.view(f"V{keys.shape[1]}"), return_index=True)[1]
        positions, seats, parents = positions[rows], seats[rows], parents[rows]
        over, values = self.game.finished(positions), np.empty(len(rows), np.float32)
        values[over] = 2 * self.game.points(positions[over], seats[over]) - 1
        values[over & (values > 0)] = np.inf
        if not over.all():
            values[~over] = self.judge(positions[~over], seats[~over])
        beaten = np.where(over, values <= 0, values <= self.floor)
        hopeful = np.flatnonzero(~beaten & (values < np.inf))
        best = hopeful[np.argsort(values[hopeful], kind="stable")[:width]]
        kept = np.concatenate([best, np.flatnonzero(beaten)])
        return Front(positions[kept], seats[kept], parents[kept], values[kept], beaten[kept])


def line_to(fronts: list[Front], row: int) -> np.ndarray:
    """The positions from a start to that row of the last of `fronts`."""
    line = []
    for front in reversed(fronts):
        line.append(front.positions[row])
        row = front.parents[row]
    return np.array(line[::-1])


def falls(fronts: list[Front]) -> list[Floats]:
    """For each row of each front, how far the adversary could bring its value down later on."""
    lowest = [front.values.copy() for front in fronts]
    for number in range(len(fronts) - 1, 0, -1):
        np.minimum.at(lowest[number - 1], fronts[number].parents, lowest[number])
    return [front.values - low for front, low in zip(fronts, lowest, strict=True)]
