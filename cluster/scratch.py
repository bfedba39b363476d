"""Private temporary folders: where they go, who clears them, and whether their disk is full."""

import errno
import fcntl
import glob
import os
import secrets
import shutil
import sys
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import psutil

from selfplay_common.errors import RunError
from selfplay_common.files import cache_dir

NO_ROOM = errno.ENOSPC, errno.EDQUOT
FULL_BYTES = 4 * 2**20
"""A folder with less room than this counts as full."""
LONGEST_TMPDIR = 21 if sys.platform == "darwin" else 25
"""The most bytes in the path of `TMPDIR` that leave room for Ray's sockets.

A socket's path has 107 bytes (103 on macOS). Ray adds up to 64, and our folders' names 18.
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
def private_folder() -> Iterator[Path]:
    """A new folder that only this user can reach. If this process is killed, the next removes it.

    Ray sets the mode of the folder that it is given to 0777, so this one is inside another.
    """
    parent = temporary_folder()
    for place in {_asked_for(), _USUAL}:
        _clear_abandoned(place)
    if _is_full(parent):
        raise RunError(_no_temporary_room(parent))
    with ExitStack() as held:
        try:
            (folder := parent / f"{_PREFIX}{secrets.token_urlsafe(4)}").mkdir(0o700)
            held.callback(_remove, folder)
            # It is locked before it has its name, so that no other run can find it unlocked.
            unnamed = folder / f"{_LOCK}.partial"
            fcntl.flock(held.enter_context(unnamed.open("w")), fcntl.LOCK_EX)
            unnamed.rename(folder / _LOCK)
            (inner := folder / "r").mkdir()
        except OSError as error:
            raise RunError(
                f"cannot use the temporary folder {parent}: {error.strerror}; set TMPDIR to another"
            ) from error
        yield inner


def _clear_abandoned(parent: Path) -> None:
    """Remove the folders of this user's runs and sweeps that were killed."""
    for folder in _own_folders(parent, _PREFIX):
        # One with no lock file is left alone, because nothing tells whether it is in use.
        with suppress(OSError), (folder / _LOCK).open("r+") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            _remove(folder)
    # An earlier release's sweep wrote its whole environment to `calls`, and held no lock.
    for folder in _own_folders(parent, "selfplay_sweep_"):
        with suppress(OSError):
            if not _may_still_sweep(since=(folder / "calls").stat().st_mtime):
                _remove(folder)


def _own_folders(parent: Path, prefix: str) -> Iterator[Path]:
    for name in glob.glob(f"{prefix}*", root_dir=parent):
        with suppress(OSError):
            folder = parent / name
            if not folder.is_symlink() and folder.stat().st_uid == os.getuid():
                yield folder


def _may_still_sweep(since: float) -> bool:
    """Whether a process has lived since that time which may be a sweep, by command or by call."""
    return any(
        (found.info["create_time"] or 0) <= since
        and any(
            word == "sweep" or "cluster.subprocesses" in word
            for word in found.info["cmdline"] or ()
        )
        for found in psutil.process_iter(["create_time", "cmdline"])
    )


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
