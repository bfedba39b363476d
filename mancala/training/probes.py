"""The gate's tests with known answers: its own positions, and what the solver proves of them."""

import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray

from mancala.client.forward import network_from
from mancala.engine import rules
from mancala.engine.features import features
from mancala.engine.rules import Positions
from mancala.engine.solver import ILLEGAL, Solver
from mancala.engine.variant import Variant
from mancala.training.players import SOLVER_REACH
from mancala.training.positions import distinct, wander
from mancala.training.suite import Suite, score
from selfplay_common.arrays import Evaluator

LARGE_CAPTURE = 3
BAND = 4
"""Agreement is also given for each band of this many stones left."""
LEAST_ROWS = 20
"""The fewest positions in a band that is reported. With fewer, its score is mostly noise."""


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


def _part(suite: Suite, rows: NDArray[np.bool_]) -> Suite:
    return Suite(suite.positions[rows], suite.outcomes[rows], suite.margins[rows])


class KalahProbes:
    """Solved positions that test a network's agreement with the solver, and its tactics.

    A position tests a theme if its moves differ in outcome and every best one fits the theme.
    """

    def __init__(self, variant: Variant, solver: Solver, count: int, rng: Generator) -> None:
        most = min(solver.table.stones + SOLVER_REACH, solver.most_stones)
        self._variant, self.representative = variant, variant.total <= solver.most_stones
        self.suite = solved_positions(variant, solver, range(most + 1), count, rng)
        outcomes = self.suite.outcomes
        best = outcomes == np.nanmax(outcomes, axis=1, keepdims=True)
        critical = np.nanmin(outcomes, axis=1) < np.nanmax(outcomes, axis=1)
        self.tactics = {}
        for theme, fits in tactical_moves(self.suite.positions, variant).items():
            self.tactics[theme] = _part(self.suite, critical & (fits | ~best).all(axis=1))
        fewest = (rules.stones_left(self.suite.positions).astype(np.int64) - 1) // BAND * BAND + 1
        self._bands = {
            f"{first:02}-{min(first + BAND - 1, most):02}": _part(self.suite, fewest == first)
            for first in np.unique(fewest)
        }

    def measure(self, evaluator: Evaluator) -> dict[str, float]:
        """Return `agreement/HEAD`, `tactics/THEME` and `by_stones_left/HEAD/FEWEST-MOST`."""
        network, variant = network_from(evaluator), self._variant
        # The bands make up the suite, so the whole needs no pass of its own.
        bands = {
            name: score(network, band, variant, simulations=0) for name, band in self._bands.items()
        }
        heads = {
            "value": {name: (band.value, band.value_rows) for name, band in bands.items()},
            "policy": {name: (band.policy, band.policy_rows) for name, band in bands.items()},
        }
        shares: dict[str, float | None] = {}
        by_stones: dict[str, float | None] = {}
        for head, found in heads.items():
            right = sum(round(share * rows) for share, rows in found.values() if share)
            total = sum(rows for _, rows in found.values())
            shares[f"agreement/{head}"] = right / total if total else None
            for name, (share, rows) in found.items():
                if rows >= LEAST_ROWS:
                    by_stones[f"by_stones_left/{head}/{name}"] = share
        for theme, suite in self.tactics.items():
            shares[f"tactics/{theme}"] = score(network, suite, variant, simulations=0).policy
        return {name: share for name, share in (shares | by_stones).items() if share is not None}
