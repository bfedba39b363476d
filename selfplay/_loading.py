"""Importing the package's public names at their first use, unless a user's file is in the way."""

import ast
import importlib
import importlib.util
import inspect
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

from selfplay_common import packages
from selfplay_common.errors import InputError


def check_packages() -> None:
    """Raise InputError if a user's file would be imported in place of one of our packages."""
    for name in (*packages.SHARED, *packages.GAMES):
        spec = importlib.util.find_spec(name)
        found = Path(spec.origin).resolve() if spec and spec.origin else None
        if found and found != (packages.ROOT / name / "__init__.py").resolve():
            raise InputError(f"{found} hides selfplay's own package {name}: rename it")


def exported_lazily(package: str) -> tuple[Callable[[str], Any], Callable[[], list[str]]]:
    """A package's `__getattr__` and `__dir__`, for what it imports under `if TYPE_CHECKING`."""
    module = sys.modules[package]
    homes = {
        alias.asname or alias.name: (str(node.module), alias.name)
        for node in ast.walk(ast.parse(inspect.getsource(module)))
        if isinstance(node, ast.ImportFrom)
        for alias in node.names
    }

    def find(name: str) -> Any:
        if name not in module.__all__:
            raise AttributeError(f"module {package!r} has no attribute {name!r}")
        check_packages()
        home, original = homes[name]
        if home == package:
            return importlib.import_module(f"{package}.{name}")
        return getattr(importlib.import_module(home), original)

    return find, lambda: list(module.__all__)
