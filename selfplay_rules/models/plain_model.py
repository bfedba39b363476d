"""A model of a registered game that has no `model_class`: all that the `Game` protocol allows."""

from functools import cached_property
from pathlib import Path
from typing import Any, NoReturn

from actors.game import Game
from cluster.games import make_compiler
from cluster.models import fetch, game_of_model
from cluster.registration import registration_of
from cluster.run.config import Config, checked
from cluster.run.directory import RunDirectory
from selfplay_common.arrays import Evaluator
from selfplay_common.errors import InputError
from selfplay_common.reading import naming
from selfplay_common.user_files import check_allowed
from selfplay_rules.models.base import Model


class PlainModel(Model):
    """It plays under the config of the run that holds it, or else under its game's defaults."""

    def __init__(self, source: str, *, check: bool = True) -> None:
        self.source, self._run = source, RunDirectory.holding(Path(source))
        self._registered = game_of_model(source).name
        with naming(source):
            self._data, _ = fetch(source)

    @cached_property
    def game(self) -> str:
        return self._setting([])[1].name

    def _needs_a_class(self, *arguments: Any, **named: Any) -> NoReturn:
        raise InputError(
            f"{self.source}: the game {self._registered} has registered no model_class"
        )

    predict = analyse = save = play = _needs_a_class

    def _setting(self, settings: list[str]) -> tuple[Config, Game]:
        table = self._run.description()["config"] if self._run else {"game": self._registered}
        check_allowed((config := checked(table, settings)).code, self.rules)
        return config, registration_of(config).make(config)

    def _network(self, config: Config, game: Game) -> Evaluator:
        with naming(self.source):
            return make_compiler(game, config.cluster.precision)(game.load(self._data))
