"""A model as an opponent for a person, from careless to as strong as we can make it."""

from typing import NamedTuple

import numpy as np
from numpy.random import Generator

from mancala import rules
from mancala.analysis import Analysis, Analyst
from mancala.endgames import Table, open_table
from mancala.forward import Network
from mancala.players import PLAY_TO_WIN, preference, utilities
from mancala.rules import Positions, Variant
from mancala.search import Search
from mancala.settings import LabelSettings


class Level(NamedTuple):
    name: str
    simulations: int | None
    """None is all that fit in the time, with the solver's help."""
    slips: float
    """The share of moves made at random."""


LEVELS = {
    1: Level("beginner", 1, 0.7),
    2: Level("casual", 1, 0.35),
    3: Level("club", 8, 0.12),
    4: Level("expert", 64, 0.0),
    5: Level("full strength", None, 0.0),
}


class Engine:
    def __init__(
        self, network: Network, variant: Variant, table: Table, rng: Generator, seconds: float = 1.0
    ) -> None:
        """`seconds` is for a hint, or a move at the top level. Only those use `table`."""
        self._analyst, self._rng, self._seconds = Analyst(network, variant, table), rng, seconds
        utility = utilities(variant, LabelSettings().margin_weight)
        self._search = Search(network, variant, open_table(variant.pits, 0), utility, PLAY_TO_WIN)
        self._analyst.analyse(variant.start(), 0)  # Loads the kernels, outside any move's time.

    def advise(self, position: Positions) -> Analysis:
        return self._analyst.analyse(position, self._seconds)

    def move(self, position: Positions, level: Level) -> int:
        """An action for one unfinished position."""
        choices = np.flatnonzero(rules.legal(position)[0])
        if len(choices) == 1 or self._rng.random() < level.slips:
            return int(self._rng.choice(choices))
        if level.simulations is None:
            action = self.advise(position).action
            assert action is not None
            return action
        found = self._search.run(position, np.array([level.simulations]))
        return int(choices[preference(found.visits, found.values)[0, choices].argmax()])
