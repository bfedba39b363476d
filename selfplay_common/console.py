"""Reading boards and moves from standard input a line at a time, and printing the answers."""

import codecs
import io
import os
import select
import signal
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, redirect_stdout
from contextvars import ContextVar
from enum import Enum
from itertools import count
from typing import TextIO

from selfplay_common.errors import InputError, RunError

LINE_LIMIT = 4096
Ask = Callable[[str], str]
"""Shows a prompt and gives a line, or "" at the end of the input."""
_results = ContextVar[TextIO | None]("results", default=None)


@contextmanager
def only_results() -> Iterator[None]:
    """Keep standard output for `print_result`. All else, such as the rules' prints, is diverted."""
    before = _results.set(sys.stdout)
    try:
        with redirect_stdout(sys.stderr):
            yield
    finally:
        _results.reset(before)


def print_result(result: object) -> None:
    print(result, file=_results.get(), flush=True)


class Silence(Enum):
    """The seconds for which no input has come."""

    BRIEF = 0
    LONG = 1


def arriving() -> Iterator[str | Silence]:
    """The lines of standard input without their ends, and each silence between them."""
    if sys.stdin is None:
        raise InputError("standard input is closed, so there is nothing to read")
    return _arriving(sys.stdin.fileno())


def _arriving(descriptor: int) -> Iterator[str | Silence]:
    # A buffered file cannot say whether it already holds another line, so none is used.
    utf8 = codecs.getincrementaldecoder("utf-8-sig")("replace")
    decoder, rest, data = io.IncrementalNewlineDecoder(utf8, translate=True), "", None
    while data != b"":
        yield from (one for one in Silence if not select.select([descriptor], [], [], one.value)[0])
        data = os.read(descriptor, 2**16)
        *lines, rest = (rest + decoder.decode(data, final=not data)).split("\n")
        if len(rest) > LINE_LIMIT or (rest and not data):
            lines.append(rest)
        for line in lines:
            if len(line) > LINE_LIMIT:
                raise InputError(f"longer than the limit of {LINE_LIMIT} characters")
            yield line


@contextmanager
def _lines() -> Iterator[Callable[[], str]]:
    lines = (f"{line}\n" for line in arriving() if isinstance(line, str))
    yield lambda: next(lines, "")


def end_on_ctrl_c() -> None:
    """Let Ctrl-C end the process at once. Call this only where nothing needs saving.

    Python's own handler would hold the signal back until compiled code returned.
    """
    signal.signal(signal.SIGINT, signal.SIG_DFL)


def answer_lines(answer: Callable[[str], str], prompt: str = "") -> None:
    """Print an answer to each line of standard input as it arrives.

    A bad line raises an error, unless a person typed it at `prompt` and so can try again.
    """
    end_on_ctrl_c()
    with _lines() as read:
        typed = bool(prompt) and sys.stdin.isatty()
        for number in count(1):
            if typed:
                print(prompt, end=" ", file=sys.stderr, flush=True)
            try:
                if not (line := read()):
                    return
                if line.strip(" \t\n,;"):
                    print_result(answer(line))
            except (InputError, RunError) as error:
                if not typed:
                    raise type(error)(f"line {number}: {error}") from error
                print(f"error: {error}", file=sys.stderr)


def answer_given(line: str | None, answer: Callable[[str], str]) -> None:
    """Answer `line`, or if it is None each line of standard input, up to a bad one."""
    if line is None:
        answer_lines(answer)
    else:
        end_on_ctrl_c()
        print_result(answer(line))


@contextmanager
def conversation() -> Iterator[Ask]:
    with _lines() as read:
        # A terminal echoes the person's Enter, and a pipe does not.
        ending = " " if sys.stdin.isatty() else "\n"

        def ask(prompt: str) -> str:
            print(prompt, end=ending, flush=True)
            try:
                return read()
            except InputError as error:
                raise InputError(f"a line is {error}") from error

        try:
            yield ask
        finally:
            print()
