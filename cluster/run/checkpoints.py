"""Checkpoints: the learner and the counters in one `.npz` file each, and the buffer's records.

Each checkpoint writes only the records that are new, as one *segment* in `records/`, and lists the
segments that make up its buffer. Format 1 kept all of the records in the checkpoint's own file.
"""

import json
import zipfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from selfplay_common.errors import InputError
from selfplay_common.files import replacing

FORMAT_VERSION = 2
KEPT = 2


@dataclass(frozen=True)
class Checkpoint:
    learner: dict[str, np.ndarray]
    buffer: dict[str, np.ndarray]
    """A `ReplayBuffer.state`. To be saved, it needs only the records that are new."""
    counters: dict[str, Any]
    stored: int = 0
    """In a loaded checkpoint, how many of the records ever added need not be written again."""


class _Segment(NamedTuple):
    """The records from `first` up to `end`, counted as they were added to the buffer."""

    number: int
    """The number of the checkpoint that wrote these records."""
    first: int
    end: int


class _Damaged(Exception):
    """A file that cannot be read whole."""


def save_checkpoint(folder: Path, checkpoint: Checkpoint) -> int:
    """Save a checkpoint. Returns how many of the records ever added need not be written again."""
    folder.mkdir(exist_ok=True)
    saved, buffer = _numbered(folder), dict(checkpoint.buffer)
    number = int(saved[-1].stem) + 1 if saved else 1
    arrays: dict[str, Any] = {"counters": json.dumps(checkpoint.counters)}
    stored = 0
    if (records := buffer.pop("records", None)) is not None:
        added = int(buffer.get("added", len(records)))
        new = _Segment(number, added - len(records), added)
        oldest = added - int(buffer.setdefault("size", np.array(len(records))))
        earlier = [
            segment._replace(end=min(segment.end, new.first))
            for segment in (_segments_of(saved[-1]) if saved else [])
        ]
        segments = [*(one for one in earlier if one.end > max(one.first, oldest)), new]
        (folder / "records").mkdir(exist_ok=True)
        _write(_segment_path(folder, number), {"records": records})
        arrays["segments"] = np.array(segments)
        if sum(one.end - max(one.first, oldest) for one in segments) == added - oldest:
            stored = added
    arrays |= {f"learner/{name}": array for name, array in checkpoint.learner.items()}
    arrays |= {f"buffer/{name}": array for name, array in buffer.items()}
    _write(folder / f"{number:08}.npz", arrays)
    _prune(folder)
    return stored


def load_checkpoint(
    folder: Path, warn: Callable[[str], None], records: bool = True
) -> Checkpoint | None:
    """Load the newest undamaged checkpoint, or give None if none was saved.

    Damaged checkpoints are set aside.

    A damaged segment costs only its own records. Without `records`, none are read.
    """
    damaged: list[Path] = []
    for path in reversed(_numbered(folder)):
        problems: list[str] = []
        try:
            checkpoint = _read(path, records, problems.append)
        except _Damaged as error:
            checkpoint, problems = None, [str(error)]
        if problems and not path.exists():  # A live run has pruned it meanwhile.
            return load_checkpoint(folder, warn, records)
        for problem in problems:
            warn(problem)
        if checkpoint is None:
            damaged.append(path)
            continue
        for bad in damaged:
            bad.replace(folder / "damaged.npz")
            warn(f"using {path} in place of {bad.name}")
        return checkpoint
    if damaged:
        raise InputError(f"every checkpoint in {folder} is damaged; move them away to start afresh")
    return None


def is_a_checkpoint(path: Path) -> bool:
    if path.suffix.lower() != ".npz" or not path.is_file():
        return False
    with suppress(zipfile.BadZipFile, OSError), zipfile.ZipFile(path) as archive:
        return {"counters.npy", "learner/steps.npy"} <= set(archive.namelist())
    return False


def read_checkpoint(path: Path) -> Checkpoint:
    """One checkpoint's file, without its records."""
    try:
        return _read(path, False, lambda _: None)
    except _Damaged as error:
        raise InputError(str(error)) from error


def _read(path: Path, records: bool, warn: Callable[[str], None]) -> Checkpoint:
    with _opened(path) as archive:

        def part(prefix: str) -> dict[str, np.ndarray]:
            names = (name for name in archive.files if records or name != "buffer/records")
            return {name[len(prefix) :]: archive[name] for name in names if name.startswith(prefix)}

        learner, buffer = part("learner/"), part("buffer/")
        counters, segments = json.loads(str(archive["counters"])), _segments_in(archive)
    size = int(buffer.pop("size", 0))
    if not (records and segments):
        return Checkpoint(learner, buffer, counters)
    parts = list(_read_segments(path.parent, segments, warn))
    if not parts or (size and not any(map(len, parts))):
        return Checkpoint(learner, {}, counters)
    buffer["records"] = np.concatenate(parts)[-size:]
    whole = len(parts) == len(segments) and len(buffer["records"]) == size
    return Checkpoint(learner, buffer, counters, segments[-1].end if whole else 0)


def _read_segments(
    folder: Path, segments: list[_Segment], warn: Callable[[str], None]
) -> Iterator[np.ndarray]:
    for number, first, end in segments:
        try:
            with _opened(_segment_path(folder, number)) as archive:
                yield archive["records"][: end - first]
        except _Damaged as error:
            warn(f"{error}, so the buffer lacks {end - first:,} records")


def _prune(folder: Path) -> None:
    saved = _numbered(folder)
    for old in saved[:-KEPT]:
        old.unlink()
    needed = {segment.number for path in saved[-KEPT:] for segment in _segments_of(path)}
    for path in _numbered(folder / "records"):
        if int(path.stem) not in needed:
            path.unlink()


def _numbered(folder: Path) -> list[Path]:
    """List the numbered `.npz` files in `folder`, oldest first."""
    return sorted(path for path in folder.glob("[0-9]" * 8 + ".npz") if not path.is_dir())


def _segment_path(folder: Path, number: int) -> Path:
    return folder / "records" / f"{number:08}.npz"


def _segments_of(path: Path) -> list[_Segment]:
    with suppress(_Damaged), _opened(path) as archive:
        return _segments_in(archive)
    return []


def _segments_in(archive: np.lib.npyio.NpzFile) -> list[_Segment]:
    return [_Segment(*map(int, row)) for row in archive.get("segments", ())]


def _write(path: Path, arrays: dict[str, Any]) -> None:
    with replacing(path) as partial, partial.open("wb") as file:
        np.savez(file, format_version=FORMAT_VERSION, **arrays)


@contextmanager
def _opened(path: Path) -> Iterator[np.lib.npyio.NpzFile]:
    try:
        with path.open("rb") as file, np.lib.npyio.NpzFile(file) as archive:
            if (version := int(archive["format_version"])) > FORMAT_VERSION:
                raise InputError(f"{path} has the newer format {version}: upgrade selfplay-cluster")
            yield archive
    except InputError:
        raise
    except (zipfile.BadZipFile, EOFError, KeyError, ValueError, RuntimeError, OSError) as error:
        raise _Damaged(f"{path} is damaged ({error})") from error
