"""Starting a private Ray on this machine, or joining a cluster."""

import importlib
import logging
import os
import secrets
import socket
import subprocess
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from cluster.environment import OF_A_CLUSTER, changed, quieten_ray
from cluster.registration import registrations
from cluster.run.config import Config
from cluster.runtime.placement import Node
from cluster.scratch import full_folder, private_folder
from selfplay_common import packages
from selfplay_common.errors import InputError, RunError
from selfplay_common.files import cache_dir
from selfplay_common.signals import Stopped, stop_at_once

PACKAGES = (*packages.SHARED, *packages.GAMES)
"""Our own packages that a cluster's nodes are sent."""
CONNECT_SECONDS = 5
_BOOTSTRAP = "ray_bootstrap_config.yaml"


@contextmanager
def local_ray(
    node: Node, store_bytes: int, say: Callable[[str], None] = lambda _: None
) -> Iterator[None]:
    """A Ray that listens on loopback alone, and leaves no files behind."""
    quieten_ray(local=True)
    if (address := os.environ.get("RAY_ADDRESS")) and address != "local":
        head = "HOST:PORT (the head's, usually 6379)" if "://" in address else address
        say(f"RAY_ADDRESS is ignored. To train on that cluster, add --address {head}")
    # Every actor has one core, whatever this process was told.
    variables = dict.fromkeys(OF_A_CLUSTER) | {"OMP_NUM_THREADS": "1"}
    with private_folder() as folder, changed(variables), ExitStack() as session:
        with _private_home(folder / "home"):
            ray = _connected(
                "start Ray",
                sys.path,
                address="local",
                num_cpus=node.cpus,
                num_gpus=node.gpus,
                object_store_memory=store_bytes,
                include_dashboard=False,
                _temp_dir=str(folder),
            )
            session.enter_context(ray)
        yield


@contextmanager
def _connected(purpose: str, search_path: Sequence[str], **options: Any) -> Iterator[None]:
    """Connect to Ray for the block. Its workers look for modules in `search_path` first."""
    import ray

    class Job(ray.job_config.JobConfig):
        def _runtime_env_has_working_dir(self) -> bool:
            """Otherwise Ray puts the working directory first, where a `gate.py` hides ours."""
            return True

    # A worker puts each folder in turn at the front of its path.
    job = Job(_py_driver_sys_path=[os.path.abspath(folder) for folder in reversed(search_path)])
    try:
        try:
            with _in_groups_of_their_own() as groups:
                ray.init(
                    job_config=job, log_to_driver=False, logging_level=logging.ERROR, **options
                )
        except Exception as error:  # Ray raises a dozen unrelated types here.
            raise RunError(f"cannot {purpose}: {full_folder() or error}") from error
        except SystemExit as error:  # From the handler of SIGTERM that Ray installs.
            raise Stopped from error
        stop_at_once()
        with _last_words(groups):
            yield
    finally:
        ray.shutdown()


@contextmanager
def _in_groups_of_their_own() -> Iterator[list[int]]:
    """Ray's processes that start meanwhile each lead a process group. Gives the list of their ids.

    A SIGTERM to our own group would otherwise stop Ray while the last checkpoint is being taken.
    Only on Linux do they still die with this process, so elsewhere they stay in its group.
    """
    from ray._private import services

    groups, usual = list[int](), services.ConsolePopen

    def start(*arguments: Any, **options: Any) -> Any:
        process = usual(*arguments, **options, start_new_session=True)
        groups.append(process.pid)
        return process

    vars(services)["ConsolePopen"] = start if sys.platform == "linux" else usual
    try:
        yield groups
    finally:
        vars(services)["ConsolePopen"] = usual


@contextmanager
def _last_words(groups: Sequence[int]) -> Iterator[None]:
    """If this process dies, say so and end what is left of Ray's process `groups`.

    When this machine's raylet dies, Ray ends this process at once and prints nothing.
    """
    message = (
        "error: the run was killed, or Ray stopped on this machine; "
        "the same command resumes from the last checkpoint"
    )
    script = 'read _ || { for group; do kill -KILL "-$group" 2>/dev/null; done; echo "$0" >&2; }'
    command = ["sh", "-c", script, message, *map(str, groups)]
    witness = subprocess.Popen(command, stdin=subprocess.PIPE, start_new_session=True)
    try:
        yield
    finally:
        witness.communicate(b"\n")


@contextmanager
def _private_home(folder: Path) -> Iterator[None]:
    """Point HOME at `folder` for the block, so that Ray contacts no cloud's metadata address.

    Ray's head asks those addresses where it is, unless its home has the `_BOOTSTRAP` file.

    All else but Ray's own settings links to the real home, where the workers may need packages, a
    compiler or CUDA's files.
    """
    folder.mkdir()
    (folder / _BOOTSTRAP).write_text("{}\n")
    with suppress(OSError):  # A container's user may have no home.
        for entry in Path(os.path.expanduser("~")).absolute().iterdir():
            if entry.name not in (_BOOTSTRAP, ".ray"):
                (folder / entry.name).symlink_to(entry)
    os.environ.setdefault("RAY_AUTH_TOKEN", secrets.token_hex(32))
    os.environ["SELFPLAY_CACHE"] = str(cache_dir().absolute())
    with changed({"HOME": str(folder)}):
        yield


@contextmanager
def joined_ray(address: str, config: Config, say: Callable[[str], None]) -> Iterator[None]:
    """Join the cluster at `address` as a job, and send it our code. It may have no workers yet."""
    if address != "auto":
        _check_reachable(address)
    quieten_ray(local=False)
    names = {*PACKAGES, *(name for game in registrations() for name in game.packages)}
    code = {"py_modules": [importlib.import_module(name).__path__[0] for name in sorted(names)]}
    with _connected(f"join the Ray cluster at {address}", (), address=address, runtime_env=code):
        yield


def _check_reachable(address: str) -> None:
    """Raise InputError soon if nothing answers at `address`. Ray would keep trying for minutes."""
    try:
        parts = urlsplit(f"//{address}")
        if parts.path or parts.port is None:
            raise ValueError("expected HOST:PORT or auto")
        socket.create_connection((parts.hostname, parts.port), CONNECT_SECONDS).close()
    except (OSError, ValueError) as error:
        raise InputError(f"no Ray head answers at {address}: {error}") from error
