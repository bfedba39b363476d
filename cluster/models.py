"""What `--model` names: a weights file, a run, a registered model, or the shipped one."""

import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from backgammon import keras
from backgammon import model as backgammon
from backgammon.game import Backgammon
from backgammon.keras import KerasModel
from backgammon.loading import decode_model
from cluster.registry import download
from cluster.rundir import RunDirectory
from cluster.tracking import (
    connect,
    describe_failure,
    holds_a_store,
    tracking_uri,
    without_password,
)
from common import formats
from common.errors import InputError
from common.reading import naming, read_file
from mancala.features import features
from mancala.forward import forward
from mancala.game import Kalah
from mancala.model import Model
from mancala.opponents import SHIPPED, shipped_path

WEIGHTS_FILES = (Kalah.weights_file, Backgammon.weights_file)
KALAH_MODELS = {name: shipped_path(name) for name in SHIPPED}
PROBES = 32
"""Boards on which a model's outputs must be finite, beside the start."""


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
    with naming(source := locate(source, backgammon.SHIPPED | KALAH_MODELS)):
        if source.lower().endswith(keras.SUFFIXES):
            raise InputError("a Keras file is for backgammon: see `selfplay backgammon --help`")
        return Model.from_bytes(*_fetch(source))


def find_backgammon(source: str | None, default: str = "champion") -> backgammon.Model | KerasModel:
    with naming(source := locate(source, backgammon.SHIPPED, default)):
        return decode_model(*_fetch(source))


def find_trainable(source: str) -> backgammon.Model:
    """A backgammon model in this project's own architecture."""
    if isinstance(model := find_backgammon(source), KerasModel):
        raise InputError(f"{source}: a Keras model can be run, but not converted or trained")
    return model


def is_backgammon(source: str | None) -> bool:
    with naming(source := locate(source, backgammon.SHIPPED | KALAH_MODELS)):
        data, name = _fetch(source)
        if name.lower().endswith(keras.SUFFIXES):
            return True
        return formats.decode(data, name)[1].get("game") == "backgammon"


def locate(
    source: str | None, shipped: Mapping[str, Path] = KALAH_MODELS, default: str = "champion"
) -> str:
    """The weights file that `source` stands for, or else its `models:/` URI."""
    if source is None:
        return str(shipped[default])
    if source.startswith("models:"):
        return source
    path = Path(source)
    if source in shipped and not path.exists():
        return str(shipped[source])
    if (run := RunDirectory(path)).exists:
        run.check_format()
        if not (numbers := run.promotions()):
            raise InputError(f"the run in {path} has no champion yet")
        path = run.promotion(numbers[-1])
    return str(next(_weights_in(path), source))


def _weights_in(folder: Path) -> Iterator[Path]:
    return (folder / name for name in WEIGHTS_FILES if (folder / name).exists())


def _fetch(located: str) -> tuple[bytes, str]:
    """A weights file's contents and name."""
    if located.startswith("models:"):
        return _registered(located)
    return read_file(Path(located), formats.SIZE_LIMIT), Path(located).name


def registered_version(client: Any, source: str) -> Any:
    """The version that a `models:/` URI names."""
    name, alias, number = _parts(source)
    if alias:
        return client.get_model_version_by_alias(name, alias)
    return client.get_model_version(name, number)


def _parts(source: str) -> tuple[str, ...]:
    match = re.fullmatch(r"models:/([^/@]+)(?:@([^/@]+)|/([0-9]+))", source)
    if not match:
        raise InputError("expected models:/NAME@ALIAS or models:/NAME/VERSION")
    return match.groups("")


def _registered(source: str) -> tuple[bytes, str]:
    _parts(source)  # A malformed name is refused without waiting for a store.
    uri = tracking_uri()
    try:
        if holds_a_store(uri):
            client = connect(uri)
            return download(client, registered_version(client, source), *WEIGHTS_FILES)
    except Exception as error:  # MLflow passes on whatever its stores and HTTP raise.
        raise InputError(describe_failure(uri, error)) from error
    raise InputError(
        f"there is no MLflow store at {without_password(uri)} (MLFLOW_TRACKING_URI names another)"
    )
