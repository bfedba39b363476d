"""Written games played through the rules, all of them a roll at a time."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from backgammon.engine.plays import Codes, Indices
from backgammon.engine.rules import CELLS, START, Boards, Dice, finished, turned
from backgammon.engine.written import MOST_HOPS, Verdict, judge
from backgammon.importing.transcript import Game


class Replay(NamedTuple):
    """Replayed games, with a row for each roll. Game i has the rows `starts[i] : starts[i + 1]`."""

    starts: Indices
    boards: Boards
    dice: Dice
    """The two dice of each roll, the larger first."""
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
        codes[rows], verdicts[rows], after = judge(boards[rows], dice[rows], hops[rows])
        going = ~last[rows] & np.isin(verdicts[rows], (Verdict.LEGAL, Verdict.ILLEGAL))
        rows = rows[going] + 1
        boards[rows] = turned(after[going])
        over = finished(boards[rows])
        verdicts[rows[over]], rows = Verdict.AFTER_THE_END, rows[~over]
    bare = last & ~hops.any(axis=(1, 2))
    verdicts[bare & np.isin(verdicts, (Verdict.ILLEGAL, Verdict.AFTER_THE_END))] = Verdict.UNPLAYED
    return Replay(starts, boards, dice, codes, verdicts)
