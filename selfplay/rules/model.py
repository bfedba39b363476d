"""A model of a game given by its rules, as a program uses it."""

from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from actors.game import Game
from cluster.games import make_compiler, make_game, read_opponents
from cluster.models import fetch, fetch_beside
from cluster.run.config import Config, config_from
from gate.gate import Gate
from selfplay._arguments import PathLike, as_path, check_whole, environment_kept, seat_and_level
from selfplay.models import Evaluation, Model, Prediction
from selfplay_common.arrays import Evaluator, Weights
from selfplay_common.errors import InputError
from selfplay_common.reading import naming
from selfplay_common.user_files import UserFile
from selfplay_rules.engine.notation import START, states_from
from selfplay_rules.engine.states import OVER
from selfplay_rules.model import ModelFile
from selfplay_rules.serving import Predictor, check_vectors_beside
from selfplay_rules.settings import MOST_SIMULATIONS, RulesSettings, Source
from selfplay_rules.training.game import RulesGame
from selfplay_rules.training.players import Search, preference
from selfplay_rules.training.suite import read_suite
from selfplay_rules.trust import code_for

SIMULATIONS = 600
"""The search of `analyse`, and of `evaluate` on a suite, unless another is asked for."""


@dataclass(frozen=True)
class Analysis:
    """Values are the mover's, from -1 to 1. A list has an entry for each action, from 0."""

    action: int | None
    """The move to play, or None if the game is over."""
    value: float
    """The network's own value of the position, with no search."""
    logits: list[float]
    """The network's own, and minus infinity for an illegal action."""
    visits: list[int]
    values: list[float | None]
    """What the search makes of each move, or None if it is illegal or was never tried."""
    proven: list[bool]
    """Whether each of `values` is exact."""
    line: list[int]
    """`action`, and then the most visited moves, up to a position that is proven."""
    names: list[str]
    """What the rules call each action."""

    def __str__(self) -> str:
        if self.action is None:
            return "The game is over."
        lines = [f"play {self.names[self.action]}; network's value {self.value:+.3f}"]
        lines.append("  move   logit   visits   value")
        rows = zip(self.names, self.logits, self.visits, self.values, self.proven, strict=True)
        for name, logit, visits, value, proven in rows:
            if value is not None:
                status = "proven" if proven else "estimated"
                lines.append(f"{name:>6}{logit:8.2f}{visits:9}{value:+8.3f}  {status}")
        return "\n".join([*lines, f"main line: {' '.join(self.names[one] for one in self.line)}"])


class RulesModel(Model):
    """One thread at a time may `analyse` with it. Its rules are run only when they are needed."""

    _simulations_key, _searches_suites = "rules.gate_simulations", True

    def __init__(self, source: str, *, check: bool = True) -> None:
        with naming(source):
            self.source, self.weights = source, ModelFile.from_bytes(*fetch(source))

    @property
    def game(self) -> str:
        return self.weights.game

    def predict(self, positions: ArrayLike) -> Prediction:
        """A position is text, or an array like the rules' own. An illegal logit is -inf."""
        found = self._predictor.predict(positions)
        return Prediction(found["value"], found["logits"])

    def analyse(self, position: str | ArrayLike, *, simulations: int = SIMULATIONS) -> Analysis:
        """Search one position. The same search gives the same answer every time."""
        check_whole("simulations", simulations, 1, MOST_SIMULATIONS)
        if len(states := states_from(self._game.engine, position)) != 1:
            raise InputError(f"expected one position, not {len(states)}")
        engine, names = self._game.engine, self._game.engine.rules.action_names
        outputs = self._evaluator(engine.features(states))[0]
        value, legal = float(outputs[-1]), engine.fields(states)["legal"][0]
        logits = np.where(legal, outputs[:-1], -np.inf).tolist()
        network = partial(Analysis, value=float(np.tanh(value)), logits=logits, names=names)
        if states[0, OVER]:
            count = len(names)
            return network(
                None, visits=[0] * count, values=[None] * count, proven=[False] * count, line=[]
            )
        found = self._search.search(states, simulations)
        action = int(engine.best_actions(states, preference(found), np.random.default_rng(0))[0])
        visits, values = found.visits[0].astype(int).tolist(), found.values[0].tolist()
        return network(
            action,
            visits=visits,
            values=[worth if tried else None for worth, tried in zip(values, visits, strict=True)],
            proven=(found.exact[0]).tolist(),
            line=self._search.line(action),
        )

    def warm_up(self) -> None:
        self.analyse(START, simulations=1)

    def save(self, path: PathLike) -> None:
        self.weights.save(as_path(path))

    def play(
        self, *, side: int | None = None, level: int | None = None, seed: int | None = None
    ) -> None:
        """`side` is the person's seat, by default 0. `level` is from 1 to 5, by default 3."""
        from selfplay.rules.terminal_game import play

        side, level = seat_and_level(side, level)
        play(self._game.engine, self._search, side, level, seed)

    @cached_property
    @environment_kept()
    def _code(self) -> tuple[Source, UserFile | None]:
        with naming(self.source):
            return code_for(self.weights, self.rules, partial(fetch_beside, self.source))

    @cached_property
    def _game(self) -> RulesGame:
        source, module = self._code
        return RulesGame(RulesSettings(source=source, compile=self._compiled), module)

    @property
    def _compiled(self) -> bool:
        return self.weights.strings.get("compiled") != "false"

    @cached_property
    def _predictor(self) -> Predictor:
        self._weights_for(self._game)
        return Predictor(self._game, self.weights)

    @cached_property
    def _evaluator(self) -> Evaluator:
        return self._runnable(self._game, "auto")

    @cached_property
    def _search(self) -> Search:
        return Search(self._game.engine, self._evaluator)

    def _runnable(self, game: RulesGame, precision: str) -> Evaluator:
        weights = self._weights_for(game)
        with naming(self.source):
            return make_compiler(game, precision)(weights)

    @environment_kept()
    def _weights_for(self, game: RulesGame) -> Weights:
        with naming(self.source):
            weights = game.own_weights(self.weights)
            check_vectors_beside(game.engine, self.weights, partial(fetch_beside, self.source))
        return weights

    def _measure(self, settings: list[str], suite: str | None, depth: int) -> Evaluation:
        usual = [f"rules.gate_simulations={SIMULATIONS}"] if suite else []
        config, game = self._setting([*usual, *settings])
        evaluator, found = self._runnable(game, config.cluster.precision), dict[str, Any]()
        compiler = make_compiler(game, config.cluster.precision)
        rng = np.random.default_rng(config.seed)
        if suite is not None:
            solved = read_suite(game.engine, suite)
            found |= {"rows": len(solved.states), "simulations": config.rules.gate_simulations}
            found |= solved.mistakes(game.contender(evaluator).actions(solved.states, rng))
        else:
            files = read_opponents(game, config.gate.battery)
            found |= Gate(game, config.gate, config.seed, files, compiler).measure(evaluator)
        return Evaluation(found)

    def _setting(self, settings: list[str]) -> tuple[Config, RulesGame]:
        source, module = self._code
        rules = {"source": source, "compile": self._compiled}
        name = source if isinstance(source, str) else source.name
        table = {"game": name, "rules": rules, "network": {"module": module}}
        config = config_from(table, settings)
        game = make_game(config)
        assert isinstance(game, RulesGame)
        return config, game

    def _network(self, config: Config, game: Game) -> Evaluator:
        """The game may be another model's, whose network may be of another kind."""
        own = RulesGame(config.rules, self._code[1] if self.weights.module_digest else None)
        return self._runnable(own, config.cluster.precision)
