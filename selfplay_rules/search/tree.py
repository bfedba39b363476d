"""PUCT's trees (Silver et al., 2017), which know nothing of a game but its sizes.

A forest works through any number of roots with a fixed number of trees: a tree that finishes
takes the next root. In a *round* every tree that is ready begins one simulation, and all go down
together a level at a time, so that the processor works on one while it waits for another's node.
Every edge's value is from the view of the side to move at its node, and lies between -1 and 1.

Two things vary by the kind of game, and are compiled in: which `Edges` a node has, and the `Backup`
that carries values up the tree.
"""

from functools import cache
from typing import Any, NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

from selfplay_common.arrays import Floats
from selfplay_common.jit import compiled_methods, helper, int64
from selfplay_rules.search.intrinsics import best_score, prefetch
from selfplay_rules.search.moves import Sizes

UNTRIED, EXACT, WAITING = 0, -1, -2
"""An edge's `child` where it has no node to go on to. A root is nobody's child, so 0 is free."""
PRIOR, VISITS, MEAN, CHILD, ACTION, SCALED, PREFERENCE = range(7)
"""What a search reports for each edge of a root. `Backup.rank` adds the last two."""
ILLEGAL_PRIOR = np.float32(-np.inf)
_LEAST_EXPLORATION = np.float32(1e-20)
"""Zero times ILLEGAL_PRIOR would not be a number."""
_STRIP = 16
"""So many positions cost a network about what one does. More save little, so they come later."""
_CACHE_LINE = 64
NONE = -1

_TREE = np.dtype(
    [(name, "i4") for name in ("root", "first", "nodes", "left", "waiting", "in_flight", "owed")]
    + [("spread", "f4"), ("spreads", "f4")]
)
"""The state of one tree.

`root` is its row of the roots. `first` is where its nodes begin, and `nodes` their number. `left`
counts the simulations still to begin, `waiting` the nodes that wait for the network, and
`in_flight` the simulations that wait with them. The rest is for expectimax.
"""
_TIP = np.dtype([("node", "u4"), ("edge", "u4")])
_TALLY = np.dtype([(name, "i8") for name in ("planted", "fresh", "waiting", "passes")])

Indices = NDArray[np.uint32]
Record = Any
"""A node or a tree, whose fields compiled code reads as attributes."""


class Tuning(NamedTuple):
    exploration: float
    """The exploration constant of PUCT."""
    fpu_reduction: float = 0.1
    """First-play urgency: an untried move is taken to be this much worse than its node."""
    exploration_growth: float = 0.0
    """A node's constant is multiplied by the fourth root of 1 + this * its visits, so that a long
    search comes back to moves that the policy overlooked."""
    lcb: float = 0.0
    """In a duel, the move to play has the highest lower confidence bound: its mean, less this over
    the root of its visits. At 0 it is the most visited one."""
    noise_weight: float = 0.0
    adjusts_priors: bool = False
    """Whether the game's `adjust_priors` is applied."""
    width: int = 1
    """How many simulations of one tree may wait for the network together. More fill a batch from
    few positions, at some cost in selectivity."""
    proofs: bool = False
    """Whether exact values rise through the tree, and a root's search ends once it is proven."""
    tries_all: bool = False
    """Whether every move of a root is tried before any is looked into."""
    caution: float = 0.0
    """For a game whose score grows as it goes on: an ending that scores above the network's value
    counts as this many times the excess less. The network is wrong there, as it is at scores beyond
    those of its training, and the search would otherwise end the game to collect the difference."""


class Roots(NamedTuple):
    boards: NDArray[np.uint8]
    """The board at each root, as (roots, bytes)."""
    simulations: NDArray[np.int64]
    noise: Floats
    """The noise to mix into each root's priors, as (roots, edges)."""
    found: Floats
    """[PRIOR to PREFERENCE, root, edge]. CHILD says whether MEAN is exact."""
    proven: NDArray[np.bool_]
    """Whether each root's value is exact."""


class Forest(NamedTuple):
    nodes: np.ndarray
    """All the nodes, of `node_type`. Each tree has its own stretch, which begins with its root."""
    trees: np.ndarray
    tally: np.ndarray
    """One record: roots planted, the lengths of `fresh` and `waiting`, and passes asked for."""
    ready: Indices
    """The trees that take part in a round."""
    walkers: Indices
    """The node that each simulation of the round has reached."""
    tips: np.ndarray
    """The edges at which the round's simulations stopped."""
    fresh: Indices
    """The leaves that the round added."""
    waiting: Indices
    """The nodes that need the network, oldest first."""


@compiled_methods
class Edges(Protocol):
    """Which action each edge of a node stands for.

    An *answer* is what the cache keeps of the network's outputs: a prior or ILLEGAL_PRIOR for each
    edge, then whatever else `label` needs, and last the values.
    """

    def priors_into(self, answer: Floats, outputs: Floats, node: Record, moves: Any) -> None:
        """Write all of an answer but its values."""

    def label(self, node: Record, answer: Floats) -> None: ...

    def action_of(self, node: Record, edge: int) -> int: ...

    def may_lack_some(self, node: Record) -> bool:
        """Whether there may be legal actions that have no edge."""


@compiled_methods
class Backup(Protocol):
    """How results rise through a tree."""

    def values_into(self, answer: Floats, outputs: Floats) -> None:
        """End an answer with the values that end the network's outputs."""

    def cross(
        self, forest: Forest, index: int, edge: int, moves: Any, edges: Any, tuning: Tuning
    ) -> None:
        """Take a simulation across an edge that is UNTRIED or EXACT. New leaves go in `fresh`."""

    def settle(
        self, forest: Forest, index: int, answer: Floats, moves: Any, edges: Any, tuning: Tuning
    ) -> None:
        """Give a node that has just been expanded its value, and carry that up."""

    def scale_at(self, forest: Forest, node: Record) -> np.float32:
        """How large the differences between values are there, where those of a duel are 1."""

    def report(self, forest: Forest, tree: Record) -> None:
        """Keep what a finished tree found, beyond its root's edges."""

    def rank(self, roots: Roots, root: int, listed: bool, tuning: Tuning) -> None:
        """Finish what was found at a root, so that its best edge has the highest PREFERENCE."""


@cache
def node_type(sizes: Sizes, further: tuple[tuple[Any, ...], ...] = ()) -> np.dtype:
    """A node and its edges: two cache lines with six actions. A backup may add `further` fields.

    `key` is the part of `board` that the cache goes by, eight bytes at a time. `total` is one more
    than the edges' visits. `edge` leads here from `parent`.
    """
    words, count = -(-sizes.board_bytes // 8), sizes.slots or sizes.actions
    edges = [("prior", "f4"), ("visits", "f4"), ("mean", "f4"), ("child", "i4")]
    edges += [("action", "i2")] * bool(sizes.slots)
    fields: list[Any] = [("words", "u8", (words,)), *((*edge, (count,)) for edge in edges)]
    fields += [("total", "f4"), ("tree", "u4"), ("parent", "i4"), ("edge", "u2"), *further]
    places: Any = np.dtype(fields, align=True).fields
    board, key = ("u1", (sizes.board_bytes,)), ("u8", (words - sizes.key_offset // 8,))
    overlays = {"board": (board, 0), "key": (key, sizes.key_offset)}
    overlaid: np.dtype = np.dtype(places | overlays, align=True)
    return overlaid


def new_nodes(count: int, kind: np.dtype) -> np.ndarray:
    """Zeroed nodes that begin on a cache line."""
    size = count * kind.itemsize
    memory = np.zeros(size + _CACHE_LINE, np.uint8)
    return memory[-memory.ctypes.data % _CACHE_LINE :][:size].view(kind)


def new_forest(nodes: np.ndarray, count: int, width: int, burst: int) -> Forest:
    """`count` trees with nothing planted, which share out `nodes` equally.

    One simulation may add up to `burst` leaves.
    """
    trees = np.zeros(count, _TREE)
    trees["root"], trees["first"] = NONE, np.arange(count) * (len(nodes) // count)
    (ready, walkers), tips = np.zeros((2, count), np.uint32), np.zeros(count + 1, _TIP)
    fresh, waiting = (np.zeros(count * each, np.uint32) for each in (burst, width + burst - 1))
    return Forest(nodes, trees, np.zeros(1, _TALLY), ready, walkers, tips, fresh, waiting)


@helper
def copy_into(source: np.ndarray, target: np.ndarray) -> None:
    """Numba's own copy of a slice allocates, which a kernel cannot."""
    for byte in range(len(source)):
        target[byte] = source[byte]


@helper
def keep_ready(forest: Forest, count: int, width: int) -> int:
    """Keep those of the first `count` ready trees that can go on, or have ended, and count them."""
    kept = 0
    for number in forest.ready[:count]:
        tree = forest.trees[number]
        # A young tree has too few branches to spread many simulations over.
        free = tree.in_flight < min(width, 1 + (tree.nodes >> 3), max(_STRIP, tree.nodes >> 7))
        forest.ready[np.uintp(kept)] = number
        kept += ((tree.left > 0) & free) | ((tree.left == 0) & (tree.waiting == 0))
    return kept


@helper
def add_node(forest: Forest, number: int, parent: int) -> int:
    """Claim the next node of a tree."""
    tree = forest.trees[number]
    index = np.uint32(tree.first + tree.nodes)
    forest.nodes[index].tree, forest.nodes[index].parent = number, parent
    tree.nodes += 1
    return int64(index)


@helper
def add_fresh(forest: Forest, index: int) -> None:
    tally = forest.tally[0]
    forest.fresh[np.uintp(tally.fresh)] = index
    tally.fresh += 1


@helper
def _replant(forest: Forest, number: int, roots: Roots, backup: Backup) -> None:
    """Report what a tree found, and give it the next root if there is one."""
    tree, tally = forest.trees[number], forest.tally[0]
    top = forest.nodes[tree.first]
    if tree.root != NONE:
        for edge in range(len(top.prior)):
            roots.found[CHILD, tree.root, edge] = top.child[edge] == EXACT
            roots.found[VISITS, tree.root, edge] = top.visits[edge]
            roots.found[MEAN, tree.root, edge] = top.mean[edge]
        backup.report(forest, tree)
    if tally.planted == len(roots.boards):
        tree.left = NONE
        return
    tree.root, tree.left, tree.nodes = tally.planted, roots.simulations[tally.planted], 0
    tally.planted += 1
    add_fresh(forest, add_node(forest, number, int64(NONE)))
    copy_into(roots.boards[tree.root], top.board)


@helper
def descend(forest: Forest, count: int, roots: Roots, backup: Backup, tuning: Tuning) -> int:
    """Begin a round of `count` ready trees, and count its `tips`. New roots are left in `fresh`.

    A visit is counted on the way down, before its result is known. Like a virtual loss, that
    steers the simulations of one batch onto different lines.
    """
    nodes, walkers, tips = forest.nodes, forest.walkers, forest.tips
    weight = max(np.float32(tuning.exploration), _LEAST_EXPLORATION)
    growth = np.float32(tuning.exploration_growth)
    forest.tally[0].fresh = walking = arrived = 0
    for number in forest.ready[:count]:
        tree = forest.trees[number]
        if tree.left == 0:
            _replant(forest, number, roots, backup)
        else:
            tree.left -= 1
            prefetch(nodes, tree.first + tree.nodes)
            walkers[np.uintp(walking)] = tree.first
            walking += 1
            prefetch(nodes, tree.first)
    while walking:
        level, walking = walkers[:walking], 0
        for index in level:
            node = nodes[index]
            total = node.total * np.sqrt(np.float32(1) + growth * node.total)
            reach = weight * backup.scale_at(forest, node) * np.sqrt(total)
            edge = best_score(node.mean, node.prior, node.visits, reach)
            node.visits[edge] += np.float32(1)
            node.total += np.float32(1)
            # Both lists are written and only one grows, which avoids an unpredictable branch.
            child, tip = node.child[edge], tips[np.uintp(arrived)]
            walkers[np.uintp(walking)], tip.node, tip.edge = child, index, edge
            walking, arrived = walking + (child > 0), arrived + (child <= 0)
            prefetch(nodes, child)
    return arrived


@helper
def expand(
    forest: Forest, index: int, answer: Floats, roots: Roots, edges: Edges, noise_weight: float
) -> None:
    """Give a new node its edges, from an `answer` that `Edges.priors_into` began."""
    node = forest.nodes[index]
    node.total = 1
    edges.label(node, answer)
    for edge in range(len(node.prior)):
        node.prior[edge], node.visits[edge], node.child[edge] = answer[edge], 0, UNTRIED
    if node.parent == NONE:
        root = forest.trees[node.tree].root
        noise = roots.noise[root]
        for edge in range(len(node.prior)):
            if answer[edge] != ILLEGAL_PRIOR:
                node.prior[edge] += noise_weight * (noise[edge] - answer[edge])
            legal, action = answer[edge] != ILLEGAL_PRIOR, edges.action_of(node, int64(edge))
            roots.found[PRIOR, root, edge] = node.prior[edge] if legal else 0
            roots.found[ACTION, root, edge] = action if legal else NONE


@helper
def is_proven(found: Floats, listed: bool) -> bool:
    """Whether one root has an exact win, or else an exact edge for every legal action."""
    won, whole = False, not listed or found[ACTION, -1] == NONE
    for edge in range(found.shape[1]):
        won |= found[CHILD, edge] > 0 and found[MEAN, edge] >= 1
        whole &= found[CHILD, edge] > 0 or found[ACTION, edge] == NONE
    return bool(won or whole)
