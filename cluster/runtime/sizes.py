"""Estimates of a run's memory, for sizing Ray's object store and refusing what cannot fit."""

from actors.game import Game
from cluster.run.config import Config
from selfplay_common.errors import InputError
from selfplay_common.machine import memory_bytes
from selfplay_common.patterns import MOST_ROWS

_COPIES_IN_TRAINING = 8
"""The copies of each weight in training: itself, its gradient and the optimiser's moments."""
_USUAL_ENDS = 1024
"""The inputs and the heads of most games have no more units than this."""


def state_bytes(config: Config, inputs: int = 0) -> int:
    """Estimate the bytes of the learner's state, the largest value that crosses the network."""
    shape = config.network
    weights = shape.width * (2 * shape.blocks * shape.width + max(inputs, _USUAL_ENDS))
    tables = 2 * MOST_ROWS * shape.channels * (shape.kind == "patterns")
    return 4 * (_COPIES_IN_TRAINING * weights + tables)


def store_bytes(config: Config, game: Game) -> int:
    """Size Ray's object store for a buffer being restored, a checkpoint and weights in flight."""
    records = config.buffer.capacity * game.record.itemsize
    return 100_000_000 + 2 * records + 5 * state_bytes(config, game.layout.inputs)


def check_memory(config: Config, game: Game, workers: int = 1) -> None:
    needs = {
        "buffer.capacity": 5 * config.buffer.capacity * game.record.itemsize,
    }
    needs |= _job_needs(config, game, workers * config.selfplay.games)
    _check(needs | _learner_needs(config, 1, game.layout.inputs))


def check_job_memory(config: Config, game: Game, games: int) -> None:
    """Raise InputError if memory is too small to play so many games at once."""
    _check(_job_needs(config, game, games))


def _job_needs(config: Config, game: Game, games: int) -> dict[str, int]:
    return {
        "selfplay.games and the search's simulations": games * game.bytes_a_game,
        f"{config.game}.table_megabytes": game.table_bytes,
    }


def check_fit_memory(config: Config, choices: int) -> None:
    """Raise InputError if memory is too small for batches with `choices` inputs to a row."""
    _check(_learner_needs(config, choices))


def _learner_needs(config: Config, choices: int, inputs: int = 0) -> dict[str, int]:
    shape, rows = config.network, config.learner.batch * choices
    return {
        "network.width and network.blocks": (5 + (config.learner.replicas or 1))
        * state_bytes(config, inputs),
        "learner.batch": 12 * rows * (shape.width * (2 * shape.blocks + 3) + inputs),
    }


def _check(needs: dict[str, int]) -> None:
    if sum(needs.values()) > (memory := memory_bytes()):
        keys = max(needs, key=lambda name: needs[name])
        raise InputError(
            f"this run needs about {sum(needs.values()) / 1e9:.0f} GB of memory and the machine "
            f"has {memory / 1e9:.0f}: lower {keys}"
        )
