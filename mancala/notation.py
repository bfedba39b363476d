"""Boards as people type them."""

import re
from collections.abc import Sequence

import numpy as np

from common.errors import InputError
from mancala.rules import Positions, from_absolute
from mancala.variant import Variant

_IGNORED = str.maketrans(dict.fromkeys("[](){}\"'\ufeff", " "))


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
    bare = text.translate(_IGNORED).strip().rstrip(",; \t")
    # The cap bounds the work on a wrong file piped in as one line.
    most = 16 * variant.pockets
    words = re.split(r"\s*[,;]\s*|\s+", " ".join(bare.split(maxsplit=most)), maxsplit=most)
    if len(words) > most:
        raise InputError(
            f"the board has over {most} counts; {variant.name} needs {variant.pockets}"
        )
    counts = [_count(word, place) for place, word in enumerate(words, start=1)] if bare else []
    check_board(counts, variant)
    return from_absolute(np.array([counts]), np.array([side]))


def _count(word: str, place: int) -> int:
    if not word:
        raise InputError(f"count {place} of the board is blank; write 0 for an empty pit")
    # Spreadsheets and np.savetxt write 4 as 4.0 or 4.0e+00.
    number = re.fullmatch(r"[+-]?[0-9]{1,15}(\.[0-9]{0,30})?([eE][+-]?[0-9]{1,2})?", word)
    if not number or not float(word).is_integer():
        raise InputError(f"count {place} of the board is {word!r:.40}, expected a whole number")
    return int(float(word))
