"""The client's alpha-beta, pass for pass, faults included.

Every score is for *me*, the mover at the root, and every board here is in my view. The faults: a
leaf is shown to the network as my turn whoever is to move, and a root move that ends the game is
scored by the value head and not by its result.

Each root move has a full window, so each is searched by a generator of its own. A generator yields
a question where the client would run the network, and hundreds of them share one call.
"""

import math
from collections.abc import Generator
from dataclasses import dataclass, field
from itertools import islice
from typing import Any

import numpy as np
from numpy.typing import NDArray

from mancala.engine import rules
from mancala.engine.features import features
from mancala.engine.rules import Positions
from mancala.engine.variant import Variant
from selfplay_common.arrays import Floats, Network

VALUE_SHARE, MARGIN_SHARE = np.float32(0.85), np.float32(0.15)
LOUD_GAIN, MOST_EXTENSIONS = 4, 2
"""A leaf is *loud* if its mover can bank LOUD_GAIN stones, and is then searched a turn deeper.

That happens at most MOST_EXTENSIONS times along one line.
"""
DEEPEST = 8
"""The greatest depth that the client ever searches to."""

ME, OTHER, LEAF = 0, 1, 2

Move = tuple[int, bytes, int, float | None, bool]
"""The action, the board after it, who moves next, the result if it is over, and if it is loud."""
Question = tuple[bytes, int]
"""A board with its mover, to get its moves in the client's order, or with LEAF to get its score."""


@dataclass(frozen=True)
class AlphaBetaMoves:
    """What the client does in each of n positions."""

    actions: NDArray[np.int64]
    """(n,): the move, or -1 on a finished board."""
    scores: Floats
    """(n, pits): each action's score for the mover; NaN if it is illegal."""
    passes: NDArray[np.int64]
    """(n,): the forward passes that the client spends."""


@dataclass
class _Tree:
    """The search of one position."""

    row: int
    passes: int = 1
    unfinished: int = 0
    leaves: dict[bytes, float] = field(default_factory=dict)
    """The score of each leaf seen so far, by its board, so that one board always scores the same.

    A matrix product rounds a row differently in different batches. The client has no batches, so
    two lines that reach one board tie exactly, and ties decide cut-offs.
    """

    def root_move(self, move: Move, depth: int) -> Generator[Question, Any, float]:
        _, board, mover, result, loud = move
        if result is not None:
            return (yield from self._leaf(board))
        depth -= mover != ME
        return (yield from self._node(board, mover, loud, depth, 0, -math.inf, math.inf))

    def _leaf(self, board: bytes) -> Generator[Question, Any, float]:
        self.passes += 1
        if board not in self.leaves:
            self.leaves.setdefault(board, (yield board, LEAF))
        return self.leaves[board]

    def _node(
        self,
        board: bytes,
        mover: int,
        loud: bool,
        depth: int,
        extensions: int,
        alpha: float,
        beta: float,
    ) -> Generator[Question, Any, float]:
        if depth == 0:
            if not loud or extensions == MOST_EXTENSIONS:
                return (yield from self._leaf(board))
            depth, extensions = 1, extensions + 1
        self.passes += 1
        best = -math.inf if mover == ME else math.inf
        for _, after, follower, score, loud in (yield board, mover):
            if score is None:
                left = depth - (follower != mover)
                score = yield from self._node(after, follower, loud, left, extensions, alpha, beta)
            if mover == ME:
                best, alpha = max(best, score), max(alpha, score)
            else:
                best, beta = min(best, score), min(beta, score)
            if beta <= alpha:
                break
        return best


def client_alphabeta(
    network: Network, positions: Positions, variant: Variant, depth: int
) -> AlphaBetaMoves:
    """The client's search of each position at a fixed `depth`, counted in changes of turn."""
    if not 1 <= depth <= DEEPEST:
        raise ValueError(f"the depth must be 1 to {DEEPEST}, not {depth}")
    found = AlphaBetaMoves(
        np.full(len(positions), -1, np.int64),
        np.full((len(positions), variant.pits), np.nan, np.float32),
        np.zeros(len(positions), np.int64),
    )
    # Deeper trees remember more leaves, so fewer are open at once.
    width = min(512, 2 ** (13 - depth))
    unopened = iter(np.flatnonzero(~rules.finished(positions)).tolist())
    orders: dict[int, list[int]] = {}
    searches: list[tuple[_Tree, int, Generator[Question, Any, float]]] = []
    questions: list[Question] = []
    while (rows := list(islice(unopened, width - len(orders)))) or searches:
        questions += [(positions[row, :-1].tobytes(), ME) for row in rows]
        answers = _answer(network, questions, variant)
        ready = list(zip(searches, answers, strict=False))
        for row, moves in zip(rows, answers[len(searches) :], strict=True):
            tree, orders[row] = _Tree(row, unfinished=len(moves)), [move[0] for move in moves]
            ready += [((tree, move[0], tree.root_move(move, depth)), None) for move in moves]
        searches, questions = [], []
        for search, answer in ready:
            tree, action, steps = search
            try:
                questions.append(steps.send(answer))
                searches.append(search)
            except StopIteration as end:
                found.scores[tree.row, action] = end.value
                tree.unfinished -= 1
                if not tree.unfinished:
                    order = orders.pop(tree.row)
                    found.actions[tree.row] = order[found.scores[tree.row, order].argmax()]
                    found.passes[tree.row] = tree.passes
    return found


def _answer(network: Network, questions: list[Question], variant: Variant) -> list[Any]:
    """A score or a list of moves for each question, from one call of the network."""
    boards, kinds = zip(*questions, strict=True)
    pockets = np.frombuffer(b"".join(boards), np.uint8).reshape(len(boards), -1)
    asked = np.array(kinds)
    positions = rules.from_absolute(pockets, (asked == OTHER).astype(np.uint8))
    logits, values = network(features(positions, variant))
    margins = rules.margins(positions).astype(np.float32) / np.float32(variant.total)
    answers: list[Any] = (VALUE_SHARE * values + MARGIN_SHARE * margins).tolist()
    if len(inner := np.flatnonzero(asked != LEAF)):
        ordered = _ordered_moves(positions[inner], logits[inner], variant)
        for index, moves in zip(inner.tolist(), ordered, strict=True):
            answers[index] = moves
    return answers


def _ordered_moves(positions: Positions, logits: Floats, variant: Variant) -> list[list[Move]]:
    """Each position's moves, by falling logit and then by rising pit."""
    order = np.argsort(-logits, axis=1, kind="stable")
    allowed = np.take_along_axis(rules.legal(positions), order, axis=1)
    actions = order[allowed]
    after = rules.play(positions[np.nonzero(allowed)[0]], actions, variant)
    boards = np.ascontiguousarray(rules.to_absolute(after))
    results = np.sign(boards[:, variant.pits].astype(np.float32) - boards[:, -1]).astype(object)
    results[~rules.finished(after)] = None
    # The third feature of each action is the true rise of the mover's store.
    gains = features(after, variant)[:, variant.pockets + 2 :: 3][:, : variant.pits]
    moves = zip(
        actions.tolist(),
        boards.view(f"V{variant.pockets}")[:, 0].tolist(),
        after[:, -1].tolist(),
        results.tolist(),
        (gains.max(axis=1) * variant.total > LOUD_GAIN - 0.5).tolist(),
        strict=True,
    )
    return [list(islice(moves, count)) for count in allowed.sum(axis=1).tolist()]
