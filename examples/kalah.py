"""Kalah with the rules interface: a game with extra turns, and with its own notation.

A position is each side's pits and store, in sowing order, and then the side to move.
"""

import numpy as np

PITS, STONES = 6, 4
ROW = PITS + 1


def start() -> np.ndarray:
    return np.array([*([STONES] * PITS + [0]) * 2, 0], np.uint8)


def mover(position: np.ndarray) -> int:
    return int(position[-1])


def legal(position: np.ndarray) -> np.ndarray:
    first = ROW * mover(position)
    return position[first : first + PITS] > 0


def move(position: np.ndarray, pit: int) -> np.ndarray:
    after, side = position.copy(), mover(position)
    store, other_store, at = ROW * side + PITS, ROW * (1 - side) + PITS, ROW * side + pit
    stones, after[at] = int(after[at]), 0
    while stones:
        at = at + 1 if at < 2 * ROW - 1 else 0
        if at != other_store:
            after[at] += 1
            stones -= 1
    facing = 2 * PITS - at
    if store - PITS <= at < store and after[at] == 1 and after[facing]:
        after[store] += after[facing] + 1
        after[at] = after[facing] = 0
    after[-1] = side if at == store else 1 - side
    return after


def result(position: np.ndarray) -> int | None:
    """The game ends when a row is empty, and each side keeps the stones in its own."""
    first = second = 0
    for pit in range(PITS):
        first, second = first + int(position[pit]), second + int(position[ROW + pit])
    if first and second:
        return None
    return np.sign(first + int(position[PITS]) - second - int(position[ROW + PITS]))


def features(position: np.ndarray) -> np.ndarray:
    """The counts as the mover sees them."""
    counts, own = np.empty((2, ROW), np.float32), ROW * mover(position)
    for pocket in range(ROW):
        counts[0, pocket] = position[own + pocket] / STONES
        counts[1, pocket] = position[ROW - own + pocket] / STONES
    return counts


def parse(text: str) -> np.ndarray:
    """The counts and the side to move, with commas or spaces between them."""
    return np.array([int(word) for word in text.replace(",", " ").split()])
