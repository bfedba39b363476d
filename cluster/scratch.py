"""The temporary folder of a local Ray: where it goes, who clears it, and whether it is full."""

import errno
import fcntl
import os
import shutil
import sys
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from selfplay_common.errors import RunError
from selfplay_common.files import cache_dir

NO_ROOM = errno.ENOSPC, errno.EDQUOT
FULL_BYTES = 4 * 2**20
"""A folder with less room than this counts as full."""
LONGEST_TMPDIR = 21 if sys.platform == "darwin" else 25
"""The most bytes in the path of `TMPDIR` that leave room for Ray's sockets.

A socket's path has 107 bytes (103 on macOS). Ray adds up to 64, and our folder's name 18.
"""
_USUAL, _PREFIX, _LOCK = Path("/tmp"), "selfplay-", "owner.lock"


def temporary_folder() -> Path:
    """Return `TMPDIR` if it is a writable folder with a short enough path, and otherwise /tmp."""
    asked = _asked_for()
    fits = len(bytes(asked)) <= LONGEST_TMPDIR
    return asked if fits and os.path.isdir(asked) and os.access(asked, os.W_OK) else _USUAL


def _asked_for() -> Path:
    """Return the folder that `TMPDIR` names. `tempfile` would silently pass over a full one."""
    return Path(os.path.abspath(os.environ.get("TMPDIR") or _USUAL))


@contextmanager
def ray_folder() -> Iterator[Path]:
    """A new private folder. If this process is killed, the next to ask for one removes it."""
    parent = temporary_folder()
    for place in {parent, _USUAL}:
        _clear_abandoned(place)
    if _is_full(parent):
        raise RunError(_no_temporary_room(parent))
    with ExitStack() as held:
        try:
            folder = Path(tempfile.mkdtemp(prefix=_PREFIX, dir=parent))
            held.callback(_remove, folder)
            # It is locked before it has its name, so that no other run can find it unlocked.
            unnamed = folder / f"{_LOCK}.partial"
            fcntl.flock(held.enter_context(unnamed.open("w")), fcntl.LOCK_EX)
            unnamed.rename(folder / _LOCK)
        except OSError as error:
            raise RunError(
                f"cannot use the temporary folder {parent}: {error.strerror}; set TMPDIR to another"
            ) from error
        yield folder


def _clear_abandoned(parent: Path) -> None:
    """Remove the folders of this user's runs that were killed.

    A folder with no lock file is left alone, because nothing tells whether it is in use.
    """
    for folder in parent.glob(f"{_PREFIX}*"):
        with suppress(OSError):
            if not folder.is_symlink() and folder.stat().st_uid == os.getuid():
                with (folder / _LOCK).open("r+") as lock:
                    fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
                    _remove(folder)


def _remove(folder: Path) -> None:
    """Remove a folder, its lock file last, so that the next run finishes a removal cut short."""
    with suppress(OSError):
        for entry in folder.iterdir():
            if entry.is_dir():
                shutil.rmtree(entry, ignore_errors=True)
    shutil.rmtree(folder, ignore_errors=True)


def full_folder() -> str | None:
    """One line that names a temporary or cache folder of this machine that is full, or None."""
    # Ray's, and the one that the C compiler and other programs use.
    for folder in (temporary_folder(), _asked_for()):
        if os.path.isdir(folder) and _is_full(folder):
            return _no_temporary_room(folder)
    if _is_full(cache := cache_dir().absolute()):
        return f"the cache folder {cache} is full: make room, or set SELFPLAY_CACHE to another"
    return None


def _no_temporary_room(folder: Path) -> str:
    return (
        f"the temporary folder {folder} is full: make room, or set TMPDIR to another "
        f"whose path has at most {LONGEST_TMPDIR} characters"
    )


def _is_full(folder: Path) -> bool:
    """Whether a folder is full. It also tries a write, as free space ignores quotas and inodes."""
    try:
        # A folder that is yet to be made will be on the disk of its nearest parent.
        folder = next(one for one in (folder, *folder.parents) if one.exists())
        with tempfile.TemporaryFile(dir=folder) as file:
            file.write(bytes(4096))
        return shutil.disk_usage(folder).free < FULL_BYTES
    except OSError as error:
        return error.errno in NO_ROOM
