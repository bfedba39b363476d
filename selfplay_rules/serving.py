"""What `mlflow.pyfunc.load_model` makes of a registered model of a game given by its rules."""

from pathlib import Path
from typing import Any

import numpy as np

from learner.inference import plain_evaluator
from selfplay_common import formats
from selfplay_common.arrays import Floats
from selfplay_common.reading import read_file
from selfplay_common.user_files import STORED
from selfplay_rules.engine.notation import states_from
from selfplay_rules.model import ModelFile
from selfplay_rules.settings import RulesSettings
from selfplay_rules.training.game import RulesGame
from selfplay_rules.trust import code_for


class Predictor:
    def __init__(self, game: RulesGame, model: ModelFile) -> None:
        self._engine, self.example = game.engine, game.engine.rules.start[None]
        self._evaluator = plain_evaluator(game.own_weights(model), game.layout)

    def predict(self, positions: Any, params: Any = None) -> dict[str, Floats]:
        """`logits` (n, actions) and `value` (n,) for the mover. A position is text or an array."""
        outputs = self._evaluator(self._engine.features(states_from(self._engine, positions)))
        return {"logits": outputs[:, :-1], "value": np.tanh(outputs[:, -1])}


def _load_pyfunc(path: str) -> Predictor:
    """MLflow's entry point. Like any model of MLflow's, this runs the code stored with it."""

    def beside(name: str) -> bytes:
        return read_file(Path(path).with_name(name), formats.SIZE_LIMIT)

    model = ModelFile.from_bytes(beside(Path(path).name), path)
    source, module = code_for(model, STORED, beside)
    return Predictor(RulesGame(RulesSettings(source=source, compile=False), module), model)
