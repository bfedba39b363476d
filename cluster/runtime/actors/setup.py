"""Making a machine, and then each actor on it, ready to play a game."""

from collections.abc import Mapping

from actors.game import Game
from cluster.games import make_game
from cluster.run.config import Config
from learner.inference import choose_path
from selfplay_common.cache import cache_lock

Files = Mapping[str, bytes]
"""The contents of the user's files that a run needs, by path."""


def prepare_machine(config: Config) -> None:
    """Build the tables and compile the code that this machine lacks."""
    make_game(config).prepare(lambda done, total: None)
    choose_path()
    warmed_up(config)


def warmed_up(config: Config) -> Game:
    """The game with its kernels compiled. Under the lock, one actor compiles and the rest load."""
    game = make_game(config)
    with cache_lock("kernels", config.cluster.timeout_seconds):
        game.warm_up()
    return game
