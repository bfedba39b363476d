"""The files in folders and archives, read in memory and within limits."""

import lzma
import os
import tarfile
import zipfile
import zlib
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from pathlib import Path, PurePosixPath
from typing import NamedTuple

from selfplay_common.errors import InputError
from selfplay_common.reading import check_size, naming, read_file

FILE_LIMIT = 512 * 2**20
"""The most bytes in a file, an archive or a file in an archive."""
EXPANDED_LIMIT = 2**30
"""The most bytes that an archive's contents may expand to."""
MEMBER_LIMIT = 200_000

_TEXTS = (".mat", ".gam", ".txt", ".sgf", ".csv", ".tsv")
_FOREIGN = (".xg", ".xgp", ".bgf", ".bkg", ".pos", ".sgg", ".tmg")
"""Other programs' own formats, which hold games that their owner would miss."""
_TARS = (".tar", ".tar.gz", ".tgz", ".tar.bz2", ".tbz", ".tbz2", ".tar.xz", ".txz")
_ARCHIVES = (".zip", *_TARS)
# zipfile raises RuntimeError for a password and for a compression method that it lacks.
_UNREADABLE = (
    *(OSError, EOFError, ValueError, RuntimeError),
    *(tarfile.TarError, zipfile.BadZipFile, zlib.error, lzma.LZMAError),
)


class File(NamedTuple):
    name: str
    data: bytes = b""
    fault: str = ""
    """Why there is no data."""
    ignored: bool = False
    """Whether it only lies in a folder or an archive, with an ending that is not ours."""

    @property
    def text(self) -> str:
        """Raises InputError with the `fault`, if there is one."""
        if self.fault:
            raise InputError(self.fault)
        text = self.data.decode("utf-8-sig", errors="replace")
        return text.replace("\r\n", "\n").replace("\r", "\n")


def files_in(sources: Iterable[Path]) -> Iterator[File]:
    """Read each source. In folders and archives, that is unhidden files with a known ending."""
    paths = list(sources)
    for path in paths:
        with naming(path):
            path.stat()
    for path in paths:
        yield from _folder(path) if path.is_dir() else _file(path)


def _wanted(name: str) -> bool:
    return name.lower().endswith(_TEXTS + _FOREIGN + _ARCHIVES)


def _folder(top: Path) -> Iterator[File]:
    errors: list[OSError] = []
    for folder, folders, names in os.walk(top, onerror=errors.append):
        folders[:] = sorted(name for name in folders if not name.startswith("."))
        for path in (Path(folder, name) for name in sorted(names) if not name.startswith(".")):
            yield from _file(path) if _wanted(path.name) else [File(str(path), ignored=True)]
    yield from (File(str(error.filename), fault=_cause(error)) for error in errors)


def _file(path: Path) -> Iterator[File]:
    if not path.name.lower().endswith(_ARCHIVES) or not path.is_file():
        yield _read(str(path), partial(read_file, path, FILE_LIMIT))
        return
    try:
        check_size(path.stat().st_size, FILE_LIMIT, "the archive")
        yield from _zip(path) if path.name.lower().endswith(".zip") else _tar(path)
    except _UNREADABLE as error:
        yield File(str(path), fault=_cause(error))


def _zip(path: Path) -> Iterator[File]:
    def read(member: zipfile.ZipInfo) -> bytes:
        # With a size, zipfile expands no more than that, whatever the stream holds.
        with archive.open(member) as file:
            return file.read(member.file_size + 1)

    with zipfile.ZipFile(path) as archive:
        members = archive.infolist()
        _check_contents((member.file_size, not member.is_dir()) for member in members)
        for member in members:
            if not member.is_dir():
                yield from _member(path, member.filename, member.file_size, partial(read, member))


def _tar(path: Path) -> Iterator[File]:
    def read(member: tarfile.TarInfo) -> bytes:
        file = archive.extractfile(member)
        return file.read() if file else b""

    if not tarfile.is_tarfile(path):
        raise InputError("not a tar archive, or a damaged one")
    with tarfile.open(path) as archive:
        _check_contents((member.size, member.isfile()) for member in archive)
        for member in archive:
            if member.isfile():
                yield from _member(path, member.name, member.size, partial(read, member))


def _check_contents(members: Iterable[tuple[int, bool]]) -> None:
    """Check an archive's limits, given each member's size and whether it is a file.

    Stops at the header that passes a limit, before what follows it is expanded.
    """
    total, counts = 0, {"files": 0, "folders and links": 0}
    for size, is_file in members:
        check_size(total := total + size, EXPANDED_LIMIT, "the archive's content")
        kind = "files" if is_file else "folders and links"
        counts[kind] += 1
        if counts[kind] > MEMBER_LIMIT:
            raise InputError(f"the archive holds more than the limit of {MEMBER_LIMIT:,} {kind}")


def _member(archive: Path, name: str, size: int, read: Callable[[], bytes]) -> Iterator[File]:
    def checked() -> bytes:
        if name.lower().endswith(_ARCHIVES):
            raise InputError("an archive inside an archive is not opened")
        check_size(size, FILE_LIMIT, "the file")
        return read()

    if not PurePosixPath(name).name.startswith("."):
        full_name = f"{archive}/{name.removeprefix('./')}"
        yield _read(full_name, checked) if _wanted(name) else File(full_name, ignored=True)


def _read(name: str, read: Callable[[], bytes]) -> File:
    if name.lower().endswith(_FOREIGN):
        return File(name, fault="this format is not read: export the match as text, or as .mat")
    try:
        return File(name, read())
    except _UNREADABLE as error:
        return File(name, fault=_cause(error))


def _cause(error: Exception) -> str:
    if isinstance(error, InputError):
        return str(error)
    cause = getattr(error, "strerror", None) or f"cannot be unpacked ({error})"
    return " ".join(cause.split())
