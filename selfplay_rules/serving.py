"""What `mlflow.pyfunc.load_model` makes of a registered model."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from selfplay_common import formats
from selfplay_common.arrays import Floats, Network
from selfplay_common.reading import read_file
from selfplay_common.user_files import STORED
from selfplay_rules.engine.engine import States
from selfplay_rules.engine.notation import Notation
from selfplay_rules.file_game import file_game
from selfplay_rules.models.trust import code_for
from selfplay_rules.rules_file.export import check_vectors_beside
from selfplay_rules.rules_file.weights import RulesWeights
from selfplay_rules.settings import RulesSettings
from selfplay_rules.training.game import RulesGame


@dataclass(frozen=True)
class Predictor:
    notation: Notation
    network: Network
    example: np.ndarray | None = None
    """Some input, for MLflow's signature."""
    scores: Callable[[States], Floats] | None = None
    """Gives each seat's expected score, in a game that is not a duel."""

    def predict(self, positions: Any, params: Any = None) -> dict[str, Floats]:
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


def _load_pyfunc(path: str) -> Predictor:
    """MLflow's entry point. Like any model of MLflow's, it runs the code that is stored with it."""

    def beside(name: str) -> bytes:
        return read_file(Path(path).with_name(name), formats.SIZE_LIMIT)

    source, module = code_for(model := RulesWeights.load(path), STORED, beside)
    settings = RulesSettings(source=source, compile=False, score_scale=model.score_scale)
    check_vectors_beside(settings, model, beside)
    return predictor_of(file_game(settings, module), model.to_bytes(".bin"))
