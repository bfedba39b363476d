"""Slow, obvious Kalah for any board size, to check the compiled code against.

A board is a sequence of counts in the mover's view: own pits, own store, other pits, other store.
`empty` is the empty-capture rule.
"""

from functools import cache

from hypothesis import strategies as st

PASSED, AGAIN, OVER = 0, 1, 2


def pits_of(board):
    return len(board) // 2 - 1


def turned(board):
    """The other side's view."""
    half = len(board) // 2
    return (*board[half:], *board[:half])


def actions(board):
    return [pit for pit in range(pits_of(board)) if board[pit]]


def last_pocket(board, action):
    return (action + int(board[action])) % (len(board) - 1)


def sow(board, action, empty=False):
    """The board after `action`, still in the same view, and PASSED, AGAIN or OVER."""
    pits, after = pits_of(board), [int(count) for count in board]
    stones, after[action] = after[action], 0
    for stone in range(1, stones + 1):
        after[(action + stone) % (2 * pits + 1)] += 1
    last = last_pocket(board, action)
    facing = 2 * pits - last
    if last < pits and after[last] == 1 and (after[facing] or empty):
        after[pits] += after[last] + after[facing]
        after[last] = after[facing] = 0
    if any(after[:pits]) and any(after[pits + 1 : -1]):
        return tuple(after), AGAIN if last == pits else PASSED
    empty = [0] * pits
    return (*empty, sum(after[: pits + 1]), *empty, sum(after[pits + 1 :])), OVER


def _gain(board, action, empty):
    pits = pits_of(board)
    return sow(board, action, empty)[0][pits] - board[pits]


def _move_features(board, total, empty):
    pits, row = pits_of(board), []
    for action in range(pits):
        if not board[action]:
            row += [0, 0, 0]
            continue
        last = last_pocket(board, action)
        facing = board[2 * pits - last]
        capture = facing + 1 if last < pits and board[last] == 0 and (facing or empty) else 0
        row += [float(last == pits), capture / total, _gain(board, action, empty) / total]
    return row


def _chain(board, action, empty):
    def into_store(now):
        return [pit for pit in actions(now) if last_pocket(now, pit) == pits_of(now)]

    if action not in into_store(board):
        return 0
    for length in range(1, 6):
        board = sow(board, action, empty)[0]
        gains = {pit: _gain(board, pit, empty) for pit in into_store(board)}
        if not gains:
            return length
        action = max(gains, key=gains.get)
    return 6


def features(board, empty=False):
    board = tuple(map(int, board))
    total = sum(board)
    return [
        *(count / total for count in board),
        *_move_features(board, total, empty),
        *(_chain(board, action, empty) / 6 for action in range(pits_of(board))),
        *_move_features(turned(board), total, empty),
    ]


def margin(board, empty=False):
    """The mover's final store minus the other's under perfect play, by brute force."""
    board, pits = tuple(map(int, board)), pits_of(board)
    return (
        board[pits]
        - board[-1]
        + _still_to_gain((*board[:pits], 0, *board[pits + 1 : -1], 0), empty)
    )


def margins(board, empty=False):
    """`margin` after each action, for the mover; None where it is illegal."""
    result = [None] * pits_of(board)
    for action in actions(board):
        after, follows = sow(board, action, empty)
        result[action] = (
            -margin(turned(after), empty) if follows == PASSED else margin(after, empty)
        )
    return result


@cache
def _still_to_gain(board, empty):
    """Stores do not affect play, so the cache is keyed on boards with empty ones."""
    return max((value for value in margins(board, empty) if value is not None), default=0)


@st.composite
def boards(draw, sizes=(4, 5, 6, 7, 8)):
    """Unfinished boards of at most 255 stones, rich in empty pits, extra turns and laps."""
    pits = draw(st.sampled_from(sizes))
    lap = 2 * pits + 1

    def side():
        row = [draw(st.sampled_from([0, 0, 1, 2, pits - pit, pits - pit])) for pit in range(pits)]
        if draw(st.booleans()):
            row = [count * draw(st.booleans()) for count in row]
        for _ in range(draw(st.integers(0 if any(row) else 1, 2))):
            row[draw(st.integers(0, pits - 1))] = draw(st.integers(1, min(3 * lap, 40)))
        return [*row, draw(st.integers(0, 10))]

    return (*side(), *side())
