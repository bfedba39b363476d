"""The client's input features: 56 for six pits. `docs/reference/formats.md` lists them."""

from collections.abc import Callable
from functools import cache
from typing import Any, NamedTuple, cast

import numpy as np

from mancala.engine.intrinsics import fixed_length
from mancala.engine.rules import AGAIN, Actions, Boards, Positions, copy_board, pits_of, sow
from mancala.engine.variant import Variant
from selfplay_common.arrays import Floats
from selfplay_common.jit import helper, int64, kernel, trailing_zeros

LONGEST_CHAIN = 6
_LANES = 48
"""The number of boards that are encoded side by side in vector instructions."""
_short = cast(Callable[[Any], int], np.uint16)


def feature_count(pits: int) -> int:
    return 9 * pits + 2


def count_features(pits: int) -> list[int]:
    """The features that are a number of stones over the variant's total."""
    pockets = 2 * pits + 2
    moves = (
        first + 3 * action for first in (pockets, pockets + 4 * pits) for action in range(pits)
    )
    return [*range(pockets), *(at + part for at in moves for part in (1, 2))]


@helper
def _move_features(
    work: Any, mine: int, theirs: int, pits: int, action: int, empty_capture: bool, at: int
) -> None:
    """Write one action's three features, from index `at`, for the board in every lane.

    They are whether it ends in the store, the client's idea of its capture, and the store's rise.

    The mover's pits begin at `mine`. With no branches and 16-bit numbers, the loop over the lanes
    compiles to vector instructions.
    """
    counts, zero, store, lap = work.lanes, _short(0), _short(pits), _short(2 * pits + 1)
    for lane in range(_LANES):
        # The sowing is counted, not played: `laps` times past the other row, then up to `last`.
        stones = counts[np.uintp(mine + action), lane]
        reach = _short(action + stones)
        laps, last = _short(reach // lap), _short(reach % lap)
        own = other = landing = facing = zero
        for pit in range(pits):
            near = counts[np.uintp(mine + pit), lane]
            far = counts[np.uintp(theirs + pits - 1 - pit), lane]
            own, other = _short(own + near), _short(other + far)
            if last == _short(pit):
                landing, facing = near, far
        into_empty = (stones > zero) & (last < store) & (landing == zero)
        # The client reads both pits before sowing, so it is wrong for a move that wraps.
        capture = _short(facing + 1) if into_empty & ((facing > zero) | empty_capture) else zero
        alone = (into_empty & (stones < lap)) | (stones == lap)
        taken = _short(facing + laps) if alone else zero
        gain = _short(laps + (last >= store) + taken + ((taken > zero) | (alone & empty_capture)))
        given = _short(laps * store + max(last, store) - store)
        ends = (_short(other + given) == taken) & (stones > zero)
        counts[np.uintp(at), lane] = last == store
        counts[np.uintp(at + 1), lane] = capture
        counts[np.uintp(at + 2), lane] = _short(own + other) if ends else gain


@helper
def _into_store(board: Boards, pits: int) -> int:
    """A bit for each action whose last stone falls in the store."""
    found = 0
    for action in range(pits):
        last = np.uint32(action + board[action]) % np.uint32(2 * pits + 1)
        found |= (last == pits) << action
    return found


@helper
def _chain(board: Boards, pits: int, action: int, scratch: Boards) -> int:
    """Length of the greedy run of moves that end in the store, the first being `action`.

    No such move captures, so the capture rule makes no difference.
    """
    now, trial = scratch[0], scratch[1]
    copy_board(board, now, pits)
    length = 1
    while length < LONGEST_CHAIN and sow(now, pits, action, False) == AGAIN:
        choices = _into_store(now, pits)
        if choices == 0:
            break
        action = trailing_zeros(choices)
        if choices != 1 << action:
            fullest = 0
            for pit in range(pits):
                if choices >> pit & 1:
                    copy_board(now, trial, pits)
                    sow(trial, pits, pit, False)
                    if trial[pits] > fullest:
                        fullest, action = trial[pits], pit
        length += 1
    return length


class Encoder(NamedTuple):
    """What `encode` needs to know of a variant, and its working memory: one for each thread."""

    actions: Actions
    empty_capture: bool
    wholes: Floats
    """[feature]: what its count is divided by."""
    counts: np.ndarray
    """One record, whose `lanes[feature, lane]` are whole numbers, beginning with the board.

    The shape of a record's field is known to the compiler, as that of an array is not.
    """
    scratch: Boards


def encoder(variant: Variant, pits: int) -> Encoder:
    wholes, counts = _plan(pits, variant.total)
    scratch = np.zeros((2, 2 * pits + 2), np.uint8)
    return Encoder(tuple(range(pits)), variant.empty_capture, wholes, np.zeros(1, counts), scratch)


@cache
def _plan(pits: int, total: int) -> tuple[Floats, np.dtype]:
    wholes = np.ones(feature_count(pits), np.float32)
    wholes[count_features(pits)], wholes[5 * pits + 2 : 6 * pits + 2] = total, LONGEST_CHAIN
    return wholes, np.dtype([("lanes", np.uint16, (len(wholes), _LANES))], align=True)


@kernel
def encode(boards: Boards, coder: Encoder, out: Floats) -> None:
    """Write each board's features to its row of `out`."""
    pits, work, empty_capture = fixed_length(coder.actions), coder.counts[0], coder.empty_capture
    counts, pockets = work.lanes, 2 * pits + 2
    chains = pockets + 3 * pits
    for first in range(0, len(boards), _LANES):
        group, rows = boards[first : first + _LANES], out[first : first + _LANES]
        for lane in range(len(group)):
            for pocket in range(pockets):
                counts[pocket, lane] = group[lane, pocket]
        for action in range(pits):
            ours, theirs = pockets + 3 * action, chains + pits + 3 * action
            _move_features(work, int64(0), pits + 1, pits, action, empty_capture, ours)
            _move_features(work, pits + 1, int64(0), pits, action, empty_capture, theirs)
        for lane in range(len(group)):
            starts = 0
            for action in range(pits):
                starts |= counts[pockets + 3 * action, lane] << action
                counts[chains + action, lane] = 0
            while starts:
                action, starts = trailing_zeros(starts), starts & (starts - 1)
                counts[chains + action, lane] = _chain(group[lane], pits, action, coder.scratch)
        for lane in range(len(group)):
            for feature in range(len(counts)):
                rows[lane, feature] = np.float32(counts[feature, lane]) / coder.wholes[feature]


def features(positions: Positions, variant: Variant) -> Floats:
    """Return the network's inputs for each position, as (n, features), in the mover's view."""
    pits = pits_of(positions)
    out = np.empty((len(positions), feature_count(pits)), np.float32)
    encode(np.array(positions, order="C"), encoder(variant, pits), out)
    return out
