"""The search: trees grown by a game's rules, over many positions at once.

Leaves whose value the rules know, or that are in the evaluation cache, cost no pass. The others go
to the network in batches. The compiled loop calls a compiled network itself, and returns to Python
to have any other one called.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from typing import NamedTuple, Protocol

import numpy as np
from numpy.typing import ArrayLike, NDArray

from selfplay_common.arrays import Evaluator, Floats, Routine
from selfplay_common.errors import InputError
from selfplay_common.jit import compiled_methods, helper, int64, kernel, source_digest
from selfplay_common.machine import memory_bytes
from selfplay_rules.search.evaluation_cache import (
    Cache,
    find,
    key_of,
    new_cache,
    prefetch_entry,
    remember,
)
from selfplay_rules.search.intrinsics import call_address
from selfplay_rules.search.tree import (
    CHILD,
    EXACT,
    ILLEGAL_PRIOR,
    UNTRIED,
    WAITING,
    Forest,
    Roots,
    Tuning,
    add_node,
    back_up,
    copy_bytes,
    descend,
    expand,
    keep_ready,
    new_forest,
    new_nodes,
    node_type,
    prove,
)

Boards = NDArray[np.uint8]
"""A position as bytes, or a row for each of several."""

BLOCK = 1024
"""The most trees grown together. More would fall out of the processor's cache."""
_CALLS_AT_ONCE = 256
"""The most calls of a compiled network before Python is given the chance to notice a signal."""
_KEPT_NODES = 2**18
"""The largest pool of nodes that is kept for a later search that needs fewer."""
_MOST_NODE_BYTES = 2**28
"""Fewer trees are grown together where their nodes would take more than this."""
_MASK = np.array([ILLEGAL_PRIOR, 0], np.float32)
"""What to add to an action's prior, by whether it is legal. It spares an unpredictable branch."""


@compiled_methods
class Moves(Protocol):
    """What the search asks of a game: a NamedTuple whose methods are compiled into the search."""

    def play_into(self, board: Boards, action: int, after: Boards) -> tuple[int, bool, float]:
        """Write the board that `action` leads to.

        Returns 1 if the same side moves next and otherwise -1, whether the move's value is known
        exactly, and if so that value for the side that made it.
        """

    def allows(self, board: Boards, action: int) -> bool: ...

    def encode_into(self, boards: Boards, features: Floats) -> None:
        """Write each board's row of the network's inputs."""

    def adjust_priors(self, priors: Floats, features: Floats, board: Boards) -> None:
        """Change one board's priors in place. It is called only under `Tuning.adjusts_priors`."""


class Sizes(NamedTuple):
    actions: int
    board_bytes: int
    inputs: int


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
    """The roots after a search. Arrays are (n, actions)."""

    legal: NDArray[np.bool_]
    priors: Floats
    visits: Floats
    values: Floats
    """Each action's mean result for the mover, or a guess from the root's value if untried."""
    exact: NDArray[np.bool_]
    """Whether each of `values` is proven, in a search that keeps proofs."""

    @property
    def preference(self) -> Floats:
        """Ranks actions by their visits and then their values, unless a proof says otherwise."""
        visits, values = self.visits, self.values
        usual = np.where(self.legal, visits + values / 4, -np.inf)
        if not self.exact.any():
            return usual
        best = np.where(visits > 0, values, -1).max(axis=1, keepdims=True)
        won = self.exact & (values >= 1)
        outdone = self.exact & ((values < best) | (values <= -1))
        decisive = visits.sum(axis=1, keepdims=True) + 1
        return np.asarray(usual + decisive * won - decisive * outdone)

    @property
    def best_values(self) -> Floats:
        """(n,): the value of each root's preferred action."""
        return self.values[np.arange(len(self.values)), self.preference.argmax(axis=1)]

    @property
    def proven(self) -> NDArray[np.bool_]:
        """(n,): whether each root's value is exact."""
        won = (self.exact & (self.values >= 1)).any(axis=1)
        return np.asarray(won | (self.exact | ~self.legal).all(axis=1))


@helper
def _play(forest: Forest, index: int, action: int, moves: Moves, tuning: Tuning) -> None:
    """Take a simulation across its last edge, to a fresh node or to a result that is known."""
    node = forest.nodes[index]
    tree, child = forest.trees[node.tree], node.child[action]
    if child == WAITING:
        tree.in_flight += 1
        return
    if child == UNTRIED:
        new = forest.nodes[np.uint32(tree.first + tree.nodes)]
        sign, known, value = moves.play_into(node.board, action, new.board)
        if not known:
            add_node(forest, node.tree, index)
            new.action, new.sign, node.child[action] = action, sign, WAITING
            return
        node.child[action], node.mean[action] = EXACT, value
        if tuning.proofs:
            prove(forest, index, action)
    back_up(forest.nodes, index, action, np.float64(node.mean[action]), np.float64(1))


@helper
def _gather(
    forest: Forest,
    roots: Roots,
    moves: Moves,
    tuning: Tuning,
    cache: Cache,
    batch: _Batch,
    routine: Routine,
) -> int:
    """Simulate until a full batch waits or no tree can go on, and count the nodes to evaluate."""
    tally, ready = forest.tally[0], len(forest.trees)
    for number in range(ready):
        forest.ready[number] = number
    while True:
        ready = keep_ready(forest, ready, tuning.width)
        if tally.waiting >= routine.rows:
            return int64(tally.waiting // routine.rows * routine.rows)
        if ready == 0:  # Nodes that would leave lanes empty are kept for the next batch.
            return int64(tally.waiting // routine.lanes * routine.lanes or tally.waiting)
        for number in range(descend(forest, ready, roots, tuning.exploration)):
            tip = forest.tips[number]
            _play(forest, int64(tip.node), int64(tip.action), moves, tuning)
        # Prefetching all the entries before reading any lets their cache misses overlap.
        for index in forest.fresh[: tally.fresh]:
            prefetch_entry(cache, key_of(forest.nodes[index].words))
        for fresh in range(tally.fresh):
            batch.rows[fresh] = find(cache, key_of(forest.nodes[forest.fresh[fresh]].words))
        for fresh in range(tally.fresh):
            index, row = forest.fresh[fresh], batch.rows[fresh]
            if row >= 0:
                expand(forest, index, cache.answers[row], roots, tuning)
            else:
                tree = forest.trees[forest.nodes[index].tree]
                tree.waiting, tree.in_flight = tree.waiting + 1, tree.in_flight + 1
                forest.waiting[np.uintp(tally.waiting)] = index
                tally.waiting += 1


@helper
def _priors(logits: Floats, node: np.recarray, moves: Moves, out: Floats) -> None:
    """A softmax over the legal actions."""
    actions = len(node.prior)
    top, total = np.float32(-np.inf), np.float32(0)
    for action in range(actions):
        out[action] = _MASK[np.uintp(moves.allows(node.board, int64(action)))]
        top = max(top, logits[action] + out[action])
    for action in range(actions):
        # (1 + x / 256) ** 256 is within 2% of exp(x) for x above -3, and far cheaper.
        share = np.float32(1) + (logits[action] - top) / np.float32(256)
        share = min(max(share, np.float32(0.9)), np.float32(1))
        for _ in range(8):
            share *= share
        out[action] += share
        total += max(out[action], np.float32(0))
    for action in range(actions):
        out[action] /= total


@helper
def _take(
    forest: Forest,
    roots: Roots,
    moves: Moves,
    tuning: Tuning,
    cache: Cache,
    batch: _Batch,
    count: int,
    squash: bool,
) -> None:
    """Give the network's outputs to the first `count` waiting nodes."""
    actions, tally = len(forest.nodes[0].prior), forest.tally[0]
    for row in range(count):
        node = forest.nodes[forest.waiting[row]]
        prefetch_entry(cache, key_of(node.words))
        answer, value = batch.answers[row], batch.outputs[row, actions]
        _priors(batch.outputs[row], node, moves, answer)
        if tuning.adjusts_priors:
            moves.adjust_priors(answer, batch.inputs[row], batch.boards[row])
        if squash:  # The C library's tanh takes several times as long as its exp.
            value = np.float32(1) - np.float32(2) / (np.exp(value + value) + np.float32(1))
        answer[actions] = value
    for row in range(count):
        key = key_of(forest.nodes[forest.waiting[row]].words)
        remember(cache, key, batch.answers[row], actions + 1)
    for row in range(count):
        index = forest.waiting[row]
        expand(forest, index, batch.answers[row], roots, tuning)
        tree = forest.trees[forest.nodes[index].tree]
        tree.waiting = tree.in_flight = tree.waiting - 1
    tally.waiting, tally.passes = tally.waiting - count, tally.passes + count
    for row in range(tally.waiting):
        forest.waiting[row] = forest.waiting[row + count]


def _advance(
    forest: Forest,
    roots: Roots,
    moves: Moves,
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
    compiled = routine.function != 0
    for _ in range(_CALLS_AT_ONCE):
        _take(forest, roots, moves, tuning, cache, batch, count, compiled)
        count = _gather(forest, roots, moves, tuning, cache, batch, routine)
        for row in range(count):
            copy_bytes(forest.nodes[forest.waiting[row]].board, batch.boards[row])
        moves.encode_into(batch.boards[:count], batch.inputs)
        if count == 0 or not compiled:
            break
        inputs, outputs = batch.inputs.ctypes.data, batch.outputs.ctypes.data
        if call_address(routine.function, (routine.network, int64(inputs), count, int64(outputs))):
            return -1
    return count


@cache
def _kernel_for(moves: type, sizes: Sizes) -> Callable[..., int]:
    return kernel(_advance, stamp=f"{source_digest(moves)} {sizes}")


def _check_room(simulations: int, node_bytes: int) -> None:
    if simulations > (most := memory_bytes() // 2 // node_bytes):
        raise InputError(
            f"a search of {simulations:,} simulations needs {simulations * node_bytes / 1e9:.1f} "
            f"GB in this game, and may take half of the memory: the limit here is {most:,}"
        )


class TreeSearch:
    """Searches with one network, whose answers it keeps in a cache of 2 ** `cache_bits` boards.

    It calls `after_run` at the end of each run. A search keeps its working memory between runs, so
    it serves one thread at a time.
    """

    def __init__(
        self,
        moves: Moves,
        sizes: Sizes,
        evaluator: Evaluator,
        *,
        tuning: Tuning,
        cache_bits: int,
        after_run: Callable[[], None],
    ) -> None:
        self._moves, self._sizes, self._evaluator, self._tuning = moves, sizes, evaluator, tuning
        self._cache, self._after_run = new_cache(cache_bits, sizes.actions + 1), after_run
        routine: Routine | None = getattr(evaluator, "routine", None)
        if routine and (routine.inputs != sizes.inputs or routine.outputs <= sizes.actions):
            raise InputError("the network does not fit the game's features and actions")
        # A call to Python is slow, so an evaluator there is asked only when no tree can go on.
        rows = BLOCK * tuning.width
        self._routine = routine or Routine(0, 0, sizes.inputs, sizes.actions + 1, rows, lanes=1)
        self._nodes = new_nodes(0, node_type(sizes.actions, sizes.board_bytes))
        self._last_root = 0
        self.simulations = 0
        """The number of simulations run so far."""
        self.passes = 0
        """The number of boards sent to the network so far, roots included."""

    @property
    def usual_limit(self) -> int:
        """The most simulations that one tree can have in the search's usual share of memory."""
        return _MOST_NODE_BYTES // self._nodes.itemsize - 1

    def run(
        self, positions: Boards, simulations: ArrayLike, noise: Floats | None = None
    ) -> Searched:
        """Give each unfinished position at least one simulation, with `noise` at its root."""
        shape = len(positions), self._sizes.actions
        if not len(positions):
            nothing = np.zeros(shape, np.float32)
            return Searched(nothing > 0, nothing, nothing, nothing, nothing > 0)
        advance = _kernel_for(type(self._moves), self._sizes)
        roots = Roots(
            np.array(positions[:, : self._sizes.board_bytes], np.uint8, order="C"),
            np.full(len(positions), simulations, np.int64),
            np.array(np.zeros(shape) if noise is None else noise, np.float32, order="C"),
            np.empty((CHILD + 1, *shape), np.float32),
        )
        forest, count = self._forest(roots), 0
        batch = self._batch(len(forest.waiting))
        shared = forest, roots, self._moves, self._tuning, self._cache, batch, self._routine
        while count := advance(*shared, count):
            if count < 0:
                raise MemoryError("no memory for a forward pass")
            if not self._routine.function:
                batch.outputs[:count] = self._evaluator(batch.inputs[:count].copy())[
                    :, : shape[1] + 1
                ]
                np.tanh(batch.outputs[:count, -1], out=batch.outputs[:count, -1])
        self._after_run()
        self._last_root = forest.trees["first"][forest.trees["root"].argmax()]
        priors, visits, values, exact = roots.found
        self.simulations += int(visits.sum(dtype=np.int64))
        self.passes += int(forest.tally["passes"][0])
        exact = (exact > 0) & self._tuning.proofs
        return Searched(priors != ILLEGAL_PRIOR, priors.clip(min=0), visits, values, exact)

    def line(self, action: int) -> list[int]:
        """`action`, and then the most visited ones, in the tree of the last position searched."""
        children, visits = self._nodes["child"], self._nodes["visits"]
        node, line = self._last_root, [action]
        while (node := children[node, line[-1]]) > 0 and visits[node].max() > 1:
            line.append(int(visits[node].argmax()))
        return line

    def _forest(self, roots: Roots) -> Forest:
        # More trees fill the batches better, and fewer stay in the processor's cache.
        nodes, kind = int(roots.simulations.max()) + 1, self._nodes.dtype
        if nodes * kind.itemsize > _MOST_NODE_BYTES:
            _check_room(nodes - 1, kind.itemsize)
        fitting = max(_MOST_NODE_BYTES // (nodes * kind.itemsize), 1)
        trees = min(len(roots.boards), 3 * self._routine.rows, BLOCK, fitting)
        size = trees * nodes
        # Nodes are used again, because new memory costs a page fault for every few of them.
        if not size <= len(self._nodes) <= max(size, _KEPT_NODES):
            self._nodes = new_nodes(0, kind)  # Frees the last trees before the next are made.
            self._nodes = new_nodes(size, kind)
        return new_forest(self._nodes[:size], trees, self._tuning.width)

    def _batch(self, rows: int) -> _Batch:
        return _Batch(
            np.empty((rows, self._sizes.board_bytes), np.uint8),
            np.empty((rows, self._routine.inputs), np.float32),
            np.empty((rows, self._routine.outputs), np.float32),
            np.empty((rows, self._sizes.actions + 1), np.float32),
            np.empty(rows, np.int64),
        )
