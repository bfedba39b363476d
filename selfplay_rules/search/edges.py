"""The two kinds of `Edges`: one for every action of the game, or one for each that is legal."""

from typing import NamedTuple

import numpy as np

from selfplay_common.arrays import Floats
from selfplay_common.jit import helper, int64, summing
from selfplay_rules.search.moves import ListedMoves, Moves
from selfplay_rules.search.tree import ILLEGAL_PRIOR, NONE, Record

_MASK = np.array([ILLEGAL_PRIOR, 0], np.float32)
"""What to add to an action's prior, by whether it is legal. It spares an unpredictable branch."""


class EveryAction(NamedTuple):
    actions: int

    def priors_into(self, answer: Floats, logits: Floats, node: Record, moves: Moves) -> None:
        actions = len(node.prior)
        top, total = np.float32(-np.inf), np.float32(0)
        for action in range(actions):
            answer[action] = _MASK[np.uintp(moves.allows(node.board, int64(action)))]
            top = max(top, logits[action] + answer[action])
        for action in range(actions):
            answer[action] += _quick_exp(logits[action] - top)
            total += max(answer[action], np.float32(0))
        for action in range(actions):
            answer[action] /= total

    def label(self, node: Record, answer: Floats) -> None:
        """An edge's number is its action."""

    def action_of(self, node: Record, edge: int) -> int:
        return edge

    def may_lack_some(self, node: Record) -> bool:
        return False


class LegalActions(NamedTuple):
    """The legal actions fill a node's first slots. If they are too many, the likeliest do."""

    options: np.ndarray
    """Room for every `OPTION` of one board."""
    matrix: Floats
    biases: Floats
    """With `matrix`, the policy's last layer as (actions, inputs), if the network leaves it out."""

    def priors_into(
        self, answer: Floats, outputs: Floats, node: Record, moves: ListedMoves
    ) -> None:
        slots, options = len(node.prior), self.options
        count, top, total = moves.list_into(node.board, options), np.float32(-np.inf), np.float32(0)
        for option in options[:count]:
            if len(self.biases):
                option.odds = _dot(self.matrix[option.action], outputs) + self.biases[option.action]
            else:
                option.odds = outputs[option.action]
            top = max(top, option.odds)
        put_largest_first(options[:count], int64(slots))
        count = min(count, slots)
        for edge in range(count):
            answer[edge] = _quick_exp(options[edge].odds - top)
            total += answer[edge]
        for edge in range(slots):
            answer[edge] = answer[edge] / total if edge < count else ILLEGAL_PRIOR
            answer[slots + edge] = options[edge].action if edge < count else NONE

    def label(self, node: Record, answer: Floats) -> None:
        for edge in range(len(node.prior)):
            node.action[edge] = answer[len(node.prior) + edge]

    def action_of(self, node: Record, edge: int) -> int:
        return int64(node.action[edge])

    def may_lack_some(self, node: Record) -> bool:
        return bool(node.action[len(node.prior) - 1] != NONE)


@helper
def _quick_exp(logit: np.float32) -> np.float32:
    """(1 + x / 256) ** 256 is within 2% of exp(x) from -3 to 0, and far cheaper."""
    share = min(max(np.float32(1) + logit / np.float32(256), np.float32(0.9)), np.float32(1))
    for _ in range(8):
        share *= share
    return np.float32(share)


@summing
def _dot(weights: Floats, inputs: Floats) -> np.float32:
    total = np.float32(0)
    for at in range(len(weights)):
        total += weights[at] * inputs[at]
    return total


@helper
def put_largest_first(options: np.ndarray, count: int) -> None:
    """Reorder the options so that the first `count` have the largest `odds`, by Hoare's method."""
    low, high = 0, len(options) - 1
    while low < count <= high:
        pivot, left, right = options[count].odds, low, high
        while left <= right:
            while options[left].odds > pivot:
                left += 1
            while options[right].odds < pivot:
                right -= 1
            if left <= right:
                one, other = options[left], options[right]
                one.action, other.action = other.action, one.action
                one.odds, other.odds = other.odds, one.odds
                left, right = left + 1, right - 1
        low, high = left if right < count else low, right if count < left else high
