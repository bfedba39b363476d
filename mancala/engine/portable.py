"""Kalah, as an export compiles it. A client's position is side 0's row, side 1's, and the side."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from mancala.engine.endgames import Table
from mancala.engine.rules import (
    PASSED,
    Boards,
    row_stones,
    step,
    stones_in_play,
    store_margin,
    turn_round,
)
from mancala.engine.solver import TO_THE_END, WANTED, Work, search
from selfplay_common.arrays import Floats
from selfplay_common.jit import int64
from selfplay_rules.engine.engine import UNKNOWN, Margins
from selfplay_rules.engine.portable import Bounds
from selfplay_rules.search.moves import NOBODY
from selfplay_rules.search.tree import copy_into

TABLE_BYTES, SOLVER_BITS = 2**17, 20
"""The most that an export's endgame table adds to its weights, and the size of its solver."""
_MOST_STONES, _STEPS = 34, 4000
"""With more stones in play a proof is hopeless in a player's time. A try has so many steps."""


class KalahRules(NamedTuple):
    pits: int
    total: int
    empty_capture: bool

    def read_into(self, position: Boards, state: Boards) -> bool:
        copy_into(position, state)
        pits = self.pits
        if state[-1]:
            turn_round(state, pits)
        own, other = row_stones(state, int64(0), pits), row_stones(state, pits + 1, pits)
        is_whole = own + other + state[pits] + state[-2] == self.total
        return bool(is_whole and state[-1] <= 1 and (own > 0) == (other > 0))

    def write_into(self, state: Boards, position: Boards) -> None:
        copy_into(state, position)
        if position[-1]:
            turn_round(position, self.pits)

    def step_into(self, state: Boards, action: int, after: Boards) -> None:
        after[-1] = state[-1] ^ (
            step(state, after, self.pits, action, self.empty_capture) == PASSED
        )

    def options_into(self, state: Boards, options: np.ndarray) -> int:
        count = 0
        for action in range(self.pits):
            options[count].action = action
            count += state[action] > 0
        return count

    def mover_of(self, state: Boards) -> int:
        return int64(state[-1] if stones_in_play(state, self.pits) else NOBODY)

    def result_of(self, state: Boards, seat: int) -> float:
        return float(np.sign(store_margin(state, self.pits)) * (1 if seat == state[-1] else -1))

    def draw_into(self, state: Boards, action: int, cells: NDArray[np.int32]) -> None:
        """Its page has a board of its own."""

    def have_failed(self) -> bool:
        return False


class KalahProver(NamedTuple):
    table: Table
    work: Work
    utility: Floats
    largest: int
    states: Boards
    margins: Margins
    """With `states`, room for one row."""

    def prove(self, state: Boards, bounds: Bounds) -> bool:
        """Every move's outcome, and then the margins of those that may be the best.

        A try that runs out of steps is not lost, since the solver remembers what it has seen.
        """
        pits, margins = len(bounds), self.margins[0]
        if stones_in_play(state, pits) > min(self.largest, _MOST_STONES):
            return False
        best, signs = bounds[0, 0], False
        for action in range(pits):
            best = max(best, bounds[action, 0])
            signs |= state[action] > 0 and bounds[action, 0] < 0 < bounds[action, 1]
        goes_on = False
        for action in range(pits):
            low, high = bounds[action, 0], bounds[action, 1]
            if state[action] == 0 or not (low < 0 < high if signs else low < high > best):
                continue
            copy_into(state, self.states[0])
            margins[:], goes_on = UNKNOWN, True
            margins[action], self.work.steps[0] = WANTED, _STEPS
            search(self.states, pits, int64(TO_THE_END), signs, self.table, self.work, self.margins)
            found = margins[action]
            if found != UNKNOWN:
                bounds[action, 0] = low if signs and found < 0 else found
                bounds[action, 1] = high if signs and found > 0 else found
        return goes_on

    def worth_of(self, margin: int) -> float:
        return float(self.utility[len(self.utility) // 2 + margin])
