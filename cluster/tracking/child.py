"""The process in which a run's `Mirror` works. `cluster.tracking.process` starts it.

A line on its input asks it to finish, and the end of its input means that its parent has died.
"""

import os
import pickle
import signal
import sys
import threading
from functools import partial
from pathlib import Path

WARNING, NEWS = "selfplay warns: ", "selfplay says: "
"""The prefixes of the lines of this process's output that are meant for the user."""


def main(run_dir: str, registration: str) -> None:
    """Mirror the run in `run_dir`. `registration` is its game's, pickled and written in hex."""
    # The parent decides when to stop, and has the run's last events to send first.
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, signal.SIG_IGN)
    closing = threading.Event()
    threading.Thread(target=_listen, args=[closing], daemon=True).start()

    # These take seconds, during which the parent may die.
    from cluster.games import make_compiler
    from cluster.registration import register_game, registration_of
    from cluster.run.directory import RunDirectory
    from cluster.tracking.mirror import Mirror

    register_game(pickle.loads(bytes.fromhex(registration)))
    run = RunDirectory(Path(run_dir))
    config = run.config()
    game = registration_of(config).make(config)
    mirror = Mirror(run, game, make_compiler(game), partial(_tell, WARNING), partial(_tell, NEWS))
    mirror.start()
    closing.wait()
    mirror.finish()
    os._exit(0)  # A request that the store never answers would hold up an ordinary exit.


def _listen(closing: threading.Event) -> None:
    try:
        while os.read(sys.stdin.fileno(), 1):
            closing.set()
    finally:
        os._exit(1)  # At once: the next invocation's mirror may be about to start.


def _tell(prefix: str, text: str) -> None:
    os.write(sys.stdout.fileno(), f"\n{prefix}{text}\n".encode(errors="replace"))
