"""What `--model` names: a weights file, a run, a registered model, or the shipped one."""

import re
from pathlib import Path
from typing import Any

from cluster.registry import download
from cluster.rundir import RunDirectory
from cluster.tracking import connect, sqlite_path, tracking_uri, without_password
from common.errors import InputError
from common.reading import naming
from mancala.game import Kalah
from mancala.model import Model
from mancala.opponents import SHIPPED, shipped_path


def find_model(source: str | None) -> Model:
    source = "champion" if source is None else source
    if source.startswith("models:"):
        with naming(source):
            return Model.from_bytes(_registered(source), Kalah.weights_file)
    path = Path(source)
    if source in SHIPPED and not path.exists():
        return Model.load(shipped_path(source))
    if (run := RunDirectory(path)).exists:
        if not (numbers := run.promotions()):
            raise InputError(f"the run in {path} has no champion yet")
        path = run.promotion(numbers[-1])
    return Model.load(path / Kalah.weights_file if (path / Kalah.weights_file).exists() else path)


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
    if (database := sqlite_path(uri)) and not database.exists():
        raise InputError(f"there is no MLflow store at {uri} (MLFLOW_TRACKING_URI names another)")
    try:
        client = connect(uri)
        return download(client, registered_version(client, source), Kalah.weights_file)
    except Exception as error:  # MLflow passes on whatever its stores and HTTP raise.
        raise InputError(without_password(f"MLflow at {uri}: {error}")) from error
