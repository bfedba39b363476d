"""Valuing moves with no network: depth-limited minimax, and random games."""

from typing import NamedTuple, Self

import numpy as np
from numpy.random import Generator

from selfplay_common.arrays import Floats
from selfplay_common.jit import helper, int64, kernel
from selfplay_rules.engine.engine import States
from selfplay_rules.rules_file.engine import Calls, FileEngine, call
from selfplay_rules.rules_file.states import LEGAL, MOVER, OVER, value_for

_FRAME = np.dtype([("action", "i8"), ("alpha", "f8"), ("beta", "f8")])
"""One level of alpha-beta: its next action, and what seat 0 and seat 1 can each already force."""


class _Moves(NamedTuple):
    """Moves to be made one at a time, since the states after all of them could fill the memory."""

    states: States
    rows: np.ndarray
    actions: np.ndarray

    @classmethod
    def of(cls, states: States, rows: np.ndarray, actions: np.ndarray) -> Self:
        return cls(np.require(states, np.uint8, ("C", "W", "A")), rows.copy(), actions.copy())


def minimax(engine: FileEngine, states: States, depth: int) -> Floats:
    """(n, actions): each legal action's value for the mover, looking `depth` moves ahead.

    A game that has not ended by then counts as 0. An illegal action has NaN.
    """
    rows, actions = np.nonzero(engine.fields(states)["legal"])
    values, stack = np.empty(len(rows), np.float32), np.zeros((depth, states.shape[1]), np.uint8)
    moves, frames = _Moves.of(states, rows, actions), np.zeros(depth, _FRAME)
    _minimax(engine.calls, moves, engine.rules.actions, stack, frames, values)
    engine.raise_failure()
    return _by_action(engine, states, values)


def rollouts(engine: FileEngine, states: States, games: int, rng: Generator) -> Floats:
    """(n, actions): each legal action's mean result for the mover in random games.

    A position's `games` are shared among its actions, and each gets at least one.
    """
    legal = engine.fields(states)["legal"]
    rows, actions = np.nonzero(legal)
    counts = np.maximum(games // legal.sum(axis=1)[rows], 1)
    values = np.empty(len(rows), np.float32)
    moves, pair = _Moves.of(states, rows, actions), np.zeros((2, states.shape[1]), np.uint8)
    seed = np.uint64(rng.integers(2**63))
    _rollouts(engine.calls, moves, engine.rules.actions, counts, pair, seed, values)
    engine.raise_failure()
    return _by_action(engine, states, values)


def _by_action(engine: FileEngine, states: States, values: Floats) -> Floats:
    """Spread seat 0's values after each legal action over (n, actions), in the mover's view."""
    fields = engine.fields(states)
    found = np.full(fields["legal"].shape, np.nan, np.float32)
    found[fields["legal"]] = values
    return np.where(fields["mover"][:, None] == 0, found, -found)


@kernel
def _minimax(
    calls: Calls, moves: _Moves, actions: int, stack: States, frames: np.ndarray, values: Floats
) -> None:
    """Alpha-beta, with a stack of its own. Every value is seat 0's."""
    for row in range(len(values)):
        if not call(calls, calls.play, moves.states[moves.rows[row]], moves.actions[row], stack[0]):
            return
        level, value = 0, 0.0
        frames[0].action, frames[0].alpha, frames[0].beta = 0, -1, 1
        while level >= 0:
            state, frame = stack[level], frames[level]
            while frame.action < actions and not state[LEGAL + frame.action]:
                frame.action += 1
            if state[OVER] or level == len(stack) - 1:
                value = value_for(int64(0), state)
            elif frame.action == actions or frame.alpha >= frame.beta:
                value = frame.beta if state[MOVER] else frame.alpha
            else:
                if not call(calls, calls.play, state, frame.action, stack[level + 1]):
                    return
                frame.action += 1
                level += 1
                below = frames[level]
                below.action, below.alpha, below.beta = 0, frame.alpha, frame.beta
                continue
            level -= 1
            if level >= 0 and stack[level, MOVER]:
                frames[level].beta = min(frames[level].beta, value)
            elif level >= 0:
                frames[level].alpha = max(frames[level].alpha, value)
        values[row] = value


@helper
def _random_action(state: States, actions: int, draw: np.uint64) -> int:
    """`draw` is a random number of 32 bits."""
    choices = 0
    for action in range(actions):
        choices += state[LEGAL + action]
    skipped = int64(draw) * choices >> 32
    for action in range(actions):
        skipped -= state[LEGAL + action]
        if skipped < 0:
            break
    return action


@kernel
def _rollouts(
    calls: Calls,
    moves: _Moves,
    actions: int,
    counts: np.ndarray,
    pair: States,
    seed: np.uint64,
    values: Floats,
) -> None:
    for row in range(len(values)):
        total, before = 0.0, moves.states[moves.rows[row]]
        for _ in range(counts[row]):
            state, after = pair[0], pair[1]
            if not call(calls, calls.play, before, moves.actions[row], state):
                return
            while not state[OVER]:
                seed = seed * np.uint64(6364136223846793005) + np.uint64(1)  # Knuth's multiplier.
                action = _random_action(state, actions, seed >> np.uint64(32))
                if not call(calls, calls.play, state, action, after):
                    return
                state, after = after, state
            total += value_for(int64(0), state)
        values[row] = total / counts[row]
