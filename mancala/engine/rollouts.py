"""Plain Monte Carlo tree search: UCT (Kocsis and Szepesvari, 2006) with random playouts."""

import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray

from mancala.engine.rules import (
    OVER,
    PASSED,
    Boards,
    Positions,
    copy_board,
    pits_of,
    step,
    store_margin,
)
from mancala.engine.variant import Variant
from selfplay_common.arrays import Floats
from selfplay_common.jit import helper, int64, kernel

EXPLORATION = 1.4
_NODE = np.dtype([("parent", "i8"), ("sign", "f8"), ("visits", "f8"), ("total", "f8")])
"""`total` sums results for the mover at the parent; `sign` is -1 if the node's mover is another."""


@helper
def _random_action(board: Boards, pits: int, state: NDArray[np.uint64]) -> int:
    while True:
        state[0] = state[0] * np.uint64(6364136223846793005) + np.uint64(1442695040888963407)
        action = int64(((state[0] >> np.uint64(32)) * np.uint64(pits)) >> np.uint64(32))
        if board[action] > 0:
            return action


@helper
def _best_action(board: Boards, nodes: np.ndarray, node: int, children: NDArray[np.int64]) -> int:
    choice, best, reach = 0, -np.inf, np.log(nodes[node].visits + 1)
    for action in range(len(children)):
        child, score = nodes[children[action]], np.inf
        if children[action] > 0:
            score = child.total / child.visits + EXPLORATION * np.sqrt(reach / child.visits)
        if board[action] > 0 and score > best:
            choice, best = action, score
    return choice


@kernel
def _search(
    positions: Positions,
    empty_capture: bool,
    nodes: np.ndarray,
    children: NDArray[np.int64],
    board: Boards,
    state: NDArray[np.uint64],
    out: Floats,
) -> None:
    pits = out.shape[1]
    for row in range(len(positions)):
        for new in range(len(nodes)):
            nodes[new].visits = nodes[new].total = 0
            for action in range(pits):
                children[new, action] = 0
            if new == 0:
                continue
            copy_board(positions[row], board, pits)
            # `view` is 1 while the board is seen by the mover at `node`.
            node, view, result = int64(0), 1, PASSED
            while result != OVER:
                in_tree = node != new
                if in_tree:
                    action = _best_action(board, nodes, node, children[node])
                else:
                    action = _random_action(board, pits, state)
                result = step(board, board, pits, action, empty_capture)
                sign = -1 if result == PASSED else 1
                if not in_tree:
                    view *= sign
                    continue
                if children[node, action] == 0:
                    children[node, action], nodes[new].parent, nodes[new].sign = new, node, sign
                node = children[node, action]
            value = np.float64(view * np.sign(store_margin(board, pits)))
            nodes[0].visits += 1
            while node > 0:
                value *= nodes[node].sign
                nodes[node].visits += 1
                nodes[node].total += value
                node = nodes[node].parent
        for action in range(pits):
            out[row, action] = nodes[children[0, action]].visits if children[0, action] else 0


def rollout_search(positions: Positions, variant: Variant, playouts: int, rng: Generator) -> Floats:
    """(n, pits): each action's visits after `playouts` from each unfinished position."""
    pits = pits_of(positions)
    out = np.empty((len(positions), pits), np.float32)
    _search(
        np.array(positions, order="C"),
        variant.empty_capture,
        np.empty(playouts + 1, _NODE),
        np.empty((playouts + 1, pits), np.int64),
        np.empty(2 * pits + 2, np.uint8),
        rng.integers(2**63, size=1, dtype=np.uint64),
        out,
    )
    return out
