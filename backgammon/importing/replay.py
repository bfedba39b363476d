"""Written games played through the rules, all of them a roll at a time."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from backgammon.engine.plays import Codes, Indices
from backgammon.engine.rules import CELLS, OFF, START, THEIR_OFF, Boards, Dice, finished, turned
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
    boards[rows] = np.reshape([_start(game) for game in games if game.rolls], (-1, CELLS))
    while len(rows):
        codes[rows], verdicts[rows], after = judge(boards[rows], dice[rows], hops[rows])
        going = ~last[rows] & np.isin(verdicts[rows], (Verdict.LEGAL, Verdict.ILLEGAL))
        rows = rows[going] + 1
        boards[rows] = turned(after[going])
        over = finished(boards[rows])
        verdicts[rows[over]], rows = Verdict.AFTER_THE_END, rows[~over]
    bare = np.asarray(~hops.any(axis=(1, 2)))
    unmoved = np.isin(verdicts, (Verdict.ILLEGAL, Verdict.AFTER_THE_END))
    verdicts[last & bare & unmoved] = Verdict.UNPLAYED
    for row in np.flatnonzero(verdicts == Verdict.ILLEGAL):
        rest = slice(row + 1, starts[np.searchsorted(starts, row, "right")])
        if _doubtful(bare[row], boards[rest], verdicts[rest]):
            verdicts[row], verdicts[rest] = Verdict.DOUBTFUL, Verdict.UNREACHED
    return Replay(starts, boards, dice, codes, verdicts)


def _start(game: Game) -> Boards:
    if game.start is None:
        return START
    return turned(game.start[None])[0] if game.rolls[0].player else game.start


def _doubtful(bare: bool, boards: Boards, verdicts: NDArray[np.uint8]) -> bool:
    """Whether to distrust the boards that follow an illegal play, which may be a slip of the pen.

    Any later fault tells against them. A `bare` roll has far more often lost its play than had
    none, so it is believed only if the game goes on without a fault until checkers come off.
    """
    if not (verdicts == Verdict.LEGAL).any():
        return False
    unconfirmed = bare and not boards[:, [OFF, THEIR_OFF]].any()
    return bool(unconfirmed or (verdicts >= Verdict.ILLEGAL).any())
