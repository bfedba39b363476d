"""Valuing moves with no network: depth-limited minimax, and random games."""

from typing import NamedTuple, Self

import numpy as np
from numpy.random import Generator

from selfplay_common.arrays import Floats
from selfplay_common.jit import helper, int64, kernel
from selfplay_rules.engine.engine import States
from selfplay_rules.rules_file.calls import Calls, call
from selfplay_rules.rules_file.engine import FileEngine
from selfplay_rules.rules_file.states import MOVER, OVER
from selfplay_rules.rules_file.survey import LONGEST_GAME
from selfplay_rules.search.moves import OPTION
from selfplay_rules.training.expectimax import expectimax

_FRAME = np.dtype([("next", "i8"), ("count", "i8"), ("alpha", "f8"), ("beta", "f8")])
"""A level of alpha-beta: its place among its options, and what each seat can already force."""


class _Moves(NamedTuple):
    """Moves to be made one at a time, since the states after all of them could fill the memory."""

    states: States
    rows: np.ndarray
    actions: np.ndarray

    @classmethod
    def of(cls, engine: FileEngine, states: States) -> Self:
        """Every legal move."""
        rows, places = np.nonzero((actions := engine.options(states)["action"]) >= 0)
        states = np.require(states, np.uint8, ("C", "W", "A"))
        return cls(states, rows.copy(), actions[rows, places].astype(np.int64))

    def by_action(self, engine: FileEngine, values: Floats) -> Floats:
        engine.raise_failure()
        found = np.full((len(self.states), engine.sizes.actions), np.nan, np.float32)
        found[self.rows, self.actions] = values
        return found


def _scratch(engine: FileEngine, levels: int) -> tuple[States, np.ndarray]:
    """Room for a state and its options at each level."""
    options = max(engine.sizes.actions, engine.sizes.outcomes) + 1
    return np.zeros((levels, engine.state.itemsize), np.uint8), np.zeros((levels, options), OPTION)


def minimax(engine: FileEngine, states: States, depth: int) -> Floats:
    """(n, actions): each legal action's value for the mover, looking `depth` moves ahead.

    A game that has not ended by then counts as 0, or as a usual score. An illegal action has NaN.
    """
    if not engine.sizes.is_duel:
        usual = np.full(engine.sizes.seats, engine.value_scale.centre, np.float32)
        return expectimax(engine, lambda some: usual + engine.banked(some)[:, None], states, depth)
    moves = _Moves.of(engine, states)
    values = np.empty(len(moves.rows), np.float32)
    _minimax(engine.calls, moves, *_scratch(engine, depth), np.zeros(depth, _FRAME), values)
    return moves.by_action(engine, engine.for_seats(values, engine.movers(states)[moves.rows]))


def rollouts(engine: FileEngine, states: States, games: int, rng: Generator) -> Floats:
    """(n, actions): each legal action's mean result for the mover in random games.

    A position's `games` are shared among its actions, and each gets at least one.
    """
    moves = _Moves.of(engine, states)
    counts = np.maximum(games // np.bincount(moves.rows)[moves.rows], 1)
    values, seed = np.empty(len(moves.rows), np.float32), np.uint64(rng.integers(2**63))
    _rollouts(engine.calls, moves, counts, *_scratch(engine, 2), seed, values)
    return moves.by_action(engine, values)


@kernel
def _minimax(
    calls: Calls,
    moves: _Moves,
    stack: States,
    options: np.ndarray,
    frames: np.ndarray,
    values: Floats,
) -> None:
    """Alpha-beta, with a stack of its own. Every value is seat 0's."""
    for row in range(len(values)):
        if not call(calls, calls.play, moves.states[moves.rows[row]], moves.actions[row], stack[0]):
            return
        level, value = 0, 0.0
        frames[0].next, frames[0].alpha, frames[0].beta = 0, -1, 1
        while level >= 0:
            state, frame = stack[level], frames[level]
            if state[OVER] or level == len(stack) - 1:
                value = calls.score_of(state, int64(0))
            elif frame.next and (frame.next == frame.count or frame.alpha >= frame.beta):
                value = frame.beta if state[MOVER] else frame.alpha
            else:
                if not frame.next:
                    frame.count = calls.list_into(state, options[level])
                action = int64(options[level, frame.next].action)
                if not call(calls, calls.play, state, action, stack[level + 1]):
                    return
                frame.next += 1
                level += 1
                below = frames[level]
                below.next, below.alpha, below.beta = 0, frame.alpha, frame.beta
                continue
            level -= 1
            if level >= 0 and stack[level, MOVER]:
                frames[level].beta = min(frames[level].beta, value)
            elif level >= 0:
                frames[level].alpha = max(frames[level].alpha, value)
        values[row] = value


@helper
def _drawn(options: np.ndarray, draw: np.uint64) -> int:
    """An option in proportion to its odds. `draw` is a random number of 32 bits."""
    total = 0.0
    for option in options:
        total += option.odds
    left, action = total * draw / 2**32, 0
    for option in options:
        left, action = left - option.odds, option.action
        if left < 0:
            break
    return int64(action)


@kernel
def _rollouts(
    calls: Calls,
    moves: _Moves,
    counts: np.ndarray,
    pair: States,
    options: np.ndarray,
    seed: np.uint64,
    values: Floats,
) -> None:
    for row in range(len(values)):
        total, before = 0.0, moves.states[moves.rows[row]]
        for _ in range(counts[row]):
            state, after = pair[0], pair[1]
            call(calls, calls.play, before, moves.actions[row], state)
            for _ in range(LONGEST_GAME):
                if state[OVER] or calls.failed[0]:
                    break
                seed = seed * np.uint64(6364136223846793005) + np.uint64(1)  # Knuth's multiplier.
                count = calls.list_into(state, options[0])
                call(
                    calls,
                    calls.play,
                    state,
                    _drawn(options[0, :count], seed >> np.uint64(32)),
                    after,
                )
                state, after = after, state
            total += calls.score_of(state, int64(before[MOVER]))
        values[row] = total / counts[row]
