"""What `mlflow.pyfunc.load_model` makes of a registered model."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from selfplay_common import formats
from selfplay_common.arrays import Floats, Network, network_from
from selfplay_common.reading import read_file
from selfplay_common.user_files import STORED
from selfplay_rules.engine.notation import Notation
from selfplay_rules.models.trust import code_for
from selfplay_rules.rules_file.export import check_vectors_beside
from selfplay_rules.rules_file.game import file_game
from selfplay_rules.rules_file.weights import RulesWeights
from selfplay_rules.settings import RulesSettings


@dataclass(frozen=True)
class Predictor:
    notation: Notation
    network: Network
    example: np.ndarray | None = None
    """Some input, for MLflow's signature."""

    def predict(self, positions: Any, params: Any = None) -> dict[str, Floats]:
        """`logits` (n, actions) and `value` (n,) for the mover. An illegal logit is -inf."""
        features, legal = self.notation.inputs(positions)
        logits, values = self.network(features)
        return {"logits": np.where(legal, logits, -np.inf), "value": values}


def _load_pyfunc(path: str) -> Predictor:
    """MLflow's entry point. Like any model of MLflow's, it runs the code that is stored with it."""

    def beside(name: str) -> bytes:
        return read_file(Path(path).with_name(name), formats.SIZE_LIMIT)

    source, module = code_for(model := RulesWeights.load(path), STORED, beside)
    game = file_game(settings := RulesSettings(source=source, compile=False), module)
    check_vectors_beside(settings, model, beside)
    network = network_from(game.reference(model.to_bytes(".bin")))
    return Predictor(game.notation, network, game.notation.arrays(game.engine.start()))
