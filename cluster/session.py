"""Starting a private Ray on this machine, or joining a cluster."""

import logging
import os
import secrets
import socket
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from cluster.environment import quieten_ray
from cluster.placement import Resources
from common.errors import InputError, RunError
from common.files import cache_dir

PACKAGES = ("actors", "cluster", "common", "configs", "gate", "learner", "mancala")
CONNECT_SECONDS = 5


@contextmanager
def local_ray(resources: Resources, store_bytes: int) -> Iterator[None]:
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
                num_cpus=resources.cpus,
                num_gpus=resources.gpus,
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
        yield
    finally:
        ray.shutdown()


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
def joined_ray(address: str) -> Iterator[None]:
    """A job on the cluster at `address`. The code travels with it."""
    if address != "auto":
        _check_reachable(address)
    quieten_ray(local=False)
    code = {"py_modules": [str(Path(__file__).parents[1] / package) for package in PACKAGES]}
    with _connected(f"join the Ray cluster at {address}", address=address, runtime_env=code):
        yield


def _check_reachable(address: str) -> None:
    """Ray itself would keep trying for minutes."""
    try:
        parts = urlsplit(f"//{address}")
        if parts.path or parts.port is None:
            raise ValueError("expected HOST:PORT or auto")
        socket.create_connection((parts.hostname, parts.port), CONNECT_SECONDS).close()
    except (OSError, ValueError) as error:
        raise InputError(f"no Ray head answers at {address}: {error}") from error
