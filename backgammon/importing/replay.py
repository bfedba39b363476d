"""Written games played through the rules, all of them a roll at a time."""

from enum import IntEnum
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from backgammon.importing.transcript import MOST_HOPS, Game
from backgammon.plays import Codes, Indices
from backgammon.rules import (
    BAR,
    CELLS,
    START,
    THEIR_BAR,
    Boards,
    Dice,
    finished,
    legal_plays,
    results,
    turned,
)


class Verdict(IntEnum):
    UNREACHED = 0
    LEGAL = 1
    UNPLAYED = 2
    """A game's last roll, with no move written though one was possible."""
    ILLEGAL = 3
    """But the checkers can go where it says, so it stands and the game goes on."""
    IMPOSSIBLE = 4
    AMBIGUOUS = 5
    AFTER_THE_END = 6


class Replay(NamedTuple):
    """A row for each roll. Those of game i are `starts[i] : starts[i + 1]`."""

    starts: Indices
    boards: Boards
    dice: Dice
    """The larger first."""
    codes: Codes
    verdicts: NDArray[np.uint8]


def replay(games: list[Game]) -> Replay:
    rolls = [roll for game in games for roll in game.rolls]
    starts = np.cumsum([0, *(len(game.rolls) for game in games)])
    dice = np.sort(np.array([roll.dice for roll in rolls], np.uint8).reshape(-1, 2))[:, ::-1]
    hops = np.frombuffer(b"".join(roll.hops for roll in rolls), np.uint8).reshape(-1, MOST_HOPS, 2)
    boards, codes = np.zeros((len(rolls), CELLS), np.int8), np.zeros(len(rolls), np.uint32)
    verdicts = np.zeros(len(rolls), np.uint8)
    last = np.zeros(len(rolls), np.bool_)
    rows = starts[:-1][np.diff(starts) > 0]
    last[starts[1:][np.diff(starts) > 0] - 1] = True
    boards[rows] = START
    while len(rows):
        codes[rows], verdicts[rows], after = _judge(boards[rows], dice[rows], hops[rows])
        going = ~last[rows] & np.isin(verdicts[rows], (Verdict.LEGAL, Verdict.ILLEGAL))
        rows = rows[going] + 1
        boards[rows] = turned(after[going])
        over = finished(boards[rows])
        verdicts[rows[over]], rows = Verdict.AFTER_THE_END, rows[~over]
    bare = last & ~hops.any(axis=(1, 2))
    verdicts[bare & np.isin(verdicts, (Verdict.ILLEGAL, Verdict.AFTER_THE_END))] = Verdict.UNPLAYED
    return Replay(starts, boards, dice, codes, verdicts)


def _judge(
    boards: Boards, dice: Dice, hops: NDArray[np.uint8]
) -> tuple[Codes, NDArray[np.uint8], Boards]:
    """Each play's code, its verdict and the board that it leaves.

    Stars are optional, so a play is known by where the mover's checkers end. It hits on the points
    that it names, and on the way to them only if it cannot help it.
    """
    written, possible = _as_written(boards, hops)
    plays = legal_plays(boards, dice)
    reached, wanted = results(boards, plays), written[plays.owners]
    # A legal result may differ from the written one only by blots that have gone to the bar.
    same = (reached == wanted) | ((wanted == -1) & (reached == 0))
    fits = same[:, :THEIR_BAR].all(axis=1) & possible[plays.owners]
    scores = np.where(fits, -reached[:, THEIR_BAR], -np.inf)
    best = plays.best(scores)
    ties = np.add.reduceat(fits & (scores == scores[best][plays.owners]), plays.starts[:-1])
    verdicts = np.select(
        [ties == 1, ties > 1, possible],
        [Verdict.LEGAL, Verdict.AMBIGUOUS, Verdict.ILLEGAL],
        Verdict.IMPOSSIBLE,
    )
    after = np.where(fits[best, None], reached[best], written)
    return plays.codes[best], verdicts.astype(np.uint8), after


def _as_written(boards: Boards, hops: NDArray[np.uint8]) -> tuple[Boards, NDArray[np.bool_]]:
    """The boards after the hops, in whatever order, and whether the checkers can go there."""
    rows = np.arange(len(boards))
    own, landed = boards[:, :THEIR_BAR].clip(min=0), np.zeros((len(boards), THEIR_BAR), np.bool_)
    for sources, targets in hops.transpose(1, 2, 0):
        own[rows, sources] -= 1
        own[rows, targets] += 1
        landed[rows, targets] = True
    other = boards[:, :THEIR_BAR].clip(max=0)
    possible = (own >= 0).all(axis=1) & ~(landed & (other < -1)).any(axis=1)
    after = boards.copy()
    after[:, : BAR + 1] = own + np.where(landed, 0, other)
    after[:, THEIR_BAR] += (landed & (other == -1)).sum(axis=1, dtype=np.int8)
    return after, np.asarray(possible)
