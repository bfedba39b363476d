"""Our strongest play for a time budget: the solver if it gets there, else the network's search."""

import time
from dataclasses import dataclass

import numpy as np

from mancala.client.forward import Network
from mancala.engine import rules
from mancala.engine.endgames import Table
from mancala.engine.rules import Positions
from mancala.engine.search import Search
from mancala.engine.solver import UNKNOWN, Solver
from mancala.engine.variant import Variant
from mancala.settings import MARGIN_WEIGHT
from mancala.training.players import PLAY_TO_WIN, preference, utilities
from selfplay_common.arrays import Floats

FIRST_SIMULATIONS = 64
WIDTH = 48
SEARCH_SHARE = 0.6
"""The search's share of the time. The solver has the rest, if the board is within its reach."""


@dataclass(frozen=True)
class Analysis:
    """The analysis of one position. Lists have an entry for each action.

    Values are the mover's, from -1 to 1.
    """

    action: int | None
    """The best action, or None on a finished board."""
    visits: list[int]
    values: list[float | None]
    """The search's mean result; None if it did not try the action."""
    outcomes: list[int | None]
    """1, 0 or -1 where the solver proved it in time."""


def ranked(position: Positions, visits: Floats, values: Floats) -> list[int]:
    """The legal actions, in the order that a search prefers them."""
    return [int(a) for a in np.argsort(-preference(visits, values)) if position[0, a]]


def choose_action(order: list[int], values: Floats, outcomes: list[int | None]) -> int:
    """Choose the action with the best outcome, and among equals the first in `order`.

    An unproven move ranks above a proven draw only if the search expects it to win.
    """
    standing = [
        0.5 * np.sign(value) if outcome is None else outcome
        for value, outcome in zip(values, outcomes, strict=True)
    ]
    return max(order, key=standing.__getitem__)


class Analyst:
    def __init__(
        self, network: Network, variant: Variant, table: Table, margin_weight: float = MARGIN_WEIGHT
    ) -> None:
        self._utility = utilities(variant, margin_weight)
        tuning = PLAY_TO_WIN._replace(width=WIDTH)
        self._search = Search(network, variant, table, self._utility, tuning, cache_bits=18)
        self._solver, self._variant = Solver(table, bits=22), variant

    def analyse(self, position: Positions, seconds: float) -> Analysis:
        """Analyse `position`, which has one row, for about `seconds`."""
        began, pits = time.monotonic(), self._variant.pits
        if rules.finished(position)[0]:
            return Analysis(None, [0] * pits, [None] * pits, [None] * pits)
        visits, values = self._deepen(position, began + self._search_share(position) * seconds)
        order = ranked(position, visits, values)
        outcomes = self._prove(position, order, began + seconds)
        return Analysis(
            choose_action(order, values, outcomes),
            visits.astype(int).tolist(),
            [float(value) if count else None for value, count in zip(values, visits, strict=True)],
            outcomes,
        )

    def _search_share(self, position: Positions) -> float:
        return SEARCH_SHARE if rules.stones_left(position)[0] <= self._solver.most_stones else 1

    def _deepen(self, position: Positions, deadline: float) -> tuple[Floats, Floats]:
        """Search afresh with ever more simulations. The cache makes the repeats nearly free."""
        simulations, began = FIRST_SIMULATIONS, time.monotonic()
        while True:
            found = self._search.run(position, np.array([simulations]))
            spent, left = time.monotonic() - began, deadline - time.monotonic()
            if left < 0.25 * spent or simulations >= 2**20:
                return found.visits[0], found.values[0]
            simulations += int(simulations * min(0.7 * left / spent, 2)) + 1

    def _prove(self, position: Positions, order: list[int], deadline: float) -> list[int | None]:
        """Prove the outcome of each action in `order`, for as long as there is time."""
        outcomes: list[int | None] = [None] * self._variant.pits
        for action in order:
            seconds = deadline - time.monotonic()
            outcome = self._solver.outcomes(position, seconds, action)[0, action]
            outcomes[action] = None if outcome == UNKNOWN else int(outcome)
        return outcomes
