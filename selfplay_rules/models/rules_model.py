"""A model of any game of the stack, as a program uses it."""

import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike

from actors.game import Game, Player
from cluster.games import make_compiler, make_game
from cluster.models import fetch, fetch_beside
from cluster.run.config import Config, config_from
from selfplay_common.arrays import Evaluator
from selfplay_common.console import conversation
from selfplay_common.errors import InputError, OtherRulesError
from selfplay_common.reading import naming
from selfplay_common.serving import MOST_SIMULATIONS
from selfplay_common.user_files import STORED, UserFile
from selfplay_common.weights_file import WeightsFile
from selfplay_rules.arguments import (
    PathLike,
    SearchOptions,
    as_path,
    check_positive,
    check_whole,
    environment_kept,
)
from selfplay_rules.engine.engine import States
from selfplay_rules.engine.position_files import read_suite
from selfplay_rules.engine.suite import share
from selfplay_rules.file_game import file_game
from selfplay_rules.models.base import Evaluation, Model, Prediction
from selfplay_rules.models.trust import ALLOW, code_for
from selfplay_rules.playing.analysis import Analysis, Analyst
from selfplay_rules.playing.audit import Line
from selfplay_rules.playing.levels import NAMES, Level, rated_levels
from selfplay_rules.playing.logs import LogReader
from selfplay_rules.playing.terminal import RulesSession
from selfplay_rules.rules_file import playthroughs
from selfplay_rules.rules_file.engine import engine_for
from selfplay_rules.rules_file.export import check_vectors_beside
from selfplay_rules.rules_file.weights import INIT, RulesWeights
from selfplay_rules.serving import Predictor, predictor_of
from selfplay_rules.settings import RulesSettings
from selfplay_rules.training.export import Trained
from selfplay_rules.training.game import RulesGame
from selfplay_rules.training.players import SteadyPlayer

if TYPE_CHECKING:
    from selfplay_rules.exporting.assembly import Parts

SIMULATIONS = 600
"""The search of `analyse`, and of `evaluate` on a suite, unless another is asked for."""


class RulesModel(Model):
    """One thread at a time may `analyse` with it. Its rules are run only when they are needed."""

    weights: WeightsFile
    _simulations_key, _searches_suites = "rules.gate_simulations", True
    _yardsticks = "minimax:1", "random", "minimax:2"
    """The fixed opponents that rate its easier opponents. The easiest is as strong as the first."""

    def __init__(self, source: str, *, check: bool = True) -> None:
        with naming(source):
            self.source, self.weights = source, RulesWeights.from_bytes(*fetch(source))

    @property
    def game(self) -> str:
        return self.weights.strings["game"]

    def predict(self, positions: ArrayLike) -> Prediction:
        found = self._predictor.predict(positions)
        return Prediction(found["value"], found["logits"], found.get("scores"))

    def analyse(
        self, position: Any, *, simulations: int | None = None, seconds: float | None = None
    ) -> Analysis:
        """Each move's value, proven or estimated, and the main line.

        It makes one search of `simulations`, by default 600, which gives the same answer every
        time. With `seconds` instead, it searches every move for about that long in all.
        """
        self._game.notation.check_rolled(state := self._game.notation.read_one(position))
        return self._analysed(state, simulations, seconds)

    def _analysed(self, state: States, simulations: int | None, seconds: float | None) -> Analysis:
        if simulations is None and seconds is not None:
            check_positive("seconds", seconds, 1e6)
            return self._analyst.timed(state, seconds)
        simulations = SIMULATIONS if simulations is None else simulations
        check_whole("simulations", simulations, 1, MOST_SIMULATIONS)
        return self._analyst.searched(state, simulations)

    def _chooser(self, simulations: int | None, seconds: float | None) -> Callable[[States], int]:
        """As `analyse` in an unfinished state, with all of the time going to the choice of move."""
        self.warm_up()
        if seconds:
            return lambda state: self._analyst.timed(state, seconds, every_move=False).line[0]
        return lambda state: self._analysed(state, simulations, None).line[0]

    def warm_up(self) -> None:
        self._analysed(self._game.engine.first_decision(), 1, None)

    def save(self, path: PathLike) -> None:
        self.weights.save(as_path(path))

    def play(
        self,
        *,
        side: int | None = None,
        level: int | None = None,
        seed: int | None = None,
        moves: Sequence[int] | str = (),
        search: str | None = None,
        milliseconds: float | None = None,
        depth: int | None = None,
        simulations: int | None = None,
    ) -> None:
        """`side` is the person's seat, by default 0. `level` is from 1 to 5, by default 3.

        The game begins with every side's `moves`: actions, or their names as text, with the
        outcomes of any dice. With any of the last four arguments the model plays by that search, as
        in an audit, and not at a level.
        """
        game, options = self._game, SearchOptions(simulations, search, milliseconds, depth)
        if (by_search := options != SearchOptions()) and level is not None:
            raise InputError("a level and a search are two ways to play: give one")
        check_whole("side", side := side or 0, 0, game.seats - 1)
        check_whole("level", level := 3 if level is None else level, 1, len(NAMES))
        with naming("the given moves"):
            actions = game.notation.actions(moves) if isinstance(moves, str) else list(moves)
            game.notation.after(actions)
        if sys.stderr.isatty():
            print(
                "Loading. The first time on a machine, this compiles the search.", file=sys.stderr
            )
        player = self._deployed(self._trained, [], options)[0] if by_search else None
        parts = game, self._trained, self._analyst, self._levels(), np.random.default_rng(seed)
        with conversation() as ask:
            RulesSession(*parts, side=side, level=level, moves=actions, player=player).run(ask)

    def serve(self, port: int = 0, announce: Callable[[str], None] = print) -> None:
        from selfplay_rules.exporting.bundle import bundle
        from selfplay_rules.exporting.server import FileServer

        check_whole("port", port, 0, 65535)
        with FileServer(port) as server:
            server.hold(bundle(self._export_parts(), "web"))
            with suppress(KeyboardInterrupt):
                announce(server.url)
                server.serve_forever()

    def export_page(self, folder: PathLike) -> None:
        from selfplay_rules.publishing.exported import export

        export(self, as_path(folder), "web", ())

    @cached_property
    def _trained(self) -> Trained:
        return self._opened(self._game, "auto")

    @cached_property
    def _analyst(self) -> Analyst:
        return Analyst(self._trained, self._predictor.network)

    def _opened(self, game: RulesGame, precision: str) -> Trained:
        with self._about_its_rules():
            return game.files.opened(self.weights, make_compiler(game, precision))

    @contextmanager
    def _about_its_rules(self) -> Iterator[None]:
        with naming(self.source):
            try:
                yield
            except OtherRulesError as error:
                raise InputError(f"{error}{f', and {ALLOW}' * (self.rules != STORED)}") from error

    def _network(self, config: Config, game: Game) -> Evaluator:
        return self._opened(self._own_game(config), config.cluster.precision).evaluator

    def _player(self, config: Config, game: Game) -> Player:
        """`game` may be another model's, with another kind of network or scale of values."""
        own = self._own_game(config)
        return own.player_of(self._opened(own, config.cluster.precision))

    # A game with a format, a client or knowledge of its own overrides what follows.

    @cached_property
    @environment_kept()
    def _code(self) -> tuple[RulesSettings, UserFile | None]:
        assert isinstance(self.weights, RulesWeights)
        beside, strings = partial(fetch_beside, self.source), self.weights.strings
        with naming(self.source):
            source, module = code_for(self.weights, self.rules, beside)
            compiled, scale = strings.get("compiled") != "false", self.weights.score_scale
            settings = RulesSettings(source=source, compile=compiled, score_scale=scale)
            check_vectors_beside(settings, self.weights, beside)
        return settings, module

    @cached_property
    def _game(self) -> RulesGame:
        return file_game(*self._code)

    def _own_game(self, config: Config) -> RulesGame:
        """The config may be that of a rival, whose rules have another text."""
        (own, module), settings = self._code, config.rules
        if own.source != settings.source:
            theirs = playthroughs.record(engine_for(settings.source, compiled=False))
            found = playthroughs.changes(engine_for(own.source, compiled=False), theirs)
            if change := found.play or (found.features and found.positions):
                raise InputError(f"{self.source} has other rules than its rival ({change}); {INIT}")
            if found.features or not (found.positions or self.weights.strings.get("playthroughs")):
                settings = settings.model_copy(update={"source": own.source})
        return file_game(settings, module)

    def _student_game(self) -> RulesGame:
        """Its game for a dense network."""
        return file_game(self._code[0])

    def _setting(self, settings: list[str]) -> tuple[Config, RulesGame]:
        own, module = self._code
        rules = {"source": own.source, "compile": own.compile, "score_scale": own.score_scale}
        name = own.source if isinstance(own.source, str) else own.source.name
        config = config_from(
            {"game": name, "rules": rules, "network": {"module": module}}, settings
        )
        game = make_game(config)
        assert isinstance(game, RulesGame)
        return config, game

    @cached_property
    def _predictor(self) -> Predictor:
        with self._about_its_rules():
            return predictor_of(self._game, self.weights.to_bytes(".bin"))

    def _suite_scores(self, settings: list[str], suite: str, depth: int) -> Evaluation:
        config, game = self._setting([f"{self._simulations_key}={SIMULATIONS}", *settings])
        model, solved = (
            self._opened(game, config.cluster.precision),
            read_suite(game.notation, suite),
        )
        chosen = game.player_of(model).decide(solved.states, np.random.default_rng(config.seed))
        heads = solved.agreement(game.engine, model.network)
        found = {"rows": len(solved), "simulations": game.recipe.gate_simulations}
        alone = {head: share(right[counted]) for head, (counted, right) in heads.items()}
        return Evaluation(found | solved.mistakes(chosen.notes["action"]) | alone)

    def _export_parts(self) -> "Parts":
        from selfplay_rules.exporting.assembly import Parts
        from selfplay_rules.exporting.networks import carried

        game, model = self._game, self._trained
        networks = [*carried(game.files.own_weights(self.weights), game.layout)]
        return Parts(game, model, networks, game.reference(self.weights.to_bytes(".bin")))

    def _levels(self) -> Sequence[Level]:
        return rated_levels(self._game, self._trained)

    def _deployed(
        self, model: Trained, settings: list[str], options: SearchOptions
    ) -> tuple[SteadyPlayer, dict[str, Any]]:
        """A model of this game as it plays for its users, and the options of `play` for that."""
        self._search_of(options)
        simulations = options.simulations or 200
        return self._game.player_of(model, simulations), {"simulations": simulations}

    def _deployed_setting(self, simulations: int) -> str:
        """What a user sets, to have that search."""
        return f"--simulations {simulations}"

    def _won_after(self, side: int) -> list[list[int]]:
        """The first moves after which `side` is known to win."""
        return []

    def _described(self, line: Line) -> Line:
        return line

    def _judge_of(self, logs: Sequence[bytes]) -> "RulesModel":
        """The model that reviews these logs, when none is named."""
        return self

    def _log_reader(self) -> LogReader:
        return LogReader(self._game.notation)
