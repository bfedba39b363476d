"""Othello on the usual board of eight by eight. A player with no move must pass.

A position is the mover's discs and the other player's, each as a bit for every cell from a1 to h8,
and then the seat to move. An action is a cell, or the pass.
"""

import numpy as np

PASS, NONE, ONE = 64, np.uint64(0), np.uint64(1)
ACTION_NAMES = [f"{file}{rank}" for rank in "12345678" for file in "abcdefgh"] + ["pass"]
BITS = ONE << np.arange(64, dtype=np.uint64)
STEPS = np.array([1, 7, 8, 9], np.uint64)
INNER_FILES = np.uint64(0x7E7E7E7E7E7E7E7E)
GRID = np.arange(64).reshape(8, 8)
# Each symmetry mirrors the one before, in turn across the middle rank and across the diagonal.
GRIDS = [GRID[::-1]]
for count in range(1, 7):
    GRIDS.append(GRIDS[-1].T if count % 2 else GRIDS[-1][::-1])
ACTIONS = np.array([[*np.argsort(grid, axis=None), PASS] for grid in GRIDS])
# A mirror swaps the bits of each mask with those that are so many places above them.
MASKS = np.array(
    [
        [0x00FF00FF00FF00FF, 0x0000FFFF0000FFFF, 0x00000000FFFFFFFF],
        [0x00AA00AA00AA00AA, 0x0000CCCC0000CCCC, 0x00000000F0F0F0F0],
    ],
    np.uint64,
)
PLACES = np.array([[8, 16, 32], [7, 14, 28]], np.uint64)


def start() -> np.ndarray:
    return np.array([BITS[28] | BITS[35], BITS[27] | BITS[36], 0], np.uint64)


def mover(position: np.ndarray) -> int:
    return int(position[2])


def runs(cells: np.uint64, other: np.uint64, step: np.uint64) -> tuple[np.uint64, np.uint64]:
    """The unbroken runs of `other` that begin one step above these cells, and one below."""
    between = other if step == 8 else other & INNER_FILES
    up, down = between & (cells << step), between & (cells >> step)
    for _ in range(5):
        up, down = up | between & (up << step), down | between & (down >> step)
    return up, down


def moves(own: np.uint64, other: np.uint64) -> np.uint64:
    found = NONE
    for step in STEPS:
        up, down = runs(own, other, step)
        found |= (up << step) | (down >> step)
    return found & ~(own | other)


def legal(position: np.ndarray) -> np.ndarray:
    allowed, cells = np.empty(PASS + 1, np.bool_), moves(position[0], position[1])
    for cell in range(64):
        allowed[cell] = (cells & BITS[cell]) != NONE
    allowed[PASS] = cells == NONE
    return allowed


def move(position: np.ndarray, action: int) -> np.ndarray:
    after, own, other = position.copy(), position[0], position[1]
    gained = cell = NONE if action == PASS else BITS[action]
    for step in STEPS:
        up, down = runs(cell, other, step)
        gained |= (up if (up << step) & own else NONE) | (down if (down >> step) & own else NONE)
    after[0], after[1], after[2] = other & ~gained, own | gained, ONE - position[2]
    return after


def result(position: np.ndarray) -> int | None:
    own, other = position[0], position[1]
    if moves(own, other) or moves(other, own):
        return None
    lead = np.count_nonzero(own & BITS) - np.count_nonzero(other & BITS)
    return int(np.sign(lead)) * (1 - 2 * mover(position))


def features(position: np.ndarray) -> np.ndarray:
    """Two planes: the mover's discs, and then the other player's."""
    planes = np.empty((2, 64), np.float32)
    for side in range(2):
        for cell in range(64):
            planes[side, cell] = (position[side] & BITS[cell]) != NONE
    return planes.reshape(2, 8, 8)


def symmetries(position: np.ndarray) -> list[tuple[np.ndarray, np.ndarray]]:
    found = []
    for number in range(7):
        position = position.copy()
        for side in range(2):
            for swap in range(3):
                places, discs = PLACES[number % 2, swap], position[side]
                differing = (discs ^ (discs >> places)) & MASKS[number % 2, swap]
                position[side] = discs ^ differing ^ (differing << places)
        found.append((position, ACTIONS[number]))
    return found


def show(position: np.ndarray) -> str:
    black, white = position[mover(position)], position[1 - mover(position)]
    cells = ["X" if black & bit else "O" if white & bit else "." for bit in BITS]
    ranks = [f"{rank + 1} " + " ".join(cells[8 * rank : 8 * rank + 8]) for rank in range(8)]
    return "\n".join(["  a b c d e f g h", *ranks])


PAGE = {
    "title": "Othello",
    "help": "Place a disc so that it traps a line of the other colour, which turns over. "
    "If you cannot, you pass. When neither side can move, the one with more discs wins.",
    "pieces": ["black", "white"],
    "colour": "#2a7d55",
}


def page_board(position: np.ndarray) -> np.ndarray:
    black, white = position[mover(position)], position[1 - mover(position)]
    return ((black & BITS != NONE) + 2 * (white & BITS != NONE)).reshape(8, 8)
