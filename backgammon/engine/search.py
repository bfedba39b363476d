"""Expectimax over the 21 rolls, pruned by the policy, for many boards at once."""

from typing import NamedTuple

import numpy as np

from backgammon.engine import bearoff, ranking
from backgammon.engine.features import outputs
from backgammon.engine.outcomes import STAKES, WIN, equities, losses, possible, softmax
from backgammon.engine.plays import Codes, Plays
from backgammon.engine.rules import CHANCES, ROLLS, Boards, Dice, finished, legal_plays, results
from backgammon.settings import DEFAULT_KEEP
from selfplay_common.arrays import Evaluator, Floats, first_head

EXPANDED = 256
"""Boards whose replies are listed at a time, which bounds the memory of any search."""
SIEVES = (0.16, 0.04)
"""A play is searched deeper only if it is this close to the best, at 0 plies and then at 1."""
FAR_KEEP = 3
"""The most plays kept of a roll past the first reply, where a miss hardly changes a choice."""


class Choices(NamedTuple):
    codes: Codes
    outcomes: Floats
    """The (n, 6) outcome chances after those plays, for the side that makes them."""


class Expectimax:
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
            plays = self.shortlist(boards, plays, keep)
            for depth, sieve in enumerate(SIEVES[:plies]):
                plays, _ = plays.top(equities(self.after(boards, plays, depth, keep)), keep, sieve)
        after = self.after(boards, plays, plies, keep)
        best = plays.best(equities(after))
        return Choices(plays.codes[best], after[best])

    def shortlist(self, boards: Boards, plays: Plays, keep: int) -> Plays:
        return plays.top(ranking.scores(boards, self.worths(boards), plays), keep)[0]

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
            found[rows] = possible(self.estimates(some := boards[rows]), some)
            return found
        for first in range(0, len(rows), EXPANDED):
            part = rows[first : first + EXPANDED]
            worths = self.worths(boards[part]) if keep else None
            found[part] = expectation(self.by_roll(boards[part], worths, plies - 1, keep))
        return found

    def by_roll(
        self, boards: Boards, worths: Floats | None, plies: int, keep: int, margin: float = np.inf
    ) -> Floats:
        """(boards, 21, 6): the outcomes of each roll's reply, looking `plies` rolls past it."""
        replies, theirs = self.replies(boards, worths, keep, margin)
        if plies:
            theirs = self.outcomes(replies, plies, min(keep, FAR_KEEP))
        return theirs[:, ::-1].reshape(len(boards), len(ROLLS), -1)

    def replies(
        self,
        boards: Boards,
        worths: Floats | None,
        keep: int,
        margin: float = np.inf,
        payoffs: Floats = STAKES,
    ) -> tuple[Boards, Floats]:
        """The board after each roll's best play among those that `worths` keep, and its outcomes.

        There are 21 for each of `boards`, seen from the opponent. They are chosen with no
        look-ahead, by what `payoffs` gives the mover for each outcome.
        """
        plays = legal_plays(boards.repeat(len(ROLLS), axis=0), np.tile(ROLLS, (len(boards), 1)))
        if worths is not None:
            plays, _ = plays.top(ranking.scores(boards, worths, _by_board(plays)), keep, margin)
        theirs = self.outcomes(after := results(boards, _by_board(plays), turn=True))
        best = plays.best(equities(theirs[:, ::-1], payoffs))
        return after[best], theirs[best]

    def estimates(self, boards: Boards) -> Floats:
        """The network's own outcomes, with no table."""
        return softmax(outputs(self._values, boards)[:, : len(STAKES)])

    def worths(self, boards: Boards) -> Floats:
        return outputs(self._evaluator, boards)[:, len(STAKES) :]


def expectation(by_roll: Floats) -> Floats:
    return np.einsum("nrk,r->nk", by_roll, CHANCES)


def _by_board(plays: Plays) -> Plays:
    return Plays(plays.starts[:: len(ROLLS)].copy(), plays.codes)
