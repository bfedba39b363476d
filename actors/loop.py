"""The one game loop, for self-play and matches alike."""

from collections.abc import Sequence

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
    """Play every game to its end. `seating[game, seat]` is an index into `players`.

    Each player is asked once a round, for all the games in which it is to move.
    """
    positions = starts.copy()
    live = np.flatnonzero(~game.finished(positions))
    moves = []
    while len(live):
        to_move = seating[live, game.movers(positions[live])]
        for player in np.unique(to_move):
            games = live[to_move == player]
            before = positions[games]
            positions[games], notes = players[player].decide(before, rng)
            moves.append((games, before, notes, np.full(len(games), player)))
        live = live[~game.finished(positions[live])]
    games, before, notes, movers = (np.concatenate(column) for column in zip(*moves, strict=True))
    order = np.argsort(games, kind="stable")
    return Trace(games[order], before[order], notes.take(order), movers[order], positions)
