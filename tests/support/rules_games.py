"""Small games as users would write them, and their exact values by plain exhaustive minimax."""

from functools import cache
from pathlib import Path

import numpy as np

from selfplay_common.user_files import UserFile
from selfplay_rules.rules_file.engine import engine_for

ROOT = Path(__file__).parents[2]
KALAH = (ROOT / "examples" / "kalah.py").read_text()
NETWORK = ROOT / "examples" / "network.py"

NOUGHTS = """\
import numpy as np

LINES = np.array([[0, 1, 2], [3, 4, 5], [6, 7, 8], [0, 3, 6], [1, 4, 7], [2, 5, 8], [0, 4, 8],
                  [2, 4, 6]])
TURN = np.array([2, 5, 8, 1, 4, 7, 0, 3, 6])
ACTION_NAMES = [column + row for row in "123" for column in "abc"]

def start():
    return np.zeros(9, np.int8)

def mover(board):
    return int(board.sum())

def legal(board):
    return board == 0

def move(board, cell):
    after = board.copy()
    after[cell] = 1 - 2 * mover(board)
    return after

def result(board):
    for a, b, c in LINES:
        if board[a] != 0 and board[a] == board[b] == board[c]:
            return board[a]
    return 0 if board.all() else None

def features(board):
    return (board * (1 - 2 * mover(board))).reshape(3, 3)

def symmetries(board):
    image = np.empty_like(board)
    image[TURN] = board
    return [(image, TURN), (board[::-1].copy(), np.arange(8, -1, -1))]
"""
"""Noughts and crosses. Its first symmetry, a quarter turn, is not its own inverse."""

SCORED = (
    KALAH.replace("PITS, STONES = 6, 4", "PITS, STONES, STAKES = 3, 2, 12")
    .replace("np.sign(first", "(first")
    .replace("def parse", "def unused")
)
"""A small Kalah that is played for its margin: a game with extra turns and scores."""


def engine_of(text, compiled=True, name="game.py"):
    return engine_for(UserFile(name=name, text=text), compiled)


def exact_values(rules, position, depth=np.inf):
    """Each action's value for the mover, as a share of the stakes. NaN where it is illegal."""
    functions = rules.functions
    values = [
        _value(rules, functions.move(position, action).tobytes(), depth - 1) if legal else np.nan
        for action, legal in enumerate(functions.legal(position))
    ]
    return np.array(values) * (1 - 2 * functions.mover(position))


@cache
def _value(rules, data, depth):
    """For seat 0."""
    position = np.frombuffer(data, rules.start.dtype).reshape(rules.start.shape)
    if (score := rules.functions.result(position)) is not None or depth == 0:
        return (score or 0) / rules.stakes
    best = np.nanmax(exact_values(rules, position, depth))
    return best * (1 - 2 * rules.functions.mover(position))
