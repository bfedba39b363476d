"""2048, for one player. Slide the tiles, and score each one that a merge makes.

A position is the sixteen cells, each as the power of two on it or 0, and then the score and the
number of new tiles that are due. An outcome of chance is a cell for a 2, or 16 more for a 4.
"""

import numpy as np

PLAYERS, STAKES, SCORE, DUE = 1, 4_000_000, 16, 17
ACTION_NAMES = ["left", "up", "right", "down"]
CHANCE_NAMES = [f"{tile}@{file}{rank}" for tile in "24" for rank in "4321" for file in "abcd"]
GRID = np.arange(16).reshape(4, 4)
# For each action, its four lines of cells, each from the end that the tiles slide to.
LINES = np.array([GRID, GRID.T, GRID[:, ::-1], GRID.T[:, ::-1]])
# For each symmetry, where its cells come from, and what each action becomes.
TURNS = [np.rot90(grid, turns) for grid in (GRID, GRID.T) for turns in range(4)][1:]
CELLS = np.array([[*grid.flat, SCORE, DUE] for grid in TURNS])
EDGES = [[set(grid.flat[lines[:, 0]]) for lines in LINES] for grid in TURNS]
ACTIONS = np.array([[edges.index(set(lines[:, 0])) for lines in LINES] for edges in EDGES])


def start() -> np.ndarray:
    return np.array([0] * 17 + [2], np.int32)


def mover(position: np.ndarray) -> int:
    return -1 if position[DUE] else 0


def chances(position: np.ndarray) -> np.ndarray:
    empty = (position[:16] == 0) / (position[:16] == 0).sum()
    return np.concatenate([0.9 * empty, 0.1 * empty])


def can_slide(position: np.ndarray, action: int) -> bool:
    return any(
        position[line[at]] and position[line[at - 1]] in (0, position[line[at]])
        for line in LINES[action]
        for at in range(1, 4)
    )


def legal(position: np.ndarray) -> np.ndarray:
    return np.array([can_slide(position, action) for action in range(4)])


def move(position: np.ndarray, action: int) -> np.ndarray:
    after = position.copy()
    if position[DUE]:
        after[action % 16], after[DUE] = 1 + action // 16, position[DUE] - 1
        return after
    after[:16], after[DUE] = 0, 1
    for line in LINES[action]:
        free = 0
        for cell in line:
            if position[cell] and after[line[free]] == position[cell]:
                after[line[free]] += 1
                after[SCORE] += 2 << position[cell]
                free += 1
            elif position[cell]:
                free += after[line[free]] > 0
                after[line[free]] = position[cell]
    return after


def result(position: np.ndarray) -> int | None:
    if position[DUE] or any(can_slide(position, action) for action in range(4)):
        return None
    return position[SCORE]


def features(position: np.ndarray) -> np.ndarray:
    """A plane for each size of tile, and one for the empty cells."""
    planes = np.zeros((16, 4, 4), np.float32)
    for cell in range(16):
        planes[min(position[cell], 15), cell // 4, cell % 4] = 1
    return planes


def symmetries(position: np.ndarray) -> list[tuple[np.ndarray, np.ndarray]]:
    return [(position[CELLS[at]], ACTIONS[at]) for at in range(7)]


def show(position: np.ndarray) -> str:
    rows = ("".join(f"{2**power if power else '.':>6}" for power in row) for row in position[GRID])
    return "\n".join([*rows, f"Score: {position[SCORE]}"])


PAGE = {
    "help": "Slide the tiles with the arrows. Two alike merge, and score their sum.",
    "pieces": [2**power for power in range(1, 18)],
}


def page_board(position: np.ndarray) -> np.ndarray:
    return position[:16].reshape(4, 4)
