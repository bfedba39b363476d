"""What `mlflow.pyfunc.load_model` makes of a registered model."""

import threading
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cache, cached_property, partial
from pathlib import Path
from typing import Any

import numpy as np

from learner import compiler
from learner.inference import evaluator, plain_evaluator
from selfplay_common import formats
from selfplay_common.arrays import Floats, Network
from selfplay_common.reading import read_file
from selfplay_common.serving import Budget
from selfplay_common.user_files import STORED
from selfplay_common.weights_file import WeightsFile
from selfplay_rules.engine.engine import States
from selfplay_rules.engine.notation import Notation
from selfplay_rules.file_game import file_game
from selfplay_rules.models.trust import code_for
from selfplay_rules.playing.analysis import Analysis, Analyst
from selfplay_rules.playing.levels import EASY, HARD, Level, at_level, three_levels
from selfplay_rules.rules_file.export import check_vectors_beside
from selfplay_rules.rules_file.weights import RulesWeights
from selfplay_rules.settings import RulesSettings
from selfplay_rules.training.export import Trained
from selfplay_rules.training.game import RulesGame


@dataclass(frozen=True)
class Predictor:
    """A network with no search."""

    notation: Notation
    network: Network
    example: np.ndarray | None = None
    """Some input, for MLflow's signature."""
    scores: Callable[[States], Floats] | None = None
    """Gives each seat's expected score, in a game that is not a duel."""

    def predict(self, positions: Any) -> dict[str, Floats]:
        """`logits` (n, actions) and `value` (n,) for the mover. An illegal logit is -inf."""
        features, legal = self.notation.inputs(positions)
        logits, values = self.network(features)
        found = {"logits": np.where(legal, logits, -np.inf), "value": values}
        if self.scores:
            found["value"] = values + self.notation.engine.banked(
                states := self.notation.read(positions)
            )
            found["scores"] = self.scores(states)
        return found


def predictor_of(game: RulesGame, data: bytes) -> Predictor:
    """`data` is a weights file, whose values are on the scale of the game's engine."""
    engine, evaluator = game.engine, game.reference(data)

    def scores(states: States) -> Floats:
        return engine.stakes * engine.estimates(evaluator, states)

    network, example = engine.network(evaluator), game.notation.arrays(engine.first_decision())
    return Predictor(game.notation, network, example, None if engine.sizes.is_duel else scores)


class Served:
    """`game` gives the game that it searches in, which only a request with a budget waits for."""

    params = Budget()._asdict()

    def __init__(
        self, alone: Predictor, weights: WeightsFile, game: Callable[[], RulesGame]
    ) -> None:
        self._alone, self._weights, self._game = alone, weights, cache(game)
        self.example = alone.example
        self._lock, self._rng = threading.Lock(), np.random.default_rng()
        self._at_level = cache(lambda level: at_level(self._game(), self._model, level))

    def predict(self, positions: Any, params: Mapping[str, Any] | None = None) -> dict[str, Any]:
        """As `Predictor`, with each position's `action`, its `name`, and the `probabilities`.

        A finished game has the action -1. A search replaces the network's value and probabilities
        by its own value and shares of the visits, unless its level draws the move at random.
        """
        budget, found = Budget.of(params), self._alone.predict(positions)
        logits = found["logits"]
        rows = np.flatnonzero(np.isfinite(logits).any(axis=1))
        actions, odds = np.full(len(logits), -1), np.zeros_like(logits)
        actions[rows] = logits[rows].argmax(axis=1)
        odds[rows] = np.exp(logits[rows] - logits[rows].max(axis=1, keepdims=True))
        if any(budget):
            states = self._alone.notation.read(positions)
            with self._lock:
                level = self._level(budget.level) if budget.level else Level(budget.simulations, 0)
                if level.temperature and len(rows):
                    player = self._at_level(level)
                    actions[rows] = player.decide(states[rows], self._rng).notes["action"]
                for row in () if level.temperature else rows:
                    one = self._analysis(states[row, None], level.simulations, budget.milliseconds)
                    actions[row], odds[row] = one.action, one.visits
                    found["value"][row] = one.values[actions[row]]
        odds[rows] /= odds[rows].sum(axis=1, keepdims=True)
        names = np.array([*self._alone.notation.engine.action_names, ""])[actions]
        return {"action": actions, "name": names, "probabilities": odds, **found}

    def _analysis(self, state: States, simulations: int, milliseconds: float) -> Analysis:
        if milliseconds:
            return self._analyst.timed(state, milliseconds / 1000, every_move=False)
        return self._analyst.searched(state, simulations)

    def _level(self, name: str) -> Level:
        return {"easy": EASY, "hard": HARD}.get(name) or self._medium

    @cached_property
    def _medium(self) -> Level:
        return three_levels(self._game(), self._model)["medium"]

    @cached_property
    def _model(self) -> Trained:
        """A server may have neither a C compiler nor torch."""
        layout = (game := self._game()).layout
        fast = partial(evaluator, heads=layout.head_names, layout=layout)
        return game.files.opened(
            self._weights, fast if compiler.library() else partial(plain_evaluator, layout=layout)
        )

    @cached_property
    def _analyst(self) -> Analyst:
        return Analyst(self._model, self._alone.network)


def _load_pyfunc(path: str) -> Served:
    """MLflow's entry point. Like any model of MLflow's, it runs the code that is stored with it."""

    def beside(name: str) -> bytes:
        return read_file(Path(path).with_name(name), formats.SIZE_LIMIT)

    source, module = code_for(model := RulesWeights.load(path), STORED, beside)
    settings = RulesSettings(source=source, compile=False, score_scale=model.score_scale)
    check_vectors_beside(settings, model, beside)
    alone = predictor_of(file_game(settings, module), model.to_bytes(".bin"))
    compiled = settings.model_copy(update={"compile": model.strings.get("compiled") != "false"})
    return Served(alone, model, partial(file_game, compiled, module))
