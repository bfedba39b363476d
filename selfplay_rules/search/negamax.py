"""The backup of a duel: each edge keeps the mean of its results, for the side that moves there."""

from typing import NamedTuple

import numpy as np

from selfplay_common.arrays import Floats
from selfplay_common.jit import helper, int64
from selfplay_rules.search.moves import Moves
from selfplay_rules.search.tree import (
    ACTION,
    CHILD,
    EXACT,
    ILLEGAL_PRIOR,
    MEAN,
    NONE,
    PREFERENCE,
    SCALED,
    UNTRIED,
    VISITS,
    WAITING,
    Edges,
    Forest,
    Record,
    Roots,
    Tuning,
    add_fresh,
    add_node,
    is_proven,
)
from selfplay_rules.search.values import quick_tanh

FIELDS = (("sign", "i2"),)
"""What turns a node's values into its parent's."""
_OWED = 100.0
"""The mean of a root's untried edge under `Tuning.tries_all`, which outranks any other."""
_UNTRIED_BOUND = 4.0
"""Further below zero than the bound of any move that was tried."""


class Negamax(NamedTuple):
    seats: int = 2

    def values_into(self, answer: Floats, outputs: Floats) -> None:
        answer[len(answer) - 1] = quick_tanh(outputs[len(outputs) - 1])

    def cross(
        self, forest: Forest, index: int, edge: int, moves: Moves, edges: Edges, tuning: Tuning
    ) -> None:
        node = forest.nodes[index]
        if node.child[edge] == UNTRIED:
            tree = forest.trees[node.tree]
            new = forest.nodes[np.uint32(tree.first + tree.nodes)]
            sign, known, value = moves.play_into(node.board, edges.action_of(node, edge), new.board)
            if not known:
                add_fresh(forest, add_node(forest, node.tree, index))
                new.edge, new.sign, node.child[edge] = edge, sign, WAITING
                return
            node.child[edge], node.mean[edge] = EXACT, value
            if tuning.proofs:
                _prove(forest, index, edge, edges)
        _back_up(forest.nodes, index, edge, np.float64(node.mean[edge]), np.float64(1))

    def settle(
        self, forest: Forest, index: int, answer: Floats, moves: Moves, edges: Edges, tuning: Tuning
    ) -> None:
        node, value = forest.nodes[index], answer[len(answer) - 1]
        is_owed = tuning.tries_all and node.parent == NONE
        untried = np.float32(_OWED if is_owed else value - tuning.fpu_reduction)
        for edge in range(len(node.mean)):
            node.mean[edge] = untried
        if node.parent != NONE:
            above = np.uint32(node.parent)
            parent, edge = forest.nodes[above], int64(node.edge)
            parent.child[np.uintp(edge)] = index
            visits = np.float64(parent.visits[np.uintp(edge)])
            _back_up(forest.nodes, int64(above), edge, np.float64(node.sign * value), visits)

    def scale_at(self, forest: Forest, node: Record) -> np.float32:
        return np.float32(1)

    def report(self, forest: Forest, tree: Record) -> None:
        """The root's edges say everything."""

    def rank(self, roots: Roots, root: int, listed: bool, tuning: Tuning) -> None:
        """By `Tuning.lcb`, or by visits and then by values, unless a proof says otherwise."""
        found, best, decisive = roots.found[:, root], np.float32(-1), 2 * _UNTRIED_BOUND
        for edge in range(found.shape[1]):
            found[CHILD, edge] *= tuning.proofs
            decisive += found[VISITS, edge]
            best = max(best, found[MEAN, edge]) if found[VISITS, edge] else best
        for edge in range(found.shape[1]):
            found[SCALED, edge] = value = found[MEAN, edge]
            verdict = found[CHILD, edge] * (int(value >= 1) - int(value < best or value <= -1))
            visits = found[VISITS, edge]
            bound = value - tuning.lcb / np.sqrt(visits) if visits else -_UNTRIED_BOUND
            score = (bound if tuning.lcb else visits + value / 4) + decisive * verdict
            found[PREFERENCE, edge] = -np.inf if found[ACTION, edge] == NONE else score
        roots.proven[root] = is_proven(found, listed)


@helper
def _back_up(nodes: np.ndarray, index: int, last: int, value: float, visits: float) -> None:
    """Give a result, seen from node `index`, to `visits` already counted on the way to `last`."""
    node, edge = nodes[np.uintp(index)], np.uintp(last)
    while True:
        value = np.float64(node.mean[edge]) if node.child[edge] == EXACT else value
        node.mean[edge] += (value - node.mean[edge]) * visits / node.visits[edge]
        if node.parent == NONE:
            return
        # A move may keep the turn, so depth says nothing about whose value it is.
        value *= node.sign
        node, edge = nodes[np.uint32(node.parent)], np.uintp(node.edge)


@helper
def _prove(forest: Forest, index: int, last: int, edges: Edges) -> None:
    """Carry up the tree what follows from an edge that has just become exact.

    A node is proven once an edge is worth 1 or every edge is exact (Winands et al., 2008).
    """
    node, edge = forest.nodes[np.uintp(index)], np.uintp(last)
    while True:
        # An exact edge has nothing left to explore, and a lost one is never worth a visit.
        node.prior[edge] = ILLEGAL_PRIOR if node.mean[edge] <= -1 else np.float32(0)
        best, unknown = np.float32(-1), edges.may_lack_some(node)
        for other in range(len(node.prior)):
            if node.child[other] == EXACT:
                best = max(best, node.mean[other])
            else:
                unknown |= node.prior[other] != ILLEGAL_PRIOR
        if unknown and best < 1:
            return
        if node.parent == NONE:
            forest.trees[node.tree].left = 0
            return
        value = node.sign * best
        node, edge = forest.nodes[np.uint32(node.parent)], np.uintp(node.edge)
        node.child[edge], node.mean[edge] = EXACT, value
