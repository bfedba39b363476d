"""Keeping control characters in users' names and text away from the terminal."""

import re
import sys
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stderr, redirect_stdout
from typing import IO, Any, cast

# Controls other than tab and newline, the marks that reorder text, and the stand-ins for those
# bytes of a file name that are not UTF-8.
_UNPRINTABLE = re.compile(r"[\0-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")


def printable(text: str) -> str:
    """`text` with each control character spelt as Python would. JSON in ASCII is unchanged."""
    return _UNPRINTABLE.sub(lambda found: ascii(found[0])[1:-1], text)


class _Guarded:
    def __init__(self, stream: IO[str]) -> None:
        self.stream = stream

    def write(self, text: str) -> int:
        self.stream.write(printable(text))
        return len(text)

    def __getattr__(self, name: str) -> Any:
        return getattr(self.stream, name)


@contextmanager
def guarded_output() -> Iterator[None]:
    """Make `printable` whatever the block prints or logs."""
    # A stream that was closed before the program began is None.
    out, errors = (one and cast(IO[str], _Guarded(one)) for one in (sys.stdout, sys.stderr))
    with redirect_stdout(out), redirect_stderr(errors):
        yield


def unguarded(stream: IO[str]) -> IO[str]:
    """For drawing, which needs escape codes. Text that goes this way must be made `printable`."""
    return stream.stream if isinstance(stream, _Guarded) else stream
