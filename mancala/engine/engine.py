"""Kalah as the stack's `Engine`. A state is a position of `rules`, in the mover's view."""

import copy
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np
from numpy.random import Generator
from numpy.typing import ArrayLike, NDArray

from mancala.engine import rules
from mancala.engine.endgames import (
    Progress,
    Table,
    built_table,
    entries,
    open_table,
    stones_within,
    table_index,
)
from mancala.engine.features import Encoder, encode, encoder, feature_count, features
from mancala.engine.held_out import held_out, pit_keys
from mancala.engine.intrinsics import fixed_length
from mancala.engine.portable import SOLVER_BITS, TABLE_BYTES, KalahProver, KalahRules
from mancala.engine.priors import tactical_priors
from mancala.engine.rules import OVER, PASSED, Boards, step, stones_in_play, store_margin
from mancala.engine.solver import Solver
from mancala.engine.variant import MARGIN_WEIGHT, Variant
from selfplay_common.arrays import Floats
from selfplay_rules.engine.engine import Actions, Engine, Margins, Mask, Oracle, States
from selfplay_rules.engine.portable import Portable
from selfplay_rules.search.moves import Sizes
from selfplay_rules.search.tree import Tuning

MARGIN_SCALE = 10
DETOUR_SLIPS, MOST_SLIPS = 0.15, 0.35
"""A shallow player's share of random moves in a detour, and at most on the way to a start."""


class _KalahMoves(NamedTuple):
    table: Table
    utility: Floats
    coder: Encoder

    def play_into(self, board: Boards, action: int, after: Boards) -> tuple[int, bool, float]:
        table, pits = self.table, fixed_length(self.coder.actions)
        result = step(board, after, pits, action, table.empty_capture)
        sign = -1 if result == PASSED else 1
        if stones_in_play(after, pits) > table.stones:
            return sign, False, 0.0
        margin = store_margin(after, pits)
        if result != OVER:
            margin += table.gains[table_index(after, pits, table)]
        return sign, True, float(self.utility[len(self.utility) // 2 + sign * margin])

    def allows(self, board: Boards, action: int) -> bool:
        return board[action] > 0

    def encode_into(self, boards: Boards, features: Floats) -> None:
        encode(boards, self.coder, features)

    def adjust_priors(self, priors: Floats, features: Floats, board: Boards) -> None:
        tactical_priors(priors, features, board, fixed_length(self.coder.actions))


def utilities(variant: Variant, margin_weight: float) -> Floats:
    """[total + margin]: what a final margin is worth, from -1 to 1."""
    margins = np.arange(-variant.total, variant.total + 1, dtype=np.float32)
    worth = (1 - margin_weight) * np.sign(margins) + margin_weight * np.tanh(margins / MARGIN_SCALE)
    return worth.astype(np.float32)


def sizes_of(variant: Variant) -> Sizes:
    return Sizes(variant.pits, variant.pockets, feature_count(variant.pits))


class KalahEngine(Engine):
    # Few moves win by the whole margin, so proofs would seldom apply, and the solver proves more.
    tuning = Tuning(exploration=1.0)

    def __init__(
        self,
        variant: Variant,
        *,
        margin_weight: float = MARGIN_WEIGHT,
        table_stones: int = 0,
        solve_stones: int = 0,
        detour_depth: int = 2,
    ) -> None:
        """Self-play solves the positions with at most `solve_stones` in play."""
        self.variant, self.name, pits = variant, variant.name, variant.pits
        self.action_names = [str(pit) for pit in range(1, pits + 1)]
        self.sizes = sizes_of(variant)
        self.table_stones, self.table_bytes = table_stones, entries(pits, table_stones)
        self._solve_stones, self._detour_depth = solve_stones, detour_depth
        self._utilities = utilities(variant, margin_weight)

    def on_scale(self, margin_weight: float) -> Self:
        other = copy.copy(self)
        other._utilities = utilities(self.variant, margin_weight)
        return other

    def moves(self, oracle: Oracle | None) -> _KalahMoves:
        table = oracle.table if isinstance(oracle, Solver) else self._no_table
        return _KalahMoves(table, self._utilities, encoder(self.variant, self.variant.pits))

    def portable(self) -> Portable:
        variant, pits = self.variant, self.variant.pits
        oracle = Solver(open_table(variant, stones_within(pits, TABLE_BYTES)), SOLVER_BITS)
        room = np.zeros_like(variant.start()), np.zeros((1, pits), np.int16)
        return Portable(
            KalahRules(pits, variant.total, variant.empty_capture),
            self.moves(oracle),
            KalahProver(oracle.table, oracle.work, self._utilities, oracle.largest, *room),
            oracle,
            page={"emptyCapture": variant.empty_capture},
        )

    def start(self, count: int = 1) -> States:
        return self.variant.start(count)

    def play(self, states: States, actions: ArrayLike) -> States:
        return rules.play(states, np.full(len(states), actions), self.variant)

    def legal(self, states: States) -> Mask:
        return rules.legal(states)

    def movers(self, states: States) -> NDArray[np.uint8]:
        return states[:, -1]

    def results(self, states: States) -> Floats:
        """A store that holds over half of the stones has won already."""
        leads = self.for_seats(np.sign(rules.margins(states), dtype=np.float32), states[:, -1])
        return np.where(rules.undecided(states, self.variant), np.float32(np.nan), leads)

    def features(self, states: States) -> Floats:
        return features(states, self.variant)

    @cached_property
    def oracle(self) -> Solver:  # type: ignore[override]
        return Solver(open_table(self.variant, self.table_stones))

    def prepare(self, progress: Progress) -> None:
        open_table(self.variant, self.table_stones, progress)

    def oracle_at_hand(self) -> Solver:
        return Solver(built_table(self.variant, self.table_stones), bits=22)

    def solves(self, states: States) -> Mask:
        return rules.stones_left(states) <= self._solve_stones

    def utility(self, margins: ArrayLike) -> Floats:
        return self._utilities[self.variant.total + np.asarray(margins)]

    def worths(self, finals: States) -> Floats:
        return self.for_seats(self.utility(rules.margins(finals)), finals[:, -1])

    @property
    def narrowest_win(self) -> float:
        return float(self.utility(2))  # The stones are even in number.

    def wander(self, lengths: NDArray[np.int64], rng: Generator, depth: int = 2) -> States:
        """By shallow players that slip at random, stopping short of a move that decides a game."""
        states, left = self.start(len(lengths)), lengths.copy()
        slips = rng.uniform(0, MOST_SLIPS, len(lengths))
        while len(rows := np.flatnonzero(left > 0)):
            after = self.play(states[rows], self.shallow(states[rows], depth, slips[rows], rng))
            going = rules.undecided(after, self.variant)
            states[rows[going]] = after[going]
            left[rows] = np.where(going, left[rows] - 1, 0)
        return states

    def detours(self, states: States, chosen: Mask, rng: Generator) -> Actions:
        if not chosen.any():
            return np.zeros(0, np.int64)
        return self.shallow(states[chosen], self._detour_depth, DETOUR_SLIPS, rng)

    def shallow(self, states: States, depth: int, slips: ArrayLike, rng: Generator) -> Actions:
        """Minimax at `depth` or one less, which plays a share `slips` of its moves at random."""
        careful = rng.random(len(states)) >= np.asarray(slips)
        scores = np.zeros((len(states), self.variant.pits))
        scores[careful] = self.minimax(states[careful], depth - int(rng.integers(2)))
        return self.best_actions(states, scores, rng)

    def minimax(self, states: States, depth: int) -> Margins:
        """Each action's margin in the stores, `depth` changes of turn ahead."""
        return Solver(self._no_table, bits=min(6 + 2 * depth, 16)).minimax(states, depth)

    @cached_property
    def _no_table(self) -> Table:
        return open_table(self.variant, 0)

    def openings(self, count: int, rng: Generator) -> States:
        """The `count` of many early positions that a short minimax finds closest to level."""
        early = self.distinct(self.wander(rng.integers(4, 13, 4 * count + 64), rng), rng)
        leads = np.abs(self.minimax(early, 4).max(axis=1))
        return early[rng.permutation(np.argsort(leads, kind="stable")[:count])]

    def distinct(self, states: States, rng: Generator) -> States:
        """In random order, one of each board that offers a choice and is not held out."""
        states = states[rng.permutation(np.unique(pit_keys(states), return_index=True)[1])]
        return states[(self.legal(states).sum(axis=1) > 1) & ~held_out(states, self.variant)]
