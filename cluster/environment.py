"""Settings that keep Ray and MLflow from calling out. Apply them before importing either."""

import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager

OFFLINE_MLFLOW = {
    "MLFLOW_DISABLE_TELEMETRY": "true",
    "MLFLOW_MODEL_CATALOG_URI": "",
    "MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false",
}
_PATIENT_MLFLOW = {
    # MLflow's own retries would wait twenty minutes for a server that never answers, and
    # could register a version twice.
    "MLFLOW_HTTP_REQUEST_MAX_RETRIES": "0",
    "MLFLOW_HTTP_REQUEST_TIMEOUT": "10",
    "MLFLOW_ENABLE_ARTIFACTS_PROGRESS_BAR": "false",
    "MLFLOW_SUPPRESS_PRINTING_URL_TO_STDOUT": "true",
    "MLFLOW_LOGGING_LEVEL": "ERROR",
}
OFFLINE_RAY = {
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_USAGE_STATS_REPORT_URL": "disabled",
    "RAY_ENABLE_UV_RUN_RUNTIME_ENV": "0",
}
OF_A_CLUSTER = (
    "RAY_ADDRESS",
    "RAY_API_SERVER_ADDRESS",
    "RAY_JOB_CONFIG_JSON_ENV_VAR",
    "RAY_OVERRIDE_LABELS",
    "RAY_OVERRIDE_RESOURCES",
    "RAY_REDIS_ADDRESS",
)
"""The variables that a Ray job or a cluster's node passes down, which would mislead a local Ray."""


def quieten_mlflow() -> None:
    """Keep MLflow offline, quiet and quick to give up. Variables that the user has set are kept."""
    for name, value in (OFFLINE_MLFLOW | _PATIENT_MLFLOW).items():
        os.environ.setdefault(name, value)


def quieten_ray(local: bool) -> None:
    for name, value in OFFLINE_RAY.items():
        os.environ.setdefault(name, value)
    # The supervisor reports an actor's error itself, and Ray would repeat it with a traceback.
    os.environ.setdefault("RAY_IGNORE_UNHANDLED_ERRORS", "1")
    os.environ.setdefault("RAY_COLOR_PREFIX", "0")  # Our output would show colour codes as text.
    if local:
        # Despite its name, this is what binds every port to loopback, on Linux too.
        os.environ["RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"] = "0"
        # At Ray's default of 15, any other busy program starves the actors.
        os.environ.setdefault("RAY_worker_niceness", "0")
        os.environ.setdefault("RAY_ENABLE_MAC_LARGE_OBJECT_STORE", "1")


@contextmanager
def changed(variables: Mapping[str, str | None]) -> Iterator[None]:
    """Give variables these values for a while. None unsets one."""

    def assign(values: Mapping[str, str | None]) -> None:
        for name, value in values.items():
            if value is None:
                os.environ.pop(name, None)
            else:
                os.environ[name] = value

    before = {name: os.environ.get(name) for name in variables}
    assign(variables)
    try:
        yield
    finally:
        assign(before)
