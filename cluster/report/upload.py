"""Logging the page to the MLflow runs that it is about."""

from collections.abc import Callable, Sequence

from cluster.report.history import run_id
from cluster.run.directory import RunDirectory
from cluster.tracking.store import (
    connect,
    describe_failure,
    holds_a_store,
    mirrored_run,
    tracking_uri,
    without_password,
)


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
        experiments = [experiment.experiment_id for experiment in client.search_experiments()]
        for run in runs:
            if found := mirrored_run(client, experiments, run_id(run)):
                client.log_text(found.info.run_id, page, name)
                logged.append(run)
            else:
                warn(f"the page is not logged to {run.path}: {without_password(uri)} lacks the run")
    except Exception as error:  # MLflow, its database and its artifact store each have their own.
        warn(f"the page is not logged: {describe_failure(uri, error)}")
    return logged
