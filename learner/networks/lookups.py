"""Which patterns each cell of a board reads, and which of them share their rows of the table."""

from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from selfplay_common.patterns import MOST_ROWS
from selfplay_common.seam import Board

LONGEST, MOST_CONTENTS = 9, 100_000
"""A pattern has at most so many cells, and fewer if they could be filled in more ways than this."""
EDGE_REACH = 2
"""Patterns of one shape share their rows, if their cells are as far from each edge, up to this."""
_DIRECTIONS = (0, 1), (1, 0), (1, 1), (1, -1)


class PatternKind(NamedTuple):
    """Patterns of one kind share their rows."""

    direction: int
    edges: tuple[int, ...]
    offsets: tuple[tuple[int, int], ...]
    """Of its cells, from the cell that reads it."""

    @property
    def outline(self) -> tuple[tuple[int, int], ...]:
        top, left = self.offsets[0]
        return tuple((down - top, right - left) for down, right in self.offsets)


def lookups(board: Board) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The `reads`, `firsts` and `strides` of `Patterns`.

    The rows of kinds with one outline take turns, so a line's cells find theirs side by side.
    """
    cells, states = board.symmetries[0].size, len(board.marks) + 1
    length = max(size for size in range(1, LONGEST + 1) if states**size <= MOST_CONTENTS)
    patterns = [_patterns_of(cell, board, length) for cell in range(cells)]
    groups = defaultdict[object, list[PatternKind]](list)
    for kind in sorted({kind for own in patterns for kind, _ in own}):
        groups[kind.outline].append(kind)
    places, used = dict[PatternKind, tuple[int, int]](), 0
    for kinds in groups.values():
        places |= {kind: ((used + at) % MOST_ROWS, len(kinds)) for at, kind in enumerate(kinds)}
        used += len(kinds) * states ** len(kinds[0].offsets)
    reads = [[[cells] * (length - len(read)) + read for _, read in own] for own in patterns]
    found = np.array([[places[kind] for kind, _ in own] for own in patterns])
    return np.array(reads), found[:, :, 0], found[:, :, 1]


def _patterns_of(cell: int, board: Board, length: int) -> list[tuple[PatternKind, list[int]]]:
    """Each as the least kind that it is on any symmetric image of the board, with its cells."""
    forms = defaultdict(list)
    for grid in board.symmetries:
        for whole, kind, read in _on_image(cell, grid, length):
            forms[whole].append((kind, read))
    return sorted(map(min, forms.values()))


def _on_image(
    cell: int, grid: np.ndarray, length: int
) -> Iterator[tuple[object, PatternKind, list[int]]]:
    """The nearest cells on each line through a cell, and then the nearest of the whole board."""
    ((row, column),), (rows, columns) = np.argwhere(grid == cell).tolist(), grid.shape
    margins = row, column, rows - 1 - row, columns - 1 - column
    edges = tuple(min(margin, EDGE_REACH) for margin in margins)
    around = {(y - row, x - column): int(other) for (y, x), other in np.ndenumerate(grid)}
    nearest = sorted(around, key=lambda offset: offset[0] ** 2 + offset[1] ** 2)
    lines = ([one for one in nearest if one[0] * dx == one[1] * dy] for dy, dx in _DIRECTIONS)
    for direction, whole in enumerate([*lines, nearest]):
        offsets = tuple(sorted(whole[:length]))
        read = [around[offset] for offset in offsets]
        yield frozenset(map(around.get, whole)), PatternKind(direction, edges, offsets), read
