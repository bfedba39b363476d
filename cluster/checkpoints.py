"""Checkpoints: the learner, the buffer and the counters, in one `.npz` file each."""

import json
import zipfile
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from common.errors import InputError
from common.files import replacing

FORMAT_VERSION = 1
KEPT = 2


@dataclass(frozen=True)
class Checkpoint:
    learner: dict[str, np.ndarray]
    buffer: dict[str, np.ndarray]
    counters: dict[str, Any]


def _saved(folder: Path) -> list[Path]:
    """Oldest first."""
    return sorted(folder.glob("[0-9]" * 8 + ".npz"))


def save_checkpoint(folder: Path, checkpoint: Checkpoint) -> None:
    folder.mkdir(exist_ok=True)
    saved = _saved(folder)
    arrays: dict[str, Any] = {
        "format_version": FORMAT_VERSION,
        "counters": json.dumps(checkpoint.counters),
    }
    arrays |= {f"learner/{name}": array for name, array in checkpoint.learner.items()}
    arrays |= {f"buffer/{name}": array for name, array in checkpoint.buffer.items()}
    number = int(saved[-1].stem) + 1 if saved else 1
    with replacing(folder / f"{number:08}.npz") as partial, partial.open("wb") as file:
        np.savez(file, **arrays)
    for old in saved[: max(len(saved) + 1 - KEPT, 0)]:
        old.unlink()


def load_checkpoint(folder: Path, warn: Callable[[str], None]) -> Checkpoint | None:
    """The newest that is whole, or None if none was saved. Damaged ones are set aside."""
    damaged: list[Path] = []
    for path in reversed(_saved(folder)):
        try:
            checkpoint = _read(path)
        except InputError:
            raise
        except (zipfile.BadZipFile, EOFError, KeyError, ValueError, RuntimeError, OSError) as error:
            warn(f"{path} is damaged ({error})")
            damaged.append(path)
            continue
        for bad in damaged:
            bad.replace(folder / "damaged.npz")
            warn(f"using {path} in place of {bad.name}")
        return checkpoint
    if damaged:
        raise InputError(f"every checkpoint in {folder} is damaged; move them away to start afresh")
    return None


def _read(path: Path) -> Checkpoint:
    with path.open("rb") as file, np.lib.npyio.NpzFile(file) as archive:
        if (version := int(archive["format_version"])) > FORMAT_VERSION:
            raise InputError(f"{path} has the newer format {version}: upgrade selfplay")

        def part(prefix: str) -> dict[str, np.ndarray]:
            names = (name for name in archive.files if name.startswith(prefix))
            return {name.removeprefix(prefix): archive[name] for name in names}

        return Checkpoint(part("learner/"), part("buffer/"), json.loads(str(archive["counters"])))
