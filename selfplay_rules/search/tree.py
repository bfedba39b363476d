"""PUCT's trees (Silver et al., 2017), which know nothing of a game but its number of actions.

A forest works through any number of roots with a fixed number of trees: a tree that finishes
takes the next root. In a *round* every tree that is ready begins one simulation, and all go down
together a level at a time, so that the processor works on one while it waits for another's node.
Every value is from the view of the side to move at its node, and lies between -1 and 1.
"""

from functools import cache
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from selfplay_common.arrays import Floats
from selfplay_common.jit import helper, int64
from selfplay_rules.search.intrinsics import best_score, prefetch

UNTRIED, EXACT, WAITING = 0, -1, -2
"""An edge's `child` where it has no node to go on to. A root is nobody's child, so 0 is free."""
PRIOR, VISITS, MEAN, CHILD = range(4)
"""What a node holds for each edge, and a search reports for each of a root's."""
ILLEGAL_PRIOR = np.float32(-np.inf)
_LEAST_EXPLORATION = np.float32(1e-20)
"""Zero times ILLEGAL_PRIOR would not be a number."""
_CACHE_LINE = 64
_NONE = -1

_TREE = np.dtype(
    [(name, "i4") for name in ("root", "first", "nodes", "left", "waiting", "in_flight")]
)
"""The state of one tree.

`root` is its row of the roots. `first` is where its nodes begin, and `nodes` their number. `left`
counts the simulations still to begin, `waiting` the nodes that wait for the network, and
`in_flight` the simulations that wait with them.
"""
_TIP = np.dtype([("node", "u4"), ("action", "u4")])
_TALLY = np.dtype([(name, "i8") for name in ("planted", "fresh", "waiting", "passes")])

Indices = NDArray[np.uint32]


class Tuning(NamedTuple):
    exploration: float
    """The exploration constant of PUCT."""
    fpu_reduction: float
    """First-play urgency: an untried move is taken to be this much worse than its node."""
    noise_weight: float = 0.0
    adjusts_priors: bool = False
    """Whether the game's `adjust_priors` is applied."""
    width: int = 1
    """How many simulations of one tree may wait for the network together. More fill a batch from
    few positions, at some cost in selectivity."""
    proofs: bool = False
    """Whether exact values rise through the tree, and a root's search ends once it is proven."""


class Roots(NamedTuple):
    boards: NDArray[np.uint8]
    """The board at each root, as (roots, bytes)."""
    simulations: NDArray[np.int64]
    noise: Floats
    """The noise to mix into each root's priors, as (roots, actions)."""
    found: Floats
    """[PRIOR | VISITS | MEAN | CHILD, root, action]. CHILD is 1 where MEAN is exact, or 0."""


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
    """The nodes that the round added."""
    waiting: Indices
    """The nodes that need the network, oldest first."""


@cache
def node_type(actions: int, board_bytes: int) -> np.dtype:
    """A node and its edges: two cache lines with six actions.

    `words` is `board`, eight bytes at a time. `total` is one more than the edges' visits. `action`
    leads here from `parent`, and `sign` turns this node's values into the parent's.
    """
    edges = [("prior", "f4"), ("visits", "f4"), ("mean", "f4"), ("child", "i4")]
    fields = [("words", "u8", (-(-board_bytes // 8),)), *((*edge, actions) for edge in edges)]
    fields += [("total", "f4", ()), ("tree", "u4", ()), ("parent", "i4", ())]
    plain = np.dtype([*fields, ("action", "u2"), ("sign", "i2")], align=True)
    places: Any = plain.fields
    overlaid: np.dtype = np.dtype(places | {"board": (("u1", board_bytes), 0)}, align=True)
    return overlaid


def new_nodes(count: int, kind: np.dtype) -> np.ndarray:
    """Zeroed nodes that begin on a cache line."""
    size = count * kind.itemsize
    memory = np.zeros(size + _CACHE_LINE, np.uint8)
    return memory[-memory.ctypes.data % _CACHE_LINE :][:size].view(kind)


def new_forest(nodes: np.ndarray, count: int, width: int) -> Forest:
    """`count` trees with nothing planted, which share out `nodes` equally."""
    trees = np.zeros(count, _TREE)
    trees["root"], trees["first"] = _NONE, np.arange(count) * (len(nodes) // count)
    ready, walkers, fresh = np.empty((3, count), np.uint32)
    tips, waiting = np.empty(count + 1, _TIP), np.empty(count * width, np.uint32)
    return Forest(nodes, trees, np.zeros(1, _TALLY), ready, walkers, tips, fresh, waiting)


@helper
def copy_bytes(source: NDArray[np.uint8], target: NDArray[np.uint8]) -> None:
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
        free = tree.in_flight < min(width, 1 + (tree.nodes >> 3))
        forest.ready[np.uintp(kept)] = number
        kept += ((tree.left > 0) & free) | ((tree.left == 0) & (tree.waiting == 0))
    return kept


@helper
def add_node(forest: Forest, number: int, parent: int) -> int:
    """Claim the next node of a tree, as a fresh one."""
    tree, tally = forest.trees[number], forest.tally[0]
    index = np.uint32(tree.first + tree.nodes)
    forest.nodes[index].tree, forest.nodes[index].parent = number, parent
    forest.fresh[np.uintp(tally.fresh)] = index
    tree.nodes += 1
    tally.fresh += 1
    return int64(index)


@helper
def _replant(forest: Forest, number: int, roots: Roots) -> None:
    """Report what a tree found, and give it the next root if there is one."""
    tree, tally = forest.trees[number], forest.tally[0]
    top = forest.nodes[tree.first]
    if tree.root != _NONE:
        for action in range(len(top.prior)):
            roots.found[CHILD, tree.root, action] = top.child[action] == EXACT
            roots.found[VISITS, tree.root, action] = top.visits[action]
            roots.found[MEAN, tree.root, action] = top.mean[action]
    if tally.planted == len(roots.boards):
        tree.left = _NONE
        return
    tree.root, tree.left, tree.nodes = tally.planted, roots.simulations[tally.planted], 0
    tally.planted += 1
    add_node(forest, number, int64(_NONE))
    copy_bytes(roots.boards[tree.root], top.board)


@helper
def descend(forest: Forest, count: int, roots: Roots, exploration: float) -> int:
    """Begin a round of `count` ready trees, and count its `tips`. New roots are left in `fresh`.

    A visit is counted on the way down, before its result is known. Like a virtual loss, that
    steers the simulations of one batch onto different lines.
    """
    nodes, walkers, tips = forest.nodes, forest.walkers, forest.tips
    weight = max(np.float32(exploration), _LEAST_EXPLORATION)
    forest.tally[0].fresh = walking = arrived = 0
    for number in forest.ready[:count]:
        tree = forest.trees[number]
        if tree.left == 0:
            _replant(forest, number, roots)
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
            action = best_score(node.mean, node.prior, node.visits, weight * np.sqrt(node.total))
            node.visits[action] += np.float32(1)
            node.total += np.float32(1)
            # Both lists are written and only one grows, which avoids an unpredictable branch.
            child, tip = node.child[action], tips[np.uintp(arrived)]
            walkers[np.uintp(walking)], tip.node, tip.action = child, index, action
            walking, arrived = walking + (child > 0), arrived + (child <= 0)
            prefetch(nodes, child)
    return arrived


@helper
def back_up(nodes: np.ndarray, index: int, action: int, value: float, visits: float) -> None:
    """Give a result, seen from node `index`, to `visits` already counted on the way to `action`."""
    node, edge = nodes[np.uintp(index)], np.uintp(action)
    while True:
        value = np.float64(node.mean[edge]) if node.child[edge] == EXACT else value
        node.mean[edge] += (value - node.mean[edge]) * visits / node.visits[edge]
        if node.parent == _NONE:
            return
        # A move may keep the turn, so depth says nothing about whose value it is.
        value *= node.sign
        node, edge = nodes[np.uint32(node.parent)], np.uintp(node.action)


@helper
def prove(forest: Forest, index: int, action: int) -> None:
    """Carry up the tree what follows from an edge that has just become exact.

    A node is proven once an edge is worth 1 or every edge is exact (Winands et al., 2008).
    """
    node, edge = forest.nodes[np.uintp(index)], np.uintp(action)
    while True:
        # An exact edge has nothing left to explore, and a lost one is never worth a visit.
        node.prior[edge] = ILLEGAL_PRIOR if node.mean[edge] <= -1 else np.float32(0)
        best, unknown = np.float32(-1), False
        for other in range(len(node.prior)):
            if node.child[other] == EXACT:
                best = max(best, node.mean[other])
            else:
                unknown |= node.prior[other] != ILLEGAL_PRIOR
        if unknown and best < 1:
            return
        if node.parent == _NONE:
            forest.trees[node.tree].left = 0
            return
        value = node.sign * best
        node, edge = forest.nodes[np.uint32(node.parent)], np.uintp(node.action)
        node.child[edge], node.mean[edge] = EXACT, value


@helper
def expand(forest: Forest, index: int, answer: Floats, roots: Roots, tuning: Tuning) -> None:
    """Give a new node its `answer`: each action's prior or ILLEGAL_PRIOR, and then the value."""
    node = forest.nodes[index]
    actions = len(node.prior)
    value = answer[actions]
    untried, node.total = np.float32(value - tuning.fpu_reduction), 1
    for action in range(actions):
        node.prior[action], node.mean[action] = answer[action], untried
        node.visits[action], node.child[action] = 0, UNTRIED
    if node.parent == _NONE:
        root = forest.trees[node.tree].root
        noise = roots.noise[root]
        for action in range(actions):
            if answer[action] != ILLEGAL_PRIOR:
                node.prior[action] += tuning.noise_weight * (noise[action] - answer[action])
            roots.found[PRIOR, root, action] = node.prior[action]
    else:
        above = np.uint32(node.parent)
        parent, edge = forest.nodes[above], np.uint32(node.action)
        parent.child[edge] = index
        visits = np.float64(parent.visits[edge])
        back_up(forest.nodes, int64(above), int64(edge), np.float64(node.sign * value), visits)
