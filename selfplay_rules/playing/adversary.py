"""An adversary: a beam search for lines that beat a player who always answers in the same way.

That player is the *victim*, and every value here is from its side.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from selfplay_common.arrays import Floats
from selfplay_rules.engine.engine import Engine, States

Indices = NDArray[np.int64]


class Front(NamedTuple):
    """Where the lines stand after some number of moves."""

    positions: States
    seats: Indices
    """The victim's seat in each."""
    parents: Indices
    """The row of the front before that each came from."""
    values: Floats
    beaten: NDArray[np.bool_]
    """Which lines end here, with a game that the victim has not won or cannot win."""


@dataclass(frozen=True)
class Adversary:
    engine: Engine
    victim: Callable[[States], States]
    """Gives the positions after the victim's moves."""
    judge: Callable[[States, Indices], Floats]
    """Values unfinished positions for these seats. An infinite value is a proof."""

    def attack(self, starts: States, seats: Indices, width: int) -> Iterator[Front]:
        """Try every reply to the victim, and follow the `width` lines that look worst for it.

        Yields the starts, and then a front for each move until the lines have all ended.
        """
        yield (front := self._front(starts, seats, np.zeros(len(starts), np.int64), len(starts)))
        while len(rows := np.flatnonzero(~front.beaten)):
            positions, seats = front.positions, front.seats
            to_answer = self.engine.movers(positions[rows]) == seats[rows]
            theirs, ours = rows[to_answer], rows[~to_answer]
            askers, replies = np.nonzero(self.engine.legal(positions[ours]))
            answers = self.victim(positions[theirs]) if len(theirs) else positions[:0]
            parents = np.concatenate([theirs, ours[askers]])
            after = np.concatenate([answers, self.engine.play(positions[ours[askers]], replies)])
            yield (front := self._front(after, seats[parents], parents, width))

    def _front(self, positions: States, seats: Indices, parents: Indices, width: int) -> Front:
        keys = np.column_stack([positions, seats.astype(np.uint8)])
        rows = np.unique(keys.view(f"V{keys.shape[1]}"), return_index=True)[1]
        positions, seats, parents = positions[rows], seats[rows], parents[rows]
        over, values = self.engine.finished(positions), np.empty(len(rows), np.float32)
        values[over] = self.engine.for_seats(self.engine.results(positions[over]), seats[over])
        values[over & (values > 0)] = np.inf
        if not over.all():
            values[~over] = self.judge(positions[~over], seats[~over])
        beaten = np.where(over, values <= 0, values == -np.inf)
        hopeful = np.flatnonzero(~beaten & (values < np.inf))
        best = hopeful[np.argsort(values[hopeful], kind="stable")[:width]]
        kept = np.concatenate([best, np.flatnonzero(beaten)])
        return Front(positions[kept], seats[kept], parents[kept], values[kept], beaten[kept])


def line_to(fronts: list[Front], row: int) -> States:
    """The positions from a start to that row of the last of `fronts`."""
    line = []
    for front in reversed(fronts):
        line.append(front.positions[row])
        row = front.parents[row]
    return np.array(line[::-1])
