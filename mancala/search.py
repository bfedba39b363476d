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
from common.jit import helper, int64, kernel
from mancala.endgames import Table, table_index
from mancala.features import features
from mancala.forward import Network
from mancala.priors import tactical_priors
from mancala.rules import (
    OVER,
    PASSED,
    Actions,
    Boards,
    Positions,
    copy_board,
    step,
    stones_in_play,
    store_margin,
)
from mancala.variant import Variant

BLOCK = 1024
"""Trees grown together. More would fall out of the processor's cache, and fill no batch better."""
PRIOR, VISITS, MEAN, CHILD = range(4)
_UNTRIED, _EXACT, _WAITING = 0, -1, -2
_NODE = np.dtype([("parent", "i4"), ("action", "i2"), ("sign", "i2")], align=True)
_TREE = np.dtype([("nodes", "i4"), ("left", "i4"), ("waiting", "i4")])
"""How many nodes a tree has, simulations still to begin, and nodes waiting for the network."""
_NO_EDGES = np.empty(0, np.float32)


class Tuning(NamedTuple):
    exploration: float
    """The constant of PUCT."""
    first_play: float
    """An untried move is taken to be this much worse than its node."""
    noise_weight: float = 0.0
    tactical: bool = False
    width: int = 1
    """How many simulations of one tree may wait for the network together. More fill a batch from
    few positions, at some cost in selectivity."""


class _Forest(NamedTuple):
    trees: np.ndarray
    """[tree]: a _TREE."""
    nodes: np.ndarray
    """[tree, node]: a _NODE. Node 0 is the root."""
    boards: Boards
    """[tree, node, pocket]"""
    edges: Floats
    """[tree, node, PRIOR | VISITS | MEAN | CHILD, action]"""
    noise: Floats
    """[tree, action]"""
    waiting: NDArray[np.int32]
    """[tree, width]: the nodes that the network has been asked about."""
    actions: Actions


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
    """Each action's mean result for the mover, or a guess from the root's value if untried."""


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
def _back_up(
    nodes: np.ndarray, edges: Floats, node: int, action: int, value: float, visits: float
) -> None:
    """Give a result, seen from `node`, to `visits` already counted on the way to `action`."""
    while True:
        mean = edges[node, MEAN, action]
        edges[node, MEAN, action] += (value - mean) * visits / edges[node, VISITS, action]
        if node == 0:
            return
        # A last stone in the store keeps the turn, so depth says nothing about whose value it is.
        value *= nodes[node].sign
        node, action = nodes[node].parent, nodes[node].action


@helper
def _expand(forest: _Forest, tree: int, node: int, answer: Floats, tuning: Tuning) -> None:
    """Give a new node its priors and value."""
    nodes, edges, pits = forest.nodes[tree], forest.edges[tree], len(forest.actions)
    for action in range(pits):
        edges[node, PRIOR, action] = answer[action]
        edges[node, MEAN, action] = answer[pits] - tuning.first_play
        edges[node, VISITS, action] = edges[node, CHILD, action] = 0
    if node == 0:
        for action in range(pits):
            noise = forest.noise[tree, action]
            edges[0, PRIOR, action] += tuning.noise_weight * (noise - answer[action])
    else:
        parent, action = int64(nodes[node].parent), int64(nodes[node].action)
        edges[parent, CHILD, action] = node
        value, visits = nodes[node].sign * answer[pits], edges[parent, VISITS, action]
        _back_up(nodes, edges, parent, action, np.float64(value), np.float64(visits))


@helper
def _select(edges: Floats, board: Boards, pits: int, exploration: float) -> int:
    visits = np.float32(1)
    for action in range(pits):
        visits += edges[VISITS, action]
    reach = np.float32(exploration) * np.sqrt(visits)
    choice, best = 0, np.float32(-np.inf)
    for action in range(pits):
        bonus = reach * edges[PRIOR, action] / (edges[VISITS, action] + np.float32(1))
        score = edges[MEAN, action] + bonus if board[action] else np.float32(-np.inf)
        if score > best:
            choice, best = action, score
    return choice


@helper
def _descend(forest: _Forest, tree: int, tuning: Tuning, table: Table, utility: Floats) -> int:
    """Begin a simulation. Return the new node that it ends in, or else _EXACT or _WAITING.

    Visits are counted on the way down, which steers simulations that wait together apart.
    """
    nodes, edges, boards = forest.nodes[tree], forest.edges[tree], forest.boards[tree]
    node, new, pits = int64(0), int64(forest.trees[tree].nodes), len(forest.actions)
    while True:
        action = _select(edges[node], boards[node], pits, tuning.exploration)
        edges[node, VISITS, action] += 1
        child = int64(edges[node, CHILD, action])
        if child <= _UNTRIED:
            break
        node = child & 0x7FFFFFFF  # Known not to be negative, it indexes with no wrap-round check.
    if child == _WAITING:
        return child
    value = edges[node, MEAN, action]
    if child == _UNTRIED:
        after = boards[new]
        result = step(boards[node], after, pits, action, table.empty_capture)
        sign = -1 if result == PASSED else 1
        if stones_in_play(after, pits) > table.stones:
            nodes[new].parent, nodes[new].action, nodes[new].sign = node, action, sign
            edges[node, CHILD, action] = _WAITING
            forest.trees[tree].nodes += 1
            return new
        margin = store_margin(after, pits)
        if result != OVER:
            margin += table.gains[table_index(after, pits, table)]
        value = utility[len(utility) // 2 + sign * margin]
        edges[node, CHILD, action] = _EXACT
    _back_up(nodes, edges, node, action, np.float64(value), np.float64(1))
    return _EXACT


@kernel
def _advance(
    forest: _Forest,
    answers: Floats,
    tuning: Tuning,
    table: Table,
    utility: Floats,
    cache: _Cache,
    leaves: Positions,
) -> int:
    """Take the `answers` to the last call's `leaves`, run the trees on, and count the new ones."""
    pits, taken, count = len(forest.actions), 0, 0
    for tree in range(len(forest.trees)):
        state, boards = forest.trees[tree], forest.boards[tree]
        for node in forest.waiting[tree, : state.waiting]:
            key = _hash(boards[node], pits)
            slot = _slot(key, cache)
            cache.keys[slot] = key
            for column in range(pits + 1):
                cache.answers[slot, column] = answers[taken, column]
            _expand(forest, tree, int64(node), answers[taken], tuning)
            taken += 1
        state.waiting = held = 0
        # A young tree has too few branches to spread many simulations over.
        while state.left > 0 and held < min(tuning.width, 1 + state.nodes // 8):
            if state.nodes == 0:
                leaf, state.nodes = 0, 1
            else:
                leaf = _descend(forest, tree, tuning, table, utility)
                state.left -= 1
            held += leaf == _WAITING
            if leaf >= 0:
                key = _hash(boards[leaf], pits)
                slot = _slot(key, cache)
                if cache.keys[slot] == key:
                    _expand(forest, tree, int64(leaf), cache.answers[slot], tuning)
                else:
                    copy_board(boards[leaf], leaves[count], pits)
                    forest.waiting[tree, state.waiting] = leaf
                    state.waiting, held, count = state.waiting + 1, held + 1, count + 1
    return count


@kernel
def _answer(
    leaves: Positions,
    inputs: Floats,
    logits: Floats,
    values: Floats,
    tactical: bool,
    actions: Actions,
    out: Floats,
) -> None:
    """Each leaf's priors, a softmax over its legal actions, and then its value."""
    pits = len(actions)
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
        self._edges = _NO_EDGES
        self.simulations = 0
        """Run so far."""
        self.passes = 0
        """Boards sent to the network so far, roots included."""

    def run(
        self, positions: Positions, simulations: NDArray[np.integer], noise: Floats | None = None
    ) -> Searched:
        """Give each unfinished position at least one simulation, with `noise` at its root."""
        blocks = [slice(first, first + BLOCK) for first in range(0, len(positions), BLOCK)]
        noise = (
            np.zeros((len(positions), self._variant.pits), np.float32) if noise is None else noise
        )
        roots = [self._grow(positions[rows], simulations[rows], noise[rows]) for rows in blocks]
        self.simulations += int(simulations.sum())
        return Searched(*np.concatenate(roots).swapaxes(0, 1).copy())

    def line(self, action: int) -> list[int]:
        """`action`, and then the most visited ones, in the tree of the last position searched."""
        edges, node, line = self._edges[-1], 0, [action]
        while (node := int(edges[node, CHILD, line[-1]])) > 0 and edges[node, VISITS].max() > 1:
            line.append(int(edges[node, VISITS].argmax()))
        return line

    def _grow(
        self, positions: Positions, simulations: NDArray[np.integer], noise: Floats
    ) -> Floats:
        """The roots' priors, visits and means: (n, 3, pits)."""
        count, pits, size = len(positions), self._variant.pits, int(simulations.max()) + 1
        self._edges = _NO_EDGES  # Frees the last trees before the next are made.
        forest = _Forest(
            np.zeros(count, _TREE),
            np.empty((count, size), _NODE),
            np.empty((count, size, 2 * pits + 2), np.uint8),
            np.empty((count, size, 4, pits), np.float32),
            noise,
            np.empty((count, self._tuning.width), np.int32),
            tuple(range(pits)),
        )
        forest.trees["left"], forest.boards[:, 0] = simulations, positions[:, :-1]
        leaves = np.zeros((forest.waiting.size, 2 * pits + 3), np.uint8)
        answers = np.empty((len(leaves), pits + 1), np.float32)
        shared = self._tuning, self._table, self._utility, self._cache
        while count := _advance(forest, answers, *shared, leaves):
            inputs = features(leaves[:count], self._variant)
            logits, values = map(np.ascontiguousarray, self._network(inputs))
            _answer(
                leaves[:count],
                inputs,
                logits,
                values,
                self._tuning.tactical,
                forest.actions,
                answers,
            )
            self.passes += count
        self._edges = forest.edges
        return forest.edges[:, 0, :CHILD].copy()
