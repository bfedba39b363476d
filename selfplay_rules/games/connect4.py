"""Connect Four on the usual board of six rows and seven columns.

A position is that board, with row 0 at the bottom. A cell holds 1 for a disc of the first player,
-1 for a disc of the second, and 0 if it is empty. An action is a column.
"""

import numpy as np

ROWS, COLUMNS = 6, 7
ACTION_NAMES = "1234567"


def start() -> np.ndarray:
    return np.zeros((ROWS, COLUMNS), np.int8)


def mover(board: np.ndarray) -> int:
    """The first player, 0, moves whenever both have as many discs."""
    return int(board.sum())


def legal(board: np.ndarray) -> np.ndarray:
    return board[ROWS - 1] == 0


def move(board: np.ndarray, column: int) -> np.ndarray:
    after = board.copy()
    after[np.count_nonzero(board[:, column]), column] = 1 - 2 * mover(board)
    return after


def result(board: np.ndarray) -> int | None:
    """The first player's score, or None while the game goes on."""
    last = 2 * mover(board) - 1
    if has_four(board, last):
        return last
    return 0 if board[ROWS - 1].all() else None


def has_four(board: np.ndarray, disc: int) -> bool:
    # With a bit for each cell and a spare one above each column, a line is a run of equal steps.
    bits = 0
    for row in range(ROWS):
        for column in range(COLUMNS):
            bits |= int(board[row, column] == disc) << (column * (ROWS + 1) + row)
    for step in (1, ROWS, ROWS + 1, ROWS + 2):
        pairs = bits & (bits >> step)
        if pairs & (pairs >> 2 * step):
            return True
    return False


def features(board: np.ndarray) -> np.ndarray:
    """Two planes: the mover's discs, and then the other player's."""
    own = 1 - 2 * mover(board)
    planes = np.empty((2, ROWS, COLUMNS), np.float32)
    for row in range(ROWS):
        for column in range(COLUMNS):
            planes[0, row, column] = board[row, column] == own
            planes[1, row, column] = board[row, column] == -own
    return planes


def symmetries(board: np.ndarray) -> list[tuple[np.ndarray, np.ndarray]]:
    """The mirror image, and the column that each column becomes in it."""
    return [(board[:, ::-1], np.arange(COLUMNS)[::-1])]


def show(board: np.ndarray) -> str:
    rows = [" ".join(".XO"[cell] for cell in row) for row in board[::-1]]
    return "\n".join([*rows, " ".join(ACTION_NAMES)])


PAGE = {
    "title": "Connect Four",
    "help": "Drop a disc into a column. Four in a line win, across, down or on a slant.",
    "pieces": ["red", "gold"],
    "colour": "#2456c4",
    "style": "columns",
}


def page_board(board: np.ndarray) -> np.ndarray:
    """From the top row down, with 1 for the first player's disc and 2 for the second's."""
    return board[::-1] % 3
