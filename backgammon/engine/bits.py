"""Sets of points as the bits of an integer."""

from selfplay_common.jit import helper, int64, leading_zeros


@helper
def highest(points: int) -> int:
    """The highest point of a set, or 0 if it is empty."""
    return 63 - leading_zeros(int64(points | 1))


@helper
def size(points: int) -> int:
    count = 0
    while points:
        points &= points - 1
        count += 1
    return count
