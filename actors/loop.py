"""The one game loop, for self-play and matches alike."""

from collections.abc import Iterator, Sequence

import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray

from actors.game import Game, Player
from selfplay_common.seam import Trace


def play_games(
    game: Game,
    starts: np.ndarray,
    players: Sequence[Player],
    seating: NDArray[np.int64],
    rng: Generator,
) -> Trace:
    """Play every game to its end. `seating[game, seat]` is an index into `players`."""
    positions = starts.copy()
    moves = zip(*_moves(game, positions, players, seating, rng), strict=True)
    games, before, notes, movers = (np.concatenate(column) for column in moves)
    order = np.argsort(games, kind="stable")
    return Trace(games[order], before[order], notes.take(order), movers[order], positions)


def final_positions(
    game: Game,
    starts: np.ndarray,
    players: Sequence[Player],
    seating: NDArray[np.int64],
    rng: Generator,
) -> np.ndarray:
    """As `play_games`, but it keeps no moves, so its memory does not grow with a game's length."""
    positions = starts.copy()
    for _ in _moves(game, positions, players, seating, rng):
        pass
    return positions


def _moves(
    game: Game,
    positions: np.ndarray,
    players: Sequence[Player],
    seating: NDArray[np.int64],
    rng: Generator,
) -> Iterator[tuple[np.ndarray, ...]]:
    """Advance `positions` in place, and yield each batch of moves as the columns of a `Trace`.

    Each player is asked once a round, for all the games in which it is to move.
    """
    live = np.flatnonzero(~game.finished(positions))
    while len(live):
        to_move = seating[live, game.movers(positions[live])]
        for player in np.unique(to_move):
            games = live[to_move == player]
            before = positions[games]
            positions[games], notes = players[player].decide(before, rng)
            yield games, before, notes, np.full(len(games), player)
        live = live[~game.finished(positions[live])]
