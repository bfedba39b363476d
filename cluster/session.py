"""Starting a private Ray on this machine, or joining a cluster."""

import itertools
import logging
import os
import secrets
import socket
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from cluster.config import Config
from cluster.environment import quieten_ray
from cluster.placement import Node, check_available
from cluster.signals import Stopped, stop_at_once
from common.errors import InputError, RunError
from common.files import cache_dir

PACKAGES = ("actors", "backgammon", "cluster", "common", "configs", "gate", "learner", "mancala")
CONNECT_SECONDS = 5
JOIN_SECONDS = 60


@contextmanager
def local_ray(node: Node, store_bytes: int) -> Iterator[None]:
    """A Ray that listens on loopback alone, and leaves no files behind."""
    quieten_ray(local=True)
    # Socket paths have room for 43 characters here, and macOS's own temporary folder is longer.
    scratch = tempfile.TemporaryDirectory(
        prefix="selfplay-", dir="/tmp", ignore_cleanup_errors=True
    )
    with scratch as folder, ExitStack() as session:
        with _private_home(Path(folder)):
            ray = _connected(
                "start Ray",
                address="local",
                num_cpus=node.cpus,
                num_gpus=node.gpus,
                object_store_memory=store_bytes,
                include_dashboard=False,
                _temp_dir=folder,
            )
            session.enter_context(ray)
        yield


@contextmanager
def _connected(purpose: str, **options: Any) -> Iterator[None]:
    import ray

    try:
        try:
            ray.init(log_to_driver=False, logging_level=logging.ERROR, **options)
        except Exception as error:  # Ray raises a dozen unrelated types here.
            raise RunError(f"cannot {purpose}: {error}") from error
        except SystemExit as error:  # From the handler of SIGTERM that Ray installs.
            raise Stopped from error
        stop_at_once()
        with _last_words():
            yield
    finally:
        ray.shutdown()


@contextmanager
def _last_words() -> Iterator[None]:
    """When this machine's raylet dies, Ray ends this process at once and prints nothing."""
    message = (
        "error: the run was killed, or Ray stopped on this machine; "
        "the same command resumes from the last checkpoint"
    )
    command = ["sh", "-c", 'read _ || echo "$0" >&2', message]
    witness = subprocess.Popen(command, stdin=subprocess.PIPE, start_new_session=True)
    try:
        yield
    finally:
        witness.communicate(b"\n")


@contextmanager
def _private_home(folder: Path) -> Iterator[None]:
    """Ray's head asks the clouds' metadata addresses where it is, unless its home has this file."""
    (folder / "ray_bootstrap_config.yaml").write_text("{}\n")
    os.environ.setdefault("RAY_AUTH_TOKEN", secrets.token_hex(32))
    os.environ["SELFPLAY_CACHE"] = str(cache_dir().absolute())
    home, os.environ["HOME"] = str(Path.home()), str(folder)
    try:
        yield
    finally:
        os.environ["HOME"] = home


@contextmanager
def joined_ray(address: str, config: Config, say: Callable[[str], None]) -> Iterator[None]:
    """A job on the cluster at `address`. The code travels with it."""
    if address != "auto":
        _check_reachable(address)
    quieten_ray(local=False)
    code = {"py_modules": [str(Path(__file__).parents[1] / package) for package in PACKAGES]}
    with _connected(f"join the Ray cluster at {address}", address=address, runtime_env=code):
        _wait_for_nodes(config, say)
        yield


def _wait_for_nodes(config: Config, say: Callable[[str], None]) -> None:
    """Nodes may still be joining a head that has just started."""
    import ray

    from cluster.nodes import as_node

    for waited in itertools.count():
        try:
            return check_available(config, [as_node(one) for one in ray.nodes() if one["Alive"]])
        except InputError as error:
            if waited >= JOIN_SECONDS:
                raise
            if not waited:
                say(f"Waiting up to {JOIN_SECONDS} seconds for more nodes: {error}.")
        time.sleep(1)


def _check_reachable(address: str) -> None:
    """Ray itself would keep trying for minutes."""
    try:
        parts = urlsplit(f"//{address}")
        if parts.path or parts.port is None:
            raise ValueError("expected HOST:PORT or auto")
        socket.create_connection((parts.hostname, parts.port), CONNECT_SECONDS).close()
    except (OSError, ValueError) as error:
        raise InputError(f"no Ray head answers at {address}: {error}") from error
