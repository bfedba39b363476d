"""The likeliest moves for many of BackPolicy's lines at once, for use inside a learner."""

from collections.abc import Iterator
from functools import cache
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from backgammon.engine.lines import Turns, board_numbers, from_lines
from backgammon.engine.notation import LABELS
from backgammon.engine.plays import Codes, Indices, Plays
from backgammon.engine.rules import CELLS, ROOM, legal_plays, played
from backgammon.loading import load_model
from backgammon.playing.ids import as_lines
from backgammon.policies import Odds, Policy, policy_of
from backgammon.weights import SHIPPED
from selfplay_common.errors import InputError

CHUNK = 1024
"""Turns that are ranked at a time, which bounds the memory needed."""


class RankedMoves(NamedTuple):
    """(lines, top), likeliest first. Past a line's last move, labels are -1 and probabilities 0."""

    labels: Indices
    """Indices into `backgammon.engine.notation.LABELS`."""
    probabilities: Odds


class RankedPlays(NamedTuple):
    """(lines, top), likeliest first. Past a line's last play, every entry is 0."""

    codes: Codes
    """Each play's code, which `play_notation` and `steps_of` in `backgammon.engine` can read."""
    probabilities: Odds
    after: NDArray[np.int8]
    """The board after each play, as (lines, top, 28), its numbers in the order of the lines."""


def load_policy(path: Path | str = SHIPPED["policy"]) -> Policy:
    """Load a policy from a weights file of ours or from BackPolicy's `.h5`."""
    return policy_of(load_model(path))


_shipped = cache(load_policy)


def rank_moves(
    lines: ArrayLike, policy: Policy | None = None, top: int = 10, black_first: bool = False
) -> RankedMoves:
    """Rank the first steps for each line of (n, 31) numbers. A `top` of 0 gives all of them."""
    turns = from_lines(as_lines(lines, black_first), black_first).in_play()
    shape = len(turns.boards), min(_checked(top) or len(LABELS), len(LABELS))
    found = RankedMoves(np.empty(shape, np.int64), np.empty(shape))
    for rows, some, plays in chunks(turns):
        odds = (policy or _shipped()).steps(some, plays)
        order = np.argsort(-odds, axis=1, kind="stable")[:, : shape[1]]
        found.probabilities[rows] = np.take_along_axis(odds, order, axis=1)
        found.labels[rows] = np.where(found.probabilities[rows] > 0, order, -1)
    return found


def rank_plays(
    lines: ArrayLike, policy: Policy | None = None, top: int = 10, black_first: bool = False
) -> RankedPlays:
    """Rank the distinct whole plays for each line of (n, 31) numbers. A `top` of 0 gives all."""
    turns = from_lines(as_lines(lines, black_first), black_first).in_play()
    most = _checked(top) or legal_plays(turns.boards, turns.dice).counts.max(initial=0)
    shape = len(turns.boards), int(most)
    found = RankedPlays(np.zeros(shape, "u4"), np.zeros(shape), np.zeros((*shape, CELLS), "i1"))
    for rows, some, plays in chunks(turns):
        odds = (policy or _shipped()).plays(some, plays)
        ranked, kept = plays.top(np.log(odds), shape[1])
        real = ranked.codes > 0
        owners, codes = ranked.owners[real], ranked.codes[real]
        cells = rows.start + owners, ranked.places[real]
        after = played(some.boards[owners], codes)
        found.codes[cells], found.probabilities[cells] = codes, odds[kept[real]]
        found.after[cells] = board_numbers(after, some.sides[owners], black_first)
    return found


def chunks(turns: Turns) -> Iterator[tuple[slice, Turns, Plays]]:
    """The turns a few at a time, with their legal plays."""
    for first in range(0, len(turns.boards), CHUNK):
        some = turns.take(rows := slice(first, first + CHUNK))
        yield rows, some, legal_plays(some.boards, some.dice)


def _checked(top: int) -> int:
    if top < 0:
        raise InputError(f"top is {top}, expected 0 for all or a larger number")
    return min(top, ROOM)
