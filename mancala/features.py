"""The client's input features: 56 for six pits. `docs/formats.md` lists them."""

import numpy as np

from common.arrays import Floats
from common.jit import helper, int64, kernel
from mancala.rules import AGAIN, Actions, Boards, Positions, copy_board, pits_of, row_stones, sow
from mancala.variant import Variant

LONGEST_CHAIN = 6


def feature_count(pits: int) -> int:
    return 9 * pits + 2


def count_features(pits: int) -> list[int]:
    """The features that are a number of stones over the variant's total."""
    pockets = 2 * pits + 2
    moves = (
        first + 3 * action for first in (pockets, pockets + 4 * pits) for action in range(pits)
    )
    return [*range(pockets), *(at + part for at in moves for part in (1, 2))]


@helper
def _move_features(
    view: Boards, pits: int, empty_capture: bool, unit: Floats, out: Floats, first: int
) -> None:
    """For each action: ends in the store, the client's idea of its capture, the store's rise."""
    lap = 2 * pits + 1
    own = row_stones(view, int64(0), pits)
    other = row_stones(view, pits + 1, pits)
    for action in range(pits):
        stones = int64(view[action])
        laps, last = 0, action + stones
        while last >= lap:
            laps, last = laps + 1, last - lap
        capture, gain = 0, 0
        if stones > 0:
            # The sowing is counted, not played: `laps` times past the other row, then up to `last`.
            gain = laps + (last >= pits)
            given = laps * pits + max(last - pits, 0)
            taken, captures = 0, False
            if last < pits:
                facing = view[np.uintp(2 * pits - last)]
                # The client reads both pits before sowing, so it is wrong for a move that wraps.
                if view[np.uintp(last)] == 0 and (facing > 0 or empty_capture):
                    capture = facing + 1
                if stones == lap or (stones < lap and view[np.uintp(last)] == 0):
                    taken = facing + laps
                    captures = taken > 0 or empty_capture
            kept = own - gain - given - captures
            gain += taken + captures
            if other + given == taken:
                gain += kept
        at = first + 3 * action
        out[np.uintp(at)] = stones > 0 and last == pits
        out[np.uintp(at + 1)] = unit[np.uintp(capture)]
        out[np.uintp(at + 2)] = unit[np.uintp(gain)]


@helper
def _ends_in_store(board: Boards, pits: int, action: int) -> bool:
    beyond = action + board[action] - pits
    return beyond == 0 or (beyond > 2 * pits and beyond % (2 * pits + 1) == 0)


@helper
def _chain(board: Boards, pits: int, action: int, scratch: Boards) -> int:
    """Length of the greedy run of moves that end in the store, the first being `action`.

    No such move captures, so the capture rule makes no difference.
    """
    now, trial = scratch[0], scratch[1]
    copy_board(board, now, pits)
    length = 1
    while length < LONGEST_CHAIN and sow(now, pits, action, False) == AGAIN:
        choices = 0
        for pit in range(pits):
            if _ends_in_store(now, pits, pit):
                choices, action = choices + 1, pit
        if choices == 0:
            break
        if choices > 1:
            fullest = 0
            for pit in range(pits):
                if _ends_in_store(now, pits, pit):
                    copy_board(now, trial, pits)
                    sow(trial, pits, pit, False)
                    if trial[pits] > fullest:
                        fullest, action = trial[pits], pit
        length += 1
    return length


@kernel
def _encode(
    boards: Boards,
    actions: Actions,
    empty_capture: bool,
    unit: Floats,
    scratch: Boards,
    out: Floats,
) -> None:
    pits = len(actions)
    pockets = 2 * pits + 2
    for row in range(len(boards)):
        board, features, turned = boards[row], out[row], scratch[2]
        for pocket in range(pockets):
            features[pocket] = unit[board[pocket]]
        for pocket in range(pits + 1):
            turned[pocket], turned[pocket + pits + 1] = board[pocket + pits + 1], board[pocket]
        _move_features(board, pits, empty_capture, unit, features, pockets)
        _move_features(turned, pits, empty_capture, unit, features, pockets + 4 * pits)
        for action in range(pits):
            again = features[pockets + 3 * action]
            length = _chain(board, pits, action, scratch) if again else 0
            features[pockets + 3 * pits + action] = np.float32(length) / np.float32(LONGEST_CHAIN)


def features(positions: Positions, variant: Variant) -> Floats:
    """(n, features) in the mover's view."""
    pits = pits_of(positions)
    out = np.empty((len(positions), feature_count(pits)), np.float32)
    unit = np.arange(256, dtype=np.float32) / np.float32(variant.total)
    boards, scratch = np.array(positions, order="C"), np.empty((3, 2 * pits + 2), np.uint8)
    _encode(boards, tuple(range(pits)), variant.empty_capture, unit, scratch, out)
    return out
