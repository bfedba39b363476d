"""Our search: `mancala.engine.tree` grown by Kalah's rules, over many positions at once.

Leaves that are finished, in the endgame table or in the evaluation cache cost no pass. The others
go to the network in batches. The compiled loop calls a compiled network itself, and returns to
Python to have any other one called.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from mancala.client.forward import Network, routine_of
from mancala.engine.endgames import Table, table_index
from mancala.engine.evaluation_cache import Cache, expect, find, key_of, new_cache, remember
from mancala.engine.features import Encoder, encode, encoder, feature_count
from mancala.engine.intrinsics import call_routine, fixed_length
from mancala.engine.priors import tactical_priors
from mancala.engine.rules import (
    OVER,
    PASSED,
    Boards,
    Positions,
    copy_board,
    step,
    stones_in_play,
    store_margin,
)
from mancala.engine.tree import (
    CHILD,
    EXACT,
    ILLEGAL_PRIOR,
    MEAN,
    PRIOR,
    UNTRIED,
    VISITS,
    WAITING,
    Forest,
    Roots,
    Tuning,
    add_node,
    back_up,
    descend,
    expand,
    keep_ready,
    new_forest,
    new_nodes,
    node_type,
)
from mancala.engine.variant import Variant
from selfplay_common.arrays import Floats, Routine
from selfplay_common.jit import helper, int64, kernel

__all__ = ["BLOCK", "CHILD", "MEAN", "PRIOR", "VISITS", "Search", "Searched", "Tuning"]

BLOCK = 1024
"""The most trees grown together. More would fall out of the processor's cache."""
_CALLS_AT_ONCE = 256
"""The most calls of a compiled network before Python is given the chance to notice a signal."""
_KEPT_NODES = 2**18
"""The largest pool of nodes that is kept for a later search that needs fewer."""
_MASK = np.array([ILLEGAL_PRIOR, 0], np.float32)
"""What to add to an action's prior, by whether it is legal. It spares an unpredictable branch."""


class _Rules(NamedTuple):
    table: Table
    utility: Floats
    coder: Encoder


class _Batch(NamedTuple):
    """Arrays have a row for each node that may wait for the network."""

    boards: Boards
    inputs: Floats
    outputs: Floats
    """The logits and then the value, which is before its tanh if the network is compiled."""
    answers: Floats
    rows: NDArray[np.int64]
    """Where the cache has each fresh node's answer."""


@dataclass(frozen=True)
class Searched:
    """The roots after a search. Arrays are (n, pits) unless marked."""

    priors: Floats
    visits: Floats
    values: Floats
    """Each action's mean result for the mover, or a guess from the root's value if untried."""


@helper
def _play(forest: Forest, index: int, action: int, rules: _Rules) -> None:
    """Take a simulation across its last edge, to a fresh node or to a result that is known."""
    node, table, pits = forest.nodes[index], rules.table, fixed_length(rules.coder.actions)
    tree, child = forest.trees[node.tree], node.child[action]
    if child == WAITING:
        tree.held += 1
        return
    value = node.mean[action]
    if child == UNTRIED:
        new = forest.nodes[np.uint32(tree.first + tree.nodes)]
        result = step(node.board, new.board, pits, action, table.empty_capture)
        sign = -1 if result == PASSED else 1
        if stones_in_play(new.board, pits) > table.stones:
            add_node(forest, node.tree, index)
            new.action, new.sign, node.child[action] = action, sign, WAITING
            return
        margin = store_margin(new.board, pits)
        if result != OVER:
            margin += table.gains[table_index(new.board, pits, table)]
        value = rules.utility[len(rules.utility) // 2 + sign * margin]
        node.child[action] = EXACT
    back_up(forest.nodes, index, action, np.float64(value), np.float64(1))


@helper
def _gather(
    forest: Forest,
    roots: Roots,
    rules: _Rules,
    tuning: Tuning,
    cache: Cache,
    batch: _Batch,
    routine: Routine,
) -> int:
    """Simulate until a full batch waits or no tree can go on, and count the nodes to evaluate."""
    pits, tally, ready = fixed_length(rules.coder.actions), forest.tally[0], len(forest.trees)
    for number in range(ready):
        forest.ready[number] = number
    while True:
        ready = keep_ready(forest, ready, tuning.width)
        if tally.waiting >= routine.rows:
            return int64(tally.waiting // routine.rows * routine.rows)
        if ready == 0:  # Nodes that would leave lanes empty are kept for the next batch.
            return int64(tally.waiting // routine.lanes * routine.lanes or tally.waiting)
        for tip in range(descend(forest, ready, roots, pits, tuning.exploration)):
            _play(forest, int64(forest.tips[tip].node), int64(forest.tips[tip].action), rules)
        # With loops to themselves, the trips to the cache overlap.
        for index in forest.fresh[: tally.fresh]:
            expect(cache, key_of(forest.nodes[index].words))
        for fresh in range(tally.fresh):
            batch.rows[fresh] = find(cache, key_of(forest.nodes[forest.fresh[fresh]].words))
        for fresh in range(tally.fresh):
            index, row = forest.fresh[fresh], batch.rows[fresh]
            if row >= 0:
                expand(forest, index, cache.answers[row], roots, pits, tuning)
            else:
                tree = forest.trees[forest.nodes[index].tree]
                tree.waiting, tree.held = tree.waiting + 1, tree.held + 1
                forest.waiting[np.uintp(tally.waiting)] = index
                tally.waiting += 1


@helper
def _priors(logits: Floats, board: Boards, pits: int, out: Floats) -> None:
    """A softmax over the legal actions."""
    top, total = np.float32(-np.inf), np.float32(0)
    for action in range(pits):
        out[action] = _MASK[np.uintp(board[action] > 0)]
        top = max(top, logits[action] + out[action])
    for action in range(pits):
        # (1 + x / 256) ** 256 is within 2% of exp(x) for x above -3, and far cheaper.
        share = np.float32(1) + (logits[action] - top) / np.float32(256)
        share = min(max(share, np.float32(0.9)), np.float32(1))
        for _ in range(8):
            share *= share
        out[action] += share
        total += max(out[action], np.float32(0))
    for action in range(pits):
        out[action] /= total


@helper
def _take(
    forest: Forest,
    roots: Roots,
    rules: _Rules,
    tuning: Tuning,
    cache: Cache,
    batch: _Batch,
    count: int,
    squash: bool,
) -> None:
    """Give the network's outputs to the first `count` waiting nodes."""
    pits, tally = fixed_length(rules.coder.actions), forest.tally[0]
    for row in range(count):
        expect(cache, key_of(forest.nodes[forest.waiting[row]].words))
        answer, value = batch.answers[row], batch.outputs[row, pits]
        _priors(batch.outputs[row], batch.boards[row], pits, answer)
        if tuning.tactical:
            tactical_priors(answer, batch.inputs[row], batch.boards[row], pits)
        if squash:  # The C library's tanh takes several times as long as its exp.
            value = np.float32(1) - np.float32(2) / (np.exp(value + value) + np.float32(1))
        answer[pits] = value
    for row in range(count):
        key = key_of(forest.nodes[forest.waiting[row]].words)
        remember(cache, key, batch.answers[row], pits + 1)
    for row in range(count):
        index = forest.waiting[row]
        expand(forest, index, batch.answers[row], roots, pits, tuning)
        tree = forest.trees[forest.nodes[index].tree]
        tree.waiting = tree.held = tree.waiting - 1
    tally.waiting, tally.passes = tally.waiting - count, tally.passes + count
    for row in range(tally.waiting):
        forest.waiting[row] = forest.waiting[row + count]


@kernel
def _advance(
    forest: Forest,
    roots: Roots,
    rules: _Rules,
    tuning: Tuning,
    cache: Cache,
    batch: _Batch,
    routine: Routine,
    count: int,
) -> int:
    """Take `count` rows of outputs, search on, and count the rows of the next batch.

    A compiled network has answered those already. The count is 0 at the end of the search, and -1
    if the network had no memory.
    """
    pits, compiled = fixed_length(rules.coder.actions), routine.function != 0
    for _ in range(_CALLS_AT_ONCE):
        _take(forest, roots, rules, tuning, cache, batch, count, compiled)
        count = _gather(forest, roots, rules, tuning, cache, batch, routine)
        for row in range(count):
            copy_board(forest.nodes[forest.waiting[row]].board, batch.boards[row], pits)
        encode(batch.boards[:count], rules.coder, batch.inputs)
        if count == 0 or not compiled:
            break
        inputs, outputs = batch.inputs.ctypes.data, batch.outputs.ctypes.data
        if call_routine(routine.function, routine.network, inputs, count, outputs):
            return -1
    return count


class Search:
    """Searches with one network, whose answers it keeps in a cache of 2 ** `cache_bits` boards.

    `utility[total + margin]` is the value of a final margin, on the network's scale. A search
    keeps its working memory between runs, so it serves one thread at a time.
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
        pits = variant.pits
        self._network, self._pits, self._tuning = network, pits, tuning
        self._rules = _Rules(table, utility, encoder(variant, pits))
        self._cache = new_cache(cache_bits, pits + 1)
        # Python's calls are dear, so it is asked only when no tree can go on.
        inputs, rows = feature_count(pits), BLOCK * tuning.width
        through_python = Routine(0, 0, inputs, outputs=pits + 1, rows=rows, lanes=1)
        self._routine = routine_of(network, pits) or through_python
        self._nodes, self._last_root = new_nodes(0, node_type(pits, variant.pockets)), 0
        self.simulations = 0
        """The number of simulations run so far."""
        self.passes = 0
        """The number of boards sent to the network so far, roots included."""

    def run(
        self, positions: Positions, simulations: NDArray[np.integer], noise: Floats | None = None
    ) -> Searched:
        """Give each unfinished position at least one simulation, with `noise` at its root."""
        shape = len(positions), self._pits
        roots = Roots(
            np.array(positions[:, :-1], np.uint8, order="C"),
            np.full(len(positions), simulations, np.int64),
            np.array(np.zeros(shape) if noise is None else noise, np.float32, order="C"),
            np.empty((CHILD, *shape), np.float32),
        )
        forest, count = self._forest(roots), 0
        batch = self._batch(len(forest.waiting))
        shared = forest, roots, self._rules, self._tuning, self._cache, batch, self._routine
        while count := _advance(*shared, count):
            if count < 0:
                raise MemoryError("no memory for a forward pass")
            if not self._routine.function:
                logits, values = self._network(batch.inputs[:count].copy())
                batch.outputs[:count, :-1], batch.outputs[:count, -1] = logits, values
        self._last_root = forest.trees["first"][forest.trees["root"].argmax()]
        self.simulations += int(roots.simulations.sum())
        self.passes += int(forest.tally["passes"][0])
        return Searched(*roots.found)

    def line(self, action: int) -> list[int]:
        """`action`, and then the most visited ones, in the tree of the last position searched."""
        children, visits = self._nodes["child"], self._nodes["visits"]
        node, line = self._last_root, [action]
        while (node := children[node, line[-1]]) > 0 and visits[node].max() > 1:
            line.append(int(visits[node].argmax()))
        return line

    def _forest(self, roots: Roots) -> Forest:
        # More trees fill the batches better, and fewer stay in the processor's cache.
        trees = min(len(roots.boards), 3 * self._routine.rows, BLOCK)
        size, kind = trees * (int(roots.simulations.max()) + 1), self._nodes.dtype
        # Nodes are used again, because new memory costs a page fault for every few of them.
        if not size <= len(self._nodes) <= max(size, _KEPT_NODES):
            self._nodes = new_nodes(0, kind)  # Frees the last trees before the next are made.
            self._nodes = new_nodes(size, kind)
        return new_forest(self._nodes[:size], trees, self._tuning.width)

    def _batch(self, rows: int) -> _Batch:
        return _Batch(
            np.empty((rows, 2 * self._pits + 2), np.uint8),
            np.empty((rows, self._routine.inputs), np.float32),
            np.empty((rows, self._routine.outputs), np.float32),
            np.empty((rows, self._pits + 1), np.float32),
            np.empty(rows, np.int64),
        )
