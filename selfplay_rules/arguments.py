"""Checking what a program passes, as the command line's parser does for what a person types."""

import json
import logging
import os
import sys
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from numbers import Integral, Real
from pathlib import Path
from typing import Any, NamedTuple

from cluster.run.config import Config
from selfplay_common.errors import InputError

PathLike = str | os.PathLike[str]
Overrides = Mapping[str, Any] | Sequence[str]
"""Config values by their dotted keys, or the `KEY=VALUE` strings that `--set` takes."""


class SearchOptions(NamedTuple):
    """How a model is to search. All but `simulations` are for a game whose client has searches."""

    simulations: int | None = None
    search: str | None = None
    milliseconds: float | None = None
    depth: int | None = None

    @property
    def name_a_client(self) -> bool:
        return self[1:] != (None, None, None)


def as_text(name: PathLike | None) -> str | None:
    """A path, or the name of a preset or a model, as the command line would have it."""
    return None if name is None else _checked_text(name)


def as_path(path: PathLike) -> Path:
    return Path(_checked_text(path))


def _checked_text(name: object) -> str:
    if not isinstance(name, str | os.PathLike) or "\0" in (text := str(os.fspath(name))):
        raise InputError(f"expected a name or a path, not {name!r:.60}")
    return text


def as_settings(overrides: Overrides | None) -> list[str]:
    """As `KEY=VALUE` strings."""
    if isinstance(overrides, Mapping):
        return list(_assignments(overrides, "", Config().flat().keys()))
    listed = isinstance(overrides, list | tuple) and all(isinstance(one, str) for one in overrides)
    if not (listed or overrides is None):
        raise InputError("overrides should be a dictionary, or a list of KEY=VALUE strings")
    return list(overrides or ())


def _assignments(values: Mapping[str, Any], prefix: str, keys: Collection[str]) -> Iterator[str]:
    """A dictionary for a section changes only the keys that it names."""
    for name, value in values.items():
        key = f"{prefix}{name}"
        if isinstance(value, Mapping) and key not in keys:
            yield from _assignments(value, f"{key}.", keys)
        else:
            yield f"{key}={as_toml(key, value)}"


def as_toml(key: str, value: Any) -> str:
    """The value of a config key, as `--set` would take it."""
    if isinstance(value, Mapping):
        pairs = (f"{as_toml(key, str(name))} = {as_toml(key, value[name])}" for name in value)
        return "{" + ", ".join(pairs) + "}"
    if isinstance(value, list | tuple):
        return "[" + ", ".join(as_toml(key, item) for item in value) + "]"
    if isinstance(value, str | os.PathLike):
        return json.dumps(os.fspath(value), ensure_ascii=False)
    if isinstance(value, Real) or hasattr(value, "item"):  # NumPy's scalars too.
        return str(value).lower()
    raise InputError(f"config key {key} cannot be set to {value!r:.60}")


def check_whole(name: str, value: object, least: int, most: float = float("inf")) -> None:
    if not (isinstance(value, Integral) and least <= int(value) <= most):
        span = f"from {least:,}" + (f" to {most:,}" if most < float("inf") else " up")
        raise InputError(f"{name} is {value!r:.60}: it should be a whole number {span}")


def check_positive(name: str, value: object, most: float) -> None:
    if not (isinstance(value, Real) and 0 < float(value) <= most):
        raise InputError(f"{name} is {value!r:.60}: it should be above 0 and at most {most:,.0f}")


@contextmanager
def environment_kept() -> Iterator[None]:
    """Undo the MLflow variables that a call sets, and what they do to MLflow's logger."""
    before, imported = set(os.environ), "mlflow" in sys.modules
    try:
        yield
    finally:
        added = {name for name in os.environ.keys() - before if "MLFLOW_" in name}
        for name in added:
            os.environ.pop(name, None)
        if "MLFLOW_LOGGING_LEVEL" in added and not imported:
            logging.getLogger("mlflow").setLevel(logging.INFO)
