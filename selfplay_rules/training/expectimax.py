"""Looking a fixed number of moves ahead in any game, by arrays of all the positions at a depth."""

from collections.abc import Callable

import numpy as np

from selfplay_common.arrays import Floats
from selfplay_rules.engine.engine import Engine, States

Leaf = Callable[[States], Floats]
"""Gives the scores to expect, with a seat to move in each state."""
_STATES_AT_ONCE = 256
_MOST_ROLLS = 2
"""After so many rolls in a row, the others are sampled."""


def expectimax(engine: Engine, leaf: Leaf, states: States, depth: int) -> Floats:
    """(n, actions): each action's value for the mover, `depth` moves ahead. NaN if it is illegal.

    Each seat plays for its own score, and a roll of the dice is no move.
    """
    rows, actions = np.nonzero(legal := engine.legal(states))
    scores = _worths(engine, leaf, engine.play(states[rows], actions), depth - 1, 0)
    found = np.full(legal.shape, np.nan, np.float32)
    found[rows, actions] = scores[np.arange(len(rows)), engine.movers(states)[rows]]
    return found


def _worths(engine: Engine, leaf: Leaf, states: States, depth: int, rolls: int) -> Floats:
    if len(states) > _STATES_AT_ONCE:
        halves = np.array_split(states, 2)
        return np.concatenate([_worths(engine, leaf, half, depth, rolls) for half in halves])
    if rolls == _MOST_ROLLS:  # With dice of its own, and not those that the game has in store.
        states = engine.rolled(engine.seeded(states, np.random.default_rng(0)))
    over, dice = engine.finished(states), engine.at_chance(states)
    worths, going = np.zeros((len(states), engine.sizes.seats), np.float32), ~(over | dice)
    worths[over] = engine.scores(states[over])
    if dice.any():
        rows, outcomes = np.nonzero(odds := engine.odds(states))
        after = _worths(engine, leaf, engine.play(states[rows], outcomes), depth, rolls + 1)
        np.add.at(worths, rows, odds[rows, outcomes, None] * after)
    if going.any() and not depth:
        worths[going] = leaf(states[going])
    elif going.any():
        rows, actions = np.nonzero(engine.legal(states))
        after = _worths(engine, leaf, engine.play(states[rows], actions), depth - 1, 0)
        order = np.lexsort((after[np.arange(len(rows)), engine.movers(states)[rows]], rows))
        worths[rows[order]] = after[order]  # The best of each row is written last.
    return worths
