"""Any model as the probabilities of first steps and of whole plays."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Protocol

import numpy as np
from numpy.typing import NDArray

from backgammon.engine.features import outputs
from backgammon.engine.lines import Turns, to_lines
from backgammon.engine.notation import LABELS
from backgammon.engine.outcomes import equities
from backgammon.engine.plays import Indices, Plays
from backgammon.engine.rules import Boards, results
from backgammon.engine.search import Expectimax
from backgammon.engine.steps import first_labels, firsts, legal_steps, lengths, stepped
from backgammon.keras import KerasModel
from backgammon.training.players import POLICY_TEMPERATURE
from backgammon.weights import BackgammonWeights
from selfplay_common.arrays import Evaluator, Floats

Odds = NDArray[np.float64]
USUAL_ORDER = 1.05
"""How much likelier a play is begun by its larger die and rearmost checker than by another step."""
_LEAST = 1e-300
"""A tiny probability that is added to every legal move, so that 0 always means illegal."""


class Policy(Protocol):
    def plays(self, turns: Turns, plays: Plays) -> Odds:
        """The probability of each of the turns' legal `plays`."""

    def steps(self, turns: Turns, plays: Plays) -> Odds:
        """(turns, labels): the probability of each as the first step."""


def policy_of(model: BackgammonWeights | KerasModel) -> Policy:
    if isinstance(model, KerasModel):
        return StepPolicy(model, masked=False)
    return policy_from(model.kind, model.layers)


def policy_from(kind: str, evaluator: Evaluator) -> Policy:
    if kind == "steps":
        return StepPolicy(evaluator, masked=True)
    if kind == "plays":
        return PlayPolicy(
            lambda boards, plays: outputs(evaluator, results(boards, plays, True))[:, 0]
        )
    engine = Expectimax(evaluator)
    return PlayPolicy(
        lambda boards, plays: equities(engine.after(boards, plays)) / POLICY_TEMPERATURE
    )


@dataclass(frozen=True)
class PlayPolicy:
    """Scores whole plays. A step is as likely as all the plays that it can begin."""

    logits: Callable[[Boards, Plays], Floats]

    def plays(self, turns: Turns, plays: Plays) -> Odds:
        return plays.softmax(self.logits(turns.boards, plays)) + _LEAST

    def steps(self, turns: Turns, plays: Plays) -> Odds:
        found, odds = firsts(turns, plays), np.zeros((len(turns.boards), len(LABELS)))
        usual = first_labels(plays.codes[found.plays], turns.sides[found.rows]) == found.labels
        shares = self.plays(turns, plays)[found.plays] * np.where(usual, USUAL_ORDER, 1)
        np.add.at(odds, (found.rows, found.labels), shares)
        return odds / odds.sum(axis=1, keepdims=True)


@dataclass(frozen=True)
class StepPolicy:
    """Scores labels. A play is as likely as its steps multiplied, summed over their orders."""

    evaluator: Evaluator
    masked: bool

    def steps(self, turns: Turns, plays: Plays) -> Odds:
        return self._odds(turns, legal_steps(turns) >= 0)

    def plays(self, turns: Turns, plays: Plays) -> Odds:
        owners, chances = np.arange(len(turns.boards)), np.ones(len(turns.boards))
        needed = np.maximum.reduceat(lengths(plays.codes), plays.starts[:-1])
        keys = _keys(plays.owners, results(turns.boards, plays))
        order, odds = np.argsort(keys), np.full(len(keys), _LEAST)
        for taken in range(4):
            legal = legal_steps(turns)
            rows, labels = np.nonzero(legal >= 0)
            steps = legal[rows, labels].astype(np.uint32)
            shares = np.where(steps, self._odds(turns, legal >= 0)[rows, labels], 1)
            turns, owners = stepped(turns.take(rows), steps, taken), owners[rows]
            # Orders of steps that reach the same state are merged.
            reached = _keys(owners, np.hstack([turns.boards, turns.dice.view(np.int8)]))
            _, kept, merged = np.unique(reached, return_index=True, return_inverse=True)
            chances = np.bincount(merged, chances[rows] * shares, len(kept)).astype(np.float64)
            turns, owners = turns.take(kept), owners[kept]
            done = needed[owners] <= taken + 1
            ends = np.searchsorted(keys[order], _keys(owners[done], turns.boards[done]))
            np.add.at(odds, order[ends], chances[done])
            turns, owners, chances = turns.take(~done), owners[~done], chances[~done]
        return plays.softmax(np.log(odds)) + _LEAST

    def _odds(self, turns: Turns, legal: NDArray[np.bool_]) -> Odds:
        logits = self.evaluator(step_inputs(turns)).astype(np.float64)
        allowed = legal | (not self.masked)
        logits[~allowed] = -np.inf
        odds = np.exp(logits - logits.max(axis=1, keepdims=True)) + _LEAST * allowed
        return odds / odds.sum(axis=1, keepdims=True)


def step_inputs(turns: Turns) -> Floats:
    return to_lines(turns, black_first=True).astype(np.float32)


def _keys(owners: Indices, boards: Boards) -> NDArray[np.void]:
    rows = np.hstack([owners[:, None].view(np.int8), boards])
    return rows.view(f"V{rows.shape[1]}")[:, 0]
