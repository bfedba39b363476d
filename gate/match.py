"""Paired games: every opening is played once from each seat."""

import time

import numpy as np
from numpy.random import Generator

from actors.game import Game, Player
from actors.loop import play_games
from gate.statistics import MatchResult, SequentialTest, summarise
from selfplay_common.arrays import Floats
from selfplay_common.errors import InputError

PAIRS_AT_ONCE = 256
"""The most that `score_pairs` plays together, which bounds its memory."""


def play_pairs(
    game: Game, player: Player, opponent: Player, openings: np.ndarray, rng: Generator
) -> Floats:
    """Play each opening from both seats, and return `player`'s points as (openings, seat)."""
    seats = np.tile([0, 1], len(openings))
    seating = np.column_stack([seats, 1 - seats])
    trace = play_games(game, openings.repeat(2, axis=0), [player, opponent], seating, rng)
    return game.points(trace.finals, seats).reshape(-1, 2)


def score_pairs(
    game: Game, player: Player, opponent: Player, pairs: int, rng: Generator
) -> dict[str, float]:
    """Play about so many pairs, and give `player`'s score, its error and its score in each seat."""
    if not len(openings := game.openings(pairs, rng)):
        raise InputError(f"{game.name} is too small to have openings")
    rounds = np.array_split(openings, -(-len(openings) // PAIRS_AT_ONCE))
    points = np.concatenate([play_pairs(game, player, opponent, some, rng) for some in rounds])
    mean, error = summarise(points.mean(axis=1, dtype=float))
    seats = {f"seat_{seat}": float(share) for seat, share in enumerate(points.mean(axis=0))}
    return {"pairs": len(points), "score": mean, "margin_of_error": error, **seats}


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
