"""What `mlflow.pyfunc.load_model` makes of a registered Kalah model."""

import numpy as np

from mancala.client.forward import network_of
from mancala.client.weights import KalahWeights
from mancala.engine.engine import KalahEngine
from mancala.engine.notation import KalahNotation
from selfplay_rules.serving import Predictor


def predictor_of(model: KalahWeights) -> Predictor:
    notation, start = KalahNotation(KalahEngine(model.variant)), model.variant.start()
    return Predictor(notation, network_of(model), example=start.astype(np.int64))


def _load_pyfunc(path: str) -> Predictor:
    """MLflow's entry point."""
    return predictor_of(KalahWeights.load(path))
