"""Paired games: every opening is played once from each seat, with the same dice.

The games of one opening are a *pair*, however many seats there are. In a solo or a cooperative game
each player plays the opening by itself.
"""

import time
from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray

from actors.game import Compiler, Game, Player, is_cooperative, manner_of, scores_of, seats_of
from actors.loop import final_positions
from gate.statistics import SequentialResult, SequentialTest, points_per_game, summarise
from selfplay_common.arrays import Floats
from selfplay_common.errors import InputError

PAIRS_AT_ONCE = 512
"""The most that `mirrored_pairs` plays together, which bounds its memory."""


def stored_player(game: Game, data: bytes, compiler: Compiler) -> Player:
    """The contender in a weights file, which another run may have trained under other settings."""
    own = getattr(game, "stored_player", None)
    return own(data, compiler) if own else game.contender(compiler(game.load(data)))


class Paired(NamedTuple):
    """Two players' games from some openings."""

    points: Floats
    """(openings, seats): the first player's, from 0 to 1, with the other in every other seat."""
    scores: Floats | None = None
    """(openings, 2): each one's score, in a cooperative game. The higher takes the one point."""


def games_a_pair(game: Game) -> int:
    return 2 if is_cooperative(game) else seats_of(game)


def _seatings(game: Game) -> NDArray[np.int64]:
    """(games of a pair, seats): 0 where the first player sits, and 1 for the other."""
    seats = seats_of(game)
    return np.repeat([[0], [1]], seats, 1) if is_cooperative(game) else 1 - np.eye(seats, dtype=int)


def _paired(game: Game, finals: np.ndarray) -> Paired:
    """From the last positions of each opening's games in turn."""
    count, turns = games_a_pair(game), np.arange(len(finals))
    if not is_cooperative(game):
        return Paired(game.points(finals, turns % count).reshape(-1, count))
    scores = scores_of(game, finals, 0 * turns).reshape(-1, count)
    return Paired((1 + np.sign(scores[:, :1] - scores[:, 1:])) / 2, scores)


def play_pairs(
    game: Game, player: Player, opponent: Player, openings: np.ndarray, rng: Generator
) -> Paired:
    seating = np.tile(_seatings(game), (len(openings), 1))
    starts = openings.repeat(games_a_pair(game), axis=0)
    return _paired(game, final_positions(game, starts, [player, opponent], seating, rng))


def mirrored_pairs(
    game: Game, player: Player, opponent: Player, pairs: int, rng: Generator
) -> Paired:
    """As `play_pairs`, on about so many openings, and with the same luck in the games of a pair.

    So two players that are the same play the same game each time, and each scores exactly a half.
    """
    if not len(openings := game.openings(pairs, rng)):
        raise InputError(f"{game.name} is too small to have openings")

    def finals(some: np.ndarray, order: NDArray[np.int64], seed: int) -> np.ndarray:
        seated = [(player, opponent)[one] for one in order]
        seating = np.tile(np.arange(len(order)), (len(some), 1))
        return final_positions(game, some, seated, seating, np.random.default_rng(seed))

    rounds = np.array_split(openings, -(-len(openings) // PAIRS_AT_ONCE))
    seeded = zip(rounds, rng.integers(2**63, size=len(rounds)), strict=True)
    found = [
        np.stack([finals(some, order, seed) for order in _seatings(game)], axis=1)
        for some, seed in seeded
    ]
    return _paired(game, np.concatenate(found).reshape(-1, *openings.shape[1:]))


def score_pairs(
    game: Game, player: Player, opponent: Player, pairs: int, rng: Generator
) -> dict[str, Any]:
    """Play about so many pairs. Gives `player`'s score, also by seat, and how each side plays.

    Where a game can win several points, it gives `points_per_game` and the share of `wins` instead.
    """
    points, scores = mirrored_pairs(game, player, opponent, pairs, rng)
    mean, error = summarise(points.mean(axis=1, dtype=float))
    name, detail = "score", {f"seat_{seat}": float(x) for seat, x in enumerate(points.mean(axis=0))}
    if scores is not None:
        detail = dict(
            zip(("mean_score", "opponent_mean_score"), scores.mean(0).tolist(), strict=True)
        )
    elif game.stakes > 1:
        mean, error = points_per_game(mean, error, game.stakes)
        name, detail = "points_per_game", {"wins": float((points > 0.5).mean())}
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
    openings: Iterable[np.ndarray],
    rng: Generator,
    *,
    round_pairs: int,
    false_promotions: float,
    deadline: float = float("inf"),
) -> SequentialResult:
    """Play rounds of pairs until the test decides, the openings run out or the time is up.

    `openings` come in batches, which are taken as needed. `deadline` is a `time.monotonic`.
    """
    test = SequentialTest(false_promotions)
    for some in (
        batch[first : first + round_pairs]
        for batch in openings
        for first in range(0, len(batch), round_pairs)
    ):
        began = time.monotonic()
        points, _ = play_pairs(game, player, opponent, some, rng)
        test.add(points.mean(axis=1))
        now = time.monotonic()
        if test.decided or now + (now - began) > deadline:
            break
    return test.result
