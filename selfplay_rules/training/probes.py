"""The gate's tests: positions near the end of random games, which a short look ahead settles."""

import math
from collections import deque

import numpy as np
from numpy.random import Generator

from selfplay_common.arrays import Evaluator
from selfplay_rules.engine.engine import Engine
from selfplay_rules.engine.lookahead import minimax
from selfplay_rules.engine.states import OVER, States

LEAVES = {True: 4000, False: 100}
"""The most leaves in one position's look ahead, by whether the rules are compiled."""
DEEPEST = 8
"""The longest look ahead, and the number of positions taken from the end of each game."""


class Probes:
    representative = False
    """They say nothing of the opening, so the match alone decides on a promotion."""

    def __init__(self, engine: Engine, count: int, rng: Generator) -> None:
        states, widest = _endings(engine, -(-count // DEEPEST), rng)
        depth = int(np.clip(math.log(LEAVES[engine.compiled], max(widest, 2)), 1, DEEPEST))
        self._features, self._values = engine.features(states), minimax(engine, states, depth)

    def measure(self, evaluator: Evaluator) -> dict[str, float]:
        """`wins` asks the policy for a forced win, and `defences` to avoid a forced loss."""
        outputs, values = evaluator(self._features), self._values
        favourite = np.where(np.isnan(values), -np.inf, outputs[:, :-1]).argmax(axis=1)
        best, worst = np.sign(np.nanmax(values, axis=1)), np.sign(np.nanmin(values, axis=1))
        keeps = np.sign(values[np.arange(len(values)), favourite]) == best
        tests = {
            "tactics/wins": keeps[(best > 0) & (worst < best)],
            "tactics/defences": keeps[(best == 0) & (worst < best)],
            "agreement/value": (np.sign(outputs[:, -1]) == best)[best != 0],
        }
        return {name: float(passed.mean()) for name, passed in tests.items() if len(passed)}


def _endings(engine: Engine, count: int, rng: Generator) -> tuple[States, int]:
    """The last unfinished states of so many random games, and the most legal actions they met."""
    games = [deque[States](maxlen=DEEPEST) for _ in range(count)]
    live, states, widest = np.arange(count), engine.start(count), 0
    while len(live):
        widest = max(widest, engine.fields(states)["legal"].sum(axis=1).max())
        for game, state in zip(live, states, strict=True):
            games[game].append(state.copy())
        states = engine.play(states, engine.best_actions(states, 0, rng))
        live, states = live[states[:, OVER] == 0], states[states[:, OVER] == 0]
    return np.array([state for game in games for state in game]), widest
