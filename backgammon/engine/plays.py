"""Lists of plays for many boards, and choosing among them."""

from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from selfplay_common.arrays import Floats
from selfplay_common.jit import kernel

Codes = NDArray[np.uint32]
Indices = NDArray[np.int64]


class Plays(NamedTuple):
    """The plays of many boards. Board i has at least one, in `codes[starts[i] : starts[i + 1]]`."""

    starts: Indices
    codes: Codes

    @property
    def counts(self) -> Indices:
        return np.diff(self.starts)

    @property
    def owners(self) -> Indices:
        """The board of each play."""
        return np.arange(len(self.starts) - 1).repeat(self.counts)

    @property
    def places(self) -> Indices:
        """Each play's place in its board's list."""
        return np.arange(len(self.codes)) - self.starts[:-1].repeat(self.counts)

    def best(self, scores: NDArray[np.floating]) -> Indices:
        """For each board, the index of its first play with the highest score."""
        return self.top(scores, 1)[1]

    def top(
        self, scores: NDArray[np.floating], most: int, margin: float = np.inf
    ) -> tuple[Self, Indices]:
        """Each board's `most` best within `margin` of its best, in order, and their indices."""
        starts, kept = np.zeros_like(self.starts), np.empty(len(self.codes), np.int64)
        _top(self.starts, np.ascontiguousarray(scores, np.float32), most, margin, starts, kept)
        kept = kept[: starts[-1]]
        return type(self)(starts, self.codes[kept]), kept

    def softmax(self, logits: NDArray[np.floating]) -> NDArray[np.float64]:
        """Each play's probability among its board's."""
        odds = np.exp(logits - logits[self.best(logits)].repeat(self.counts), dtype=np.float64)
        return odds / np.add.reduceat(odds, self.starts[:-1]).repeat(self.counts)


@kernel
def _top(
    starts: Indices, scores: Floats, most: int, margin: float, ends: Indices, kept: Indices
) -> None:
    for row in range(len(starts) - 1):
        first = end = ends[row]
        for play in range(starts[row], starts[row + 1]):
            if end - first < most:
                end += 1
            elif not scores[play] > scores[kept[end - 1]]:
                continue
            place = end - 1
            while place > first and scores[play] > scores[kept[place - 1]]:
                kept[place] = kept[place - 1]
                place -= 1
            kept[place] = play
        while scores[kept[end - 1]] < scores[kept[first]] - margin:
            end -= 1
        ends[row + 1] = end
