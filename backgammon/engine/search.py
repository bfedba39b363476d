"""Expectimax over the 21 rolls, pruned by the policy, for many boards at once."""

from typing import NamedTuple

import numpy as np

from backgammon.engine import bearoff, ranking
from backgammon.engine.features import outputs
from backgammon.engine.outcomes import STAKES, WIN, equities, losses, softmax
from backgammon.engine.plays import Codes, Plays
from backgammon.engine.rules import CHANCES, ROLLS, Boards, Dice, finished, legal_plays, results
from backgammon.settings import DEFAULT_KEEP
from selfplay_common.arrays import Evaluator, Floats, first_head

EXPANDED = 256
"""Boards whose replies are listed at a time, which bounds the memory of any search."""


class Choices(NamedTuple):
    codes: Codes
    outcomes: Floats
    """The (n, 6) outcome chances after those plays, for the side that makes them."""


class Engine:
    """The search with one network.

    In its methods, `keep` is how many plays the policy keeps of each roll, and 0 is all of them.
    """

    def __init__(self, evaluator: Evaluator) -> None:
        self._evaluator, self._values = evaluator, first_head(evaluator)

    def choose(
        self, boards: Boards, dice: Dice, plies: int = 0, keep: int = DEFAULT_KEEP
    ) -> Choices:
        """The best plays, looking `plies` rolls ahead. With none, every play is valued."""
        plays = legal_plays(boards, dice)
        if plies and keep:
            plays, _ = plays.top(ranking.scores(boards, self.worths(boards), plays), keep)
        after = self.after(boards, plays, plies, keep)
        best = plays.best(equities(after))
        return Choices(plays.codes[best], after[best])

    def after(self, boards: Boards, plays: Plays, plies: int = 0, keep: int = 0) -> Floats:
        """Each play's outcomes for the side that plays it."""
        return self.outcomes(results(boards, plays, turn=True), plies, keep)[:, ::-1]

    def outcomes(self, boards: Boards, plies: int = 0, keep: int = DEFAULT_KEEP) -> Floats:
        """Return (n, 6) outcome chances for the side about to roll, looking `plies` rolls ahead."""
        found = np.zeros((len(boards), len(STAKES)), np.float32)
        over = finished(boards)
        home = bearoff.covered(boards) & ~over
        found[over, WIN + losses(boards[over])] = 1
        found[home] = bearoff.outcomes(boards[home])
        rows = np.flatnonzero(~(over | home))
        if not plies:
            found[rows] = self.estimates(boards[rows])
            return found
        for first in range(0, len(rows), EXPANDED):
            some = rows[first : first + EXPANDED]
            worths = self.worths(boards[some]) if keep else None
            found[some] = expectation(self.by_roll(boards[some], worths, plies - 1, keep))
        return found

    def by_roll(
        self, boards: Boards, worths: Floats | None, plies: int, keep: int, margin: float = np.inf
    ) -> Floats:
        """(boards, 21, 6): the outcomes of each roll's best play among those that `worths` keep."""
        plays = legal_plays(boards.repeat(len(ROLLS), axis=0), np.tile(ROLLS, (len(boards), 1)))
        if worths is not None:
            plays, _ = plays.top(ranking.scores(boards, worths, _by_board(plays)), keep, margin)
        after = self.after(boards, _by_board(plays), plies, keep)
        return after[plays.best(equities(after))].reshape(len(boards), len(ROLLS), -1)

    def estimates(self, boards: Boards) -> Floats:
        """The network's own outcomes, with no table."""
        return softmax(outputs(self._values, boards)[:, : len(STAKES)])

    def worths(self, boards: Boards) -> Floats:
        return outputs(self._evaluator, boards)[:, len(STAKES) :]


def expectation(by_roll: Floats) -> Floats:
    return np.einsum("nrk,r->nk", by_roll, CHANCES)


def _by_board(plays: Plays) -> Plays:
    return Plays(plays.starts[:: len(ROLLS)].copy(), plays.codes)
