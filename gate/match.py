"""Paired games: every opening is played once from each seat."""

import time
from typing import Any

import numpy as np
from numpy.random import Generator

from actors.game import Compiler, Game, Player, manner_of
from actors.loop import final_positions
from gate.statistics import SequentialResult, SequentialTest, points_per_game, summarise
from selfplay_common.arrays import Floats
from selfplay_common.errors import InputError

PAIRS_AT_ONCE = 512
"""The most that `mirrored_points` plays together, which bounds its memory."""


def stored_player(game: Game, data: bytes, compiler: Compiler) -> Player:
    """The contender in a weights file, which another run may have trained under other settings."""
    own = getattr(game, "stored_player", None)
    return own(data, compiler) if own else game.contender(compiler(game.load(data)))


def play_pairs(
    game: Game, player: Player, opponent: Player, openings: np.ndarray, rng: Generator
) -> Floats:
    """Play each opening from both seats, and return `player`'s points as (openings, seat)."""
    seats = np.tile([0, 1], len(openings))
    seating = np.column_stack([seats, 1 - seats])
    finals = final_positions(game, openings.repeat(2, axis=0), [player, opponent], seating, rng)
    return game.points(finals, seats).reshape(-1, 2)


def mirrored_points(
    game: Game, player: Player, opponent: Player, pairs: int, rng: Generator
) -> Floats:
    """As `play_pairs`, on about so many openings, and with the same luck in both games of a pair.

    So two players that are the same play the same game twice, and each scores exactly a half.
    """
    if not len(openings := game.openings(pairs, rng)):
        raise InputError(f"{game.name} is too small to have openings")

    def points(some: np.ndarray, seat: int, seed: int) -> Floats:
        seated = [opponent, player] if seat else [player, opponent]
        seating = np.tile([0, 1], (len(some), 1))
        finals = final_positions(game, some, seated, seating, np.random.default_rng(seed))
        return game.points(finals, np.full(len(some), seat))

    rounds = np.array_split(openings, -(-len(openings) // PAIRS_AT_ONCE))
    seeded = zip(rounds, rng.integers(2**63, size=len(rounds)), strict=True)
    return np.vstack(
        [np.column_stack([points(some, seat, seed) for seat in (0, 1)]) for some, seed in seeded]
    )


def score_pairs(
    game: Game, player: Player, opponent: Player, pairs: int, rng: Generator
) -> dict[str, Any]:
    """Play about so many pairs. Gives `player`'s score, also by seat, and how each side plays.

    Where a game can win several points, it gives `points_per_game` and the share of `wins` instead.
    """
    points = mirrored_points(game, player, opponent, pairs, rng)
    mean, error = summarise(points.mean(axis=1, dtype=float))
    if game.stakes > 1:
        mean, error = points_per_game(mean, error, game.stakes)
        name, detail = "points_per_game", {"wins": float((points > 0.5).mean())}
    else:
        shares = enumerate(points.mean(axis=0))
        name, detail = "score", {f"seat_{seat}": float(share) for seat, share in shares}
    sides = {"model_plays": manner_of(player), "opponent_plays": manner_of(opponent)}
    return {"pairs": len(points), name: mean, "margin_of_error": error, **detail, **sides}


def describe_match(found: dict[str, Any]) -> str:
    """What `score_pairs` found `against` an opponent, where a game can win several points."""
    return (
        "{points_per_game:+.3f} +- {margin_of_error:.3f} points per game against {against}, "
        "winning {wins:.1%} of {pairs:,} pairs of games\n"
        "The model plays {model_plays}. Its opponent plays {opponent_plays}."
    ).format_map(found)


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
) -> SequentialResult:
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
