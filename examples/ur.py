"""The Royal Game of Ur, by Irving Finkel's rules: a race in which four coins are the dice.

Each side runs its pieces along squares 1 to 14, of which 5 to 12 are shared. Landing on a piece
there sends it back. A rosette gives another turn, and protects its piece. A piece leaves by an
exact throw.

A position has a row for each seat, which counts its pieces on each square: 0 is waiting, and 15 is
home. The last row holds whose turn it is, and the throw, or 0. An action is the square left.
"""

import numpy as np

PIECES, HOME = 7, 15
ROSETTES = [4, 8, 14]
# Each seat's cell for each square, on three rows of eight. Its two piles fill the gap in its row.
TRACKS = np.array([[20, 19, 18, 17, 16], [4, 3, 2, 1, 0]])
TRACKS = np.hstack([TRACKS, [range(8, 16)] * 2, TRACKS[:, 1:4] + 4])
SQUARES = ["✿...__✿.", "...✿....", "✿...__✿."]
PAGE = {"title": "The Royal Game of Ur", "pieces": ["ivory", "black"], "squares": SQUARES}
PAGE["help"] = __doc__.split("\n\n")[1]


def start() -> np.ndarray:
    position = np.zeros((3, HOME + 1), np.int8)
    position[:2, 0] = PIECES
    return position


def mover(position: np.ndarray) -> int:
    return int(position[2, 0]) if position[2, 1] else -1


def chances(position: np.ndarray) -> np.ndarray:
    """How many of four coins fall heads."""
    return np.array([1, 4, 6, 4, 1]) / 16


def legal(position: np.ndarray) -> np.ndarray:
    seat, throw = position[2, 0], position[2, 1]
    allowed = np.zeros(HOME, np.bool_)
    for square in range(HOME + 1 - throw if throw else 0):
        to = square + throw
        blocked = (to < HOME and position[seat, to] > 0) or (to == 8 and position[1 - seat, to] > 0)
        allowed[square] = position[seat, square] > 0 and not blocked
    return allowed


def move(position: np.ndarray, action: int) -> np.ndarray:
    after, seat, throw = position.copy(), position[2, 0], position[2, 1]
    if not throw:
        after[2, 1] = action
        if not legal(after).any():  # With no move to make, the turn passes.
            after[2, 0], after[2, 1] = 1 - seat, 0
        return after
    to = action + throw
    after[seat, action] -= 1
    after[seat, to] += 1
    if 5 <= to <= 12 and position[1 - seat, to]:
        after[1 - seat, to] = 0
        after[1 - seat, 0] += 1
    after[2, 0], after[2, 1] = seat if to in ROSETTES else 1 - seat, 0
    return after


def result(position: np.ndarray) -> int | None:
    if max(position[0, HOME], position[1, HOME]) < PIECES:
        return None
    return 1 if position[0, HOME] == PIECES else -1


def features(position: np.ndarray) -> np.ndarray:
    """The mover's pieces, the other player's, and the throw."""
    planes, seat = np.zeros((3, HOME + 1), np.float32), position[2, 0]
    for square in range(HOME + 1):
        planes[0, square], planes[1, square] = position[seat, square], position[1 - seat, square]
    planes[2, position[2, 1]] = 1
    return planes


def show(position: np.ndarray) -> str:
    kinds, cells = page_board(position)[0].ravel(), np.full(24, "    ")
    for cell, square in zip(TRACKS[:, 1:HOME].flat, [*range(1, HOME)] * 2, strict=True):
        cells[cell] = f"{square:2}{' *'[square in ROSETTES]}{'.XO'[kinds[cell]]}"
    lines = [" ".join(row) for row in cells.reshape(3, 8)[::-1]]
    lines += [f"{'XO'[s]}: {position[s, 0]} waiting on 0, {position[s, HOME]} home" for s in (0, 1)]
    return "\n".join([*lines, f"{'XO'[position[2, 0]]} has thrown {position[2, 1] or 'nothing'}"])


def page_board(position: np.ndarray) -> np.ndarray:
    cells = np.zeros((2, 24), np.int8)  # Whose pieces are on each, and how many.
    for seat, square in np.argwhere(position[:2]):
        cell = TRACKS[seat, square]
        cells[0, cell], cells[1, cell] = seat + 1, position[seat, square]
    return cells.reshape(2, 3, 8)


def page_cells(position: np.ndarray, action: int) -> int:
    return TRACKS[position[2, 0], action]
