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


TOWER = """\
import numpy as np

PLAYERS, STAKES, TURNS = 3, 40, 4
ACTION_NAMES, CHANCE_NAMES = ["add", "gamble", "steal"], ["lo", "mid", "hi"]
TURN, DUE = PLAYERS, PLAYERS + 1

def start():
    position = np.zeros(PLAYERS + 2, np.int8)
    position[DUE] = 1
    return position

def mover(position):
    return -1 if position[DUE] else position[TURN] % PLAYERS

def chances(position):
    return np.array([0.5, 0.3, 0.2]) if position[DUE] == 1 else np.array([0.25, 0.0, 0.75])

def legal(position):
    return np.array([True, True, position[(position[TURN] + 1) % PLAYERS] > 1])

def move(position, action):
    after, seat = position.copy(), position[TURN] % PLAYERS
    if position[DUE]:
        after[(seat - 1) % PLAYERS] += (0, 1, 4)[action] - (position[seat] % 3)
        after[DUE] -= 1
        return after
    after[TURN], after[DUE] = position[TURN] + 1, 2 * (action == 1)
    after[seat] += (3, 0, 2)[action]
    after[(seat + 1) % PLAYERS] -= action == 2
    return after

def result(position):
    if position[TURN] < TURNS or position[DUE]:
        return None
    return position[:PLAYERS] + 0.01 * position[:PLAYERS].sum()

def features(position):
    return position / 4
"""
"""It begins with a roll, has two in a row with uneven odds, and gives each seat its own score."""
SOLO = TOWER.replace("PLAYERS, STAKES, TURNS = 3, 40, 4", "PLAYERS, STAKES, TURNS = 1, 4000, 3")
SPARSE = (
    NOUGHTS.replace(
        "return board == 0",
        "wide = np.zeros(18_000, np.bool_)\n    wide[7::2000] = board == 0\n    return wide",
    )
    .replace("after[cell]", "after[cell // 2000]")
    .replace("ACTION_NAMES", "UNUSED")
    .replace("(image, TURN), ", "")
    .replace("np.arange(8, -1, -1)", "np.arange(18_000).reshape(9, 2000)[::-1].copy().ravel()")
)
"""Noughts and crosses, in which the cell n is the action 2000 n + 7."""


def expected_scores(rules, position, depth=np.inf, unknown=0.0):
    """Each seat's score with best play, by plain exhaustive expectimax."""
    return _expected(rules, position.tobytes(), depth, unknown)


def expected_values(rules, position, depth=np.inf, unknown=0.0):
    """As `exact_values`, in any game."""
    functions, seat = rules.functions, rules.functions.mover(position)
    after = [
        expected_scores(rules, functions.move(position, action), depth - 1, unknown)[seat]
        if legal
        else np.nan
        for action, legal in enumerate(functions.legal(position))
    ]
    return np.array(after) / rules.stakes


@cache
def _expected(rules, data, depth, unknown):
    functions = rules.functions
    position = np.frombuffer(data, rules.start.dtype).reshape(rules.start.shape)
    if (score := functions.result(position)) is not None:
        return np.array(score if np.ndim(score) else [score, -score], float)
    if functions.mover(position) == -1:
        return sum(
            odds * expected_scores(rules, functions.move(position, outcome), depth, unknown)
            for outcome, odds in enumerate(functions.chances(position))
            if odds
        )
    if not depth:
        return np.full(rules.seats, unknown)
    best = np.nanargmax(expected_values(rules, position, depth, unknown))
    return expected_scores(rules, functions.move(position, best), depth - 1, unknown)
