"""Finding and opening the MLflow store."""

import os
import shlex
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any
from urllib.parse import quote, unquote, urlsplit

from filelock import FileLock

from cluster.environment import OFFLINE_MLFLOW, quieten_mlflow
from cluster.tracking.failures import describe_failure
from cluster.tracking.local_files import follow_a_move
from selfplay_common.errors import InputError
from selfplay_common.files import cache_dir, replacing
from selfplay_common.secrets import without_password

FINISH_SECONDS = 60.0
"""The longest wait for a store that is answering."""
LOCAL_UI = "http://127.0.0.1:5000"
"""Where the command in `ui_hint` serves the UI."""
_DATABASES = ("sqlite", "postgresql", "mysql", "mssql")
_SERVERS = ("http://", "https://")


def tracking_uri() -> str:
    return os.environ.get("MLFLOW_TRACKING_URI") or _sqlite_uri(Path("mlflow.db").absolute())


def registry_uri(tracking: str) -> str:
    return os.environ.get("MLFLOW_REGISTRY_URI") or tracking


def _sqlite_uri(path: Path) -> str:
    return "sqlite:///" + quote(os.fsencode(path), safe=" +/")


def sqlite_path(uri: str) -> Path | None:
    if not uri.startswith("sqlite:///"):
        return None
    return Path(unquote(uri.removeprefix("sqlite:///").partition("?")[0]))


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


@contextmanager
def reading(*uris: str) -> Iterator[Any]:
    """A client of the first of these stores that exists. Whatever fails is an InputError."""
    uri = uris[0]
    try:
        for uri in uris:
            if holds_a_store(uri):
                yield connect(uri)
                return
    except InputError:
        raise
    except Exception as error:  # MLflow passes on whatever its stores and HTTP raise.
        raise InputError(describe_failure(uri, error)) from None
    raise InputError(
        f"there is no MLflow store at {without_password(uri)} (MLFLOW_TRACKING_URI names another)"
    )


def ui_hint(uri: str) -> str:
    if uri.startswith(_SERVERS):
        return f"MLflow's UI is at {without_password(uri)}"
    program = Path(sys.executable).with_name("mlflow")
    words = [str(program) if program.exists() else "mlflow", "ui", "--workers", "1"]
    store = shlex.quote(uri) if without_password(uri) == uri else '"$MLFLOW_TRACKING_URI"'
    settings = " ".join(f"{name}={value}" for name, value in OFFLINE_MLFLOW.items())
    return f"Open MLflow's UI with: {settings} {shlex.join(words)} --backend-store-uri {store}"


def links_to(uri: str, run: Any) -> tuple[str, str]:
    """The UI's page for a run, and its experiment's list of runs, without any user or password."""
    site = LOCAL_UI
    if uri.startswith(_SERVERS):
        scheme, _, rest = without_password(uri).partition("://")
        site = f"{scheme}://{rest.rpartition('@')[2].partition('?')[0].rstrip('/')}"
    # Without this, a browser that has not chosen "Model training" shows the menu for traces.
    runs, menu = (
        f"{site}/#/experiments/{run.info.experiment_id}/runs",
        "?workflowType=machine_learning",
    )
    return f"{runs}/{run.info.run_id}{menu}", runs + menu


def connect(uri: str) -> Any:
    quieten_mlflow()
    from mlflow import MlflowClient

    # A SQLite store is left half migrated if two processes create it at once, or one is stopped.
    cache_dir().mkdir(parents=True, exist_ok=True)
    with FileLock(cache_dir() / "mlflow.lock", timeout=FINISH_SECONDS):
        for store in (uri, registry_uri(uri)):
            if (path := sqlite_path(store)) and "?" not in store and not path.exists():
                with replacing(path) as partial:
                    MlflowClient(_sqlite_uri(partial))
        client = MlflowClient(uri, registry_uri(uri))
        if (path := sqlite_path(uri)) and path.is_file():
            follow_a_move(path)
        return client


def mirrored_run(client: Any, experiments: list[str], own_id: str) -> Any:
    """The MLflow run, deleted or not, of the run directory with this id, or None."""
    from mlflow.entities import ViewType

    wanted = f"tags.`selfplay.id` = '{int(own_id, 16):032x}'"
    return next(iter(client.search_runs(experiments, wanted, ViewType.ALL)), None)
