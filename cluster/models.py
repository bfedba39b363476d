"""What `--model` names: a weights file, a run, a registered model, or the shipped one."""

import re
from pathlib import Path
from typing import Any

import numpy as np

from cluster.registry import download
from cluster.rundir import RunDirectory
from cluster.tracking import (
    connect,
    describe_failure,
    holds_a_store,
    tracking_uri,
    without_password,
)
from common.errors import InputError
from common.reading import naming
from mancala.features import features
from mancala.forward import forward
from mancala.game import Kalah
from mancala.model import Model
from mancala.opponents import SHIPPED, shipped_path

PROBES = 32
"""Boards on which a model's outputs must be finite, beside the start."""


def find_model(source: str | None) -> Model:
    """A model that is fit to run."""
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
    if not (source := locate(source)).startswith("models:"):
        return Model.load(source)
    with naming(source):
        return Model.from_bytes(_registered(source), Kalah.weights_file)


def locate(source: str | None) -> str:
    """The weights file that `source` stands for, or else its `models:/` URI."""
    if source is None:
        return str(shipped_path("champion"))
    if source.startswith("models:"):
        return source
    path = Path(source)
    if source in SHIPPED and not path.exists():
        return str(shipped_path(source))
    if (run := RunDirectory(path)).exists:
        if not (numbers := run.promotions()):
            raise InputError(f"the run in {path} has no champion yet")
        path = run.promotion(numbers[-1])
    return str(path / Kalah.weights_file) if (path / Kalah.weights_file).exists() else source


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


def _registered(source: str) -> bytes:
    _parts(source)  # A malformed name is refused without waiting for a store.
    uri = tracking_uri()
    try:
        if holds_a_store(uri):
            client = connect(uri)
            return download(client, registered_version(client, source), Kalah.weights_file)
    except Exception as error:  # MLflow passes on whatever its stores and HTTP raise.
        raise InputError(describe_failure(uri, error)) from error
    raise InputError(
        f"there is no MLflow store at {without_password(uri)} (MLFLOW_TRACKING_URI names another)"
    )
