"""A promotion as a model that MLflow can load and serve, also where this project is not installed.

The project is on no package index, where anyone could take its name. So a model carries our code
as a wheel, and its requirements name that file.
"""

import importlib
import importlib.util
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from importlib import metadata
from pathlib import Path
from typing import Any

import numpy as np

from actors.game import Game
from cluster.run.config import Config
from selfplay_common import packages

REQUIREMENTS = ["mlflow", "filelock", "h5py", "numba", "numpy", "platformdirs", "psutil"]
REQUIREMENTS += ["pydantic", "safetensors"]
"""What the games' serving modules import. Ray and the rest are for training."""
_WHEEL = f"{packages.DISTRIBUTION.replace('-', '_')}-{packages.VERSION}"
_SOURCES = (".py", ".toml", ".c", ".h", ".sums")


@contextmanager
def servable(game: Game, promotion: Path, config: Config) -> Iterator[Path]:
    """A temporary folder with the promotion's files, a signature, an example and an environment."""
    from mlflow.models import Model
    from mlflow.pyfunc import FLAVOR_NAME, save_model

    with tempfile.TemporaryDirectory() as scratch:
        folder, wheel = Path(scratch) / "model", f"wheels/{_WHEEL}-py3-none-any.whl"
        save_model(
            str(folder),
            loader_module=game.serving_module,
            pip_requirements=[*_requirements(game, config), wheel],
            **_interface(game, promotion),
        )
        model = Model.load(str(folder))
        model.flavors[FLAVOR_NAME]["data"] = game.weights_file
        model.save(str(folder / "MLmodel"))
        shutil.copytree(promotion, folder, dirs_exist_ok=True)
        own = game.serving_module.partition(".")[0], *config.registration.packages
        _write_wheel(folder / wheel, {*packages.SHARED, *packages.GAMES, *own})
        yield folder


def _requirements(game: Game, config: Config) -> Iterator[str]:
    torch = () if config.network.is_dense else ("torch",)
    for name in (*REQUIREMENTS, *torch, *getattr(game, "requirements", ())):
        yield f"{name}=={metadata.version(name).partition('+')[0]}"


def _interface(game: Game, promotion: Path) -> dict[str, Any]:
    """An input example, and the signature that goes with it."""
    from mlflow.models import infer_signature

    with suppress(Exception):  # A user's serving module may take something else than features.
        module = importlib.import_module(game.serving_module)
        predictor = module._load_pyfunc(str(promotion / game.weights_file))
        if (example := getattr(predictor, "example", None)) is None:
            example = game.features(game.starts(1, np.random.default_rng(0)))
        signature = infer_signature(example, predictor.predict(example))
        # This leaves checking to `predict`. MLflow would refuse lists, text and other number types.
        signature._is_signature_from_type_hint = True
        return {"signature": signature, "input_example": example}
    return {}


def _write_wheel(path: Path, modules: set[str]) -> None:
    from wheel.wheelfile import WheelFile

    path.parent.mkdir()
    with WheelFile(path, "w") as wheel:
        for name in sorted(modules):
            for file, inside in _files_of(name):
                wheel.writestr(inside, file.read_bytes())
        facts = (
            f"Metadata-Version: 2.1\nName: {packages.DISTRIBUTION}\nVersion: {packages.VERSION}\n"
        )
        wheel.writestr(f"{_WHEEL}.dist-info/METADATA", facts)
        form = "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n"
        wheel.writestr(f"{_WHEEL}.dist-info/WHEEL", form)


def _files_of(module: str) -> Iterator[tuple[Path, str]]:
    """The source files of a top-level module or package, and their names in a wheel."""
    if module != "__main__" and (spec := importlib.util.find_spec(module)) and spec.origin:
        top = Path(spec.origin).parent if spec.submodule_search_locations else Path(spec.origin)
        for file in sorted([top, *top.rglob("*")]):
            if file.suffix in _SOURCES and file.is_file():
                yield file, file.relative_to(top.parent).as_posix()
