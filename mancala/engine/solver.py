"""Alpha-beta over the endgame table: exact without a depth, plain minimax with one.

Every search is a series of null-window tests that share a transposition table (MTD(f); Plaat et
al., 1996). Like the endgame table it works on gains, so boards that differ only in their stores
share an entry.
"""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from mancala.engine.endgames import Table, table_index
from mancala.engine.rules import (
    AGAIN,
    OVER,
    PASSED,
    Boards,
    Positions,
    finished,
    legal,
    pits_of,
    play,
    step,
    stones_in_play,
    stones_left,
    store_margin,
)
from mancala.engine.variant import Variant
from selfplay_common.jit import helper, int64, kernel
from selfplay_rules.engine.engine import ILLEGAL, UNKNOWN, Margins

TO_THE_END = 255
"""The depth of an exact search."""

_LONGEST_GAME = 8192
WANTED = -1002
_BEYOND = 500
_ENTRY = np.dtype(
    [("key", "i8"), ("low", "i2"), ("high", "i2"), ("depth", "u1"), ("action", "u1")], align=True
)
_FRAME = np.dtype([(name, "i8") for name in ("key", "target", "depth", "best", "action", "tried")])
_MOVE = np.dtype([("gain", "i4"), ("sign", "i4"), ("urgency", "i4")])


class Work(NamedTuple):
    seen: np.ndarray
    """The transposition table, of _ENTRY."""
    frames: np.ndarray
    """[ply]: the _FRAME of each board on the current line."""
    moves: np.ndarray
    """[ply, action]: a _MOVE. Its urgency is negative once it needs no search."""
    boards: Boards
    """[ply, action]: where each move leads."""
    stop: NDArray[np.bool_]
    steps: NDArray[np.int64]
    """The steps that are left, for a caller that has no other thread to set `stop`."""


@helper
def _key(board: Boards, pits: int) -> int:
    """Encode the pits in unary. Keys are unique while stones and pits together number under 64."""
    key = np.uint64(1)
    for pocket in range(2 * pits + 1):
        if pocket != pits:
            turn = np.uint64((board[pocket] + 1) & 63)
            key = ((key << turn) | (key >> (-turn & np.uint64(63)))) ^ np.uint64(1)
    return int64(key)


@helper
def _slot(key: int, size: int) -> int:
    mixed = np.uint64(key) * np.uint64(0x9E3779B97F4A7C15)
    return int64(mixed >> np.uint64(32)) & (size - 1)


@helper
def _enter(board: Boards, pits: int, ply: int, table: Table, work: Work) -> None:
    """Fill in the frame's best gain from what needs no search, and rank the other moves."""
    frame = work.frames[ply]
    frame.key, frame.best, frame.action = _key(board, pits), -_BEYOND, 0
    entry = work.seen[_slot(frame.key, len(work.seen))]
    hint = entry.action if entry.key == frame.key else pits
    for action in range(pits - 1, -1, -1):
        move, after = work.moves[ply, action], work.boards[ply, action]
        move.urgency = -1
        if board[action] == 0 or frame.best >= frame.target:
            continue
        result = step(board, after, pits, action, table.empty_capture)
        move.sign = -1 if result == PASSED else 1
        move.gain = move.sign * store_margin(after, pits) - store_margin(board, pits)
        depth = frame.depth - (result == PASSED and frame.depth != TO_THE_END)
        stones = stones_in_play(after, pits)
        low, high = -stones, stones
        if result != OVER and stones <= table.stones:
            low = high = table.gains[table_index(after, pits, table)]
        elif depth == 0:
            low = high = 0
        elif result != OVER:
            key = _key(after, pits)
            known = work.seen[_slot(key, len(work.seen))]
            if known.key == key and known.depth == depth:
                low, high = known.low, known.high
        low, high = (
            (move.gain + low, move.gain + high)
            if move.sign > 0
            else (move.gain - high, move.gain - low)
        )
        if low < frame.target <= high:
            # Keeping stones at home is worth something too, and a small pit gives away fewest.
            spent = max(action + board[action] - pits, 0)
            move.urgency = 1000 + 8 * move.gain - 4 * spent + action
            move.urgency += 200 * (result == AGAIN) + 2000 * (action == hint)
            continue
        bound = low if low >= frame.target else high
        if bound > frame.best:
            frame.best, frame.action = bound, action


@helper
def _remember(ply: int, work: Work) -> None:
    frame = work.frames[ply]
    entry = work.seen[_slot(frame.key, len(work.seen))]
    if entry.key != frame.key:
        entry.action = frame.action
    if entry.key != frame.key or entry.depth != frame.depth:
        entry.key, entry.depth, entry.low, entry.high = frame.key, frame.depth, -_BEYOND, _BEYOND
    if frame.best >= frame.target:
        entry.low, entry.action = frame.best, frame.action
    else:
        entry.high = frame.best


@helper
def _test(root: Boards, pits: int, target: int, depth: int, table: Table, work: Work) -> int:
    """A bound on the mover's gain: from below if it is at least `target`, else from above."""
    ply, board, entering = 0, root, True
    work.frames[0].target, work.frames[0].depth = target, depth
    while work.steps[0] and not work.stop[0]:
        work.steps[0] -= 1
        if entering:
            _enter(board, pits, ply, table, work)
        frame, urgency = work.frames[ply], -1
        if frame.best < frame.target:
            for action in range(pits):
                if work.moves[ply, action].urgency > urgency:
                    frame.tried, urgency = action, work.moves[ply, action].urgency
        entering = urgency >= 0
        if entering:
            move, child = work.moves[ply, frame.tried], work.frames[ply + 1]
            move.urgency = -1
            needed = frame.target - move.gain
            child.target = needed if move.sign > 0 else 1 - needed
            child.depth = frame.depth - (move.sign < 0 and frame.depth != TO_THE_END)
            ply, board = ply + 1, work.boards[ply, frame.tried]
            continue
        _remember(ply, work)
        if ply == 0:
            return frame.best
        ply -= 1
        parent = work.frames[ply]
        move = work.moves[ply, parent.tried]
        gain = move.gain + move.sign * frame.best
        if gain > parent.best:
            parent.best, parent.action = gain, parent.tried
    return UNKNOWN


@kernel
def search(
    positions: Positions,
    pits: int,
    depth: int,
    signs: bool,
    table: Table,
    work: Work,
    out: Margins,
) -> None:
    after = work.boards[-1, 0]
    for row in range(len(positions)):
        for action in range(pits):
            if out[row, action] != WANTED:
                continue
            result = step(positions[row], after, pits, action, table.empty_capture)
            left = depth - (result == PASSED and depth != TO_THE_END)
            lead, stones = store_margin(after, pits), stones_in_play(after, pits)
            low, high, guess = -stones, stones, -lead if signs else 0
            if result != OVER and stones <= table.stones:
                low = high = table.gains[table_index(after, pits, table)]
            elif left == 0:
                low = high = 0
            while (
                low < high and guess != UNKNOWN and not (signs and (low + lead) * (high + lead) > 0)
            ):
                target = min(max(guess, low + 1), high)
                guess = _test(after, pits, target, left, table, work)
                low, high = (guess, high) if guess >= target else (low, guess)
            margin = np.sign(2 * lead + low + high) if signs else lead + low
            out[row, action] = -margin if result == PASSED else margin
            if guess == UNKNOWN:
                out[row, action] = UNKNOWN


def most_solvable(pits: int) -> int:
    """The most stones in play that can be solved. With more, two boards could share a key."""
    return 63 - 2 * pits


class Solver:
    """Kalah's `Oracle`, for which a position's size is its stones in play.

    It searches with `table`, and remembers 2 ** `bits` boards of 16 bytes from call to call.
    """

    def __init__(self, table: Table, bits: int = 20) -> None:
        pits = len(table.ranks) - 1
        self.table, self.table_size, self.largest = table, table.stones, most_solvable(pits)
        self.work = Work(
            np.zeros(2**bits, _ENTRY),
            np.zeros(_LONGEST_GAME, _FRAME),
            np.zeros((_LONGEST_GAME, pits), _MOVE),
            np.zeros((_LONGEST_GAME, pits, 2 * pits + 2), np.uint8),
            np.zeros(1, np.bool_),
            np.array([2**62]),
        )

    def sizes(self, positions: Positions) -> NDArray[np.int64]:
        return stones_left(positions)

    def margins(
        self, positions: Positions, seconds: float | None = None, action: int | None = None
    ) -> Margins:
        """(n, pits): the mover's exact final margin after each action.

        An entry is ILLEGAL, or UNKNOWN if it was not proven within `seconds` for the whole call.
        `action` picks one column to work on.
        """
        return self._run(positions, TO_THE_END, False, seconds, action)

    def outcomes(
        self, positions: Positions, seconds: float | None = None, action: int | None = None
    ) -> Margins:
        """The signs of `margins`, which take fewer tests to prove."""
        return self._run(positions, TO_THE_END, True, seconds, action)

    def minimax(self, positions: Positions, depth: int, seconds: float | None = None) -> Margins:
        """Like `margins`, looking `depth` changes of turn ahead and counting stores there."""
        return self._run(positions, depth, False, seconds)

    def _run(
        self,
        positions: Positions,
        depth: int,
        signs: bool,
        seconds: float | None,
        action: int | None = None,
    ) -> Margins:
        pits, rows = pits_of(positions), np.array(positions, order="C")
        out = np.where(legal(rows), np.int16(WANTED), np.int16(ILLEGAL))
        if depth == TO_THE_END and (beyond := stones_left(rows) > self.largest).any():
            # Only a move that ends the game at once can be proven there.
            at, actions = np.nonzero(legal(rows) & beyond[:, None])
            after = play(rows[at], actions, Variant(empty_capture=self.table.empty_capture))
            out[at, actions] = np.where(finished(after), WANTED, UNKNOWN)
        if action is not None:
            out[legal(rows) & (np.arange(pits) != action)] = UNKNOWN
        with self._stopping_after(seconds):
            search(rows, pits, depth, signs, self.table, self.work, out)
        return out

    @contextmanager
    def _stopping_after(self, seconds: float | None) -> Iterator[None]:
        self.work.stop[0] = seconds is not None and seconds <= 0
        if seconds is None:
            yield
            return
        timer = threading.Timer(seconds, self.work.stop.fill, [True])
        timer.start()
        try:
            yield
        finally:
            timer.cancel()
            timer.join()
