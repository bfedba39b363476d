"""What `mlflow.pyfunc.load_model` makes of a registered model of a game given by its rules."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from learner.inference import plain_evaluator
from selfplay_common import formats
from selfplay_common.arrays import Floats
from selfplay_common.errors import InputError
from selfplay_common.reading import read_file
from selfplay_common.user_files import STORED
from selfplay_rules.engine.engine import Engine
from selfplay_rules.engine.notation import states_from
from selfplay_rules.engine.playthroughs import check_test_vectors
from selfplay_rules.model import VECTORS_FILE, ModelFile
from selfplay_rules.settings import RulesSettings
from selfplay_rules.training.game import RulesGame
from selfplay_rules.trust import code_for


class Predictor:
    def __init__(self, game: RulesGame, model: ModelFile) -> None:
        self._engine, self.example = game.engine, game.engine.rules.start[None]
        self._evaluator = plain_evaluator(game.own_weights(model), game.layout)

    def predict(self, positions: Any, params: Any = None) -> dict[str, Floats]:
        """`logits` (n, actions) and `value` (n,) for the mover. A position is text or an array.

        An illegal action's logit is minus infinity.
        """
        states = states_from(self._engine, positions)
        outputs = self._evaluator(self._engine.features(states))
        logits = np.where(self._engine.fields(states)["legal"], outputs[:, :-1], -np.inf)
        return {"logits": logits, "value": np.tanh(outputs[:, -1])}


def check_vectors_beside(engine: Engine, model: ModelFile, beside: Callable[[str], bytes]) -> None:
    """A model with no playthroughs is checked by its test vectors, if they are still with it."""
    if model.playthroughs or not model.rules_digest:
        return
    try:
        vectors = beside(VECTORS_FILE)
    except (InputError, OSError):
        return
    check_test_vectors(engine, vectors)


def _load_pyfunc(path: str) -> Predictor:
    """MLflow's entry point. Like any model of MLflow's, this runs the code stored with it."""

    def beside(name: str) -> bytes:
        return read_file(Path(path).with_name(name), formats.SIZE_LIMIT)

    model = ModelFile.from_bytes(beside(Path(path).name), path)
    source, module = code_for(model, STORED, beside)
    game = RulesGame(RulesSettings(source=source, compile=False), module)
    check_vectors_beside(game.engine, model, beside)
    return Predictor(game, model)
