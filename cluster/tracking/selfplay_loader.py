"""The module through which MLflow loads a model of ours. Every model carries a copy of it.

MLflow puts a model's `code` folder first on `sys.path`, for good. Packages that lay there would
replace the installed ones in the user's program, or mix with those that it had imported already.
So that folder holds only this module and an archive, which supplies what is not installed.
"""

import sys
from functools import cache
from importlib import import_module, invalidate_caches
from importlib.util import find_spec
from pathlib import Path
from tempfile import TemporaryDirectory
from threading import Lock
from typing import Any
from zipfile import ZipFile

import numpy as np

ARCHIVE = "packages.zip"
_unpacking = Lock()
_checksums: dict[str, int] = {}
"""Of the files that models have unpacked into `_folder`, by name."""


@cache
def _folder() -> TemporaryDirectory[str]:
    return TemporaryDirectory(prefix="selfplay_code_")


def _load_pyfunc(path: str, model_config: dict[str, str]) -> Any:
    """MLflow's entry point. `path` is the weights file."""
    with _unpacking, ZipFile(Path(path).parent / "code" / ARCHIVE) as archive:
        _unpack(archive)
    served = import_module(model_config["serving_module"])._load_pyfunc(path)
    return _Replying(served) if hasattr(served, "params") else served


class _Numbers(np.ndarray):
    def tolist(self) -> Any:
        """MLflow's server makes its reply from this, and JSON has no infinity."""
        return np.where(np.isfinite(self), self, np.array(None)).tolist()


class _Replying:
    """MLflow's server puts only its own kind of error into a reply, and hides any other's cause."""

    def __init__(self, served: Any) -> None:
        self._served = served

    def predict(self, positions: Any, params: dict[str, Any] | None = None) -> dict[str, Any]:
        from mlflow.exceptions import MlflowException

        from selfplay_common.errors import InputError

        class BadRequest(MlflowException, InputError):
            """A program that loads the model may catch it as either."""

        try:
            found = self._served.predict(positions, params)
        except InputError as error:
            raise BadRequest.invalid_parameter_value(str(error)) from error
        return {x: one.view(_Numbers) if one.dtype.kind == "f" else one for x, one in found.items()}


def _unpack(archive: ZipFile) -> None:
    # Without this project, a module called `cluster` or `gate` is someone else's.
    has_project = _is_installed("selfplay_common")
    files = [
        file
        for file in archive.infolist()
        if not (has_project and _is_installed(Path(file.filename).parts[0].removesuffix(".py")))
    ]
    for file in files:
        if _checksums.get(file.filename, file.CRC) != file.CRC:
            raise ImportError(
                f"this process has loaded a model that was stored with another {file.filename}. "
                "Load the two in separate processes, or install the code that should serve both"
            )
    if new := [file for file in files if file.filename not in _checksums]:
        archive.extractall(folder := _folder().name, new)
        _checksums.update({file.filename: file.CRC for file in new})
        if folder not in sys.path:
            sys.path.insert(0, folder)
        invalidate_caches()


def _is_installed(name: str) -> bool:
    spec = find_spec(name)
    if not (spec and spec.origin):
        return False
    return not (_checksums and Path(spec.origin).is_relative_to(_folder().name))
