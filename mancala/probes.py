"""The gate's tests with known answers: its own positions, and what the solver proves of them."""

import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray

from common.arrays import Evaluator
from mancala import rules
from mancala.features import features
from mancala.forward import network_from
from mancala.players import SOLVER_REACH
from mancala.positions import distinct, wander
from mancala.rules import Positions, Variant
from mancala.solver import ILLEGAL, Solver
from mancala.suite import Suite, score

LARGE_CAPTURE = 3


def solved_positions(
    variant: Variant, solver: Solver, stones: range, count: int, rng: Generator
) -> Suite:
    """Up to `count` fresh positions with that many `stones` in play, and their exact outcomes."""
    moves = rng.integers(1, 3 * variant.total // 4 + 1, 2 * count)
    positions = distinct(wander(variant, moves, rng, depth=3), variant, rng)
    positions = positions[np.isin(rules.stones_left(positions), stones)][:count]
    outcomes = solver.outcomes(positions).astype(np.float32)
    outcomes[outcomes == ILLEGAL] = np.nan
    return Suite(positions, outcomes, np.full_like(outcomes, np.nan))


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
    chains = features(positions, variant.total)[:, 5 * pits + 2 : 6 * pits + 2]
    rows, actions = np.nonzero(legal)
    after, exposed = rules.play(positions[rows], actions), np.zeros_like(legal)
    passed = after[:, -1] != positions[rows, -1]
    exposed[rows, actions] = passed & (_captured(after).max(axis=1) >= LARGE_CAPTURE)
    return {
        "capture": _captured(positions) > 0,
        "chain": np.rint(chains * 6) >= 2,
        "avoid_capture": legal & ~exposed & exposed.any(axis=1, keepdims=True),
    }


class KalahProbes:
    """A position tests a theme if its moves differ in outcome and every best one fits it."""

    def __init__(self, variant: Variant, solver: Solver, count: int, rng: Generator) -> None:
        most = solver.table.stones + SOLVER_REACH
        self._variant = variant
        self.suite = solved_positions(variant, solver, range(most + 1), count, rng)
        outcomes = self.suite.outcomes
        best = outcomes == np.nanmax(outcomes, axis=1, keepdims=True)
        critical = np.nanmin(outcomes, axis=1) < np.nanmax(outcomes, axis=1)
        self.tactics = {}
        for theme, fits in tactical_moves(self.suite.positions, variant).items():
            rows = critical & (fits | ~best).all(axis=1)
            self.tactics[theme] = Suite(
                self.suite.positions[rows], outcomes[rows], self.suite.margins[rows]
            )

    def measure(self, evaluator: Evaluator) -> dict[str, float]:
        network = network_from(evaluator)
        agreement = score(network, self.suite, self._variant, simulations=0)
        shares = {"agreement/value": agreement.value, "agreement/policy": agreement.policy}
        for theme, suite in self.tactics.items():
            shares[f"tactics/{theme}"] = score(network, suite, self._variant, simulations=0).policy
        return {name: share for name, share in shares.items() if share is not None}
