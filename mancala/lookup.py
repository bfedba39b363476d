"""Opening the Kalah model that `--model` names."""

from pathlib import Path

import numpy as np

from cluster.models import fetch, locate, shipped_models
from cluster.run.directory import RunDirectory
from mancala.client.forward import forward
from mancala.client.weights import KalahWeights
from mancala.engine.features import features
from selfplay_common.errors import InputError
from selfplay_common.formats import KERAS_SUFFIXES
from selfplay_common.reading import naming

PROBES = 32
"""The number of random boards, beside the start, on which a model's outputs must be finite."""


def find_model(source: str | None) -> KalahWeights:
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


def read_model(source: str | None) -> KalahWeights:
    with naming(source := locate(source, shipped_models())):
        if source.lower().endswith(KERAS_SUFFIXES):
            raise InputError("a Keras file is for backgammon: see `selfplay backgammon --help`")
        model = KalahWeights.from_bytes(*fetch(source))
        file = Path(source).resolve()
        run = RunDirectory.holding(file) if "margin_weight" not in model.strings else None
        # A run's config has the scale that its older promotions do not record.
        if run and file.parents[1].name == "promotions":
            trained = run.config().kalah.labels.margin_weight
            return model if trained == model.margin_weight else model.on_scale(trained)
        return model
