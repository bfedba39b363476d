"""A promotion as a model that MLflow can load and serve, also where this project is not installed.

The project is on no package index, where anyone could take its name. So a model carries our code,
which `selfplay_loader` unpacks where it is needed, and its requirements name only other packages.
"""

import importlib
import importlib.util
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache
from importlib import metadata
from pathlib import Path
from typing import Any
from zipfile import ZIP_DEFLATED, ZipFile

import numpy as np

from actors.game import Game
from cluster.registration import registration_of
from cluster.run.config import Config
from cluster.tracking import selfplay_loader
from selfplay_common import packages

REQUIREMENTS = ["mlflow", "filelock", "numba", "numpy", "platformdirs", "psutil"]
REQUIREMENTS += ["pydantic", "safetensors"]
"""What the games' serving modules import. Ray and the rest are for training."""
_SOURCES = (".py", ".toml", ".c", ".h", ".sums")
_distributions_by_module = cache(metadata.packages_distributions)


@contextmanager
def servable(game: Game, promotion: Path, config: Config) -> Iterator[Path]:
    """A temporary folder with the promotion's files, a signature, an example and an environment."""
    from mlflow.models import Model
    from mlflow.pyfunc import FLAVOR_NAME, save_model

    with tempfile.TemporaryDirectory() as scratch:
        folder, archive = Path(scratch) / "model", Path(scratch) / selfplay_loader.ARCHIVE
        own = game.serving_module.partition(".")[0], *registration_of(config).packages
        _write_archive(archive, {*packages.SHARED, *packages.GAMES, *own})
        save_model(
            str(folder),
            loader_module=Path(selfplay_loader.__file__).stem,
            code_paths=[selfplay_loader.__file__, str(archive)],
            model_config={"serving_module": game.serving_module},
            pip_requirements=_requirements(game, config),
            **_interface(game, promotion),
        )
        model = Model.load(str(folder))
        model.flavors[FLAVOR_NAME]["data"] = game.weights_file
        model.save(str(folder / "MLmodel"))
        shutil.copytree(promotion, folder, dirs_exist_ok=True)
        yield folder


def _requirements(game: Game, config: Config) -> list[str]:
    names = {*REQUIREMENTS, *getattr(game, "requirements", ())}
    if not config.network.is_dense:
        names.add("torch")
    for module in {name for file in config.code for name in file.outside_imports}:
        names.update(_distributions_by_module().get(module, ()))
    names.discard(packages.DISTRIBUTION)
    return [f"{name}=={metadata.version(name).partition('+')[0]}" for name in sorted(names)]


def _interface(game: Game, promotion: Path) -> dict[str, Any]:
    """An input example, and the signature that goes with it."""
    from mlflow.models import infer_signature

    with suppress(Exception):  # A user's serving module may take something else than features.
        module = importlib.import_module(game.serving_module)
        predictor = module._load_pyfunc(str(promotion / game.weights_file))
        if (example := getattr(predictor, "example", None)) is None:
            example = game.features(game.starts(1, np.random.default_rng(0)))
        signature = infer_signature(
            example, predictor.predict(example), getattr(predictor, "params", None)
        )
        # This leaves checking to `predict`. MLflow would refuse lists, text and other number types.
        signature._is_signature_from_type_hint = True
        return {"signature": signature, "input_example": example}
    return {}


def _write_archive(path: Path, modules: set[str]) -> None:
    with ZipFile(path, "w", ZIP_DEFLATED) as archive:
        for name in sorted(modules):
            for file, inside in _files_of(name):
                archive.writestr(inside, file.read_bytes())


def _files_of(module: str) -> Iterator[tuple[Path, str]]:
    """The source files of a top-level module or package, and their names in an archive."""
    if module != "__main__" and (spec := importlib.util.find_spec(module)) and spec.origin:
        top = Path(spec.origin).parent if spec.submodule_search_locations else Path(spec.origin)
        for file in sorted([top, *top.rglob("*")]):
            if file.suffix in _SOURCES and file.is_file():
                yield file, file.relative_to(top.parent).as_posix()
