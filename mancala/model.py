"""A Kalah model: the stack's, with the client's files, searches and logs, and a web page."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from actors.game import Game, Player
from cluster.run.config import Config, load_config
from mancala.client.forward import runnable
from mancala.client.logs import ClientLogReader, usual_judge
from mancala.client.player import ClientPlayer
from mancala.client.scores import suite_scores
from mancala.client.searches import client_search
from mancala.client.weights import KalahWeights
from mancala.engine.notation import KalahNotation
from mancala.engine.variant import Variant
from mancala.lookup import find_model, read_model
from mancala.serving import predictor_of
from mancala.settings import ClientSearch, KalahSettings
from mancala.training.game import game_of
from selfplay.models import load_model
from selfplay_common.errors import InputError
from selfplay_rules.arguments import PathLike, SearchOptions, as_settings
from selfplay_rules.models.base import Evaluation, Model
from selfplay_rules.models.rules_model import RulesModel
from selfplay_rules.playing.analysis import Analysis
from selfplay_rules.playing.audit import Line
from selfplay_rules.playing.levels import USUAL, Level
from selfplay_rules.serving import Predictor
from selfplay_rules.training.export import Trained
from selfplay_rules.training.game import RulesGame

if TYPE_CHECKING:
    from selfplay_rules.exporting.assembly import Parts

Board = str | Sequence[int] | np.ndarray
"""Side 0's pits and store, then side 1's, as numbers or as text. The side to move may follow."""
LOSING_FIRST_MOVES = (0, 1, 3, 4)
"""In the client's variant the first player has a proven win, which these actions hand over."""
USUAL_SEARCH = ClientSearch(search="puct", simulations=200)


@dataclass(frozen=True)
class KalahLine(Line):
    model_stones: int
    adversary_stones: int

    @property
    def verdict(self) -> str:
        return f"{super().verdict} {self.model_stones}-{self.adversary_stones}"


class KalahModel(RulesModel):
    weights: KalahWeights
    _simulations_key, _searches_suites = "kalah.search.gate_simulations", False
    _yardsticks = "greedy", "random", "minimax:4"

    def __init__(self, source: str | KalahWeights, *, check: bool = True) -> None:
        if isinstance(source, KalahWeights):
            self.source, self.weights = "memory", source
        else:
            self.source, self.weights = source, (find_model if check else read_model)(source)

    @property
    def game(self) -> str:
        return self.weights.variant.name

    def analyse(
        self,
        position: Board,
        *,
        side: int = 0,
        seconds: float | None = 0.05,
        simulations: int | None = None,
    ) -> Analysis:
        """It searches and solves for about `seconds`, unless it is given `simulations`."""
        state = self._game.notation.read_one(position, side=side)
        return self._analysed(state, simulations, seconds)

    def _export_parts(self) -> "Parts":
        from mancala.web.parts import parts_of

        return parts_of(self._game, self._trained)

    @cached_property
    def _game(self) -> RulesGame:
        return game_of(self.weights, KalahSettings())

    def _own_game(self, config: Config) -> RulesGame:
        return game_of(self.weights, config.kalah)

    def _student_game(self) -> RulesGame:
        return self._game

    def _setting(self, settings: list[str]) -> tuple[Config, RulesGame]:
        return (config := load_config("default", settings)), self._own_game(config)

    @cached_property
    def _predictor(self) -> Predictor:
        return predictor_of(self.weights)

    def _search_of(self, options: SearchOptions) -> list[str]:
        return _client_settings(options) if options.name_a_client else super()._search_of(options)

    def _player(self, config: Config, game: Game) -> Player:
        if not (setting := config.kalah.client).given:
            return super()._player(config, game)
        return ClientPlayer(self.weights, runnable(self.weights, config.cluster.precision), setting)

    def _suite_scores(self, settings: list[str], suite: str, depth: int) -> Evaluation:
        setting = load_config("default", settings).kalah.client
        return Evaluation(suite_scores(_in_the_client(self.weights, setting), suite, depth))

    def _levels(self) -> Sequence[Level]:
        return USUAL

    def _deployed(
        self, model: Trained, settings: list[str], options: SearchOptions
    ) -> tuple[ClientPlayer, dict[str, Any]]:
        assert isinstance(model.weights, KalahWeights)
        setting = load_config("default", settings + _client_settings(options)).kalah.client
        setting = setting.otherwise(USUAL_SEARCH)
        return _in_the_client(model.weights, setting), dict(setting.given)

    def _deployed_setting(self, simulations: int) -> str:
        return f"AiMode.Mcts(simulations = {simulations}, timeBudgetMs = 0L)"

    def _won_after(self, side: int) -> list[list[int]]:
        firsts = [[action] for action in LOSING_FIRST_MOVES] if side else [[]]
        return firsts if self.weights.variant == Variant() else []

    def _described(self, line: Line) -> Line:
        notation = self._game.notation
        assert isinstance(notation, KalahNotation)
        own, other = notation.stores(notation.after(list(line.moves)), line.model_side)
        return KalahLine(**asdict(line), model_stones=own, adversary_stones=other)

    def _judge_of(self, logs: Sequence[bytes]) -> "KalahModel":
        return load_kalah(usual_judge(logs) or self)

    def _log_reader(self) -> ClientLogReader:
        return ClientLogReader(self.weights.variant)


def _client_settings(options: SearchOptions) -> list[str]:
    return as_settings({"kalah": {"client": client_search(options).given}})


def _in_the_client(model: KalahWeights, setting: ClientSearch) -> ClientPlayer:
    """In the client's own precision, since a rounding can decide a move."""
    return ClientPlayer(model, runnable(model, "float32"), setting)


def load_kalah(source: Model | PathLike | None) -> KalahModel:
    if not isinstance(model := load_model(source), KalahModel):
        raise InputError(f"{model.source} is a model for {model.game}, and this is for Kalah")
    return model
