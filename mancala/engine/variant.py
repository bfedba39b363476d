"""Which Kalah is played. It does not import Numba."""

import re
from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import NDArray

from selfplay_common.errors import InputError

PITS, STONES = range(4, 9), range(1, 9)
MARGIN_WEIGHT = 0.7
"""The default scale of values, and that of a weights file of ours that records none."""


@dataclass(frozen=True)
class Variant:
    """`pits` a side, each starting with `stones`. The defaults are the client's game."""

    pits: int = 6
    stones: int = 4
    empty_capture: bool = False
    """A last stone in an empty own pit is banked even if the facing pit is empty."""

    @classmethod
    def named(cls, name: str) -> Self:
        match = re.fullmatch(r"kalah-([1-9][0-9]{0,2})-([1-9][0-9]{0,2})(-empty)?", name)
        if not match:
            raise InputError(f"the variant is {name!r:.40}, expected one like {cls().name!r}")
        pits, stones = int(match[1]), int(match[2])
        for count, allowed, what in ((pits, PITS, "pits a side"), (stones, STONES, "stones a pit")):
            if count not in allowed:
                raise InputError(
                    f"the variant {name} has {count} {what}; "
                    f"the limits are {allowed[0]} and {allowed[-1]}"
                )
        return cls(pits, stones, bool(match[3]))

    @property
    def name(self) -> str:
        return f"kalah-{self.pits}-{self.stones}" + "-empty" * self.empty_capture

    @property
    def pockets(self) -> int:
        return 2 * self.pits + 2

    @property
    def total(self) -> int:
        return 2 * self.pits * self.stones

    def start(self, count: int = 1) -> NDArray[np.uint8]:
        """`count` copies of the start position."""
        row = [self.stones] * self.pits + [0]
        return np.tile(np.array([*row, *row, 0], np.uint8), (count, 1))
