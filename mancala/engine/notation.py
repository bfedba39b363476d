"""Boards as people type them."""

from collections.abc import Sequence

import numpy as np

from mancala.engine.rules import Positions, from_absolute
from mancala.engine.variant import Variant
from selfplay_common.errors import InputError
from selfplay_common.numbers import split_numbers, whole_number


def check_board(counts: Sequence[int], variant: Variant) -> None:
    """Raise InputError unless `counts`, in either side's view, could be a board of `variant`."""
    if len(counts) != variant.pockets:
        raise InputError(
            f"the board has {len(counts)} counts; {variant.name} needs {variant.pockets}: "
            f"{variant.pits} pits and a store for each side"
        )
    if min(counts) < 0:
        raise InputError(f"the board has a negative count, {min(counts):g}")
    if sum(counts) != variant.total:
        raise InputError(
            f"the board holds {sum(counts):g} stones; {variant.name} has {variant.total}"
        )
    if any(counts[: variant.pits]) != any(counts[variant.pits + 1 : -1]):
        raise InputError(
            "one row is empty and the other is not: the game would have ended, "
            "with the remaining stones in their owner's store"
        )


def parse_position(text: str, side: int, variant: Variant) -> Positions:
    """One position, (1, pockets + 1), from counts in the client's order: side 0's row first.

    Commas, semicolons or white space separate the counts. A finished board is valid.
    """
    if side not in (0, 1):
        raise InputError(f"the side is {side!r}, expected 0 or 1")
    most = 16 * variant.pockets
    words = split_numbers(text, most)
    if len(words) > most:
        raise InputError(
            f"the board has over {most} counts; {variant.name} needs {variant.pockets}"
        )
    counts = [whole_number(word, f"count {at} of the board") for at, word in enumerate(words, 1)]
    check_board(counts, variant)
    return from_absolute(np.array([counts]), np.array([side]))
