"""Plays as people write them, and which legal play each one means."""

import re
from collections.abc import Sequence
from enum import IntEnum
from functools import lru_cache
from itertools import pairwise

import numpy as np
from numpy.typing import NDArray

from backgammon.engine.plays import Codes
from backgammon.engine.rules import BAR, OFF, THEIR_BAR, Boards, Dice, legal_plays, results

MOST_HOPS = 8
"""The most hops read in a play. A legal one has four at most, but a recorded one may be illegal."""
_MOVE = re.compile(r"((?:bar|b|[0-9]{1,2})(?:/(?:off|o|[0-9]{1,2})\*?)+)(?:\(([1-4])\))?\*?")
_NAMED_POINTS = {"bar": BAR, "b": BAR, "off": OFF, "o": OFF}
_PLAIN = str.maketrans({",": " "} | dict.fromkeys("-\N{EN DASH}", "/"))


class Legality(IntEnum):
    UNREACHED = 0
    LEGAL = 1
    UNPLAYED = 2
    """A game's last roll, with no move written though one was possible."""
    ILLEGAL = 3
    """The play is illegal, but the checkers can go where it says, so the game goes on from it."""
    IMPOSSIBLE = 4
    AMBIGUOUS = 5
    AFTER_THE_END = 6
    DOUBTFUL = 7
    """The play is illegal, and the rest of the game does not show that it was made as written."""


@lru_cache(2**16)
def read_hops(play: str) -> bytes | None:
    """A play in lower-case notation, `packed`; None if it cannot be read."""
    words = re.sub(r"\s(?=[(*])", "", play.translate(_PLAIN)).split()
    if words in (["cannot", "move"], ["can't", "move"], ["no", "move"]):
        words = []
    found: list[int] = []
    for word in words:
        if not (move := _MOVE.fullmatch(word)):
            return None
        names = move[1].replace("*", "").split("/")
        route = [_NAMED_POINTS[name] if name.isalpha() else int(name) for name in names]
        for source, target in list(pairwise(route)) * int(move[2] or 1):
            if source == target == OFF:  # Some programs write 0/0 for a die that cannot be played.
                continue
            if not (OFF < source <= BAR and target < BAR) or len(found) == 2 * MOST_HOPS:
                return None
            found += source, target
    return packed(found)


def packed(points: Sequence[int]) -> bytes:
    """The source and target of each hop, from the mover's side, padded with zeros.

    A hop is one checker's move as it is written, by one die or by several.
    """
    return bytes(points).ljust(2 * MOST_HOPS, b"\0")


def judge(
    boards: Boards, dice: Dice, hops: NDArray[np.uint8]
) -> tuple[Codes, NDArray[np.uint8], Boards]:
    """Each play's code, its verdict and the board that it leaves.

    Stars are optional, so a play is known by where the mover's checkers end. It hits on the points
    that it names, and on the way to them only if it cannot help it.
    """
    written, possible = _as_written(boards, hops)
    plays = legal_plays(boards, dice)
    reached, wanted = results(boards, plays), written[plays.owners]
    # A legal result may differ from the written one only by blots that have gone to the bar.
    same = (reached == wanted) | ((wanted == -1) & (reached == 0))
    fits = same[:, :THEIR_BAR].all(axis=1) & possible[plays.owners]
    scores = np.where(fits, -reached[:, THEIR_BAR], -np.inf)
    best = plays.best(scores)
    ties = np.add.reduceat(fits & (scores == scores[best][plays.owners]), plays.starts[:-1])
    verdicts = np.select(
        [ties == 1, ties > 1, possible],
        [Legality.LEGAL, Legality.AMBIGUOUS, Legality.ILLEGAL],
        Legality.IMPOSSIBLE,
    )
    after = np.where(fits[best, None], reached[best], written)
    return plays.codes[best], verdicts.astype(np.uint8), after


def _as_written(boards: Boards, hops: NDArray[np.uint8]) -> tuple[Boards, NDArray[np.bool_]]:
    """The boards after the hops, in whatever order, and whether the checkers can go there."""
    rows = np.arange(len(boards))
    own, landed = boards[:, :THEIR_BAR].clip(min=0), np.zeros((len(boards), THEIR_BAR), np.bool_)
    for sources, targets in hops.transpose(1, 2, 0):
        own[rows, sources] -= 1
        own[rows, targets] += 1
        landed[rows, targets] = True
    other = boards[:, :THEIR_BAR].clip(max=0)
    possible = (own >= 0).all(axis=1) & ~(landed & (other < -1)).any(axis=1)
    after = boards.copy()
    after[:, : BAR + 1] = own + np.where(landed, 0, other)
    after[:, THEIR_BAR] += (landed & (other == -1)).sum(axis=1, dtype=np.int8)
    return after, np.asarray(possible)
