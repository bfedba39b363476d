"""Backgammon's rules written slowly and plainly, and boards to try them on."""

import numpy as np
from hypothesis import strategies as st


def step(board, source, die):
    """The board after one step, or None if it is illegal."""
    board, target = list(board), source - die
    if board[source] <= 0 or (board[25] and source != 25):
        return None
    if target <= 0:
        rearmost = max(point for point in range(1, 26) if board[point] > 0)
        if rearmost > 6 or (target < 0 and source != rearmost):
            return None
        target = 0
    elif board[target] < -1:
        return None
    elif board[target] == -1:
        board[target] = 0
        board[26] += 1
    board[source] -= 1
    board[target] += 1
    return tuple(board)


def _walks(board, dice):
    longer = [
        (((source, dice[0]), *steps), end)
        for source in range(25, 0, -1)
        if dice and (after := step(board, source, dice[0]))
        for steps, end in _walks(after, dice[1:])
    ]
    return longer or [((), board)]


def ways(board, dice):
    """Every legal sequence of (source, die) steps, by the board that it leads to."""
    low, high = sorted(map(int, dice))
    orders = [[high] * 4] if low == high else [[high, low], [low, high]]
    start = tuple(map(int, board))
    walks = [walk for order in orders for walk in _walks(start, [die for die in order if die])]
    most = max(len(steps) for steps, _ in walks)
    walks = [(steps, end) for steps, end in walks if len(steps) == most or end[0] == 15]
    if most == 1 and any(steps[0][1] == high for steps, _ in walks):
        walks = [(steps, end) for steps, end in walks if steps[0][1] == high or end[0] == 15]
    found = {}
    for steps, end in walks:
        found.setdefault(end, []).append(steps)
    return found


def board_of(own, other):
    """From {point: checkers}, each from its owner's side. The rest are off."""
    board = np.zeros(28, np.int8)
    for point, count in own.items():
        board[point] = count
    for point, count in other.items():
        board[26 if point == 25 else 25 - point] = count if point == 25 else -count
    board[0], board[27] = 15 - sum(own.values()), 15 - sum(other.values())
    return board


@st.composite
def boards(draw):
    sides = []
    for _ in range(2):
        reach = draw(st.sampled_from([3, 6, 8, 25, 25]))
        taken = {25 - point for side in sides for point in side}
        free = [point for point in range(1, reach + 1) if point not in taken] or [25]
        points = draw(st.lists(st.sampled_from(free), min_size=1, max_size=8))
        side = {}
        for point in points:
            if (count := min(draw(st.integers(1, 4)), 15 - sum(side.values()))) > 0:
                side[point] = side.get(point, 0) + count
        sides.append(side)
    return board_of(*sides)


dice = st.tuples(st.integers(0, 6), st.integers(0, 6))
