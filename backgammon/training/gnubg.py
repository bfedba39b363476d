"""pubeval and GNU Backgammon as opponents, through gnubg-nn, which is GPL and so optional."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.random import Generator

from backgammon.engine.plays import Codes
from backgammon.engine.rules import BAR, Boards, Dice, legal_plays, results, turned
from backgammon.training.players import Chooser
from selfplay_common.errors import InputError, RunError

Sides = list[list[int]]
"""The opponent's counts and the mover's: points 1 to 24 from each one's own side, then the bar."""


def library() -> Any:
    try:
        import gnubg_nn
    except ImportError:
        raise InputError("this opponent needs gnubg-nn: pip install --pre gnubg-nn") from None
    return gnubg_nn


def pubeval() -> Chooser:
    engine = library()

    def result(sides: Sides, dice: list[int]) -> Sides:
        theirs, own = (counts.copy() for counts in sides)
        steps = engine.pub_best_move(sides, *dice)
        for source, target in zip(steps[::2], steps[1::2], strict=True):
            own[source] -= 1
            if target >= 0:
                own[target] += 1
                theirs[24], theirs[23 - target] = theirs[24] + theirs[23 - target], 0
        return [theirs, own]

    return _chooser(result)


def gnubg(plies: int) -> Chooser:
    engine = library()

    def result(sides: Sides, dice: list[int]) -> Sides:
        _, key = engine.best_move(sides, *dice, n=plies, b=1)
        return [list(counts) for counts in reversed(engine.board_from_position_key(key))]

    return _chooser(result)


def sides_of(boards: Boards) -> np.ndarray:
    return np.stack([turned(boards), boards], axis=1)[:, :, 1 : BAR + 1].clip(min=0)


def _chooser(result: Callable[[Sides, list[int]], Sides]) -> Chooser:
    def choose(boards: Boards, dice: Dice, _: Generator) -> Codes:
        plays = legal_plays(boards, dice)
        ours = sides_of(results(boards, plays))
        theirs, rows = ours[plays.starts[:-1]], np.flatnonzero(plays.counts > 1)
        for row, sides in zip(rows, sides_of(boards[rows]).tolist(), strict=True):
            theirs[row] = result(sides, dice[row].tolist())
        same = (ours == theirs[plays.owners]).all(axis=(1, 2))
        if not same[chosen := plays.best(same.astype(np.float32))].all():
            raise RunError("gnubg-nn made an illegal play")
        return plays.codes[chosen]

    return choose
