"""Files in the cache folder, each named for its checksum so that damage is noticed."""

import glob
import hashlib
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from filelock import FileLock

from selfplay_common.errors import RunError
from selfplay_common.files import cache_dir, write_atomically
from selfplay_common.reading import NO_ROOM


def cache_error(action: str, folder: Path, error: OSError) -> RunError:
    cause = error.strerror or error
    return RunError(f"cannot {action} in {folder}: {cause} (SELFPLAY_CACHE names another folder)")


@contextmanager
def needing_room(folder: Path) -> Iterator[None]:
    """Report a full disk in the block as a RunError that names `folder`."""
    try:
        yield
    except OSError as error:
        if error.errno in NO_ROOM:
            raise cache_error("write", folder, error) from error
        raise


@contextmanager
def cache_lock(name: str, timeout: float) -> Iterator[None]:
    """Hold the lock `name` against the other processes that share the cache folder."""
    with ExitStack() as held:
        with needing_room(cache_dir()):
            cache_dir().mkdir(parents=True, exist_ok=True)
            held.enter_context(FileLock(cache_dir() / f"{name}.lock", timeout=timeout))
        yield


def store(entry: Path, data: bytes) -> Path:
    """Keep `data` where `find(entry)` will find it. Writers of one entry need no lock."""
    path = _named_for(data, entry)
    with needing_room(entry.parent):
        entry.parent.mkdir(parents=True, exist_ok=True)
        write_atomically(path, data)
    return path


def find(entry: Path) -> Path | None:
    """A file that holds exactly what was stored as `entry`, or None. Damaged ones are deleted."""
    with suppress(OSError):
        for path in entry.parent.glob(f"{glob.escape(entry.stem)}.*{entry.suffix}"):
            if path == _named_for(path.read_bytes(), entry):
                return path
            path.unlink()
    return None


def _named_for(data: bytes, entry: Path) -> Path:
    return entry.with_stem(f"{entry.stem}.{hashlib.sha256(data).hexdigest()[:16]}")
