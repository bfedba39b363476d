"""Making a config's game, with the inference and the user's files that it needs."""

from collections.abc import Callable
from functools import partial
from pathlib import Path

from actors.game import Compiler, Game
from cluster.registration import registration_of
from cluster.run.config import Config
from learner.inference import InferencePath, choose_path, evaluator
from selfplay_common.errors import InputError
from selfplay_common.formats import SIZE_LIMIT
from selfplay_common.reading import naming, read_file

STARTS_LIMIT = 32 * 2**20
"""The most bytes that `selfplay.start_file` may hold."""


def make_game(config: Config) -> Game:
    """The game to train by self-play."""
    if command := registration_of(config).trained_by:
        raise InputError(f"{config.game} is trained by `{command}`, not by self-play")
    game = registration_of(config).make(config)
    config.network.check_suits(game.layout)
    return game


def check_game(config: Config, warn: Callable[[str], None] = lambda _: None) -> None:
    """Raise InputError if the game's own check finds it unfit to train."""
    if check := registration_of(config).check:
        check(config, warn)


def worker_precision(config: Config) -> str:
    precision = config.cluster.precision
    return registration_of(config).worker_precision if precision == "auto" else precision


def worker_path(config: Config, device: str) -> InferencePath:
    """How a worker's inference computes on `device`."""
    precision = worker_precision(config)
    return choose_path(precision=precision, device=device, dense=config.network.is_dense)


def make_compiler(game: Game, precision: str = "auto", device: str = "cpu") -> Compiler:
    layout = game.layout
    return partial(
        evaluator, heads=layout.head_names, precision=precision, device=device, layout=layout
    )


def for_variant(config: Config, game: Game, say: Callable[[str], None]) -> Config:
    """The config without the shipped opponents of other variants, so that presets suit any."""
    mix, battery = config.selfplay, config.gate.battery
    unfit = {name for name in mix.fixed_opponents + battery if not game.suits(name)}
    opponents = {name: share for name, share in mix.opponents.items() if name not in unfit}
    if not unfit or not any(opponents.values()):  # A mix of nothing else is refused later.
        return config
    say(f"Leaving out the opponents that do not play {game.name}: {', '.join(sorted(unfit))}.")
    return config.replaced(
        selfplay=mix.model_dump() | {"opponents": opponents},
        gate=config.gate.model_dump() | {"battery": [one for one in battery if one not in unfit]},
    )


def read_opponents(game: Game, names: list[str]) -> dict[str, bytes]:
    """The files that these opponents need, read here because other machines lack them."""
    files = {}
    for path in {path for name in names for path in game.opponent_files(name)}:
        with naming(path):
            files[path] = read_file(Path(path), SIZE_LIMIT)
    for name in names:
        game.opponent(name, files, make_compiler(game))
    return files


def read_run_files(game: Game, config: Config) -> dict[str, bytes]:
    """The user's files that a run's workers and gate need, checked before any of them starts."""
    files = read_opponents(game, config.selfplay.fixed_opponents + config.gate.battery)
    if path := config.selfplay.start_file:
        with naming(f"selfplay.start_file {path}"):
            files[path] = read_file(Path(path), STARTS_LIMIT)
            game.read_starts(files[path])
    return files
