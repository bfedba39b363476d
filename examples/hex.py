"""Hex on seven by seven, with no swap. Black joins the top and bottom rows, and White the sides.

A position is the board, with 1 for a black stone and -1 for a white one. An action is a cell.
"""

import numpy as np

SIZE = 7
ACTION_NAMES = [f"{'abcdefg'[column]}{row + 1}" for row in range(SIZE) for column in range(SIZE)]
WIDE = SIZE + 1  # With a bit for each cell and a spare one after each row, neighbours are steps.
TOP, LEFT = 2**SIZE - 1, sum(1 << WIDE * row for row in range(SIZE))
BOTTOM, RIGHT = TOP << WIDE * (SIZE - 1), LEFT << SIZE - 1
TURNED = np.arange(SIZE * SIZE)[::-1].copy()


def start() -> np.ndarray:
    return np.zeros((SIZE, SIZE), np.int8)


def mover(board: np.ndarray) -> int:
    return int(board.sum())


def legal(board: np.ndarray) -> np.ndarray:
    return board.ravel() == 0


def move(board: np.ndarray, cell: int) -> np.ndarray:
    after = board.copy()
    after[cell // SIZE, cell % SIZE] = 1 - 2 * mover(board)
    return after


def result(board: np.ndarray) -> int | None:
    last, stones = 2 * mover(board) - 1, 0
    for row in range(SIZE):
        for column in range(SIZE):
            stones |= int(board[row, column] == last) << (WIDE * row + column)
    joined, before = stones & (TOP if last == 1 else LEFT), 0
    while joined != before:
        before = joined
        for step in (1, WIDE - 1, WIDE):
            joined |= ((joined << step) | (joined >> step)) & stones
    return last if joined & (BOTTOM if last == 1 else RIGHT) else None


def features(board: np.ndarray) -> np.ndarray:
    """The mover's stones, the other player's, and whether White is to move."""
    planes, seat = np.empty((3, SIZE, SIZE), np.float32), mover(board)
    for row in range(SIZE):
        for column in range(SIZE):
            stone = board[row, column] * (1 - 2 * seat)
            planes[0, row, column], planes[1, row, column] = stone == 1, stone == -1
            planes[2, row, column] = seat
    return planes


def symmetries(board: np.ndarray) -> list[tuple[np.ndarray, np.ndarray]]:
    return [(board[::-1, ::-1], TURNED)]


def show(board: np.ndarray) -> str:
    rows = [" ".join(".XO"[stone] for stone in row) for row in board]
    lines = [f"{' ' * number}{number + 1} {row}" for number, row in enumerate(rows)]
    return "\n".join([" " + " ".join("abcdefg"), *lines])


PAGE = {
    "title": "Hex",
    "help": "Black wins by joining the top and bottom rows, and White by joining the sides.",
    "pieces": ["black", "white"],
    "style": "hexagons",
}


def page_board(board: np.ndarray) -> np.ndarray:
    return board % 3
