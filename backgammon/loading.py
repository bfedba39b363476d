"""Opening a model of ours or BackPolicy's."""

from pathlib import Path

import numpy as np

from backgammon import keras
from backgammon.engine.features import features
from backgammon.engine.lines import black_turns
from backgammon.engine.rules import ROLLS, START
from backgammon.keras import KerasModel
from backgammon.policies import step_inputs
from backgammon.weights import BackgammonWeights
from selfplay_common.errors import InputError
from selfplay_common.formats import SIZE_LIMIT
from selfplay_common.reading import naming, read_file


def load_model(path: Path | str) -> BackgammonWeights | KerasModel:
    with naming(path):
        return decode_model(read_file(Path(path), SIZE_LIMIT), str(path))


def decode_model(data: bytes, name: str) -> BackgammonWeights | KerasModel:
    """A model that is fit to run."""
    is_keras = keras.is_keras(data, name)
    model = KerasModel.from_bytes(data) if is_keras else BackgammonWeights.from_bytes(data, name)
    start = black_turns(START[None], ROLLS[1:2])
    line = step_inputs(start)
    with np.errstate(all="ignore"):
        if isinstance(model, KerasModel):
            found = model(line)
        else:
            found = model.layers(line if model.kind == "steps" else features(start.boards))
    if not np.isfinite(found).all():
        raise InputError("the model's outputs overflow float32, so it would play on NaN")
    return model
