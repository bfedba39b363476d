"""Reading a user's file within a size limit."""

import errno
import gzip
import io
import stat
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from selfplay_common.errors import InputError, RunError

NO_ROOM = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)


@contextmanager
def naming(source: object) -> Iterator[None]:
    """Report an InputError or OSError of the block as one line that begins with `source`.

    It is an InputError, but for a full disk, which is no fault of the input: that is a RunError.
    """
    try:
        yield
    except (InputError, OSError) as error:
        cause = getattr(error, "strerror", None) or error
        kind = RunError if getattr(error, "errno", None) in NO_ROOM else InputError
        raise kind(" ".join(f"{source}: {cause}".splitlines())) from error


def check_size(size: int, limit: int, what: str) -> None:
    if size > limit:
        raise InputError(f"{what} is larger than the limit of {limit / 2**20:g} MiB")


def read_file(path: Path, limit: int) -> bytes:
    """The contents of a regular file of at most `limit` bytes."""
    status = path.stat()
    if stat.S_ISDIR(status.st_mode):
        raise InputError("is a directory, not a file")
    # Opening a pipe could wait for ever, and its size says nothing.
    if not stat.S_ISREG(status.st_mode):
        raise InputError("is not a regular file")
    check_size(status.st_size, limit, "the file")
    return path.read_bytes()


def gunzip(data: bytes, limit: int) -> bytes:
    """Decompress `data`, giving up as soon as it passes `limit` bytes."""
    try:
        with gzip.GzipFile(fileobj=io.BytesIO(data)) as file:
            content = file.read(limit + 1)
    except (OSError, EOFError, zlib.error) as error:
        raise InputError(f"truncated or not gzip data ({error})") from error
    check_size(len(content), limit, "the decompressed content")
    return content
