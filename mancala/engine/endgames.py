"""The endgame table: the exact future of every board with few stones in play.

An entry is the *gain*: how much the mover's margin rises from here to the end under perfect play.
It does not depend on the stores, so a table serves every variant with as many pits and the same
capture rule.

The file is bare int8 entries, in layers of 2, 3, ... stones. A layer is appended only once it is
whole, so the file's length says how far it goes, and a small table is the start of a larger one.

A `.sums` file beside it has a line with each layer's checksum. Every opening checks every layer
that it will use, and one that no line vouches for is solved again.
"""

import logging
import os
import zlib
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from functools import partial
from itertools import combinations
from math import comb
from pathlib import Path
from typing import NamedTuple

import numpy as np
from filelock import FileLock, Timeout
from numpy.typing import NDArray

from mancala.engine.rules import AGAIN, OVER, Boards, step, store_margin
from mancala.engine.variant import Variant
from selfplay_common.cache import cache_error
from selfplay_common.files import cache_dir, write_atomically
from selfplay_common.jit import helper, int64, kernel
from selfplay_common.machine import cores

FORMAT_VERSION = 1
MOST_STONES = 64
LOCK_SECONDS = 3600
Integers = NDArray[np.int64]
Progress = Callable[[int, int], None]
"""A callback that is given the number of entries done and the number in all."""
_SHIPPED_SUMS = Path(__file__).with_name("endgames.sums")
"""The default table's checksums, so that one with no `.sums` file need not be solved again."""
_CHUNK = 2**18

_log = logging.getLogger(__name__)


class Table(NamedTuple):
    """`gains` covers every unfinished board with at most `stones` in play."""

    stones: int
    gains: NDArray[np.int8]
    ranks: Integers
    """[pit, stones up to and in it]: that pit's term in the rank of a row."""
    blocks: Integers
    """[own stones, other stones]: where those boards begin."""
    empty_capture: bool
    """The rule that it was solved under, which whatever searches with it follows."""


def entries(pits: int, stones: int) -> int:
    """How many boards have both rows occupied and at most `stones` in play."""
    return comb(stones + 2 * pits, 2 * pits) - 2 * comb(stones + pits, pits) + 1


def stones_within(pits: int, size: float) -> int:
    """The most stones that a table of `size` bytes covers."""
    return max(stones for stones in range(MOST_STONES + 1) if entries(pits, stones) <= size)


@helper
def _row_rank(board: Boards, first: int, pits: int, ranks: Integers) -> tuple[int, int]:
    """A row's stones, and its place among the rows with as many (combinatorial number system)."""
    stones, rank = 0, 0
    for pit in range(pits - 1):
        stones += board[np.uintp(first + pit)]
        rank += ranks[pit, np.uintp(stones)]
    return stones + board[np.uintp(first + pits - 1)], rank


@helper
def table_index(board: Boards, pits: int, table: Table) -> int:
    own, own_rank = _row_rank(board, int64(0), pits, table.ranks)
    other, other_rank = _row_rank(board, pits + 1, pits, table.ranks)
    return table.blocks[own, other] + own_rank * table.ranks[pits, other] + other_rank


@kernel
def _fill(
    own: Boards, other: Boards, table: Table, layer: NDArray[np.int8], scratch: Boards
) -> None:
    """Solve the boards made of a row from `own` and one from `other`, with either to move.

    A move that banks nothing only pushes the mover's stones forward, to a row of lower rank. So
    in rank order every successor is already solved, here or in a smaller layer.
    """
    pits, solved = own.shape[1], len(table.gains)
    board, after = scratch[0], scratch[1]
    for first in range(len(own)):
        for second in range(len(other)):
            for seat in range(2):
                mine, theirs = (other[second], own[first]) if seat else (own[first], other[second])
                for pit in range(pits):
                    board[pit], board[pits + 1 + pit] = mine[pit], theirs[pit]
                best = -127
                for action in range(pits):
                    if board[action] == 0:
                        continue
                    result = step(board, after, pits, action, table.empty_capture)
                    gain = store_margin(after, pits)
                    if result != OVER:
                        index = table_index(after, pits, table)
                        gain += table.gains[index] if index < solved else layer[index - solved]
                    best = max(best, gain if result >= AGAIN else -gain)
                layer[table_index(board, pits, table) - solved] = best


def _rows(pits: int, stones: int) -> Boards:
    """Every row of `stones`, in rank order."""
    bars = np.array(list(combinations(range(stones + pits - 1), pits - 1)))
    bars = bars[np.lexsort(bars.T)]
    return (np.diff(bars, prepend=-1, append=stones + pits - 1) - 1).astype(np.uint8)


def _indexed(variant: Variant, stones: int, gains: NDArray[np.int8]) -> Table:
    pits, counts = variant.pits, range(stones + 1)
    sizes = [comb(count + pits - 1, pits - 1) for count in counts]
    ranks = np.zeros((pits + 1, stones + 1), np.int64)
    ranks[:pits] = [[comb(count + pit, pit + 1) for count in counts] for pit in range(pits)]
    ranks[pits] = sizes
    blocks, start = np.zeros((stones + 1, stones + 1), np.int64), 0
    for total in counts:
        for own in range(1, total):
            blocks[own, total - own] = start
            start += sizes[own] * sizes[total - own]
    gains.flags.writeable = False
    return Table(stones, gains, ranks, blocks, variant.empty_capture)


def _mapped(path: Path, size: int) -> NDArray[np.int8]:
    return np.asarray(np.memmap(path, np.int8, "r", shape=size)) if size else np.empty(0, np.int8)


def _stones_stored(variant: Variant) -> int:
    path = table_path(variant)
    return stones_within(variant.pits, path.stat().st_size if path.exists() else 0)


def _sums(path: Path) -> list[bytes]:
    try:
        return path.read_bytes().splitlines()
    except FileNotFoundError:
        return []


def _sum_line(path: Path, stones: int, checksum: int) -> bytes:
    return f"{path.name} {stones} {checksum:08x}".encode()


def _unsound_layers(variant: Variant, stones: int) -> list[int]:
    """The layers up to `stones` that are missing, or are not as they were solved."""
    path, stored = table_path(variant), min(_stones_stored(variant), stones)
    unsound = list(range(max(stored + 1, 2), stones + 1))
    if stored < 2:
        return unsound
    vouched = {*_sums(path.with_suffix(".sums")), *_sums(_SHIPPED_SUMS)}
    # It is read and not mapped, so that a failing disk is an error and not a signal.
    with path.open("rb") as file:
        for total in range(2, stored + 1):
            checksum, size = 0, entries(variant.pits, total) - entries(variant.pits, total - 1)
            for left in range(size, 0, -_CHUNK):
                checksum = zlib.crc32(file.read(min(left, _CHUNK)), checksum)
            if _sum_line(path, total, checksum) not in vouched:
                unsound.append(total)
    return sorted(unsound)


@contextmanager
def _threads() -> Iterator[ThreadPoolExecutor]:
    pool = ThreadPoolExecutor(cores())
    try:
        yield pool
    finally:
        pool.shutdown(cancel_futures=True)


def _complete(variant: Variant, stones: int, progress: Progress) -> None:
    """Solve each unsound layer, smallest first, since it is made from those below it."""
    path, pits = table_path(variant), variant.pits
    unsound = _unsound_layers(variant, stones)
    if unsound and unsound[0] <= _stones_stored(variant):
        _log.warning("%s is damaged or has no checksums: solving part of it again", path)
    for total in unsound:
        start = done = entries(pits, total - 1)
        table = _indexed(variant, total, _mapped(path, start))
        layer = np.empty(entries(pits, total) - start, np.int8)
        with _threads() as pool:
            for filled in pool.map(partial(_solve_split, table, layer), range(1, total // 2 + 1)):
                done += filled
                progress(done, entries(pits, stones))
        _write_layer(path, total, start, layer)


def _write_layer(path: Path, stones: int, start: int, layer: NDArray[np.int8]) -> None:
    """Write a layer and its checksum.

    The table is changed in place: shortening it would kill the processes that have it mapped.
    """
    sums = path.with_suffix(".sums")
    lines = dict.fromkeys([*_sums(sums), _sum_line(path, stones, zlib.crc32(layer.data))])
    write_atomically(sums, b"".join(line + b"\n" for line in lines))
    path.touch()
    with path.open("rb+") as file:
        file.seek(start)
        file.write(layer.data)
        file.flush()
        os.fsync(file.fileno())


def _solve_split(table: Table, layer: NDArray[np.int8], stones: int) -> int:
    """Solve the top layer's boards with `stones` in either row, and count them."""
    pits, rest = len(table.ranks) - 1, table.stones - stones
    own, other = _rows(pits, stones), _rows(pits, rest)
    # The spare rows keep each thread's scratch off its neighbour's cache line.
    _fill(own, other, table, layer, np.zeros((16, 2 * pits + 2), np.uint8))
    return len(own) * len(other) * (1 if stones == rest else 2)


def _build(variant: Variant, stones: int, progress: Progress) -> None:
    """Complete the table, or follow the progress of another process that is doing so."""
    for _ in range(LOCK_SECONDS):
        with suppress(Timeout), FileLock(table_path(variant).with_suffix(".lock"), timeout=1):
            _complete(variant, stones, progress)
            return
        stored = min(_stones_stored(variant), stones)
        # The other process may be going on to a larger table than this one needs.
        if stored == stones and not _unsound_layers(variant, stones):
            return
        progress(entries(variant.pits, stored), entries(variant.pits, stones))
    raise TimeoutError(f"another process has been building it for {LOCK_SECONDS} seconds")


def table_path(variant: Variant) -> Path:
    rule = "-empty" * variant.empty_capture
    return cache_dir() / f"endgames-{variant.pits}-pits{rule}-v{FORMAT_VERSION}.table"


def open_table(
    variant: Variant, stones: int, progress: Progress = lambda done, total: None
) -> Table:
    """Map the table up to `stones`, first building whatever is missing or damaged."""
    path = table_path(variant)
    try:
        if _unsound_layers(variant, stones):
            path.parent.mkdir(parents=True, exist_ok=True)
            _build(variant, stones, progress)
    except OSError as error:
        raise cache_error("build the endgame table", path.parent, error) from error
    return _indexed(variant, stones, _mapped(path, entries(variant.pits, stones)))


def built_table(variant: Variant, stones: int) -> Table:
    """As much of the table up to `stones` as this machine has. It is mended, but not extended."""
    return open_table(variant, min(stones, _stones_stored(variant)))
