"""The client's PUCT, visit for visit, so that a model is measured as it will be played.

Each position gets a fresh tree. Values, results and proofs at a node are its mover's. The
arithmetic is float32, like the client's, because a rounding can decide a selection.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from mancala.engine.features import features
from mancala.engine.priors import tactical_priors
from mancala.engine.rules import OVER, PASSED, Positions, legal, step, store_margin
from mancala.engine.variant import Variant
from selfplay_common.arrays import Floats, Network
from selfplay_common.jit import helper, kernel

EXPLORATION = np.float32(1.5)
VALUE_SHARE, MARGIN_SHARE = np.float32(0.7), np.float32(0.3)
LONGEST_PATH = 64
LOSS, WIN, UNPROVEN = -1, 1, 2

MOST_NODES = 2**19
"""Positions are searched in groups of at most this many nodes: about 70 MB at six pits."""
MOST_TREES = 4096
"""The most trees searched together, which bounds the network's batch where trees are small."""

Integers = NDArray[np.int32]


@dataclass(frozen=True)
class ClientMoves:
    """What the client does in each of n positions. A forced move is played without a search."""

    actions: NDArray[np.int64]
    """(n,): the move, or -1 on a finished board."""
    visits: Integers
    """(n, pits): visits of the root's actions; zeros without a search."""
    simulations: Integers
    """(n,): fewer than asked once the root is proven; 0 without a search."""
    q: Floats
    """(n,): the mover's mean result after the move; NaN without a search."""


class _Forest(NamedTuple):
    """Trees in one pool of nodes. Node t is the root of tree t, so child 0 can mean none."""

    boards: Positions  # (nodes, pockets + 1); the side is not kept
    parent: NDArray[np.int64]  # (nodes,); -1 at a root
    action: NDArray[np.int64]  # (nodes,): the parent's action that leads here
    sign: NDArray[np.int8]  # (nodes,): -1 if the mover is not the parent's
    children: Integers  # (nodes, pits)
    priors: Floats  # (nodes, pits)
    visits: Integers  # (nodes, pits)
    results: Floats  # (nodes, pits): summed over the visits
    proofs: NDArray[np.int8]  # (nodes, pits): an action's outcome, or UNPROVEN


@helper
def _expand(forest: _Forest, node: int, logits: Floats, row: Floats, pits: int) -> None:
    board, priors = forest.boards[node], forest.priors[node]
    top, total = np.float32(-np.inf), np.float32(0)
    for action in range(pits):
        if board[action] > 0 and logits[action] > top:
            top = logits[action]
    for action in range(pits):
        if board[action] > 0:
            priors[action] = np.exp(np.float64(logits[action] - top))
            total += priors[action]
    for action in range(pits):
        priors[action] /= total
    tactical_priors(priors, row, board, pits)


@helper
def _proof(forest: _Forest, node: int, pits: int) -> int:
    """The node's outcome, if one action is a proven win or all are proven."""
    best = LOSS
    for action in range(pits):
        if forest.boards[node, action] > 0:
            proof = forest.proofs[node, action]
            if proof == WIN:
                return WIN
            if proof > best:
                best = proof
    return best


@helper
def _select(forest: _Forest, node: int, pits: int) -> int:
    """The action to try at an unproven node, which has no proven win and not only losses."""
    visits = 1
    for action in range(pits):
        visits += forest.visits[node, action]
    root = np.sqrt(np.float32(visits))
    best, top = -1, np.float32(0)
    for action in range(pits):
        if forest.boards[node, action] > 0 and forest.proofs[node, action] != LOSS:
            count = np.float32(forest.visits[node, action])
            q = forest.results[node, action] / count if count > 0 else np.float32(0)
            score = q + EXPLORATION * forest.priors[node, action] * root / (np.float32(1) + count)
            if best < 0 or score > top:
                best, top = action, score
    return best


@helper
def _back_up(forest: _Forest, node: int, action: int, value: np.float32, pits: int) -> None:
    """Count a simulation that left `node` by `action`, and carry its value and proofs up."""
    while node >= 0:
        forest.visits[node, action] += 1
        forest.results[node, action] += value
        proof, sign = _proof(forest, node, pits), forest.sign[node]
        node, action = forest.parent[node], forest.action[node]
        # An extra turn keeps the mover, so depth says nothing about whose value this is.
        value *= np.float32(sign)
        if node >= 0 and proof != UNPROVEN:
            forest.proofs[node, action] = proof * sign


@kernel
def _absorb(
    forest: _Forest, first: int, rows: Floats, logits: Floats, values: Floats, total: int
) -> None:
    """Give each node from `first` on its priors, and finish the simulation that reached it."""
    pits = logits.shape[1]
    for index in range(len(rows)):
        leaf = first + index
        _expand(forest, leaf, logits[index], rows[index], pits)
        margin = np.float32(store_margin(forest.boards[leaf], pits)) / np.float32(total)
        value = VALUE_SHARE * values[index] + MARGIN_SHARE * margin
        if abs(value) > 1:
            value /= abs(value)
        # A root has no parent, so its value is dropped.
        value *= np.float32(forest.sign[leaf])
        _back_up(forest, forest.parent[leaf], forest.action[leaf], value, pits)


@kernel
def _descend(forest: _Forest, spent: Integers, budget: int, used: int, empty_capture: bool) -> int:
    """Simulate in each tree until it adds a node or is done. Return the new count of nodes."""
    pits = forest.priors.shape[1]
    for tree in range(len(spent)):
        waiting = False
        while not waiting and spent[tree] < budget and _proof(forest, tree, pits) == UNPROVEN:
            spent[tree] += 1
            node, edges = tree, 1
            while True:
                action = _select(forest, node, pits)
                child = forest.children[node, action]
                if child == 0 or forest.proofs[node, action] != UNPROVEN or edges == LONGEST_PATH:
                    break
                node, edges = child, edges + 1
            # Selection offers no proven action but a draw, which scores 0 as an endless path does.
            value = np.float32(0)
            if forest.proofs[node, action] == UNPROVEN and edges < LONGEST_PATH:
                board = forest.boards[used]
                result = step(forest.boards[node], board, pits, action, empty_capture)
                if result == OVER:
                    margin = store_margin(board, pits)
                    forest.proofs[node, action] = (margin > 0) - (margin < 0)
                    value = np.float32(forest.proofs[node, action])
                else:
                    forest.children[node, action] = used
                    forest.parent[used], forest.action[used] = node, action
                    forest.sign[used] = -1 if result == PASSED else 1
                    used, waiting = used + 1, True
            if not waiting:
                _back_up(forest, node, action, value, pits)
    return used


def _grow(network: Network, positions: Positions, variant: Variant, budget: int) -> _Forest:
    """Search every position, with one network call for the newest node of all the trees."""
    trees, pits = legal(positions).shape
    nodes = trees * (budget + 1)
    forest = _Forest(
        boards=np.zeros((nodes, positions.shape[1]), np.uint8),
        parent=np.full(nodes, -1, np.int64),
        action=np.zeros(nodes, np.int64),
        sign=np.ones(nodes, np.int8),
        children=np.zeros((nodes, pits), np.int32),
        priors=np.zeros((nodes, pits), np.float32),
        visits=np.zeros((nodes, pits), np.int32),
        results=np.zeros((nodes, pits), np.float32),
        proofs=np.full((nodes, pits), UNPROVEN, np.int8),
    )
    forest.boards[:trees] = positions
    spent = np.zeros(trees, np.int32)
    expanded, used = 0, trees
    while expanded < used:
        rows = features(forest.boards[expanded:used], variant)
        # Copies, so that the kernel is compiled for one kind of array whatever the network gives.
        logits, values = (np.array(part, np.float32, order="C") for part in network(rows))
        if logits.shape != (len(rows), pits) or values.shape != (len(rows),):
            raise ValueError(f"the network gave {logits.shape} and {values.shape} for {pits} pits")
        _absorb(forest, expanded, rows, logits, values, variant.total)
        expanded, used = used, _descend(forest, spent, budget, used, variant.empty_capture)
    return forest


def client_puct(
    network: Network, positions: Positions, variant: Variant, simulations: int = 200
) -> ClientMoves:
    """The client's move in each position, at its default settings and with no time limit."""
    if simulations < 1:
        raise ValueError(f"a search needs at least 1 simulation, not {simulations}")
    allowed = legal(positions)
    actions = np.where(allowed.any(axis=1), allowed.argmax(axis=1), -1)
    visits = np.zeros(allowed.shape, np.int32)
    q = np.full(len(positions), np.nan, np.float32)
    searched = np.flatnonzero(allowed.sum(axis=1) > 1)
    size = max(1, min(MOST_TREES, MOST_NODES // (simulations + 1)))
    for first in range(0, len(searched), size):
        group = searched[first : first + size]
        forest = _grow(network, positions[group], variant, simulations)
        roots = np.arange(len(group))
        won = forest.proofs[roots] == WIN
        visits[group] = forest.visits[roots]
        chosen = np.where(won.any(axis=1), won.argmax(axis=1), visits[group].argmax(axis=1))
        actions[group] = chosen
        q[group] = forest.results[roots, chosen] / visits[group, chosen]
        del forest  # Frees this tree before the next is made.
    return ClientMoves(actions, visits, visits.sum(axis=1, dtype=np.int32), q)
