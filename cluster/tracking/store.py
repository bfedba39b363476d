"""Finding and opening the MLflow store, and saying what is wrong when that fails."""

import os
import re
import shlex
import sys
from pathlib import Path
from typing import Any
from urllib.parse import unquote, urlsplit

from filelock import FileLock

from cluster.environment import OFFLINE_MLFLOW, quieten_mlflow
from cluster.scratch import NO_ROOM, full_folder
from selfplay_common.files import cache_dir, replacing

FINISH_SECONDS = 60.0
"""The longest wait for a store that is answering."""
_DATABASES = ("sqlite", "postgresql", "mysql", "mssql")


def tracking_uri() -> str:
    return os.environ.get("MLFLOW_TRACKING_URI") or f"sqlite:///{Path('mlflow.db').absolute()}"


def sqlite_path(uri: str) -> Path | None:
    return Path(uri.removeprefix("sqlite:///")) if uri.startswith("sqlite:///") else None


def without_password(text: str) -> str:
    return re.sub(r"(://[^/:@\s]*):[^/@\s]*@", r"\1:***@", text)


def describe_failure(uri: str, error: Exception) -> str:
    """One short line, whatever MLflow, its database or its artifact store raised."""
    no_room = isinstance(error, OSError) and error.errno in NO_ROOM
    cause = " ".join(f"MLflow at {uri} failed: {(no_room and full_folder()) or error}".split())
    return f"{without_password(cause):.300}"


def holds_a_store(uri: str) -> bool:
    """Whether a store exists at `uri`. A server's address is assumed to hold one.

    Ask this before `connect`, which would create a store.
    """
    parts = urlsplit(uri)
    if parts.scheme in ("", "file"):
        return Path(unquote(parts.path)).is_dir()
    if parts.scheme.partition("+")[0] not in _DATABASES:
        return True
    import sqlalchemy

    engine = sqlalchemy.create_engine(uri, poolclass=sqlalchemy.NullPool)
    if engine.name == "sqlite" and not Path(engine.url.database or "").is_file():
        return False
    return sqlalchemy.inspect(engine).has_table("runs")


def ui_hint(uri: str) -> str:
    if urlsplit(uri).scheme in ("http", "https"):
        return f"MLflow's UI is at {without_password(uri)}"
    program = Path(sys.executable).with_name("mlflow")
    words = [str(program) if program.exists() else "mlflow", "ui", "--workers", "1"]
    command = shlex.join([*words, "--backend-store-uri", without_password(uri)])
    settings = " ".join(f"{name}={value}" for name, value in OFFLINE_MLFLOW.items())
    return f"Open MLflow's UI with: {settings} {command}"


def connect(uri: str) -> Any:
    quieten_mlflow()
    from mlflow import MlflowClient

    # A SQLite store is left half migrated if two processes create it at once, or one is stopped.
    cache_dir().mkdir(parents=True, exist_ok=True)
    with FileLock(cache_dir() / "mlflow.lock", timeout=FINISH_SECONDS):
        if (path := sqlite_path(uri)) and "?" not in uri and not path.exists():
            with replacing(path) as partial:
                MlflowClient(f"sqlite:///{partial}")
        return MlflowClient(uri, uri)


def mirrored_run(client: Any, experiments: list[str], own_id: str) -> Any:
    """The MLflow run of the run directory with this id, or None."""
    found = client.search_runs(experiments, f"tags.`selfplay.id` = '{int(own_id, 16):032x}'")
    return found[0] if found else None
