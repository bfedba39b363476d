"""Keeps a run's `Mirror` going in a child process, away from the driver's memory and its GIL."""

import os
import subprocess
import sys
import threading
from collections.abc import Callable
from contextlib import suppress

import cloudpickle

from cluster.registration import registration_of
from cluster.run.directory import RunDirectory
from cluster.tracking.child import NEWS, WARNING
from cluster.tracking.failures import one_line
from cluster.tracking.mirror import BEHIND, HURRIED_SECONDS, POLL_SECONDS
from cluster.tracking.store import FINISH_SECONDS
from selfplay_common.errors import InputError

# The child looks for modules where this process does, and so not in the working directory.
_PROGRAM = (
    "import sys; sys.path[:] = sys.argv[3:]; "
    "from cluster.tracking.child import main; main(*sys.argv[1:3])"
)


class MirrorProcess:
    """Runs a `Mirror` in a child process. The run must have begun before `start` is called."""

    def __init__(
        self,
        run: RunDirectory,
        warn: Callable[[str], None],
        say: Callable[[str], None] = lambda _: None,
    ) -> None:
        self._run, self._say = run, say
        self._warn, self._warned = warn, set[str]()
        self._child: subprocess.Popen[bytes] | None = None
        self._closing, self._abandoned = threading.Event(), False
        self._lock = threading.Lock()  # So that a child which is starting misses no request.
        self._thread = threading.Thread(target=self._keep_going, daemon=True)

    def start(self) -> None:
        self._thread.start()

    def finish(self, hurry: bool = False) -> None:
        """Send the remaining events, if the store is answering. No child is left running."""
        if not self._thread.is_alive():
            return
        try:
            with self._lock:
                self._closing.set()
                self._ask_to_finish()
            self._thread.join(HURRIED_SECONDS if hurry else FINISH_SECONDS)
        finally:
            with self._lock:
                self._abandoned = True
                if self._child:
                    self._child.kill()
        self._thread.join(1)
        if not self._child or self._child.returncode != 0:
            self._warn_once(BEHIND)

    def _keep_going(self) -> None:
        """A child that dies is replaced, but only once more after the run has ended."""
        while True:
            last = self._closing.is_set()
            try:
                failure = self._run_child()
            except (InputError, OSError) as error:
                failure = f"could not start ({error})"
            if failure is None or last or self._abandoned:
                return
            self._warn_once(f"the process that writes to MLflow {failure}; starting another")
            self._closing.wait(POLL_SECONDS)

    def _run_child(self) -> str | None:
        """Pass on a new child's warnings until it ends. Returns how it failed, if it did."""
        game = cloudpickle.dumps(registration_of(self._run.config())).hex()
        with self._lock:
            if self._abandoned:
                return None
            child = self._child = subprocess.Popen(
                [sys.executable, "-P", "-c", _PROGRAM, str(self._run.path), game, *sys.path],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                env=os.environ | {"OMP_NUM_THREADS": "1"},  # The cores are for training.
                start_new_session=True,  # Out of reach of the terminal's signals.
            )
            if self._closing.is_set():
                self._ask_to_finish()
        assert child.stdin and child.stdout
        last_words = ""
        with child.stdout:
            for line in (raw.decode(errors="replace").strip() for raw in child.stdout):
                if line == WARNING + BEHIND:
                    self._warn_once(BEHIND)
                elif line.startswith(WARNING):
                    self._warn(line.removeprefix(WARNING))
                elif line.startswith(NEWS):
                    self._say(line.removeprefix(NEWS))
                elif line:
                    last_words = line
        code = child.wait()
        with self._lock:
            child.stdin.close()
        if code == 0:
            return None
        return f"was killed by signal {-code}" if code < 0 else f"failed ({one_line(last_words)})"

    def _ask_to_finish(self) -> None:
        if self._child and self._child.stdin and not self._child.stdin.closed:
            with suppress(BrokenPipeError):
                os.write(self._child.stdin.fileno(), b"\n")

    def _warn_once(self, text: str) -> None:
        if text not in self._warned:
            self._warned.add(text)
            self._warn(text)


def catch_up(run: RunDirectory, warn: Callable[[str], None]) -> None:
    """Send what MLflow lacks of a run that has ended."""
    mirror = MirrorProcess(run, warn)
    mirror.start()
    mirror.finish()
