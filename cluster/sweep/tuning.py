"""Running a sweep's trials with Ray Tune.

A trial is a whole `train`, whose driver must have the sweep's directory and the user's variables,
and which reserves its own cores. So Tune's trial reserves next to nothing, stays on this machine,
and makes the call in a child process. Tune's own state is thrown away: the runs say what is done.

The user's variables hold passwords, and Tune writes a trial's arguments to disk. So a trial gets
only a number, and fetches its call from a socket that no other user can reach.
"""

import logging
import pickle
import socket
import socketserver
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from cluster.display import Display
from cluster.environment import changed
from cluster.run.config import Config
from cluster.runtime.placement import Node
from cluster.runtime.session import joined_ray, local_ray
from cluster.scratch import private_folder
from cluster.subprocesses import Call, make_call
from selfplay_common.errors import InputError, RunError
from selfplay_common.signals import Stopped, on_stop, stop_at_once

_STORE_BYTES = 100_000_000
_TUNE = {
    "TUNE_DISABLE_SIGINT_HANDLER": "1",  # Its handler would kill trials before they save.
    "TUNE_DISABLE_AUTO_CALLBACK_LOGGERS": "1",
    "TUNE_WARN_INSUFFICENT_RESOURCE_THRESHOLD_S": "1e9",
    "RAY_AIR_NEW_OUTPUT": "0",
    "RAY_TRAIN_ENABLE_V2_MIGRATION_WARNINGS": "0",
}


@dataclass(frozen=True)
class _StopFile:
    path: Path

    def is_set(self) -> bool:
        return self.path.exists()


@contextmanager
def connected(address: str | None, config: Config, say: Callable[[str], None]) -> Iterator[int]:
    """Start a private Ray for Tune, or join a cluster. Gives the number of its cores."""
    with joined_ray(address, config, say) if address else local_ray(Node(1), _STORE_BYTES, say):
        import ray

        yield int(ray.cluster_resources().get("CPU", 0))


def run_trials(
    calls: Sequence[tuple[Call, Path]],
    at_once: int,
    on_start: Callable[[int], None],
    on_end: Callable[[int, str | None], None],
) -> None:
    """Make each call, with its output in that file. `on_end` is told why one failed, if it did.

    A signal stops the trials, waits until they have saved, and raises Stopped.
    """
    with changed(_TUNE), private_folder() as folder, _serving(calls, folder / "calls"):
        import ray
        from ray import tune

        scratch, stop = str(folder), _StopFile(folder / "stop")

        class Watcher(tune.Callback):
            def __reduce__(self) -> tuple[type, tuple[()]]:
                """Tune pickles its callbacks, for a restore that never comes."""
                return tune.Callback, ()

            def on_trial_start(self, iteration: int, trials: Any, trial: Any, **_: Any) -> None:
                if not stop.is_set():
                    on_start(trial.config["number"])

            def on_trial_complete(self, iteration: int, trials: Any, trial: Any, **_: Any) -> None:
                if not stop.is_set():
                    on_end(trial.config["number"], trial.last_result.get("failure") or None)

            def on_trial_error(self, iteration: int, trials: Any, trial: Any, **_: Any) -> None:
                cause = str(trial.get_error()).strip().rpartition("\n")[2]
                on_end(trial.config["number"], f"Tune's process for it failed ({cause:.200})")

        here = {f"node:{ray.util.get_node_ip_address()}": 0.001}
        logging.getLogger("ray.tune").setLevel(logging.CRITICAL)
        on_stop(stop.path.touch)
        tune.Tuner(
            tune.with_resources(_trial, tune.PlacementGroupFactory([here])),
            param_space={"number": tune.grid_search(range(len(calls))), "folder": scratch},
            tune_config=tune.TuneConfig(max_concurrent_trials=at_once, reuse_actors=True),
            run_config=tune.RunConfig(storage_path=scratch, verbose=0, callbacks=[Watcher()]),
        ).fit()
        stop_at_once()
        if stop.is_set():
            raise Stopped


@contextmanager
def _serving(value: object, path: Path) -> Iterator[None]:
    """For the block, send `value` to whoever connects to a socket at `path`."""

    class Sender(socketserver.BaseRequestHandler):
        def handle(self) -> None:
            with suppress(ConnectionError):  # Tune reports the trial's process that died.
                self.request.sendall(pickle.dumps(value))

    class Server(socketserver.UnixStreamServer):
        request_queue_size = socket.SOMAXCONN  # Trials begin together.

    with Server(str(path), Sender) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield
        finally:
            server.shutdown()


def _fetch(path: Path) -> Any:
    with socket.socket(socket.AF_UNIX) as connection:
        connection.connect(str(path))
        return pickle.load(connection.makefile("rb"))


def _trial(choice: dict[str, Any]) -> dict[str, str]:
    stop = _StopFile(Path(choice["folder"]) / "stop")
    try:
        call, log = _fetch(Path(choice["folder"]) / "calls")[choice["number"]]
    except OSError:
        return {"failure": "Ray on this machine runs as another user, or in another container"}
    try:
        if not stop.is_set():
            log.parent.mkdir(exist_ok=True)
            with log.open("a", encoding="utf-8") as file:
                make_call(call, Display(file), stop=stop)
    except (InputError, RunError, OSError) as error:
        return {"failure": str(error)}
    return {"failure": ""}
