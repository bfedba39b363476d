"""TD(lambda): correcting a search's value of a position by the later searches of its game."""

import numpy as np
from numpy.typing import NDArray

from selfplay_common.arrays import Floats


def lambda_returns(
    scores: Floats,
    *,
    expected: Floats,
    linked: NDArray[np.bool_],
    td_lambda: float,
) -> Floats:
    """Each move's scores, plus the later TD errors of its game, fading by `td_lambda` a move.

    A TD error is the next position's score less what the search `expected` of the move played, so
    an exploring move adds none. The sum stops at a move that is not `linked` to the next, which is
    why those two arrays have no entry for the last move.
    """
    found, rows = scores.copy(), np.flatnonzero(linked & ~np.append(linked[1:], False))
    while len(rows):  # Back along every run of linked moves at once.
        found[rows] += td_lambda * (found[rows + 1].astype(float) - expected[rows])
        rows = rows[rows > 0] - 1
        rows = rows[linked[rows]]
    return np.clip(found, -1, 1)
