"""How well the network alone knows bear-offs that it was never trained on."""

import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray

from backgammon.engine import bearoff
from backgammon.engine.outcomes import LOSE
from backgammon.engine.rules import BAR, CELLS, CHECKERS, HOME, OFF, THEIR_OFF, Boards
from backgammon.engine.search import Expectimax
from selfplay_common.arrays import Evaluator
from selfplay_common.splitmix import mixed

_KEYS = mixed(np.arange(1, CELLS + 1, dtype=np.uint64))


def reserved(boards: Boards) -> NDArray[np.bool_]:
    """Which boards are kept for probes, and never recorded: three quarters of the bear-offs."""
    found = bearoff.covered(boards)
    found[found] = mixed(boards[found].astype(np.uint64) @ _KEYS) % 4 > 0
    return found


class BearoffProbes:
    representative = False

    def __init__(self, count: int, rng: Generator) -> None:
        left = rng.integers(1, CHECKERS + 1, size=2 * count)
        theirs = (left + rng.integers(-3, 4, size=len(left))).clip(1, CHECKERS)
        boards, evenly = np.zeros((len(left), CELLS), np.int8), np.full(HOME, 1 / HOME)
        boards[:, 1 : HOME + 1], boards[:, OFF] = rng.multinomial(left, evenly), CHECKERS - left
        boards[:, BAR - HOME : BAR] = -rng.multinomial(theirs, evenly)
        boards[:, THEIR_OFF] = CHECKERS - theirs
        self.boards = boards[reserved(boards)][:count]
        self._wins = bearoff.outcomes(self.boards)[:, :LOSE].sum(axis=1)

    def measure(self, evaluator: Evaluator) -> dict[str, float]:
        wins = Expectimax(evaluator).estimates(self.boards)[:, :LOSE].sum(axis=1)
        return {
            "agreement/bearoff_favourite": float(np.mean((wins > 0.5) == (self._wins > 0.5))),
            "agreement/bearoff_chance": float(1 - np.abs(wins - self._wins).mean()),
        }
