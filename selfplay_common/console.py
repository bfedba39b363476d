"""Standard input, a line at a time: boards to answer, and a player's moves."""

import signal
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from itertools import count

from selfplay_common.errors import InputError, RunError

LINE_LIMIT = 4096
Ask = Callable[[str], str]
"""Shows a prompt and gives a line, or "" at the end of the input."""


@contextmanager
def _lines() -> Iterator[Callable[[], str]]:
    if sys.stdin is None:
        raise InputError("standard input is closed, so there is nothing to read")
    with open(sys.stdin.fileno(), encoding="utf-8-sig", errors="replace", closefd=False) as file:

        def read() -> str:
            line = file.readline(LINE_LIMIT + 1)
            if len(line.removesuffix("\n")) > LINE_LIMIT:
                raise InputError(f"longer than the limit of {LINE_LIMIT} characters")
            return line

        yield read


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
                    print(answer(line), flush=True)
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
        print(answer(line), flush=True)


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
