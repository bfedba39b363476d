"""A game in progress: a board, the dice to play, and the seed of every later roll.

Two games from one position see the same rolls, whatever is played. That mirrors a match's dice.
"""

import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray

from backgammon.engine.rules import CELLS, START, Boards, Codes, Dice, played
from selfplay_common.splitmix import STRIDE, mixed

POSITION = np.dtype([("board", "i1", CELLS), ("dice", "u1", 2), ("seat", "u1"), ("seed", "u8")])
Positions = NDArray[np.void]
Seeds = NDArray[np.uint64]


def openings(count: int, rng: Generator) -> Positions:
    """The start, with seat 0 to play a roll that is no double."""
    seeds = np.empty(0, np.uint64)
    while len(seeds) < count:
        drawn = rng.integers(2**64, size=count, dtype=np.uint64)
        seeds = np.concatenate([seeds, drawn[np.not_equal(*roll(drawn).T)]])
    return positions_of(np.tile(START, (count, 1)), seeds[:count])


def positions_of(boards: Boards, seeds: Seeds, seats: NDArray[np.uint8] | int = 0) -> Positions:
    positions = np.empty(len(boards), POSITION)
    positions["board"], positions["dice"] = boards, roll(seeds)
    positions["seat"], positions["seed"] = seats, seeds
    return positions


def advanced(positions: Positions, codes: Codes, rng: Generator | None = None) -> Positions:
    """Make one play in each position and roll for the opponent. `rng` draws later rolls afresh."""
    count, boards = len(positions), played(positions["board"], codes, turn=True)
    seeds = rng.integers(2**64, size=count, dtype=np.uint64) if rng else positions["seed"] + STRIDE
    return positions_of(boards, seeds, 1 - positions["seat"])


def roll(seeds: Seeds) -> Dice:
    return np.column_stack(np.divmod(mixed(seeds) % np.uint64(36), 6)).astype(np.uint8) + 1
