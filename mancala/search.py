"""Our PUCT (Silver et al., 2017), over many positions at once with one network call a step.

Each position has its own tree. A step runs each tree's simulations until one needs the network;
leaves that are finished, in the endgame table or in the evaluation cache cost no pass. Every value
is from the view of the side to move at its node.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from common.arrays import Floats
from common.jit import helper, kernel
from mancala.endgames import Table, table_index
from mancala.features import features
from mancala.forward import Network
from mancala.priors import tactical_priors
from mancala.rules import (
    OVER,
    PASSED,
    Boards,
    Positions,
    Variant,
    copy_board,
    step,
    stones_in_play,
    store_margin,
)

PRIOR, VISITS, TOTAL, CHILD = range(4)
_UNTRIED, _EXACT = 0, -1
_NODE = np.dtype([("parent", "i4"), ("value", "f4"), ("action", "i2"), ("sign", "i2")], align=True)
_TREE = np.dtype([("nodes", "i4"), ("wanted", "i4"), ("done", "i4")])
"""How many nodes a tree has, and how many simulations it is to have and has begun."""


class Tuning(NamedTuple):
    exploration: float
    """The constant of PUCT."""
    first_play: float
    """An untried move is taken to be this much worse than its node."""
    noise_weight: float = 0.0
    tactical: bool = False


class _Forest(NamedTuple):
    trees: np.ndarray
    """[tree]: a _TREE."""
    nodes: np.ndarray
    """[tree, node]: a _NODE. Node 0 is the root."""
    boards: Boards
    """[tree, node, pocket]"""
    edges: Floats
    """[tree, node, PRIOR | VISITS | TOTAL | CHILD, action]"""
    noise: Floats
    """[tree, action]"""


class _Cache(NamedTuple):
    keys: NDArray[np.uint64]
    answers: Floats
    """[slot]: the priors, then the value."""


@dataclass(frozen=True)
class Searched:
    """The roots after a search. Arrays are (n, pits) unless marked."""

    priors: Floats
    visits: Floats
    values: Floats
    """Each action's mean result for the mover, or the network's value of the root if untried."""


@helper
def _hash(board: Boards, pits: int) -> np.uint64:
    key = np.uint64(0xCBF29CE484222325)
    for pocket in range(2 * pits + 2):
        key = (key ^ np.uint64(board[pocket])) * np.uint64(0x9E3779B97F4A7C15)
    return key


@helper
def _slot(key: np.uint64, cache: _Cache) -> np.uint64:
    return (key >> np.uint64(32)) & np.uint64(len(cache.keys) - 1)


@helper
def _back_up(nodes: np.ndarray, edges: Floats, node: int, action: int, value: float) -> None:
    """Add a result, seen from `node`, to its edge `action` and to every edge above."""
    while True:
        edges[node, VISITS, action] += 1
        edges[node, TOTAL, action] += value
        if node == 0:
            return
        # A last stone in the store keeps the turn, so depth says nothing about whose value it is.
        value *= nodes[node].sign
        node, action = nodes[node].parent, nodes[node].action


@helper
def _expand(forest: _Forest, tree: int, pits: int, answer: Floats, noise_weight: float) -> None:
    """Give the tree's newest board its priors and value, which makes it a node."""
    nodes, edges, node = forest.nodes[tree], forest.edges[tree], forest.trees[tree].nodes
    forest.trees[tree].nodes += 1
    new = nodes[node]
    new.value = answer[pits]
    for action in range(pits):
        edges[node, PRIOR, action] = answer[action]
        edges[node, VISITS, action] = edges[node, TOTAL, action] = edges[node, CHILD, action] = 0
    if node == 0:
        for action in range(pits):
            edges[0, PRIOR, action] += noise_weight * (forest.noise[tree, action] - answer[action])
    else:
        edges[new.parent, CHILD, new.action] = node
        value = np.float64(new.sign * new.value)
        _back_up(nodes, edges, np.int64(new.parent), np.int64(new.action), value)


@helper
def _select(edges: Floats, board: Boards, pits: int, value: float, tuning: Tuning) -> int:
    visits = np.float32(1)
    for action in range(pits):
        visits += edges[VISITS, action]
    reach = np.float32(tuning.exploration) * np.sqrt(visits)
    untried = np.float32(value - tuning.first_play)
    choice, best = 0, np.float32(-np.inf)
    for action in range(pits):
        count = edges[VISITS, action]
        score = edges[TOTAL, action] / count if count > 0 else untried
        score += reach * edges[PRIOR, action] / (count + np.float32(1))
        if board[action] > 0 and score > best:
            choice, best = action, score
    return choice


@helper
def _descend(
    forest: _Forest, tree: int, pits: int, tuning: Tuning, table: Table, utility: Floats
) -> bool:
    """Begin a simulation. True if it made a new board to evaluate; else it is already complete."""
    nodes, edges, boards = forest.nodes[tree], forest.edges[tree], forest.boards[tree]
    node, new = np.int64(0), forest.trees[tree].nodes
    while True:
        action = _select(edges[node], boards[node], pits, nodes[node].value, tuning)
        child = np.int64(edges[node, CHILD, action])
        if child <= _UNTRIED:
            break
        node = child
    if child == _EXACT:
        value = edges[node, TOTAL, action] / edges[node, VISITS, action]
    else:
        after = boards[new]
        result = step(boards[node], after, pits, action)
        sign = -1 if result == PASSED else 1
        if stones_in_play(after, pits) > table.stones:
            nodes[new].parent, nodes[new].action, nodes[new].sign = node, action, sign
            return True
        margin = store_margin(after, pits)
        if result != OVER:
            margin += table.gains[table_index(after, pits, table)]
        value = utility[len(utility) // 2 + sign * margin]
        edges[node, CHILD, action] = _EXACT
    _back_up(nodes, edges, node, action, np.float64(value))
    return False


@kernel
def _advance(
    forest: _Forest,
    waiting: NDArray[np.int32],
    answers: Floats,
    tuning: Tuning,
    table: Table,
    utility: Floats,
    cache: _Cache,
    leaves: Positions,
) -> int:
    """Take the `answers` for the `waiting` trees, if any, and run those trees on.

    Returns how many trees now wait. They are at the front of `waiting`, their boards in `leaves`.
    """
    pits, count = forest.noise.shape[1], 0
    for row in range(len(waiting)):
        tree = waiting[row]
        state = forest.trees[tree]
        answered, unanswered = len(answers) > 0, state.nodes == 0
        while True:
            if answered or unanswered:
                board = forest.boards[tree, state.nodes]
                key = _hash(board, pits)
                slot = _slot(key, cache)
                if answered:
                    cache.keys[slot] = key
                    for column in range(pits + 1):
                        cache.answers[slot, column] = answers[row, column]
                elif cache.keys[slot] != key:
                    copy_board(board, leaves[count], pits)
                    waiting[count] = tree
                    count += 1
                    break
                _expand(forest, tree, pits, cache.answers[slot], tuning.noise_weight)
            if state.done == state.wanted:
                break
            answered, unanswered = False, _descend(forest, tree, pits, tuning, table, utility)
            state.done += 1
    return count


@kernel
def _answer(
    leaves: Positions, inputs: Floats, logits: Floats, values: Floats, tactical: bool, out: Floats
) -> None:
    """Each leaf's priors, a softmax over its legal actions, and then its value."""
    pits = logits.shape[1]
    for row in range(len(leaves)):
        top, total = np.float32(-np.inf), np.float32(0)
        for action in range(pits):
            top = max(top, logits[row, action] if leaves[row, action] else top)
        for action in range(pits):
            # (1 + x / 256) ** 256 is within 2% of exp(x) for x above -3, and far cheaper.
            share = max(
                np.float32(1) + (logits[row, action] - top) / np.float32(256), np.float32(0.9)
            )
            for _ in range(8):
                share *= share
            out[row, action] = share if leaves[row, action] else np.float32(0)
            total += out[row, action]
        for action in range(pits):
            out[row, action] /= total
        if tactical:
            tactical_priors(out[row], inputs[row], leaves[row], pits)
        out[row, pits] = values[row]


class Search:
    """Searches with one network, whose answers it keeps in a cache of 2 ** `cache_bits` boards.

    `utility[total + margin]` is the value of a final margin, on the network's scale.
    """

    def __init__(
        self,
        network: Network,
        variant: Variant,
        table: Table,
        utility: Floats,
        tuning: Tuning,
        cache_bits: int = 16,
    ) -> None:
        self._network, self._variant, self._table = network, variant, table
        self._utility, self._tuning = utility, tuning
        slots = 2**cache_bits
        self._cache = _Cache(
            np.zeros(slots, np.uint64), np.empty((slots, variant.pits + 1), np.float32)
        )
        self.simulations = 0
        """Run so far."""
        self.passes = 0
        """Boards sent to the network so far, roots included."""

    def run(
        self, positions: Positions, simulations: NDArray[np.integer], noise: Floats | None = None
    ) -> Searched:
        """Give each unfinished position its number of `simulations`, with `noise` at its root."""
        count, pits, size = len(positions), self._variant.pits, int(simulations.max()) + 2
        forest = _Forest(
            np.zeros(count, _TREE),
            np.empty((count, size), _NODE),
            np.empty((count, size, 2 * pits + 2), np.uint8),
            np.empty((count, size, 4, pits), np.float32),
            np.zeros((count, pits), np.float32) if noise is None else noise,
        )
        forest.trees["wanted"], forest.boards[:, 0] = simulations, positions[:, :-1]
        self._grow(forest)
        self.simulations += int(simulations.sum())
        priors, visits, totals, _ = forest.edges[:, 0].swapaxes(0, 1).copy()
        untried = forest.nodes["value"][:, :1]
        return Searched(priors, visits, np.where(visits, totals / np.maximum(visits, 1), untried))

    def _grow(self, forest: _Forest) -> None:
        count, pits = forest.noise.shape
        waiting = np.arange(count, dtype=np.int32)
        leaves = np.zeros((count, 2 * pits + 3), np.uint8)
        answers = np.empty((0, pits + 1), np.float32)
        shared = self._tuning, self._table, self._utility, self._cache
        while count := _advance(forest, waiting[:count], answers, *shared, leaves):
            inputs = features(leaves[:count], self._variant.total)
            logits, values = map(np.ascontiguousarray, self._network(inputs))
            answers = np.empty((count, pits + 1), np.float32)
            _answer(leaves[:count], inputs, logits, values, self._tuning.tactical, answers)
            self.passes += count
