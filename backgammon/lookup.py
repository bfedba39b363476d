"""Opening the backgammon model that `--model` names."""

from backgammon import keras
from backgammon.engine import bearoff
from backgammon.engine.search import Expectimax
from backgammon.keras import KerasModel
from backgammon.loading import decode_model
from backgammon.settings import BackgammonSettings
from backgammon.training.game import Backgammon
from backgammon.weights import SHIPPED, BackgammonWeights
from cluster.games import make_compiler
from cluster.models import fetch, locate
from selfplay_common import formats
from selfplay_common.errors import InputError
from selfplay_common.reading import naming


def find_backgammon(
    source: str | None, default: str = "champion"
) -> BackgammonWeights | KerasModel:
    with naming(source := locate(source, SHIPPED, default)):
        return decode_model(*fetch(source))


def find_trainable(source: str) -> BackgammonWeights:
    """A backgammon model in this project's own architecture."""
    if isinstance(model := find_backgammon(source), KerasModel):
        raise InputError(f"{source}: a Keras model can be run, but not converted or trained")
    return model


def holds_backgammon(data: bytes, name: str) -> bool:
    """Whether a weights file with these contents and this name is a backgammon model."""
    if keras.is_keras(data, name):
        return True
    return formats.decode(data, name)[1].get("game") == "backgammon"


def engine_of(model: BackgammonWeights | KerasModel) -> Expectimax:
    """The model's search, in float32."""
    if not (isinstance(model, BackgammonWeights) and model.kind == "value"):
        raise InputError("this model ranks moves and has no values: see `backgammon moves`")
    bearoff.tables()
    return Expectimax(
        make_compiler(Backgammon(BackgammonSettings()), "float32")(dict(model.arrays))
    )
