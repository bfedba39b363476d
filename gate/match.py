"""Paired games: every opening is played once from each seat."""

import time

import numpy as np
from numpy.random import Generator

from actors.game import Game, Player
from actors.loop import play_games
from gate.statistics import MatchResult, SequentialTest
from selfplay_common.arrays import Floats


def play_pairs(
    game: Game, player: Player, opponent: Player, openings: np.ndarray, rng: Generator
) -> Floats:
    """Play each opening from both seats, and return `player`'s points as (openings, seat)."""
    seats = np.tile([0, 1], len(openings))
    seating = np.column_stack([seats, 1 - seats])
    trace = play_games(game, openings.repeat(2, axis=0), [player, opponent], seating, rng)
    return game.points(trace.finals, seats).reshape(-1, 2)


def play_match(
    game: Game,
    player: Player,
    opponent: Player,
    openings: np.ndarray,
    rng: Generator,
    *,
    round_pairs: int,
    false_promotions: float,
    deadline: float = float("inf"),
) -> MatchResult:
    """Play rounds of pairs until the test decides, the openings run out or the time is up.

    `deadline` is a value of `time.monotonic`.
    """
    test = SequentialTest(false_promotions)
    for first in range(0, len(openings), round_pairs):
        began = time.monotonic()
        points = play_pairs(game, player, opponent, openings[first : first + round_pairs], rng)
        test.add(points.mean(axis=1))
        now = time.monotonic()
        if test.decided or now + (now - began) > deadline:
            break
    return test.result
