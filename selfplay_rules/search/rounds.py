"""The search's compiled loop: rounds of simulations, and batches for the network."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from selfplay_common.arrays import Floats, Routine
from selfplay_common.jit import helper, int64, kernel
from selfplay_rules.search.evaluation_cache import Cache, find, key_of, prefetch_entry, remember
from selfplay_rules.search.intrinsics import call_address
from selfplay_rules.search.moves import Boards, Moves
from selfplay_rules.search.tree import (
    WAITING,
    Backup,
    Edges,
    Forest,
    Roots,
    Tuning,
    copy_into,
    descend,
    expand,
    keep_ready,
)

_CALLS_AT_ONCE = 256
"""The most calls of a compiled network before Python is given the chance to notice a signal."""


class Leaves(NamedTuple):
    """Arrays have a row for each node that the network is asked about at once."""

    boards: Boards
    inputs: Floats
    outputs: Floats
    answers: Floats
    rows: NDArray[np.int64]
    """Where the cache has each fresh node's answer."""


class SearchRun(NamedTuple):
    """All that one run of the search works with."""

    forest: Forest
    roots: Roots
    moves: Moves
    edges: Edges
    backup: Backup
    tuning: Tuning
    cache: Cache
    batch: Leaves
    routine: Routine


@helper
def _answer(run: SearchRun, index: int, answer: Floats) -> None:
    expand(run.forest, index, answer, run.roots, run.edges, run.tuning.noise_weight)
    run.backup.settle(run.forest, index, answer, run.moves, run.edges, run.tuning)


@helper
def _gather(run: SearchRun) -> int:
    """Simulate until a full batch waits or no tree can go on, and count the nodes to evaluate."""
    forest, roots, moves, edges, backup, tuning, cache, batch, routine = run
    tally, ready = forest.tally[0], len(forest.trees)
    for number in range(ready):
        forest.ready[number] = number
    while True:
        ready = keep_ready(forest, ready, tuning.width)
        waiting = min(tally.waiting, len(batch.boards))
        if waiting >= routine.rows:
            return int64(waiting // routine.rows * routine.rows)
        if ready == 0:  # Nodes that would leave lanes empty are kept for the next batch.
            return int64(waiting // routine.lanes * routine.lanes or waiting)
        for number in range(descend(forest, ready, roots, backup, tuning)):
            index, edge = int64(forest.tips[number].node), int64(forest.tips[number].edge)
            if forest.nodes[index].child[edge] == WAITING:
                forest.trees[forest.nodes[index].tree].in_flight += 1
            else:
                backup.cross(forest, index, edge, moves, edges, tuning)
        # Prefetching all the entries before reading any lets their cache misses overlap.
        for leaf in forest.fresh[: tally.fresh]:
            prefetch_entry(cache, key_of(forest.nodes[leaf].key))
        for fresh in range(tally.fresh):
            batch.rows[fresh] = find(cache, key_of(forest.nodes[forest.fresh[fresh]].key))
        for fresh in range(tally.fresh):
            leaf, row = forest.fresh[fresh], batch.rows[fresh]
            if row >= 0:
                _answer(run, leaf, cache.answers[row])
            else:
                tree = forest.trees[forest.nodes[leaf].tree]
                tree.waiting, tree.in_flight = tree.waiting + 1, tree.in_flight + 1
                forest.waiting[np.uintp(tally.waiting)] = leaf
                tally.waiting += 1


@helper
def _take(run: SearchRun, count: int) -> None:
    """Give the network's outputs to the first `count` waiting nodes."""
    forest, _, moves, edges, backup, tuning, cache, batch, _ = run
    tally = forest.tally[0]
    for row in range(count):
        node, answer = forest.nodes[forest.waiting[row]], batch.answers[row]
        prefetch_entry(cache, key_of(node.key))
        edges.priors_into(answer, batch.outputs[row], node, moves)
        if tuning.adjusts_priors:
            moves.adjust_priors(answer, batch.inputs[row], batch.boards[row])
        backup.values_into(answer, batch.outputs[row])
    for row in range(count):
        remember(cache, key_of(forest.nodes[forest.waiting[row]].key), batch.answers[row])
    for row in range(count):
        index = forest.waiting[row]
        _answer(run, index, batch.answers[row])
        tree = forest.trees[forest.nodes[index].tree]
        tree.waiting = tree.in_flight = tree.waiting - 1
    tally.waiting, tally.passes = tally.waiting - count, tally.passes + count
    for row in range(tally.waiting):
        forest.waiting[row] = forest.waiting[row + count]


def advance(run: SearchRun, count: int) -> int:
    """Take `count` rows of outputs, search on, and count the rows of the next batch.

    A compiled network has answered those already. The count is 0 at the end of the search, and -1
    if the network had no memory.
    """
    forest, batch, routine = run.forest, run.batch, run.routine
    for _ in range(_CALLS_AT_ONCE):
        _take(run, count)
        count = _gather(run)
        for row in range(count):
            copy_into(forest.nodes[forest.waiting[row]].board, batch.boards[row])
        run.moves.encode_into(batch.boards[:count], batch.inputs)
        if count == 0 or routine.function == 0:
            break
        inputs, outputs = batch.inputs.ctypes.data, batch.outputs.ctypes.data
        if call_address(routine.function, (routine.network, int64(inputs), count, int64(outputs))):
            return -1
    return count


@kernel
def rank(roots: Roots, backup: Backup, listed: bool, tuning: Tuning) -> None:
    for root in range(len(roots.boards)):
        backup.rank(roots, int64(root), listed, tuning)
