"""The backup of any game that is not a duel: every node has a *worth*, with a value for each seat.

A seat takes the move that is worth most to itself (Luckhardt and Irani, 1986). A roll of the dice
is worth the mean of its outcomes by their odds. After a move of the root they are all evaluated at
once, since a sample of them would add more noise than there is between good moves.
"""

from typing import NamedTuple

import numpy as np

from selfplay_common.arrays import Floats
from selfplay_common.jit import helper, int64
from selfplay_rules.search.edges import LegalActions, put_largest_first
from selfplay_rules.search.evaluation_cache import key_of
from selfplay_rules.search.moves import CHANCE, NOBODY, ListedMoves, Sizes
from selfplay_rules.search.tree import (
    ACTION,
    EXACT,
    ILLEGAL_PRIOR,
    MEAN,
    NONE,
    PREFERENCE,
    PRIOR,
    SCALED,
    UNTRIED,
    VISITS,
    WAITING,
    Forest,
    Record,
    Roots,
    Tuning,
    add_fresh,
    add_node,
    copy_into,
    is_proven,
)
from selfplay_rules.search.values import ValueScale, value_of

FAN, _INNER_FAN = 32, 4
"""The outcomes that are evaluated at once after a move of the root, and after one deeper down.

Rolls in a row share them by their odds. Where they are too few, they are a sample, and later
simulations add the others.
"""
BURST = 4 * FAN
"""The most nodes that one move adds."""
BREADTH = 8
"""So many of a root's likeliest moves are tried before any is looked into."""
_VALUE_WEIGHT = 4
_DUEL_SPREAD = 0.2
"""About how far a duel's values are from their parents'. Exploration is tuned for that."""
_UNSURE = 0.99999
"""A network's largest value, which leaves a proven win above it."""


def fields(sizes: Sizes) -> tuple[tuple[str, str, tuple[int, ...]], ...]:
    """What a node adds.

    `first` is its worth before any simulation went through it, and `odds` the probability of the
    edge to it. `link` is each edge's node once that has a worth, and `pending` counts those that
    have none yet. `fan` is its share of FAN. `expected` is the network's last value on the way to
    it, and `discount` what `Tuning.caution` takes off its worth.
    """
    worths = [(name, "f4", (sizes.seats,)) for name in ("worth", "first")]
    counts = [(name, "i2", ()) for name in ("seat", "pending", "fan")]
    numbers = [(name, "f4", ()) for name in ("odds", "expected", "discount")]
    return *counts, *numbers, *worths, ("link", "i4", (sizes.slots,))


class ExpectimaxBackup(NamedTuple):
    """Its arrays are what it reports of each root, with a last axis as a network's values have."""

    scale: ValueScale
    tried: np.ndarray
    """(roots, slots): which edges have a worth."""
    worths: Floats
    """(roots, slots, values): each edge's."""
    firsts: Floats
    """(roots, slots + 1, values): each edge's `first`, and then the root's own."""
    scales: Floats

    def values_into(self, answer: Floats, outputs: Floats) -> None:
        for back in range(1, self.worths.shape[2] + 1):
            value = value_of(self.scale, outputs[len(outputs) - back])
            answer[len(answer) - back] = min(max(value, -_UNSURE), _UNSURE)

    def cross(
        self,
        forest: Forest,
        index: int,
        edge: int,
        moves: ListedMoves,
        edges: LegalActions,
        tuning: Tuning,
    ) -> None:
        nodes, node = forest.nodes, forest.nodes[index]
        tree, room = forest.trees[node.tree], len(nodes) // len(forest.trees)
        if node.child[edge] == EXACT or tree.nodes == room:
            return
        first, most = tree.nodes, min(tree.nodes + BURST, room)
        tree.owed -= (node.parent == NONE) & (tree.owed > 0)
        _grow(forest, index, edge, moves)
        _rate_untried(forest, node, tuning)
        at = first
        while at < tree.nodes:  # The new nodes are their own queue.
            _open(forest, int64(tree.first + at), int64(most), moves, edges, tuning)
            at += 1
        tree.left = max(tree.left - (tree.nodes - first - 1), min(tree.owed, 1))

    def settle(
        self,
        forest: Forest,
        index: int,
        answer: Floats,
        moves: ListedMoves,
        edges: LegalActions,
        tuning: Tuning,
    ) -> None:
        node, count = forest.nodes[index], self.worths.shape[2]
        seats, values, tree = (
            len(node.worth),
            answer[len(answer) - count :],
            forest.trees[node.tree],
        )
        node.seat, node.pending, legal = max(moves.seat_of(node.board), 0), 0, 0
        for edge in range(len(node.link)):
            node.link[edge], node.mean[edge] = 0, 0
            legal += node.action[edge] != NONE
        for later in range(seats):
            seat = (node.seat + later) % seats
            value = values[later] if later < count else -values[0]
            value = min(value + moves.score_of(node.board, int64(seat)), _UNSURE)
            node.worth[seat] = node.first[seat] = value
        node.expected = node.first[node.seat]
        if node.parent == NONE:
            tree.owed = min(legal if tuning.tries_all else BREADTH, legal, tree.left)
            tree.spread = tree.spreads = 0
        _rate_untried(forest, node, tuning)
        _rise(forest, int64(index), legal == 0, edges, tuning)

    def scale_at(self, forest: Forest, node: Record) -> np.float32:
        return _scale(forest, node)

    def report(self, forest: Forest, tree: Record) -> None:
        root, slots = forest.nodes[tree.first], self.worths.shape[1]
        self.scales[tree.root] = _scale(forest, root)
        for later in range(self.worths.shape[2]):
            seat = (root.seat + later) % len(root.worth)
            self.firsts[tree.root, slots, later] = root.first[seat]
            for edge in range(slots):
                node = forest.nodes[root.link[edge]] if root.link[edge] else root
                self.tried[tree.root, edge] = root.link[edge] != 0
                self.worths[tree.root, edge, later] = node.worth[seat]
                self.firsts[tree.root, edge, later] = node.first[seat]

    def rank(self, roots: Roots, root: int, listed: bool, tuning: Tuning) -> None:
        """The edges that were tried rank by their priors and, with more visits, by their values.

        The policy has seen many positions, and so evens out the errors of single values.
        """
        found, values, tried = roots.found[:, root], self.worths[root, :, 0], self.tried[root]
        for edge in range(len(tried)):
            if not tried[edge] and found[MEAN, edge] <= 1:
                values[edge] = found[MEAN, edge]
            # A mean is the value, less what `Tuning.caution` takes off.
            found[SCALED, edge] = found[MEAN, edge] if tried[edge] else values[edge]
            found[MEAN, edge], found[VISITS, edge] = values[edge], found[VISITS, edge] * tried[edge]
        roots.proven[root] = proven = is_proven(found, listed)
        ratings, best, visits = found[MEAN if proven else SCALED], -np.inf, 1.0
        for edge in range(len(tried)):
            visits += found[VISITS, edge]
            best = max(best, ratings[edge]) if found[VISITS, edge] else best
        trust = 1e9 if proven else _VALUE_WEIGHT * np.sqrt(visits)
        for edge in range(len(tried)):
            found[SCALED, edge] = min(ratings[edge] - best, 0) / self.scales[root]
            score = np.log(found[PRIOR, edge] + 1e-3) + trust * found[SCALED, edge]
            score = score if found[VISITS, edge] else -1e30
            found[PREFERENCE, edge] = -np.inf if found[ACTION, edge] == NONE else score


@helper
def _scale(forest: Forest, node: Record) -> np.float32:
    tree = forest.trees[node.tree]
    return np.float32(max(tree.spread / max(tree.spreads, 1) / _DUEL_SPREAD, 1e-9))


@helper
def _grow(forest: Forest, index: int, edge: int, moves: ListedMoves) -> None:
    node = forest.nodes[index]
    new = forest.nodes[add_node(forest, node.tree, index)]
    moves.play_into(node.board, int64(node.action[edge]), new.board)
    new.edge, new.seat, new.fan = edge, moves.seat_of(new.board), FAN
    new.odds, new.expected = node.prior[edge], node.expected
    if node.seat == CHANCE:
        new.fan = np.ceil(node.fan * new.odds)
    elif node.parent != NONE:
        new.fan = _INNER_FAN
    node.child[edge] = WAITING
    node.pending += 1


@helper
def _open(
    forest: Forest, index: int, most: int, moves: ListedMoves, edges: LegalActions, tuning: Tuning
) -> None:
    """Send a new node to the network, or score it, or grow its outcomes up to `most` nodes."""
    node = forest.nodes[index]
    if node.seat >= 0:
        add_fresh(forest, index)
        return
    parent = forest.nodes[node.parent]
    for seat in range(len(node.worth)):  # A roll keeps its parent's if there is no room to grow.
        over = node.seat == NOBODY
        value = moves.score_of(node.board, int64(seat)) if over else parent.first[seat]
        node.worth[seat] = node.first[seat] = value
    node.pending = 0
    if node.seat == CHANCE:
        count = _list_outcomes(node, moves, edges.options)
        for edge in range(min(count, node.fan, most - forest.trees[node.tree].nodes)):
            _grow(forest, index, int64(edge), moves)
            node.visits[edge] = 1
    if not node.pending:
        _rise(forest, index, node.seat == NOBODY, edges, tuning)


@helper
def _list_outcomes(node: Record, moves: ListedMoves, options: np.ndarray) -> int:
    """Give a roll its edges, and count them. The first `fan` are drawn by their odds.

    With equal means, PUCT then visits each in proportion to its odds, which stand as its prior.
    """
    count, slots = moves.list_into(node.board, options), len(node.prior)
    if count > min(node.fan, slots):
        # Efraimidis and Spirakis's sample, by evenly spread numbers that follow from the board.
        start = np.float64(key_of(node.key) >> np.uint64(11)) / 2**53
        for option in options[:count]:
            option.odds *= _weight(start, option.action)
        put_largest_first(options[:count], int64(slots))
        put_largest_first(options[: min(count, slots)], int64(node.fan))
        for option in options[:count]:
            option.odds /= _weight(start, option.action)
    for edge in range(slots):
        node.action[edge] = options[edge].action if edge < count else NONE
        node.prior[edge] = options[edge].odds if edge < count else ILLEGAL_PRIOR
        node.visits[edge], node.mean[edge], node.child[edge], node.link[edge] = 0, 0, UNTRIED, 0
    node.total = 1
    return int64(min(count, slots))


@helper
def _weight(start: float, outcome: int) -> float:
    return float(-1 / np.log(0.999 * ((start + outcome * 0.6180339887498949) % 1) + 1e-9))


@helper
def _rise(forest: Forest, index: int, exact: bool, edges: LegalActions, tuning: Tuning) -> None:
    """Carry a node's worth up the tree, as far as a roll that still waits for other outcomes."""
    node = forest.nodes[index]
    tree = forest.trees[node.tree]
    while node.parent != NONE:
        edge, parent = node.edge, forest.nodes[node.parent]
        is_new = parent.child[edge] == WAITING
        parent.pending -= is_new
        parent.link[edge], parent.child[edge], node.discount = index, EXACT if exact else index, 0
        if exact:
            parent.prior[edge] = ILLEGAL_PRIOR
            node.discount = tuning.caution * max(node.worth[0] - parent.expected, 0)
        if parent.seat != CHANCE:
            if is_new:
                _note_spread(forest, node, parent, 1.0)
            parent.mean[edge] = node.worth[parent.seat] - node.discount
            exact = _choose(forest, parent, edges)
            _rate_untried(forest, parent, tuning)
        elif parent.pending:
            return
        else:
            exact = _average(forest, parent, edges)
        index, node = int64(node.parent), parent
    if exact and not tree.owed:
        tree.left = 0


@helper
def _choose(forest: Forest, node: Record, edges: LegalActions) -> bool:
    """Give a node the worth of its mover's choice, and say whether that is exact.

    The largest of several estimates is too large. So until the choice is proven it is a mixture:
    the prior, improved by the values found (Danihelka et al., 2022), which count for more with
    every visit. An untried move has the node's first worth.
    """
    best, top, exact = 0, -np.inf, not edges.may_lack_some(node)
    for edge in range(len(node.link)):
        exact &= (node.child[edge] == EXACT) | (node.action[edge] == NONE)
        value = forest.nodes[node.link[edge]].worth[node.seat] if node.link[edge] else -np.inf
        if value > top:
            best, top = edge, value
    if exact or (node.child[best] == EXACT and top >= 1):
        copy_into(forest.nodes[node.link[best]].worth, node.worth)
        return True
    sharpness, own = np.sqrt(node.total) / _scale(forest, node), node.first[node.seat]
    top, total, untried = max(top, own), 0.0, 0.0
    node.worth[:] = 0
    for edge in range(len(node.link)):
        if node.link[edge]:
            child = forest.nodes[node.link[edge]]
            weight = (child.odds + 1e-3) * np.exp(max(sharpness * (node.mean[edge] - top), -60))
            total += weight
            for seat in range(len(node.worth)):
                node.worth[seat] += weight * (child.worth[seat] - child.discount)
        elif node.action[edge] != NONE:
            untried += node.prior[edge]
    untried *= np.exp(max(sharpness * (own - top), -60))
    for seat in range(len(node.worth)):
        node.worth[seat] = (node.worth[seat] + untried * node.first[seat]) / (total + untried)
    return False


@helper
def _average(forest: Forest, node: Record, edges: LegalActions) -> bool:
    """Give a roll the mean worth of the outcomes tried, and say whether that is exact."""
    exact, odds = not edges.may_lack_some(node), 0.0
    for edge in range(len(node.link)):
        exact &= (node.child[edge] == EXACT) | (node.action[edge] == NONE)
        odds += forest.nodes[node.link[edge]].odds if node.link[edge] else 0
    for seat in range(len(node.worth)):
        total = 0.0
        for link in node.link:
            if link:
                outcome = forest.nodes[link]
                total += (
                    outcome.odds / odds * (outcome.worth[seat] - outcome.discount * (not exact))
                )
        node.worth[seat] = total
    if forest.nodes[node.parent].child[node.edge] == WAITING:
        copy_into(node.worth, node.first)
        for link in node.link:
            if link:
                _note_spread(forest, forest.nodes[link], node, forest.nodes[link].odds)
    return bool(exact)


@helper
def _note_spread(forest: Forest, node: Record, parent: Record, weight: float) -> None:
    tree = forest.trees[node.tree]
    seat = forest.nodes[tree.first].seat
    tree.spread += weight * abs(node.worth[seat] - parent.first[seat])
    tree.spreads += weight


@helper
def _rate_untried(forest: Forest, node: Record, tuning: Tuning) -> None:
    """A move that the root is `owed` outranks every other."""
    if node.seat == CHANCE:
        return
    owed = (node.parent == NONE) & (forest.trees[node.tree].owed > 0)
    guess = node.first[node.seat] - tuning.fpu_reduction * _scale(forest, node)
    for edge in range(len(node.link)):
        if not node.link[edge]:
            untried = node.child[edge] == UNTRIED
            node.mean[edge] = 2 + max(node.prior[edge], 0) if owed & untried else guess
