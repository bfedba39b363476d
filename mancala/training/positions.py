"""Where games and probes begin: positions reached by shallow players that slip at random."""

from functools import cache

import numpy as np
from numpy.random import Generator
from numpy.typing import ArrayLike, NDArray

from mancala.engine import rules
from mancala.engine.endgames import open_table
from mancala.engine.rules import Positions
from mancala.engine.solver import Solver
from mancala.engine.variant import Variant
from mancala.training.suite import BUILT_IN, read_suite

MOST_SLIPS = 0.35
"""Each game has its own share of random moves, up to this."""


def best_actions(scores: np.ndarray, positions: Positions, rng: Generator) -> NDArray[np.int64]:
    """The legal action with the highest of (n, pits) scores, drawing lots among equals."""
    scores = np.where(rules.legal(positions), scores, -np.inf)
    tied = scores == scores.max(axis=1, keepdims=True)
    return np.asarray(np.where(tied, rng.random(scores.shape), -1).argmax(axis=1))


def undecided(positions: Positions, variant: Variant) -> NDArray[np.bool_]:
    """The game goes on, and nobody has more than half of the stones."""
    stores = np.maximum(positions[:, variant.pits], positions[:, -2])
    return (2 * stores.astype(int) <= variant.total) & ~rules.finished(positions)


class ShallowPlayer:
    """Minimax at `depth` or one less, which plays a given share of its moves at random."""

    def __init__(self, variant: Variant, depth: int) -> None:
        self._solver, self._depth = Solver(open_table(variant, 0), bits=10), depth

    def actions(self, positions: Positions, slips: ArrayLike, rng: Generator) -> NDArray[np.int64]:
        careful = rng.random(len(positions)) >= np.asarray(slips)
        scores = np.zeros((len(positions), rules.pits_of(positions)))
        scores[careful] = self._solver.minimax(
            positions[careful], self._depth - int(rng.integers(2))
        )
        return best_actions(scores, positions, rng)


def wander(variant: Variant, moves: NDArray[np.int64], rng: Generator, depth: int = 2) -> Positions:
    """A position for each number of `moves`, stopping short of any move that decides the game."""
    positions, left = variant.start(len(moves)), moves.copy()
    player, slips = ShallowPlayer(variant, depth), rng.uniform(0, MOST_SLIPS, len(moves))
    while len(rows := np.flatnonzero(left > 0)):
        actions = player.actions(positions[rows], slips[rows], rng)
        after = rules.play(positions[rows], actions, variant)
        going = undecided(after, variant)
        positions[rows[going]] = after[going]
        left[rows] = np.where(going, left[rows] - 1, 0)
    return positions


def _pit_keys(positions: Positions) -> NDArray[np.uint64]:
    """A hash of the pits alone, since a board's future does not depend on its stores."""
    pits = rules.pits_of(positions)
    factors = np.uint64(0x9E3779B97F4A7C15) ** np.arange(1, 2 * pits + 2, dtype=np.uint64)
    factors[pits] = 0
    return np.asarray(positions[:, :-2] @ factors)


@cache
def _suite_keys(variant: Variant) -> NDArray[np.uint64]:
    """Return the sorted keys of the held-out boards of every built-in suite with as many pits.

    Other variants' suites count, since one variant's weights can start another's run.
    """
    suites = [read_suite(name, own) for name, own in BUILT_IN.items() if own.pits == variant.pits]
    positions = np.concatenate([variant.start(0), *(suite.positions for suite in suites)])
    return np.unique(_pit_keys(positions))


def held_out(positions: Positions, variant: Variant) -> NDArray[np.bool_]:
    """Which have the pits of a built-in suite's row, so must be neither trained nor gated on."""
    known, keys = _suite_keys(variant), _pit_keys(positions)
    return np.asarray(np.searchsorted(known, keys, "right") > np.searchsorted(known, keys))


def distinct(positions: Positions, variant: Variant, rng: Generator) -> Positions:
    """In random order, one of each board that offers a choice and is not held out."""
    _, rows = np.unique(_pit_keys(positions), return_index=True)
    positions = positions[rng.permutation(rows)]
    return positions[(rules.legal(positions).sum(axis=1) > 1) & ~held_out(positions, variant)]


def balanced_openings(variant: Variant, count: int, rng: Generator) -> Positions:
    """The `count` of many early positions that a short minimax finds closest to level."""
    early = distinct(wander(variant, rng.integers(4, 13, 4 * count + 64), rng), variant, rng)
    best = Solver(open_table(variant, 0), bits=14).minimax(early, 4).max(axis=1)
    return early[rng.permutation(np.argsort(np.abs(best), kind="stable")[:count])]
