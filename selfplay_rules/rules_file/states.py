"""The state of a file of rules: its position, behind everything that the rules say about it.

So only a move has to run the rules, and code that knows no game can copy and compare states.
"""

import numpy as np

from selfplay_common.jit import helper
from selfplay_rules.engine.engine import States

HEADER = np.dtype([("value", "f4"), ("moves", "u2"), ("mover", "u1"), ("over", "?")])
"""`value` is seat 0's final score, divided by the stakes. `moves` counts those made so far."""
MOVER, OVER, LEGAL = 6, 7, HEADER.itemsize
"""The offsets of two of the header's fields, and of the byte for each action that follows it."""


def position_offset(actions: int) -> int:
    return LEGAL + actions + -actions % 8


def state_type(start: np.ndarray, actions: int) -> np.dtype:
    """The fields of a state. Gaps align its position and its size to eight bytes."""
    legal = ("legal", "?", (actions,)), ("first_gap", "u1", (-actions % 8,))
    position = ("position", start.dtype, start.shape), ("last_gap", "u1", (-start.nbytes % 8,))
    return np.dtype([*HEADER.descr, *legal, *position])


@helper
def value_for(seat: int, state: States) -> float:
    """What a finished game is worth to `seat`, from -1 to 1."""
    value = float(state[:4].view(np.float32)[0])
    return -value if seat else value
