"""A network's first layer of pattern tables: what each cell of a board sees around itself.

Each cell reads a few patterns, such as its row. What stands on a pattern's cells chooses a row of
the table, and the sum of those rows gives the cell its channels, as in Mixnet (Jin et al., 2025).
"""

from dataclasses import dataclass, fields
from typing import Self

import numpy as np
from numpy.typing import NDArray

from selfplay_common.arrays import Floats, Weights
from selfplay_common.errors import InputError

PREFIX = "pattern_"
MOST_CELLS, MOST_ROWS = 1024, 2**18
"""Patterns that would need more rows than this share them."""
CHANNEL_MULTIPLE, MOST_READS = 8, 256


@dataclass(frozen=True)
class Patterns:
    """Every array is float32, as it is stored."""

    marks: Floats
    """(marks, 2): a plane and a number. A cell's *state* is the last mark that it has, from 1."""
    switch: Floats
    """(0,) or (1,): a plane of all 0 or all 1, such as whose turn it is. It doubles the rows."""
    reads: Floats
    """(cells, patterns, length): the cells of each pattern. One past the last is always empty."""
    firsts: Floats
    strides: Floats
    """Both are (cells, patterns): where each pattern's rows begin, and how far apart they are."""
    table: Floats
    """(rows, channels)"""
    planes: Floats
    """(planes + 1, channels): the weights of a cell's own features, and then the bias."""
    policy: Floats
    """(channels,): what they add to the logit of the cell's action, or (0,) if it has none."""

    @property
    def inputs(self) -> int:
        return (len(self.planes) - 1) * len(self.reads)

    @property
    def outputs(self) -> int:
        return len(self.reads) * int(self.table.shape[1])

    @property
    def rows_needed(self) -> int:
        lengths = (self.reads < len(self.reads)).cumsum(axis=2).astype(bool).sum(axis=2)
        contents = (len(self.marks) + 1.0) ** lengths.clip(max=20)
        last = (self.firsts + self.strides * (contents - 1)).max()
        return int(min((last + 1) * 2 ** len(self.switch), MOST_ROWS))

    def rows(self, planes: Floats) -> NDArray[np.int64]:
        """(n, cells, patterns), from features as (n, planes, cells)."""
        states = np.zeros((len(planes), len(self.reads) + 1), np.int64)
        for state, (plane, number) in enumerate(self.marks, start=1):
            states[:, :-1][planes[:, int(plane)] == number] = state
        rows = np.zeros((len(planes), *self.firsts.shape), np.int64)
        for cells in np.moveaxis(self.reads.astype(np.int64), 2, 0):
            rows = (rows * (len(self.marks) + 1) + states[:, cells]) % MOST_ROWS
        rows = rows * self.strides.astype(np.int64) + self.firsts.astype(np.int64)
        for plane in self.switch:
            rows = 2 * rows + (planes[:, int(plane), :1, None] != 0)
        return rows % MOST_ROWS

    def __call__(self, features: Floats) -> tuple[Floats, Floats]:
        """Every cell's channels as (n, outputs), and its logit if it has one, in plain NumPy."""
        planes = features.reshape(len(features), len(self.planes) - 1, len(self.reads))
        sums = planes.swapaxes(1, 2) @ self.planes[:-1] + self.planes[-1]
        for rows in np.moveaxis(self.rows(planes), 2, 0):
            sums += self.table[rows]
        cells = np.maximum(sums, np.float32(0))
        logits = cells @ self.policy if len(self.policy) else cells[:, :0, 0]
        return cells.reshape(len(features), self.outputs), logits

    @classmethod
    def read(cls, weights: Weights) -> Self:
        """Check all that the compiled pass trusts."""
        ranks = {field.name: 2 for field in fields(cls)} | {"switch": 1, "reads": 3, "policy": 1}
        for name, rank in ranks.items():
            if np.ndim(weights.get(PREFIX + name, 0)) != rank:
                raise InputError(f"the weights have no array {PREFIX}{name} of {rank} dimensions")
        own = cls(**{name: np.asarray(weights[PREFIX + name], np.float32) for name in ranks})
        cells, channels, planes = len(own.reads), own.table.shape[1], len(own.planes) - 1
        fits = (
            0 < cells <= MOST_CELLS
            and channels > 0 == channels % CHANNEL_MULTIPLE
            and 0 < own.reads.size <= cells * MOST_READS
            and own.firsts.shape == own.strides.shape == own.reads.shape[:2]
            and (own.marks.shape[1], own.planes.shape[1]) == (2, channels)
            and len(own.marks) > 0
            and len(own.switch) < 2
            and len(own.policy) in (0, channels)
            and _below(np.append(own.marks[:, 0], own.switch), planes)
            and _below(own.reads, cells + 1)
            and _below(np.append(own.firsts, own.strides), MOST_ROWS)
            and len(own.table) == own.rows_needed
        )
        if not fits:
            raise InputError(f"the arrays that begin with {PREFIX} do not fit each other")
        return own


def _below(numbers: Floats, end: int) -> bool:
    return bool(((numbers >= 0) & (numbers < end) & (numbers % 1 == 0)).all())
