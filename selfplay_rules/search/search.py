"""The search: trees grown by a game's rules, over many positions at once.

Leaves whose value the rules know, or that are in the evaluation cache, cost no pass. The others go
to the network in batches. The compiled loop calls a compiled network itself, and returns to Python
to have any other one called.
"""

import time
from collections.abc import Callable
from functools import cache

import numpy as np
from numpy.typing import ArrayLike

from selfplay_common.arrays import Evaluator, Floats, Routine
from selfplay_common.errors import InputError
from selfplay_common.jit import kernel, source_digest
from selfplay_common.machine import memory_bytes
from selfplay_rules.search import expectimax, negamax
from selfplay_rules.search.edges import EveryAction, LegalActions
from selfplay_rules.search.evaluation_cache import forget, new_cache
from selfplay_rules.search.moves import CHANCE, OPTION, Boards, Moves, Sizes
from selfplay_rules.search.results import Expectations, Searched
from selfplay_rules.search.rounds import Leaves, SearchRun, advance, rank
from selfplay_rules.search.tree import (
    PREFERENCE,
    VISITS,
    Forest,
    Roots,
    Tuning,
    new_forest,
    new_nodes,
    node_type,
)
from selfplay_rules.search.values import ValueScale

BLOCK = 1024
"""The most trees grown together. More would fall out of the processor's cache."""
_KEPT_NODES = 2**18
"""The largest pool of nodes that is kept for a later search that needs fewer."""
_MOST_NODE_BYTES = 2**28
"""Fewer trees are grown together where their nodes would take more than this."""
_CACHED_NUMBERS = 2**21
FEWEST_FACTORED = 256
"""With more actions than this, the policy's last layer is computed for the legal ones alone."""
_FIRST_SIMULATIONS, _FASTEST = 64, 2_000_000
"""What a timed search begins with, and the most simulations a second that it makes room for."""

Backup = negamax.Negamax | expectimax.ExpectimaxBackup


@cache
def _kernel_for(moves: type, sizes: Sizes) -> Callable[..., int]:
    return kernel(advance, stamp=f"{source_digest(moves)} {sizes}")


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
        scale: ValueScale,
        tuning: Tuning,
        cache_bits: int | None,
        after_run: Callable[[], None],
    ) -> None:
        self._moves, self._sizes, self._scale, self.tuning = moves, sizes, scale, tuning
        self._edges, self._evaluator, outputs = _edges_and_evaluator(sizes, evaluator)
        self._columns = (2 * sizes.slots or sizes.actions) + sizes.values
        if cache_bits is None:
            cache_bits = (_CACHED_NUMBERS // self._columns).bit_length() - 1
        self._cache, self._after_run = new_cache(cache_bits, self._columns), after_run
        routine: Routine | None = getattr(self._evaluator, "routine", None)
        if routine and (routine.inputs, routine.outputs) != (sizes.inputs, outputs):
            raise InputError("the network does not fit the game's features and actions")
        # A call to Python is slow, so an evaluator there is asked only when no tree can go on.
        self._routine = routine or Routine(0, 0, sizes.inputs, outputs, BLOCK * tuning.width, 1)
        further = negamax.FIELDS if sizes.is_duel else expectimax.fields(sizes)
        self._nodes = new_nodes(0, node_type(sizes, further))
        self._burst = expectimax.BURST if sizes.outcomes else 1
        self._owed = sizes.edges if tuning.tries_all else min(expectimax.BREADTH, sizes.edges)
        self._last_root = 0
        self.simulations = 0
        """The number of simulations run so far."""
        self.passes = 0
        """The number of boards sent to the network so far, roots included."""

    def run(
        self, positions: Boards, simulations: ArrayLike, noise: Floats | None = None
    ) -> Searched:
        """As `by_edge`, with a column for each of the game's actions."""
        found = self.by_edge(positions, simulations, noise)
        return found.by_action(self._sizes.actions) if self._sizes.slots else found

    def preference(self, positions: Boards, simulations: int) -> Floats:
        """`run(...).preference`, with less work where the actions are many."""
        found = self.by_edge(positions, simulations)
        return found.spread(found.preference, self._sizes.actions, -np.inf)

    def by_edge(
        self, positions: Boards, simulations: ArrayLike, noise: Floats | None = None
    ) -> Searched:
        """Give each position with a seat to move at least one simulation, with `noise` at its root.

        In expectimax each position that a move's dice lead to counts as a simulation.
        """
        roots, backup = self._roots(positions, simulations), self._backup(len(positions))
        roots.noise[:, : self._sizes.edges] = 0 if noise is None else noise
        if len(positions):
            self._grow(self._forest(roots), roots, backup)
        found = self._found(roots, backup)
        self.simulations += int(roots.found[VISITS].sum(dtype=np.int64))
        return found

    def timed(self, position: Boards, seconds: float) -> Searched:
        """Grow one position's tree until the time is up, it is proven or its memory is full."""
        began, done = time.monotonic(), max(_FIRST_SIMULATIONS, self._owed)
        most = min(
            done + int(max(seconds, 0) * _FASTEST), _MOST_NODE_BYTES // self._nodes.itemsize - 1
        )
        roots, backup = self._roots(position, most), self._backup(1)
        forest, roots.simulations[0] = self._forest(roots), done
        while True:
            self._grow(forest, roots, backup)
            found, spent = self._found(roots, backup), time.monotonic() - began
            more = min(int(done * min(0.8 * (seconds - spent) / spent, 4)), most - done)
            if more < done / 32 or found.proven[0]:
                self.simulations += int(roots.found[VISITS].sum(dtype=np.int64))
                return found
            forest.trees["left"], done = more, done + more

    def forget(self) -> None:
        """Empty the cache, which affects the order in which a wide search goes."""
        forget(self._cache)

    def blank_run(self, node_bytes: int) -> SearchRun:
        """All that the compiled loop needs for one tree, with so much room for its nodes."""
        kind, position = self._nodes.dtype, np.zeros((1, self._sizes.board_bytes), np.uint8)
        nodes = new_nodes(node_bytes // kind.itemsize, kind)
        forest = new_forest(nodes, 1, self.tuning.width, self._burst)
        return self._run_of(forest, self._roots(position, 0), self._backup(1))

    def spare_nodes(self) -> int:
        """The moves that a root is owed may take expectimax so far past its budget."""
        return 0 if self._sizes.is_duel else self._owed * self._burst

    def _roots(self, positions: Boards, simulations: ArrayLike) -> Roots:
        sizes, count = self._sizes, len(positions)
        return Roots(
            np.array(positions[:, : sizes.board_bytes], np.uint8, order="C"),
            np.full(count, simulations, np.int64),
            np.zeros((count, sizes.slots or sizes.actions), np.float32),
            np.zeros((PREFERENCE + 1, count, sizes.slots or sizes.actions), np.float32),
            np.zeros(count, np.bool_),
        )

    def _found(self, roots: Roots, backup: Backup) -> Searched:
        rank(roots, backup, self._sizes.slots > 0, self.tuning)
        edges = slice(self._sizes.edges)
        priors, visits, values, exact, actions, scaled, preference = roots.found[:, :, edges]
        first, rest = (
            (actions.astype(np.int64), priors, visits),
            (exact > 0, scaled, preference, roots.proven),
        )
        if isinstance(backup, negamax.Negamax):
            return Searched(*first, values[:, :, None], *rest)
        estimates = backup.firsts[:, -1].ravel()
        worths, firsts = backup.worths[:, edges], backup.firsts[:, edges]
        return Expectations(*first, worths, *rest, firsts, estimates)

    def line(self, action: int) -> list[int]:
        """`action`, and then the most visited ones, in the tree of the last position searched.

        It ends at a roll of the dice.
        """
        node, line = self._nodes[self._last_root], [action]
        while line[-1] in (actions := self._actions_of(node)):
            if (child := node["child"][actions.index(line[-1])]) <= 0:
                break
            node = self._nodes[child]
            if node["visits"].max() <= 1 or (self._sizes.outcomes and node["seat"] == CHANCE):
                break
            line.append(self._actions_of(node)[node["visits"].argmax()])
        return line

    def _actions_of(self, node: np.void) -> list[int]:
        return node["action"].tolist() if self._sizes.slots else [*range(self._sizes.actions)]

    def _backup(self, roots: int) -> Backup:
        if (sizes := self._sizes).is_duel:
            return negamax.Negamax()
        worths, firsts = (
            np.zeros((roots, sizes.slots + more, sizes.values), np.float32) for more in (0, 1)
        )
        tried, scales = np.zeros((roots, sizes.slots), np.bool_), np.zeros(roots, np.float32)
        return expectimax.ExpectimaxBackup(self._scale, tried, worths, firsts, scales)

    def _run_of(self, forest: Forest, roots: Roots, backup: Backup) -> SearchRun:
        routine = self._routine
        rows = min(len(forest.waiting), max(len(forest.trees) * self.tuning.width, routine.rows))
        batch = Leaves(
            np.zeros((rows, self._sizes.board_bytes), np.uint8),
            np.zeros((rows, routine.inputs), np.float32),
            np.zeros((rows, routine.outputs), np.float32),
            np.zeros((rows, self._columns), np.float32),
            np.zeros(len(forest.fresh), np.int64),
        )
        parts = self._moves, self._edges, backup, self.tuning, self._cache, batch, routine
        return SearchRun(forest, roots, *parts)

    def _grow(self, forest: Forest, roots: Roots, backup: Backup) -> None:
        routine, count, forest.tally["passes"] = self._routine, 0, 0
        run = self._run_of(forest, roots, backup)
        batch, compiled = run.batch, _kernel_for(type(self._moves), self._sizes)
        while count := compiled(run, count):
            if count < 0:
                raise MemoryError("no memory for a forward pass")
            if not routine.function:
                outputs = self._evaluator(batch.inputs[:count].copy())
                batch.outputs[:count] = outputs[:, : routine.outputs]
        self._after_run()
        self._last_root = forest.trees["first"][forest.trees["root"].argmax()]
        self.passes += int(forest.tally["passes"][0])

    def _forest(self, roots: Roots) -> Forest:
        # More trees fill the batches better, and fewer stay in the processor's cache.
        nodes, kind = int(roots.simulations.max()) + 1, self._nodes.dtype
        if nodes * kind.itemsize > _MOST_NODE_BYTES:
            _check_room(nodes - 1, kind.itemsize)
        nodes += min(self.spare_nodes(), nodes * self._burst)
        fitting = max(_MOST_NODE_BYTES // (nodes * kind.itemsize), 1)
        trees = min(len(roots.boards), 3 * self._routine.rows, BLOCK, fitting)
        size = trees * nodes
        # Nodes are used again, because new memory costs a page fault for every few of them.
        if not size <= len(self._nodes) <= max(size, _KEPT_NODES):
            self._nodes = new_nodes(0, kind)  # Frees the last trees before the next are made.
            self._nodes = new_nodes(size, kind)
        return new_forest(self._nodes[:size], trees, self.tuning.width, self._burst)


def _edges_and_evaluator(
    sizes: Sizes, evaluator: Evaluator
) -> tuple[EveryAction | LegalActions, Evaluator, int]:
    """With them, the number of outputs that the evaluator gives."""
    if not sizes.slots:
        return EveryAction(sizes.actions), evaluator, sizes.actions + sizes.values
    matrix, biases = np.zeros((0, 0), np.float32), np.zeros(0, np.float32)
    if sizes.actions > FEWEST_FACTORED and (factored := getattr(evaluator, "factored", None)):
        evaluator, matrix, biases = factored
    options = np.zeros(max(sizes.actions, sizes.outcomes, sizes.slots) + 1, OPTION)
    outputs = (matrix.shape[1] or sizes.actions) + sizes.values
    return LegalActions(options, matrix, biases), evaluator, outputs
