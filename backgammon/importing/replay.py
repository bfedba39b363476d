"""Written games played through the rules, all of them a roll at a time."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from backgammon.engine.plays import Codes, Indices
from backgammon.engine.rules import (
    CELLS,
    START,
    Boards,
    Dice,
    finished,
    legal_plays,
    results,
    turned,
)
from backgammon.engine.written import MOST_HOPS, Legality, judge
from backgammon.importing.transcript import RecordedGame


class Replay(NamedTuple):
    """Replayed games, with a row for each roll. Game i has the rows `starts[i] : starts[i + 1]`."""

    starts: Indices
    boards: Boards
    dice: Dice
    """The two dice of each roll, the larger first."""
    codes: Codes
    verdicts: NDArray[np.uint8]


def replay(games: list[RecordedGame]) -> Replay:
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
        going = ~last[rows] & np.isin(verdicts[rows], (Legality.LEGAL, Legality.ILLEGAL))
        rows = rows[going] + 1
        boards[rows] = turned(after[going])
        over = finished(boards[rows])
        verdicts[rows[over]], rows = Legality.AFTER_THE_END, rows[~over]
    bare = np.asarray(~hops.any(axis=(1, 2)))
    unmoved = np.isin(verdicts, (Legality.ILLEGAL, Legality.AFTER_THE_END))
    verdicts[last & bare & unmoved] = Legality.UNPLAYED
    found = Replay(starts, boards, dice, codes, verdicts)
    for row in np.flatnonzero(verdicts == Legality.ILLEGAL).tolist():
        rest = slice(row + 1, starts[np.searchsorted(starts, row, "right")])
        if _doubtful(found, hops, row, rest):
            verdicts[row], verdicts[rest] = Legality.DOUBTFUL, Legality.UNREACHED
    return found


def _start(game: RecordedGame) -> Boards:
    if game.start is None:
        return START
    return turned(game.start[None])[0] if game.rolls[0].player else game.start


def _doubtful(found: Replay, hops: NDArray[np.uint8], row: int, rest: slice) -> bool:
    """Whether to distrust the boards after an illegal play, which may be a slip of the pen.

    Any later fault tells against them. A play that is too short, or missing, may have been lost
    from the file, so it is believed only if the rest of the game fits no legal play in its place.
    """
    _, boards, dice, _, verdicts = found
    if not (verdicts[rest] == Legality.LEGAL).any():
        return False
    if (verdicts[rest] >= Legality.ILLEGAL).any():
        return True
    high, low = dice[row].tolist()
    if np.subtract(*hops[row].T.astype(int)).sum() >= (4 * high if high == low else high + low):
        return False
    others = results(boards[[row]], legal_plays(boards[[row]], dice[[row]]), turn=True)
    for later in rest.start + np.flatnonzero(verdicts[rest] == Legality.LEGAL):
        same = np.full(len(others), later)
        _, fitting, after = judge(others, dice[same], hops[same])
        if not len(others := turned(after[fitting == Legality.LEGAL])):
            return False
    return True
