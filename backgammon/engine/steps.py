"""Plays taken one checker step at a time, as BackPolicy takes them."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from backgammon.engine.lines import WHITE, Sides, Turns
from backgammon.engine.notation import LABEL_OF, LABELS
from backgammon.engine.plays import Codes, Indices, Plays
from backgammon.engine.rules import OFF, beginnings, legal_plays, played


class Firsts(NamedTuple):
    """Each pair of a play and a step that can begin it. A play of no steps begins with step 0."""

    plays: Indices
    rows: Indices
    """The index of the turn that each of those plays belongs to."""
    steps: Codes
    labels: Indices


def firsts(turns: Turns, plays: Plays) -> Firsts:
    marks = beginnings(turns.boards, turns.dice, plays)
    marks[plays.codes == 0, 0, OFF] = True
    which, smaller, sources = np.unravel_index(np.flatnonzero(marks), marks.shape)
    rows = plays.owners[which]
    dice = np.sort(turns.dice, axis=1)[rows, 1 - smaller]
    steps = np.where(sources > OFF, 8 * sources + dice, 0).astype(np.uint32)
    return Firsts(which, rows, steps, first_labels(steps, turns.sides[rows]))


def first_labels(codes: Codes, sides: Sides) -> Indices:
    sources, dice = np.divmod(codes.astype(np.int64) & 255, 8)
    return LABEL_OF[(sides == WHITE).astype(int), sources, (sources - dice).clip(min=OFF)]


def legal_steps(turns: Turns) -> NDArray[np.int16]:
    """(turns, labels): the step that a label names if it is legal now, and otherwise -1."""
    found = firsts(turns, legal_plays(turns.boards, turns.dice))
    steps = np.full((len(turns.boards), len(LABELS)), -1, np.int16)
    steps[found.rows, found.labels] = found.steps
    return steps


def lengths(codes: Codes) -> Indices:
    """Count the steps in each play."""
    return np.searchsorted([1, 2**8, 2**16, 2**24], codes, side="right")


def stepped(turns: Turns, steps: Codes, taken: int) -> Turns:
    """Return the turns after one more step, when `taken` steps have gone before.

    The dice of a double stay (d, d), and become (0, d) only for its last step.
    """
    doubles = (turns.dice[:, 0] == turns.dice[:, 1]) & (taken < 2)
    dice = np.zeros_like(turns.dice)
    dice[:, 1] = turns.dice.sum(axis=1) - (steps & 7)
    dice[doubles] = turns.dice[doubles]
    return Turns(played(turns.boards, steps), dice, turns.sides)


def every_step(turns: Turns, codes: Codes) -> tuple[Turns, Indices]:
    """Return a turn for each step of each play, and its label. Being unable to move is a step."""
    stages, labels = [], []
    for taken in range(4):
        stages.append(turns)
        labels.append(first_labels(codes, turns.sides))
        going = codes > 255
        codes, steps = np.divmod(codes[going], 256)
        turns = stepped(turns.take(going), steps, taken)
    return Turns(*map(np.concatenate, zip(*stages, strict=True))), np.concatenate(labels)
