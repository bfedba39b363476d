"""Running a long call in a child process, on behalf of a program that must not be disturbed.

Training needs signal handlers, environment variables, an event loop and a connection to Ray of its
own. A script or a notebook may have its own of each, and may not be on its main thread.
"""

import os
import pickle
import queue
import signal
import subprocess
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from functools import cache
from multiprocessing import Pipe
from multiprocessing.connection import Connection
from typing import Any, Protocol, TypeVar

import cloudpickle

from cluster.display import Display
from cluster.registration import register_game, registrations
from cluster.run.progress import Progress
from selfplay_common.errors import InputError, RunError

Result = TypeVar("Result")
_PROGRAM = (
    "import sys; sys.path[:] = sys.argv[2:]; "
    "from cluster.subprocesses import serve; serve(int(sys.argv[1]))"
)


class Flag(Protocol):
    def is_set(self) -> bool: ...


@dataclass(frozen=True)
class Call:
    """Work, with all that it needs of the process that asks for it. Another process may make it.

    It holds the user's passwords, so it travels only through pipes and sockets, and never to disk.
    """

    python: str
    search_path: list[str]
    variables: dict[str, str] = field(repr=False)
    folder: str
    pickled: bytes = field(default=b"", repr=False)

    @classmethod
    def here(cls) -> "Call":
        return cls(sys.executable, list(sys.path), dict(os.environ), os.getcwd())

    def doing(self, work: Callable[[Display], object]) -> "Call":
        return replace(self, pickled=cloudpickle.dumps((registrations(), sys.orig_argv, work)))


def call_in_subprocess(
    work: Callable[[Display], Result], *, quiet: bool = False, stop: Flag | None = None
) -> Result | None:
    """What `work` returns in a child process, whose display is shown here.

    KeyboardInterrupt or `stop` sends the child SIGTERM, and waits for it. The result is None if
    that ends it before `work` can return. A second KeyboardInterrupt kills it, and is raised.
    """
    return make_call(Call.here().doing(work), Display(), quiet, stop)


def make_call(call: Call, display: Display, quiet: bool = False, stop: Flag | None = None) -> Any:
    ours, theirs = Pipe()
    with theirs:
        child = subprocess.Popen(
            [call.python, "-P", "-c", _PROGRAM, str(theirs.fileno()), *call.search_path],
            cwd=call.folder,
            env=call.variables,
            stdin=subprocess.DEVNULL,
            stdout=2,  # Only a user's code prints there, and it must not mix with our results.
            pass_fds=[theirs.fileno()],
            start_new_session=True,
        )
    messages = queue.SimpleQueue[tuple[str, Any]]()
    # A thread reads, so that an interrupt cannot come in the middle of a message.
    listener = threading.Thread(target=_listen, args=(ours, messages), daemon=True)
    outcome: tuple[str, Any] | None = None
    stopping = False
    try:
        ours.send_bytes(call.pickled)
        listener.start()
        while outcome is None:
            try:
                if stop and stop.is_set() and not stopping:
                    raise KeyboardInterrupt
                kind, content = messages.get(timeout=0.2)
                if kind in ("result", "error", "gone"):
                    outcome = kind, content
                elif kind == "warn" or not quiet:
                    getattr(display, kind)(content)
            except queue.Empty:
                pass
            except KeyboardInterrupt:
                if stopping:
                    raise
                stopping = True
                child.terminate()
        child.wait()
    finally:
        child.kill()
        child.wait()
        display.close()
    kind, content = outcome
    if kind == "error":
        raise content
    if kind == "gone" and not stopping:
        raise RunError(f"the process that did the work ended with status {child.returncode}")
    return content


def _listen(connection: Connection, messages: "queue.SimpleQueue[tuple[str, Any]]") -> None:
    try:
        with connection, suppress(EOFError, OSError):
            while (message := connection.recv())[0] not in ("result", "error"):
                messages.put(message)
            messages.put(message)
    finally:
        messages.put(("gone", None))


class _Relay(Display):
    """The child's display, which shows nothing itself."""

    def __init__(self, connection: Connection) -> None:
        super().__init__()
        self._connection, self._sending = connection, threading.Lock()

    def send(self, kind: str, content: object) -> None:
        with self._sending, suppress(OSError):  # With its parent gone, it still has to save.
            self._connection.send((kind, content))

    def say(self, text: str) -> None:
        self.send("say", text)

    def warn(self, text: str) -> None:
        self.send("warn", text)

    def show(self, progress: Progress) -> None:
        self.send("show", progress)

    @contextmanager
    def building(self, what: str) -> Iterator[Callable[[int, int], None]]:
        say_once = cache(self.say)
        yield lambda done, total: say_once(f"Building {what}, once: {10 * done // total * 10}%")


def serve(descriptor: int) -> None:
    """The child's whole life."""
    os.set_inheritable(descriptor, False)
    connection = Connection(descriptor)
    games, sys.orig_argv, work = pickle.loads(connection.recv_bytes())
    for game in games:
        register_game(game)

    def stop_with_the_parent() -> None:
        connection.poll(None)
        os.kill(os.getpid(), signal.SIGTERM)

    threading.Thread(target=stop_with_the_parent, daemon=True).start()
    relay = _Relay(connection)
    try:
        outcome: tuple[str, object] = "result", work(relay)
    except (InputError, RunError) as error:
        outcome = "error", error
    except OSError as error:
        outcome = "error", RunError(str(error))
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    relay.send(*outcome)
