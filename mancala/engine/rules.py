"""The rules of Kalah.

A last stone in an empty own pit captures only if the facing pit holds stones, unless the variant
has `empty_capture`. The game ends when either row is empty, and each side banks its own row. There
is no swap rule.

A *board* is `2 * pits + 2` counts (uint8) in the mover's view: own pits, own store, other pits,
other store. A *position* is a board followed by the side to move, 0 or 1. An *action* is an own
pit, from 0. A *margin* is the mover's store minus the other's. Kernels that take `pits` beside a
board ignore anything after the board, so they take positions too.
"""

import numpy as np
from numpy.typing import NDArray

from mancala.engine.variant import Variant
from selfplay_common.jit import helper, int64, kernel

Boards = NDArray[np.uint8]
Positions = NDArray[np.uint8]
Actions = tuple[int, ...]
"""Every action. A tuple's length is part of its type, so a kernel given one unrolls its loops."""

PASSED, AGAIN, OVER = 0, 1, 2
"""What follows a move: the other side's turn, an extra turn, or the end of the game."""


@helper
def row_stones(board: Boards, first: int, pits: int) -> int:
    """Stones in the `pits` pockets from `first`."""
    stones = 0
    for pit in range(pits):
        stones += board[np.uintp(first + pit)]
    return stones


@helper
def stones_in_play(board: Boards, pits: int) -> int:
    return row_stones(board, int64(0), pits) + row_stones(board, pits + 1, pits)


@helper
def store_margin(board: Boards, pits: int) -> int:
    return int64(board[pits]) - int64(board[2 * pits + 1])


@helper
def copy_board(source: Boards, target: Boards, pits: int) -> None:
    for pocket in range(2 * pits + 2):
        target[pocket] = source[pocket]


@helper
def turn_round(board: Boards, pits: int) -> None:
    """Change `board` to the other side's view."""
    for pocket in range(pits + 1):
        other = np.uintp(pocket + pits + 1)
        board[pocket], board[other] = board[other], board[pocket]


@helper
def sow(board: Boards, pits: int, action: int, empty_capture: bool) -> int:
    """Play a legal `action` in place, keeping the view. Return PASSED, AGAIN or OVER."""
    last = action
    stones = board[action]
    board[action] = 0
    for _ in range(stones):
        last = last + 1 if last < 2 * pits else 0
        board[np.uintp(last)] += 1
    facing = 2 * pits - last
    if last < pits and board[last] == 1 and (board[facing] > 0 or empty_capture):
        board[pits] += board[facing] + 1
        board[last] = board[facing] = 0
    own, other = row_stones(board, int64(0), pits), row_stones(board, pits + 1, pits)
    if own > 0 and other > 0:
        return AGAIN if last == pits else PASSED
    board[pits] += own
    board[2 * pits + 1] += other
    for pit in range(pits):
        board[pit] = board[pits + 1 + pit] = 0
    return OVER


@helper
def step(board: Boards, after: Boards, pits: int, action: int, empty_capture: bool) -> int:
    """Write the board that `action` leads to into `after`. Return PASSED, AGAIN or OVER.

    `after` is in the next mover's view; a finished board stays in the last mover's.
    """
    copy_board(board, after, pits)
    result = sow(after, pits, action, empty_capture)
    if result == PASSED:
        turn_round(after, pits)
    return result


@kernel
def _play(
    positions: Positions,
    actions: NDArray[np.int64],
    pits: int,
    empty_capture: bool,
    after: Positions,
) -> None:
    for row in range(len(positions)):
        result = step(positions[row], after[row], pits, actions[row], empty_capture)
        after[row, -1] = positions[row, -1] ^ (result == PASSED)


def pits_of(positions: Positions) -> int:
    return (positions.shape[-1] - 3) // 2


def play(positions: Positions, actions: NDArray[np.integer], variant: Variant) -> Positions:
    """The positions after one legal action each."""
    after = np.empty(positions.shape, np.uint8)
    rows = np.array(positions, order="C")
    _play(rows, actions.astype(np.int64), pits_of(positions), variant.empty_capture, after)
    return after


def legal(positions: Positions) -> NDArray[np.bool_]:
    """(n, pits): which actions may be played."""
    return positions[:, : pits_of(positions)] > 0


def finished(positions: Positions) -> NDArray[np.bool_]:
    return np.asarray(~legal(positions).any(axis=1))


def undecided(positions: Positions, variant: Variant) -> NDArray[np.bool_]:
    """The game goes on, and nobody has more than half of the stones."""
    stores = np.maximum(positions[:, variant.pits], positions[:, -2])
    return (2 * stores.astype(int) <= variant.total) & ~finished(positions)


def margins(positions: Positions) -> NDArray[np.int64]:
    """The mover's store minus the other's."""
    return positions[:, pits_of(positions)].astype(np.int64) - positions[:, -2]


def stones_left(positions: Positions) -> NDArray[np.int64]:
    """Stones still in the pits."""
    pits = pits_of(positions)
    return positions[:, :-2].sum(axis=1, dtype=np.int64) - positions[:, pits]


def from_absolute(pockets: NDArray[np.integer], sides: NDArray[np.integer]) -> Positions:
    """Positions from (n, pockets) counts in the client's order, side 0's row first."""
    rolled = np.roll(pockets, pockets.shape[1] // 2, axis=1)
    return np.column_stack([np.where(sides[:, None], rolled, pockets), sides]).astype(np.uint8)


def to_absolute(positions: Positions) -> Boards:
    """(n, pockets) counts in the client's order."""
    return from_absolute(positions[:, :-1], positions[:, -1])[:, :-1]
