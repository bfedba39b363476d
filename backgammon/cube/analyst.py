"""Plays and cube decisions at any stakes, by expectimax in which either side may double."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from backgammon.cube.equity import Worths, decided, holding, normalised, payoffs
from backgammon.cube.stakes import Stakes
from backgammon.engine.outcomes import equities
from backgammon.engine.plays import Codes, Plays
from backgammon.engine.rules import (
    CHANCES,
    CHECKERS,
    OFF,
    Boards,
    Dice,
    finished,
    in_contact,
    legal_plays,
    pips,
    results,
    turned,
)
from backgammon.engine.search import EXPANDED, FAR_KEEP, SIEVES, Expectimax
from backgammon.settings import DEFAULT_KEEP
from selfplay_common.arrays import Floats

_TIE = 1e-6


class Ranking(NamedTuple):
    """Some plays of one roll, best first, from the side that makes them."""

    codes: Codes
    scores: Worths
    """The worth of each with the cube, `normalised`. Without a cube, for money, it is cubeless."""


class CubeEquities(NamedTuple):
    """For the side on roll, `normalised`, so that a double that is passed is worth 1."""

    no_double: float
    double_take: float | None
    """None if the side on roll cannot double."""
    may_beaver: bool = False

    @property
    def doubling(self) -> float:
        """The equity of a double that gets the right answer."""
        if self.double_take is None:
            return -np.inf
        return min(2 * self.double_take if self.beaver else self.double_take, 1)

    @property
    def double(self) -> bool:
        """A double that would be taken and costs nothing, as after the Crawford game, is made."""
        return self.doubling > self.no_double + (-_TIE if self.take else _TIE)

    @property
    def take(self) -> bool:
        return self.double_take is None or self.double_take < 1

    @property
    def beaver(self) -> bool:
        return self.may_beaver and self.double_take is not None and self.double_take < 0

    def answers(self, beavers: int = 0) -> dict[str, float]:
        """The equity of each answer to a double, for the side that gives it.

        After an odd number of `beavers`, that side is the doubler. The cube stays with the other.
        """
        assert self.double_take is not None
        take = self.double_take if beavers % 2 else -self.double_take
        return {"pass": -1, "take": take, "beaver": 2 * min(take, 1)}  # A beaver may be passed too.


@dataclass(frozen=True)
class CubeAnalyst:
    engine: Expectimax
    plies: int = 1
    keep: int = DEFAULT_KEEP

    def plays(
        self, board: Boards, dice: Dice, stakes: Stakes, *, least: int = 1, including: int = 0
    ) -> Ranking:
        """Rank the plays that survive pruning: `least` of them or more, and `including`."""
        codes = (plays := legal_plays(board[None], dice[None])).codes
        if self.plies and self.keep:
            codes = self.engine.shortlist(board[None], plays, max(self.keep, least)).codes
            for plies, sieve in enumerate(SIEVES[: self.plies]):
                if len(codes) > least:
                    codes, scores = self._ranked(board, codes, stakes, plies)
                    codes = codes[: max(least, int((scores >= scores[0] - sieve).sum()))]
        if including and including not in codes:
            codes = np.append(codes, np.uint32(including))
        return self._ranked(board, codes, stakes, self.plies)

    def _ranked(self, board: Boards, codes: Codes, stakes: Stakes, plies: int) -> Ranking:
        boards, plays = board[None], Plays(np.array([0, len(codes)]), codes)
        worths = -self._deciding(results(boards, plays, turn=True), [stakes.turned()], plies)[0]
        scores, for_money = normalised(worths, stakes), np.zeros(len(codes))
        # Where the cube or the score makes plays equal, the best without them looks the most sane.
        if (tied := np.isclose(scores, scores[:, None], 0, _TIE).sum(axis=1) > 1).any():
            for_money[tied] = equities(self.outcomes(board, codes[tied], plies))
        order = np.lexsort((-for_money, -scores.round(6)))
        return Ranking(codes[order], scores[order])

    def outcomes(self, board: Boards, codes: Codes, plies: int) -> Floats:
        """(plays, 6): the chances after each play, if the game is played to its end for money."""
        return self.engine.after(
            board[None], Plays(np.array([0, len(codes)]), codes), plies, self.keep
        )

    def cube(self, board: Boards, stakes: Stakes, *, offered: bool = False) -> CubeEquities:
        """With `offered`, the double is valued even if it is one that nobody should make."""
        cubes = [stakes, stakes.doubled()] if offered or stakes.may_double else [stakes]
        held, *taken = normalised(self._holding(board[None], cubes, self.plies)[:, 0], stakes)
        return CubeEquities(float(held), float(taken[0]) if taken else None, stakes.may_beaver)

    def before_the_roll(self, board: Boards, stakes: Stakes) -> float:
        """The worth to the side about to roll, or to double, `normalised`."""
        return float(normalised(self._deciding(board[None], [stakes], self.plies), stakes)[0, 0])

    def _deciding(self, boards: Boards, cubes: list[Stakes], plies: int) -> Worths:
        """(cubes, boards): the worth to the side on roll, before its cube decision."""
        doubles = [stakes.doubled() for stakes in cubes if stakes.may_double]
        every, over = list(dict.fromkeys(cubes + doubles)), finished(boards)
        held = dict(zip(every, self._holding(boards[~over], every, plies), strict=True))
        found, ends = np.empty((len(cubes), len(boards))), self.engine.outcomes(boards[over])
        for row, stakes in zip(found, cubes, strict=True):
            row[over], row[~over] = ends @ payoffs(stakes), held[stakes]
            if stakes.may_double:
                row[~over] = decided(held[stakes], held[stakes.doubled()], stakes)
        return found

    def _holding(self, boards: Boards, cubes: list[Stakes], plies: int) -> Worths:
        """(cubes, boards): the worth to a side that rolls without doubling.

        All the cubes share one tree, whose plays are those that suit the first.
        """
        engine = self.engine
        if not plies or not len(boards):
            outcomes, efficiency = engine.outcomes(boards), _efficiency(boards)
            return np.array([holding(outcomes, stakes, efficiency) for stakes in cubes])
        if len(boards) > EXPANDED:
            halves = np.array_split(boards, 2)
            return np.hstack([self._holding(half, cubes, plies) for half in halves])
        worths = engine.worths(boards) if self.keep else None
        scaled = normalised(payoffs(cubes[0]), cubes[0]).astype(np.float32)
        replies, _ = engine.replies(boards, worths, self.keep, payoffs=scaled)
        further = replace(self, keep=min(self.keep, FAR_KEEP))
        theirs = further._deciding(replies, [stakes.turned() for stakes in cubes], plies - 1)
        return -np.average(theirs.reshape(len(cubes), len(boards), -1), axis=2, weights=CHANCES)


def _efficiency(boards: Boards) -> Worths:
    """How live the cube is, in contact and in a race, as GNU Backgammon's manual gives it."""
    theirs = turned(boards)
    last_roll = (pips(theirs) <= 3) & (theirs[:, OFF] >= CHECKERS - 2)  # Every roll bears them off.
    racing = np.clip(0.55 + pips(boards) / 800, 0.6, 0.7) * ~last_roll
    return np.where(in_contact(boards), 0.68, racing)
