"""Opening the Kalah model that `--model` names."""

from dataclasses import asdict

import numpy as np

from cluster.models import fetch, locate, shipped_models
from mancala.client.forward import forward
from mancala.client.model import Model
from mancala.engine.features import features
from mancala.settings import KalahSettings
from mancala.training.game import Kalah
from selfplay_common.errors import InputError
from selfplay_common.formats import KERAS_SUFFIXES
from selfplay_common.reading import naming

PROBES = 32
"""The number of random boards, beside the start, on which a model's outputs must be finite."""


def find_model(source: str | None) -> Model:
    """A Kalah model that is fit to run."""
    model = read_model(source)
    variant, rng = model.variant, np.random.default_rng(0)
    positions = variant.start(1 + PROBES)
    shares = rng.dirichlet(np.ones(variant.pockets), PROBES)
    positions[1:, :-1] = rng.multinomial(variant.total, shares)
    with naming(source), np.errstate(all="ignore"):
        if not np.isfinite(np.column_stack(forward(model, features(positions, variant)))).all():
            raise InputError("the model's outputs overflow float32, so it would play on NaN")
    return model


def read_model(source: str | None) -> Model:
    with naming(source := locate(source, shipped_models())):
        if source.lower().endswith(KERAS_SUFFIXES):
            raise InputError("a Keras file is for backgammon: see `selfplay backgammon --help`")
        return Model.from_bytes(*fetch(source))


def game_of(model: Model, settings: KalahSettings) -> Kalah:
    """Kalah in the model's variant, with the rest of `settings`."""
    return Kalah(settings.model_copy(update=asdict(model.variant)))
