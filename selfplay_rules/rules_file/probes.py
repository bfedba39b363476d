"""The gate's tests: positions near the end of random games, which a short look ahead settles."""

import math
from collections import deque

import numpy as np
from numpy.random import Generator

from selfplay_rules.engine.engine import States
from selfplay_rules.engine.suite import Suite, SuiteProbes
from selfplay_rules.rules_file.engine import FileEngine
from selfplay_rules.rules_file.lookahead import minimax
from selfplay_rules.rules_file.states import OVER

LEAVES = {True: 4000, False: 100}
"""The most leaves in one position's look ahead, by whether the rules are compiled."""
DEEPEST = 8
"""The longest look ahead, and the number of positions taken from the end of each game."""


def probes(engine: FileEngine, count: int, rng: Generator) -> SuiteProbes:
    """`wins` asks the policy for a forced win, and `defences` to avoid a forced loss.

    They say nothing of the opening, so the match alone decides on a promotion.
    """
    if not engine.sizes.is_duel:  # Luck and third players leave few positions that are settled.
        nothing = Suite(engine.start(0), np.zeros((0, engine.sizes.actions), np.float32))
        return SuiteProbes(engine, nothing, {}, False)
    states, widest = _endings(engine, -(-count // DEEPEST), rng)
    depth = int(np.clip(math.log(LEAVES[engine.compiled], max(widest, 2)), 1, DEEPEST))
    suite = Suite(states, np.sign(minimax(engine, states, depth)))
    tests = {"tactics/wins": suite.best > 0, "tactics/defences": suite.best == 0}
    return SuiteProbes(engine, suite, tests | {"agreement/value": suite.best != 0}, False)


def _endings(engine: FileEngine, count: int, rng: Generator) -> tuple[States, int]:
    """The last unfinished states of so many random games, and the most legal actions they met."""
    games = [deque[States](maxlen=DEEPEST) for _ in range(count)]
    live, states, widest = np.arange(count), engine.start(count), 0
    while len(live):
        widest = max(widest, engine.options(states).shape[1])
        for game, state in zip(live, states, strict=True):
            games[game].append(state.copy())
        states = engine.play(states, engine.best_actions(states, 0, rng))
        live, states = live[states[:, OVER] == 0], states[states[:, OVER] == 0]
    return np.array([state for game in games for state in game]), widest
