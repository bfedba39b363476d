"""Checking what a program passes, as the command line's parser does for what a person types."""

import json
import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from numbers import Integral, Real
from typing import Any

from selfplay_common.errors import InputError

PathLike = str | os.PathLike[str]
Overrides = Mapping[str, Any] | Sequence[str]
"""Config values by their dotted keys, or the `KEY=VALUE` strings that `--set` takes."""


def as_text(name: PathLike | None) -> str | None:
    """A path, or the name of a preset or a model, as the command line would have it."""
    if not isinstance(name, str | os.PathLike | None):
        raise InputError(f"expected a name or a path, not {name!r:.60}")
    return None if name is None else os.fspath(name)


def as_settings(overrides: Overrides | None) -> list[str]:
    """As `KEY=VALUE` strings."""
    if isinstance(overrides, Mapping):
        return [f"{key}={_as_toml(key, value)}" for key, value in overrides.items()]
    if isinstance(overrides, str) or not all(isinstance(one, str) for one in overrides or ()):
        raise InputError("overrides should be a dictionary, or a list of KEY=VALUE strings")
    return list(overrides or ())


def _as_toml(key: str, value: Any) -> str:
    if isinstance(value, Mapping):
        pairs = (f"{_as_toml(key, str(name))} = {_as_toml(key, value[name])}" for name in value)
        return "{" + ", ".join(pairs) + "}"
    if isinstance(value, list | tuple):
        return "[" + ", ".join(_as_toml(key, item) for item in value) + "]"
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
    """Undo what is set in the environment meanwhile, as it is for MLflow and by it."""
    before = dict(os.environ)
    try:
        yield
    finally:
        for name in os.environ.keys() - before.keys():
            os.environ.pop(name, None)
