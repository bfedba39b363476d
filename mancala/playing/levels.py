"""A model as an opponent for a person, from careless to as strong as we can make it.

The levels are those of the page, in `web/page/levels.js`.
"""

from typing import NamedTuple

import numpy as np
from numpy.random import Generator

from mancala.client.forward import Network
from mancala.engine import rules
from mancala.engine.endgames import Table, open_table
from mancala.engine.rules import Positions
from mancala.engine.search import Search, Tuning
from mancala.engine.variant import Variant
from mancala.playing.analysis import Analysis, Analyst
from mancala.settings import MARGIN_WEIGHT
from mancala.training.players import PLAY_TO_WIN, preference, utilities
from selfplay_common.arrays import Floats


class Level(NamedTuple):
    name: str
    simulations: int | None
    """The simulations for a move. None means all that fit in the time, with the solver's help."""
    temperature: float
    """Above 0, the move is drawn from a softmax of the moves' values, each looked at once before
    the simulations. So small mistakes are more common than large ones."""


LEVELS = {
    1: Level("beginner", 0, 0.7),
    2: Level("casual", 0, 0.35),
    3: Level("club", 8, 0.12),
    4: Level("expert", 64, 0.0),
    5: Level("full strength", None, 0.0),
}
_EACH_MOVE_ONCE = Tuning(exploration=0.0, first_play=-100.0)
"""A tuning that tries each move once, because an untried move outranks every tried one."""


def valuing_by_stores(network: Network, variant: Variant) -> Network:
    """For a model with no value head: a board is worth what its stores would be at the end."""
    utility = utilities(variant, MARGIN_WEIGHT)

    def valued(rows: Floats) -> tuple[Floats, Floats]:
        margins = (rows[:, variant.pits] - rows[:, variant.pockets - 1]) * variant.total
        return network(rows)[0], utility[variant.total + np.rint(margins).astype(int)]

    return valued


class Engine:
    def __init__(
        self,
        network: Network,
        variant: Variant,
        table: Table,
        rng: Generator,
        seconds: float = 1.0,
        margin_weight: float = MARGIN_WEIGHT,
    ) -> None:
        """`seconds` is for a hint, or a move at the top level. Only those use `table`."""
        self._analyst = Analyst(network, variant, table, margin_weight)
        self._rng, self._seconds = rng, seconds
        utility = utilities(variant, margin_weight)
        self._search, self._glance = (
            Search(network, variant, open_table(variant, 0), utility, tuning)
            for tuning in (PLAY_TO_WIN, _EACH_MOVE_ONCE)
        )
        self._analyst.analyse(variant.start(), 0)  # Loads the kernels, outside any move's time.

    def advise(self, position: Positions) -> Analysis:
        return self._analyst.analyse(position, self._seconds)

    def move(self, position: Positions, level: Level) -> int:
        """An action for one unfinished position."""
        choices = np.flatnonzero(rules.legal(position)[0])
        if len(choices) == 1:
            return int(choices[0])
        if level.simulations is None:
            action = self.advise(position).action
            assert action is not None
            return action
        found = self._search.run(position, np.array([max(level.simulations, 1)]))
        if not level.temperature:
            return int(choices[preference(found.visits, found.values)[0, choices].argmax()])
        glanced = self._glance.run(position, np.array([len(choices)]))
        values = np.where(found.visits > 0, found.values, glanced.values)[0, choices]
        # The largest of logits plus Gumbel noise is a draw from their softmax.
        luck = self._rng.gumbel(size=len(choices))
        return int(choices[(values / level.temperature + luck).argmax()])
