"""How deep the client gets in its time, counted in forward passes so that it is repeatable."""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from mancala.client import layout
from mancala.client.alphabeta import client_alphabeta
from mancala.client.weights import KalahWeights
from mancala.engine import rules
from mancala.engine.features import features
from mancala.engine.rules import Positions
from selfplay_common.arrays import Network

DEFAULT_MILLISECONDS, DEFAULT_DEEPEST = 600, 6
GROWTH = 5
"""The client expects each depth to take this many times as long as the one before."""

_TIMED = {(64, 2): 0.037, (128, 2): 0.13, (128, 4): 0.23, (256, 2): 0.55, (768, 4): 12.1}
"""The milliseconds of one forward pass in the client on one server core, by (width, blocks)."""


class TimedMoves(NamedTuple):
    actions: NDArray[np.int64]
    depths: NDArray[np.int64]
    """The last depth searched; 0 if the model has no value head."""


def pass_milliseconds(model: KalahWeights) -> float:
    """Estimate the milliseconds of a pass in the client, from the sizes timed on the JVM."""
    sizes = [sum(math.prod(shape) for _, shape in layout.v2_shapes(6, *size)) for size in _TIMED]
    size = sum(math.prod(shape) for _, shape in layout.shapes(model.arrays, model.variant.pits))
    rate = np.interp(np.log(size), np.log(sizes), np.log(np.array([*_TIMED.values()]) / sizes))
    return float(size * np.exp(rate))


def timed_moves(
    model: KalahWeights,
    network: Network,
    positions: Positions,
    milliseconds: float = DEFAULT_MILLISECONDS,
    deepest: int = DEFAULT_DEEPEST,
) -> TimedMoves:
    """The client's iterative deepening on unfinished positions. `network` computes `model`."""
    actions, depths, spent = np.zeros((3, len(positions)), np.int64)
    if not model.has_value:
        logits = network(features(positions, model.variant))[0]
        return TimedMoves(np.where(rules.legal(positions), logits, -np.inf).argmax(axis=1), depths)
    budget, rows = milliseconds / pass_milliseconds(model), np.arange(len(positions))
    for depth in range(1, deepest + 1):
        found = client_alphabeta(network, positions[rows], model.variant, depth)
        actions[rows], depths[rows] = found.actions, depth
        spent[rows] += found.passes
        rows = rows[spent[rows] + GROWTH * found.passes <= budget]
    return TimedMoves(actions, depths)
