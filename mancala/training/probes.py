"""The gate's tests with known answers: its own positions, and what the solver proves of them."""

import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray

from mancala.engine import rules
from mancala.engine.engine import KalahEngine
from mancala.engine.features import features
from mancala.engine.rules import Positions
from mancala.engine.variant import Variant
from selfplay_rules.engine.engine import ILLEGAL, QUICK_REACH
from selfplay_rules.engine.suite import Suite, SuiteProbes

LARGE_CAPTURE = 3
BAND = 4
"""Agreement is also given for each band of this many stones left."""


def solved_positions(engine: KalahEngine, stones: range, count: int, rng: Generator) -> Suite:
    """Up to `count` fresh positions with that many `stones` in play, and their exact outcomes."""
    moves = rng.integers(1, 3 * engine.variant.total // 4 + 1, 2 * count)
    positions = engine.distinct(engine.wander(moves, rng, depth=3), rng)
    positions = positions[np.isin(rules.stones_left(positions), stones)][:count]
    outcomes = engine.oracle.outcomes(positions)
    return Suite(positions, np.where(outcomes == ILLEGAL, np.float32(np.nan), outcomes))


def _captured(positions: Positions) -> NDArray[np.int64]:
    """(n, pits): the stones that each action takes from the other row."""
    pits, lap = rules.pits_of(positions), positions.shape[1] - 2
    stones = positions[:, :pits].astype(np.int64)
    reached = np.arange(pits) + stones
    last = np.minimum(reached % lap, pits - 1)
    into_empty = (stones == lap) | ((stones < lap) & (np.take_along_axis(stones, last, 1) == 0))
    facing = np.take_along_axis(positions, 2 * pits - last, 1) + reached // lap
    return np.where((stones > 0) & (reached % lap < pits) & into_empty, facing, 0)


def tactical_moves(positions: Positions, variant: Variant) -> dict[str, NDArray[np.bool_]]:
    """By theme, (n, pits): the actions that capture, begin a chain, or leave no large capture."""
    pits, legal = variant.pits, rules.legal(positions)
    chains = features(positions, variant)[:, 5 * pits + 2 : 6 * pits + 2]
    rows, actions = np.nonzero(legal)
    after, exposed = rules.play(positions[rows], actions, variant), np.zeros_like(legal)
    passed = after[:, -1] != positions[rows, -1]
    exposed[rows, actions] = passed & (_captured(after).max(axis=1) >= LARGE_CAPTURE)
    return {
        "capture": _captured(positions) > 0,
        "chain": np.rint(chains * 6) >= 2,
        "avoid_capture": legal & ~exposed & exposed.any(axis=1, keepdims=True),
    }


def probes(engine: KalahEngine, count: int, rng: Generator) -> SuiteProbes:
    """A position tests a theme if its moves differ in outcome and every best one fits the theme."""
    variant, solver = engine.variant, engine.oracle
    most = min(solver.table_size + QUICK_REACH, solver.largest)
    suite = solved_positions(engine, range(most + 1), count, rng)
    fewest = (rules.stones_left(suite.states) - 1) // BAND * BAND + 1
    tests = {}
    for head in ("value", "policy"):
        tests[f"agreement/{head}"] = np.ones(len(suite), np.bool_)
        for first in np.unique(fewest):
            band = f"{first:02}-{min(first + BAND - 1, most):02}"
            tests[f"by_stones_left/{head}/{band}"] = fewest == first
    for theme, fits in tactical_moves(suite.states, variant).items():
        tests[f"tactics/{theme}"] = (fits | (suite.outcomes != suite.best[:, None])).all(axis=1)
    return SuiteProbes(engine, suite, tests, representative=variant.total <= solver.largest)
