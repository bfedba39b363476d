"""Logging the page to the MLflow runs that it is about, and telling them of a crash."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any

from cluster.report.history import run_id
from cluster.run.directory import RunDirectory
from cluster.tracking.experiments import find_run
from cluster.tracking.failures import describe_failure
from cluster.tracking.mirror import STATES
from cluster.tracking.store import connect, holds_a_store, tracking_uri
from selfplay_common.errors import InputError
from selfplay_common.secrets import without_password


def upload(
    page: str, name: str, runs: Sequence[RunDirectory], warn: Callable[[str], None]
) -> list[RunDirectory]:
    """Log `page` as the artifact `name` of each run in the store. Returns those runs."""
    uri, logged = tracking_uri(), list[RunDirectory]()
    try:
        if not holds_a_store(uri):
            warn(f"the page is not logged: there is no MLflow store at {without_password(uri)}")
            return logged
        client = connect(uri)
        for run in runs:
            found = None if run.is_a_copy() else find_run(client, run_id(run))
            if found and found.info.lifecycle_stage == "active":
                _settle(client, found, run)
                client.log_text(found.info.run_id, page, name)
                logged.append(run)
            else:
                lack = (
                    "it is a copy" if run.is_a_copy() else f"{without_password(uri)} lacks the run"
                )
                warn(f"the page is not logged to {run.path}: {lack}")
    except Exception as error:  # MLflow, its database and its artifact store raise many types.
        warn(f"the page is not logged: {describe_failure(uri, error)}")
    return logged


def _settle(client: Any, mirrored: Any, run: RunDirectory) -> None:
    """A driver that was killed could not tell MLflow, and nor could one whose store was down."""
    with suppress(InputError, KeyError):
        status = run.status()
        if mirrored.info.status == "RUNNING" and status["state"] in STATES:
            reported = status.get("driver", {}).get("reported")
            ended = int(1000 * reported) if reported else None
            client.set_terminated(mirrored.info.run_id, STATES[status["state"]], ended)
